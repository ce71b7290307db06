"""No model has look-ahead through its peers, their membership or neutralization, on a cross-sectional panel."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.settings import CELL_TYPES, Recipe
from morrow.components.evaluation.model_selection import ModelSelector, add_ensemble, wrap_estimator
from morrow.components.features.dataset import Dataset, frame
from morrow.components.features.dataset_cache import build_inference_dataset
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DataSplit, split
from morrow.components.market.industries import UNDATED_START_DATE, IndustryClassification
from morrow.components.market.membership import OPEN_END_DATE, MembershipInterval, UniverseMembership
from morrow.components.market.peers import combine_with_peers
from morrow.components.models.catalogue import MODELS
from morrow.components.models.forecaster import Setup
from morrow.components.models.forecasting import build_price_table
from morrow.components.models.model import ENSEMBLE, Model
from morrow.components.models.prediction import Predictor
from tests.support import synthetic

BARS = synthetic.generate_rows(26, 330, ar2_coefficient=0.2)
LAST_UNMODIFIED_DATE = "2024-05-20"
FIRST_MODIFIED_DATE = "2024-05-21"
SYMBOLS = list(BARS["symbol"].unique())
PEER_SYMBOLS = SYMBOLS[:24]
STUDY_SYMBOLS = SYMBOLS[23:]  # the first is also a peer
NUMERIC_COLUMNS = ["price", "q05", "q95", "score", "p_up", "percentile"]
OPTIONS_BY_EXPOSURE = {
    "capped": {},
    "neutral": {"neutral": ("industry", "size", "volatility"), "hold": 5, "trade_at": "open"},
    "unconstrained": {"neutral": ()},
}
pytestmark = pytest.mark.filterwarnings("ignore")


class Scenario(NamedTuple):
    peer_dataset: Dataset
    data_split: DataSplit
    study_bars: pd.DataFrame


def build_peer_membership(is_modified: bool) -> UniverseMembership:
    """Replace one peer after `LAST_UNMODIFIED_DATE`. `is_modified` selects a different pair of symbols."""
    removed_symbol = PEER_SYMBOLS[1] if is_modified else PEER_SYMBOLS[0]
    added_symbol = PEER_SYMBOLS[22] if is_modified else PEER_SYMBOLS[21]
    intervals = [
        MembershipInterval(
            symbol, UNDATED_START_DATE, LAST_UNMODIFIED_DATE if symbol == removed_symbol else OPEN_END_DATE
        )
        for symbol in (*PEER_SYMBOLS[:21], PEER_SYMBOLS[23])
    ]
    return UniverseMembership([*intervals, MembershipInterval(added_symbol, FIRST_MODIFIED_DATE, OPEN_END_DATE)])


def build_industry_history(is_modified: bool) -> IndustryClassification:
    """Assign three industries. If `is_modified`, nine symbols change industry on `FIRST_MODIFIED_DATE`."""
    history_by_symbol = {symbol: {UNDATED_START_DATE: str(index % 3)} for index, symbol in enumerate(SYMBOLS)}
    if is_modified:
        for symbol in SYMBOLS[:9]:
            history_by_symbol[symbol][FIRST_MODIFIED_DATE] = "other"
    return IndustryClassification(history_by_symbol)


@cache
def build_scenario(exposure: str, is_modified: bool) -> Scenario:
    """Build the data. If `is_modified`, the bars, members and industries differ after `LAST_UNMODIFIED_DATE`."""
    bars = synthetic.replace_rows_after(BARS, LAST_UNMODIFIED_DATE) if is_modified else BARS
    industries = build_industry_history(is_modified)
    study_bars = industries.add_industry_column(synthetic.to_bars_table(bars[bars["symbol"].isin(STUDY_SYMBOLS)]))
    peer_bars = industries.add_industry_column(synthetic.to_bars_table(bars[bars["symbol"].isin(PEER_SYMBOLS)]))
    panel = Panel(build_peer_membership(is_modified).add_member_column(peer_bars))
    data_split = split(panel, "2024-01-02", "2024-04-01")
    task_spec = frame(panel, data_split.train, "close", [1], [], peer_group="peers", **OPTIONS_BY_EXPOSURE[exposure])
    return Scenario(Dataset(panel, task_spec), data_split, study_bars)


@cache
def fit_scenario_model(name: str, exposure: str, is_modified: bool) -> Model:
    dataset, data_split, _ = build_scenario(exposure, is_modified)
    if name == ENSEMBLE:
        component_names = (*CELL_TYPES, "lightgbm", "factors", "naive")
        models = {component: fit_scenario_model(component, exposure, is_modified) for component in component_names}
        return ModelSelector.from_dataset(add_ensemble(models), dataset, data_split.valid).models[ENSEMBLE]
    recipe = Recipe(model=name, epochs=1 if name in CELL_TYPES else None)
    return wrap_estimator(name, MODELS[name].fit(recipe, dataset, data_split, Setup()), dataset, data_split.train, [1])


def predict_test_range(
    name: str, exposure: str, is_modified: bool = False, symbols: list[str] = STUDY_SYMBOLS
) -> pd.DataFrame:
    peer_dataset, data_split, study_bars = build_scenario(exposure, is_modified)
    bars = combine_with_peers(study_bars[study_bars["symbol"].isin(symbols)], peer_dataset.panel.bars)
    dataset = build_inference_dataset(data_split.test.first, bars, peer_dataset.task_spec, peer_dataset.feature_names)
    rows = dataset.rows(data_split.test)
    prediction = Predictor(dataset, rows).predict(fit_scenario_model(name, exposure, is_modified))
    return build_price_table(dataset, rows, prediction, [1]).astype({"symbol": "str"})


@pytest.mark.parametrize(
    ("name", "exposure"),
    [*((name, "neutral") for name in MODELS), *((ENSEMBLE, exposure) for exposure in OPTIONS_BY_EXPOSURE)],
)
def test_forecasts_do_not_depend_on_later_data(name, exposure):
    expected = predict_test_range(name, exposure)
    actual = predict_test_range(name, exposure, is_modified=True)
    is_unmodified = expected["as_of"] <= LAST_UNMODIFIED_DATE
    assert build_scenario(exposure, False).peer_dataset.task_spec.is_cross_sectional
    assert set(expected["symbol"]) == set(STUDY_SYMBOLS)
    assert is_unmodified.sum() > 90
    pd.testing.assert_frame_equal(actual[is_unmodified], expected[is_unmodified], check_exact=True)
    assert not np.allclose(actual.loc[~is_unmodified, "q95"], expected.loc[~is_unmodified, "q95"])


@pytest.mark.parametrize("exposure", OPTIONS_BY_EXPOSURE)
def test_forecast_does_not_depend_on_the_other_study_symbols(exposure):
    all_forecasts = predict_test_range(ENSEMBLE, exposure)
    for symbol in STUDY_SYMBOLS[:2]:
        actual = predict_test_range(ENSEMBLE, exposure, symbols=[symbol])[NUMERIC_COLUMNS]
        expected = all_forecasts.loc[all_forecasts["symbol"] == symbol, NUMERIC_COLUMNS]
        assert actual.notna().all(axis=None)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
