"""Holding-period returns."""

import numpy as np
import pytest

from morrow.components.features.labels import compute_holding_period_returns
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DateRange
from tests.support import synthetic

BARS = synthetic.generate_rows(40, 90)[:90]  # the first symbol


@pytest.mark.parametrize(("period", "trade_at"), [(1, "close"), (1, "open"), (5, "open"), (20, "close")])
def test_holding_return_is_adjusted_for_a_split_and_missing_past_the_range(period, trade_at):
    panel = Panel(synthetic.to_bars_table(synthetic.apply_split(BARS, BARS["date"][42])))
    date_range = DateRange(panel.dates[0], panel.dates[41 + period])
    returns = compute_holding_period_returns(panel, np.array([40, 41]), period, trade_at, date_range)
    expected = [BARS[trade_at][41 + period] / BARS[trade_at][41] - 1, np.nan]
    np.testing.assert_allclose(returns.unfiltered, expected)


def test_stock_that_opens_at_the_upper_limit_is_tradable_only_at_the_close():
    bars = BARS.copy()
    bars.loc[41, ["open", "high"]] = bars["pre_close"][41] * 1.1
    panel = Panel(synthetic.to_bars_table(bars))
    date_range = DateRange(panel.dates[0], panel.dates[-1])
    assert np.isnan(compute_holding_period_returns(panel, np.array([40]), 1, "open", date_range).tradable)
    assert np.isfinite(compute_holding_period_returns(panel, np.array([40]), 1, "close", date_range).tradable)
