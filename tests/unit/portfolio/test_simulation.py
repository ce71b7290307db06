"""Order execution, eligibility and performance metrics on small panels."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.settings import StudyOptions
from morrow.components.features.panel import Panel
from morrow.components.features.styles import StyleExposures, StyleFactors
from morrow.components.market.calendars import get_calendar
from morrow.components.market.membership import OPEN_END_DATE, MembershipInterval, UniverseMembership
from morrow.components.portfolio.benchmark import build_equal_weight_benchmark
from morrow.components.portfolio.caveats import describe_survivorship_bias
from morrow.components.portfolio.performance import compute_performance_metrics
from morrow.components.portfolio.simulation import simulate_portfolio
from tests.support import synthetic

DATES = get_calendar().get_trading_days(np.datetime64("2024-03-04"), np.datetime64("2025-03-03")).astype(str)
NO_COSTS = {"commission": 0, "slippage": 0}


def build_flat_stock(day_count, close=10.0):
    return {"close": [close] * day_count}


def build_panel(*stocks):
    """Each stock is a dict of columns, and gets the next symbol from 600000. A close of None means no bar."""
    tables = []
    for index, columns in enumerate(stocks):
        table = pd.DataFrame(columns)
        tables.append(table.assign(symbol=f"{600000 + index}", date=DATES[: len(table)]))
    return Panel(synthetic.to_bars_table(pd.concat(tables).dropna(subset="close")))


def run_simulation(panel, scores=None, **overrides):
    """By default, hold one stock with 10,000 in cash, and rank the symbols in ascending order."""
    scores = -1.0 * panel.symbol_index if scores is None else np.array(scores, float)
    options = StudyOptions(**{"holdings": 1, "cash": 10_000} | overrides)
    return simulate_portfolio(panel, np.arange(len(panel)), scores, options)


def test_equity_and_trades_match_a_manual_calculation():
    # Limit up on day 1, a dividend of 1 on day 3, halted on day 4, limit down on day 5.
    stock = {"close": [10, 11, 11.5, 11, None, 9.9, 10], "pre_close": [10, 10, 11, 10.5, None, 11, 9.9]}
    simulation = run_simulation(build_panel(stock, build_flat_stock(7, close=20.0)), [2, 2, 2, 0, 0, 0] + [1] * 7)

    # Day 2 buys 800 at 11.50, with the minimum commission of 5, a transfer fee of 0.001% and slippage of 0.05%.
    cash = 10_000 - 9200 - 5 - 9200 * 0.00051
    # Day 4 cannot sell, and a halted stock has no score, so day 5 has no order. Day 6 sells, with stamp duty of 0.05%.
    # The sale also pays 20% tax on the dividend.
    final_equity = cash + 800 * 0.8 + 8000 - 5 - 8000 * 0.00101 - 5 - 8000 * 0.00051
    expected = [10_000, 10_000, cash + 9200, cash + 800 + 8800, cash + 800 + 8800, cash + 800 + 7920, final_equity]
    assert simulation.equity == pytest.approx(expected)
    assert simulation.unfilled_counts == {"limit_up": 1, "halted": 1, "no_room": 1}
    assert simulation.trades[["side", "shares", "price"]].to_numpy().tolist() == [
        ["buy", 800, 11.5],
        ["sell", 800, 10],
        ["buy", 400, 20],
    ]


def test_order_at_the_open_is_checked_against_the_opening_price():
    stock = {"open": [10, 11, 10.6], "close": [10, 10.5, 11.55], "pre_close": [10, 10, 10.5]}
    simulation = run_simulation(build_panel(stock), trade_at="open")
    assert simulation.unfilled_counts == {"limit_up": 1}
    assert simulation.trades["price"].tolist() == [10.6]


def test_split_adds_shares_and_keeps_equity():
    stock = {"close": [10, 10, 5, 5], "pre_close": [10, 10, 5, 5]}
    simulation = run_simulation(build_panel(stock, build_flat_stock(4)), [2, 2, 0, 0, 1, 1, 1, 1], **NO_COSTS)
    assert simulation.trades["shares"].tolist()[:2] == [900, 1800]
    assert simulation.equity[2] == simulation.equity[1]


def test_order_is_limited_to_a_tenth_of_the_traded_value():
    simulation = run_simulation(build_panel({"close": [10.0] * 2, "volume": [3500] * 2, "amount": [35_000] * 2}))
    assert simulation.trades["shares"].tolist() == [300]
    assert simulation.unfilled_counts == {"cut_by_turnover": 1}


def test_holding_without_further_bars_is_replaced_and_written_off():
    panel = build_panel(build_flat_stock(5), build_flat_stock(130), build_flat_stock(130))
    simulation = run_simulation(panel, holdings=2, cash=100_000, **NO_COSTS)
    assert simulation.equity[[23, 24, 124]] == pytest.approx([100_000, 100_000 - 49_000 / 2, 100_000 - 49_000], abs=5)
    assert simulation.trades["symbol"].tolist() == ["600000.SH", "600001.SH", "600002.SH"]


@pytest.mark.parametrize(
    ("option", "stock"),
    [("with_st", {"close": [10.0] * 9, "isST": [1] * 9}), ("with_new", {"close": [None, *[10.0] * 8]})],
)
def test_st_stocks_and_new_listings_are_bought_only_with_their_option(option, stock):
    panel = build_panel(stock, build_flat_stock(9))
    assert "600000.SH" not in set(run_simulation(panel).trades["symbol"])
    assert "600000.SH" in set(run_simulation(panel, **{option: True}).trades["symbol"])


def test_stock_that_leaves_the_universe_is_sold_despite_the_best_score():
    rows = synthetic.generate_rows(2, 12)
    intervals = [
        MembershipInterval("600000.SH", "2000-01-01", rows["date"][5]),
        MembershipInterval("600001.SH", "2000-01-01", OPEN_END_DATE),
    ]
    panel = Panel(UniverseMembership(intervals).add_member_column(synthetic.to_bars_table(rows)))
    simulation = run_simulation(panel, np.repeat([2.0, 1.0], 12), cash=100_000)
    assert simulation.trades["side"].tolist() == ["buy", "sell", "buy"]


def test_equal_weight_benchmark_excludes_new_listings():
    new_listing = {"close": [None] * 5 + list(10 * 1.1 ** np.arange(15))}
    simulation = run_simulation(build_panel(build_flat_stock(20), new_listing), with_new=True)
    assert build_equal_weight_benchmark(simulation, "close").values.tolist() == [1] * 20


def test_swaps_occur_only_on_rebalance_days():
    panel = Panel(synthetic.to_bars_table(synthetic.generate_rows(20, 100)))
    scores = np.random.default_rng(0).normal(size=len(panel))
    trades = run_simulation(panel, scores, holdings=4, swaps=2, rebalance_every=5, cash=1e6).trades[4:]
    trade_date_indices = np.searchsorted(panel.dates, np.unique(trades["date"]))
    assert set(np.diff(trade_date_indices)) == {5}
    assert trades.groupby(["date", "side"]).size().max() == 2


def test_verdict_has_few_false_positives_and_detects_predictive_scores():
    """Costs are off because they would hide false positives."""
    panel = Panel(synthetic.to_bars_table(synthetic.generate_rows(30, 120)))
    styles = StyleExposures(panel, StyleFactors.from_panel(panel), np.arange(len(panel)))
    generator = np.random.default_rng(0)

    def compute_verdict(scores):
        simulation = run_simulation(panel, scores, holdings=3, cash=1e6, **NO_COSTS)
        return compute_performance_metrics(
            simulation, build_equal_weight_benchmark(simulation, "close"), styles
        ).verdict

    random_verdicts = [compute_verdict(generator.normal(size=len(panel))) for _ in range(200)]
    assert random_verdicts.count("beats-benchmark") <= 10
    assert compute_verdict(np.roll(panel.log_return, -2)) == "beats-benchmark"


def test_survivorship_bias_is_reported_only_without_delistings():
    rows = synthetic.generate_rows(10, 200)
    assert "survivorship bias" in describe_survivorship_bias(Panel(synthetic.to_bars_table(rows)))
    assert describe_survivorship_bias(Panel(synthetic.to_bars_table(rows[:-100]))) is None
