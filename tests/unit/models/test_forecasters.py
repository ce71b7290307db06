"""The contract that every model in `MODELS` must satisfy, and the skill of models on synthetic signals."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.settings import CELL_TYPES
from morrow.components.models.catalogue import MODELS
from morrow.components.models.model import Model
from tests.support import synthetic
from tests.unit.models.fitting import FittedCase, fit_case

BARS = synthetic.generate_rows(2, 420, ar1_coefficient=0.2)
OPTIONS = {"horizons": [1, 3], "valid_from": "2023-11-01", "test_from": "2024-03-01"}
LAST_UNMODIFIED_DATE = "2024-04-15"
SERVABLE_NAMES = [name for name, estimator_class in MODELS.items() if estimator_class.is_servable]
pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def fit_reference_case(name: str) -> FittedCase:
    return fit_case(name, BARS, **OPTIONS)


def compute_test_rank_ic(bars: pd.DataFrame) -> float:
    case = fit_case("gru", bars, epochs=5)
    return case.evaluator.evaluate_prediction(case.predict_test_range()).skill.rank_ic


@pytest.mark.parametrize("name", MODELS)
def test_outputs_are_finite_and_quantiles_increase(name):
    case: FittedCase = fit_reference_case(name)
    assert np.isfinite(case.build_output_matrix()).all()
    quantiles = case.model.estimators[name].quantiles(case.evaluator.dataset, case.evaluator.rows)
    assert (np.diff(quantiles) > 0).all()


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_parameters_do_not_depend_on_later_bars(name):
    case: FittedCase = fit_reference_case(name)
    modified_case = fit_case(name, synthetic.replace_rows_after(BARS, LAST_UNMODIFIED_DATE), **OPTIONS)
    expected = case.build_output_matrix()
    actual = modified_case.build_output_matrix()
    is_unmodified = case.evaluator.dataset.panel.date[case.evaluator.rows] <= np.datetime64(LAST_UNMODIFIED_DATE)
    np.testing.assert_array_equal(actual[is_unmodified], expected[is_unmodified])
    assert not np.allclose(actual[~is_unmodified], expected[~is_unmodified])
    np.testing.assert_equal(modified_case.model.estimators[name].arrays, case.model.estimators[name].arrays)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_do_not_depend_on_the_price_level(name):
    actual = fit_case(name, synthetic.scale_prices(BARS, 7.3), **OPTIONS).build_output_matrix()
    np.testing.assert_allclose(actual, fit_reference_case(name).build_output_matrix(), atol=1e-4)


@pytest.mark.parametrize("name", SERVABLE_NAMES)
def test_saved_model_reproduces_its_outputs(name, tmp_path):
    case: FittedCase = fit_reference_case(name)
    case.model.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded_case = FittedCase(Model.load(tmp_path), case.evaluator)
    np.testing.assert_array_equal(loaded_case.build_output_matrix(), case.build_output_matrix())


@pytest.mark.parametrize("name", [*CELL_TYPES, "ridge", "arima", "var"])
def test_model_beats_naive_on_autocorrelated_returns(name):
    case = fit_case(name, synthetic.generate_rows(1, 1500, ar1_coefficient=-0.6), epochs=None)
    errors = case.evaluator.evaluate_prediction(case.predict_test_range()).errors
    assert errors.verdict == "beats-naive"
    assert errors.mae_vs_naive < 0.9
    assert errors.brier_skill > 0.1


def test_network_matches_naive_on_a_random_walk():
    case = fit_case("gru", synthetic.generate_rows(1, 1500), epochs=None)
    errors = case.evaluator.evaluate_prediction(case.predict_test_range()).errors
    assert errors.mae_vs_naive == pytest.approx(1, abs=0.01)
    assert 0.85 < errors.coverage < 0.95
    assert errors.brier_skill == pytest.approx(0, abs=0.01)


def test_index_has_finite_quantiles_and_p_up():
    bars = synthetic.generate_rows(1, 420).assign(symbol="000300.SH")
    assert np.isfinite(fit_case("gru", bars).build_output_matrix()).all()


def test_seed_determines_the_outputs():
    expected = fit_case("lstm", BARS, seed=1).build_output_matrix()
    assert (fit_case("lstm", BARS, seed=1).build_output_matrix() == expected).all()
    assert (fit_case("lstm", BARS, seed=2).build_output_matrix() != expected).any()


def test_rank_ic_is_positive_for_a_signal_and_zero_after_shuffling_dates():
    bars = synthetic.generate_rows(40, 500, ar2_coefficient=0.3)
    shuffled_bars = bars.sample(frac=1, random_state=0).sort_values("symbol", kind="stable")
    shuffled_bars = shuffled_bars.assign(date=bars["date"].to_numpy())
    assert compute_test_rank_ic(bars) > 0.1
    assert abs(compute_test_rank_ic(shuffled_bars)) < 0.05
