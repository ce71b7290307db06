"""Price forecasts from bars and a cross-sectional model."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.market.screening import screen_bars
from morrow.components.models.forecasting import LatestForecasts, build_price_table, predict_latest_prices
from tests.support import synthetic
from tests.unit.models.fitting import FittedCase, fit_case

BARS = synthetic.generate_rows(24, 800).drop(range(600, 730))  # the first symbol is halted for half a year
NUMERIC_COLUMNS = ["price", "q05", "q95", "score", "p_up"]


@pytest.fixture(scope="module")
def case() -> FittedCase:
    return fit_case("gru", BARS)


def predict_from_bars(case: FittedCase, bars: pd.DataFrame) -> LatestForecasts:
    return predict_latest_prices(case.model, DatasetCache(screen_bars(synthetic.to_bars_table(bars))))


@pytest.mark.parametrize("date", ["2024-01-15", "2024-04-03", "2024-06-28"])
def test_daily_forecast_equals_the_backtest_prediction(case: FittedCase, date):
    backtest_table = build_price_table(case.evaluator.dataset, case.evaluator.rows, case.predict_test_range(), [1])
    expected = backtest_table.loc[backtest_table["as_of"] == date, NUMERIC_COLUMNS]
    actual = predict_from_bars(case, BARS[BARS["date"] <= date]).table[NUMERIC_COLUMNS]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_two_for_one_split_halves_prices_and_preserves_score_and_p_up(case: FittedCase):
    expected = predict_from_bars(case, BARS).table[NUMERIC_COLUMNS]
    actual = predict_from_bars(case, synthetic.apply_split(BARS, "2024-06-21")).table[NUMERIC_COLUMNS]
    np.testing.assert_allclose(actual * [2, 2, 2, 1, 1], expected, rtol=1e-5, atol=1e-5)


def test_new_and_stale_symbols_are_forecast_and_delisted_and_short_ones_are_excluded(case: FittedCase):
    last_dates = BARS["symbol"].map({"600001.SH": "2024-06-25", "600002.SH": "2024-03-01"}).fillna("2025")
    new_symbol_bars = synthetic.generate_rows(1, 120, seed=120).assign(symbol="688001.SH")
    short_symbol_bars = synthetic.generate_rows(1, 20, seed=20).assign(symbol="688002.SH")
    result = predict_from_bars(case, pd.concat([BARS[BARS["date"] <= last_dates], new_symbol_bars, short_symbol_bars]))
    stale_forecasts = result.table[result.table["stale"]]
    assert stale_forecasts["symbol"].tolist() == ["600001.SH"]
    assert stale_forecasts["as_of"].tolist() == [pd.Timestamp("2024-06-25")]
    assert [exclusion.symbol for exclusion in result.excluded_symbols] == ["600002.SH", "688002.SH"]
    assert len(result.table) == 24
    assert np.isfinite(result.table[NUMERIC_COLUMNS]).all(axis=None)


@pytest.mark.parametrize(
    ("bars", "expected_message"),
    [(BARS.groupby("symbol").tail(30), "Too little history"), (BARS[:3000], "Too few symbols")],
)
def test_insufficient_data_is_rejected(case: FittedCase, bars, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        predict_from_bars(case, bars)
