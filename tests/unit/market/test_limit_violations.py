"""Which moves beyond a price limit are true returns."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.features.panel import Panel
from morrow.components.market.cleaning import clean
from morrow.components.market.reconciliation import reconcile_bars
from morrow.components.market.screening import screen_bars
from morrow.components.publishing.flags import compute_flags
from tests.support import synthetic
from tests.support.suspensions import RESUMPTION_INDEX, TRADED_PRICES, build_resumption


def compute_resumption_return(rows):
    """Return `close / pre_close` of the first bar after the suspension, once cleaned; NaN if it is unknown."""
    bars, _ = clean(synthetic.to_bars_table(rows))
    bar = bars[bars["date"] == rows.loc[RESUMPTION_INDEX, "date"]].iloc[0]
    return bar["close"] / bar["pre_close"]


def build_flat_bars(pre_close, close):
    """Return ten bars at `pre_close` and one at `close`."""
    rows = synthetic.generate_rows(1, 11).assign(pre_close=pre_close)
    rows[TRADED_PRICES] = pre_close
    rows.loc[10, TRADED_PRICES] = close
    return rows.assign(amount=rows["volume"] * rows["close"])


@pytest.mark.parametrize("gross_return", [0.04, 0.2, 0.7, 1.3, 11])
@pytest.mark.parametrize("suspension_days", [1, 5, 30])
def test_move_after_suspension_is_a_true_return(gross_return, suspension_days):
    assert compute_resumption_return(build_resumption(gross_return, suspension_days)) == pytest.approx(gross_return)


@pytest.mark.parametrize("missing_columns", [["amount"], ["open", "high", "low", "volume", "amount"]])
def test_long_suspension_needs_no_amount(missing_columns):
    assert compute_resumption_return(build_resumption(0.2).drop(columns=missing_columns)) == pytest.approx(0.2)


def test_short_suspension_needs_an_amount():
    assert np.isnan(compute_resumption_return(build_resumption(0.2, 2).drop(columns="amount")))


def test_adjusted_prices_keep_the_move():
    assert compute_resumption_return(synthetic.scale_prices(build_resumption(0.2), 7.31)) == pytest.approx(0.2)


def test_stock_without_a_limit_keeps_a_move_that_its_vwap_confirms():
    assert compute_resumption_return(build_resumption(0.2, 0, "0700.HK")) == pytest.approx(0.2)


def test_rise_after_suspension_needs_no_stated_pre_close():
    assert compute_resumption_return(build_resumption(3).drop(columns="pre_close")) == pytest.approx(3)


def test_percentage_change_confirms_a_fall():
    rows = build_resumption(0.2)
    rows["pct_chg"] = (100 * (rows["close"] / rows.pop("pre_close") - 1)).round(2)
    assert compute_resumption_return(rows) == pytest.approx(0.2)


@pytest.mark.parametrize("suspension_days", [0, 2, 15])
def test_possible_split_without_stated_pre_close_is_unknown(suspension_days):
    assert np.isnan(compute_resumption_return(build_resumption(0.5, suspension_days).drop(columns="pre_close")))


def test_move_without_a_suspension_is_unknown():
    assert np.isnan(compute_resumption_return(build_resumption(0.2, 0)))


def test_fund_has_a_limit_after_a_suspension():
    assert np.isnan(compute_resumption_return(build_resumption(3, symbol="510300.SH")))


@pytest.mark.parametrize("suspension_days", [0, 2, 15])
@pytest.mark.parametrize(
    ("columns", "factor"),
    [(TRADED_PRICES, 10), (TRADED_PRICES, 0.5), (["high", "close"], 10), (["low", "close"], 0.1)],
)
def test_bad_tick_is_unknown(suspension_days, columns, factor):
    rows = build_resumption(1, suspension_days)
    rows.loc[RESUMPTION_INDEX, columns] *= factor
    assert np.isnan(compute_resumption_return(rows))


def test_resumption_as_latest_bar_gets_a_forecast():
    assert screen_bars(synthetic.to_bars_table(build_resumption(0.2).loc[:RESUMPTION_INDEX])).excluded_symbols == []


def test_open_on_unlimited_day_is_not_at_the_limit():
    panel = Panel(clean(synthetic.to_bars_table(build_resumption(0.2).loc[:RESUMPTION_INDEX]))[0])
    assert panel.compute_limit_side(np.array([len(panel) - 1]), "open").tolist() == [0]


def test_reconciliation_replaces_a_wrong_bar_with_a_true_crash():
    stored_bars = synthetic.to_bars_table(build_resumption(1).loc[:RESUMPTION_INDEX])
    new_bars = synthetic.to_bars_table(build_resumption(0.2).loc[:RESUMPTION_INDEX])
    merged_bars, _ = reconcile_bars(stored_bars, new_bars)
    assert merged_bars["close"].iloc[-1] == new_bars["close"].iloc[-1]


def test_reconciliation_keeps_a_true_crash_against_a_bad_tick():
    rows = build_resumption(0.2).loc[:RESUMPTION_INDEX]
    stored_bars = synthetic.to_bars_table(rows)
    rows.loc[RESUMPTION_INDEX, ["high", "close"]] *= 10
    merged_bars, _ = reconcile_bars(stored_bars, synthetic.to_bars_table(rows))
    assert merged_bars["close"].iloc[-1] == stored_bars["close"].iloc[-1]


@pytest.mark.parametrize("adjustment_factor", [1, 3, 0.613])
@pytest.mark.parametrize(("close", "expected_issue_count"), [(0.23, 1), (0.24, 0), (0.30, 0), (0.31, 1)])
def test_penny_stock_limit_is_compared_on_the_tick(close, expected_issue_count, adjustment_factor):
    rows = synthetic.scale_prices(build_flat_bars(0.27, close), adjustment_factor)
    _, issues = clean(synthetic.to_bars_table(rows))
    assert len(issues) == expected_issue_count


def test_penny_stock_at_its_limit_joins_stored_bars():
    rows = build_flat_bars(0.27, 0.24).drop(columns="pre_close")
    merged_bars, _ = reconcile_bars(synthetic.to_bars_table(rows[:10]), synthetic.to_bars_table(rows[10:]))
    assert len(merged_bars) == 11


@pytest.mark.parametrize(
    ("close", "adjustment_factor", "expected"),
    [
        (45.0, 1, ["limit_down"]),
        (45.01, 1, []),
        (54.99, 1, []),
        (55.0, 1, ["limit_up"]),
        (55.0, 1.23449, ["limit_up"]),
        (45.0, 1.23449, ["limit_down"]),
    ],
)
def test_limit_flag_needs_the_limit_price(close, adjustment_factor, expected):
    panel = Panel(
        synthetic.to_bars_table(synthetic.scale_prices(build_flat_bars(50.0, close), adjustment_factor).round(2))
    )
    assert compute_flags(panel, np.array([10]), pd.Series([""]), np.array([False])) == [expected]
