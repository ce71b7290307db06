"""Accounting, scheduling and benchmarks, through `morrow.backtest` and `morrow.orders`."""

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import InvalidInputError
from morrow.components.market.calendars import get_calendar
from tests.support import synthetic

DATES = get_calendar().days[get_calendar().days <= np.datetime64("2024-06-28")][-400:].astype(str)
SYMBOLS = [f"{600000 + index}.SH" for index in range(6)]
TOP_SYMBOL = SYMBOLS[0]
NO_COSTS = {"commission": 0, "slippage": 0, "holdings": 2, "cash": 1_000_000}


def make_bars():
    """Each symbol's close alternates within 0.2% of 10, 11, 12 and so on."""
    parts = []
    for index, symbol in enumerate(SYMBOLS):
        close = 10 + index + 0.01 * (np.arange(len(DATES)) % 2)
        prices = dict.fromkeys(["open", "high", "low", "close"], close)
        parts.append(pd.DataFrame({"symbol": symbol, "date": DATES, **prices, "pre_close": np.roll(close, 1)}))
    return pd.concat(parts, ignore_index=True)


def select_rows(bars, symbol, first_date, last_date="9999"):
    """Return a mask of the rows of `symbol` in the inclusive date range."""
    return (bars["symbol"] == symbol) & bars["date"].between(first_date, last_date)


def make_scores(bars, first_date="2024-03-01"):
    """The cheapest symbol on its first bar ranks first on every day."""
    scores = bars[["symbol", "date"]].assign(score=-bars.groupby("symbol")["close"].transform("first").round())
    return scores[scores["date"] >= first_date]


def make_rotating_scores(dates):
    """The top two symbols differ from one of `dates` to the next."""
    records = [
        {"symbol": symbol, "date": date, "score": (index + 2 * date_index) % len(SYMBOLS)}
        for date_index, date in enumerate(dates)
        for index, symbol in enumerate(SYMBOLS)
    ]
    return pd.DataFrame(records)


def make_dividend_bars():
    """Every symbol pays 5% on 2024-04-10, and its price falls by that much."""
    bars = make_bars()
    return synthetic.scale_prices(bars, 0.95, bars["date"] >= "2024-04-10")


def make_index_bars():
    """A price index that falls by 5% on 2024-04-10."""
    return pd.DataFrame({"symbol": "000300.SH", "date": DATES, "close": np.where(DATES < "2024-04-10", 4000, 3800)})


def test_fall_on_a_day_without_a_limit_is_a_loss(backtest_runner):
    bars = make_bars()
    bars = synthetic.scale_prices(bars, 0.2, select_rows(bars, TOP_SYMBOL, "2024-04-24"))
    bars.loc[select_rows(bars, TOP_SYMBOL, "2024-04-24", "2024-04-24"), "pre_close"] *= 5
    bars = bars[~select_rows(bars, TOP_SYMBOL, "2024-04-02", "2024-04-23")]
    output = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS)
    assert output.total_return == pytest.approx(-0.4, abs=0.01)


def test_unknown_return_is_booked_as_a_price_move_and_reported(backtest_runner):
    bars = make_bars()
    bars = synthetic.scale_prices(bars, 0.5, select_rows(bars, TOP_SYMBOL, "2024-04-24")).drop(columns="pre_close")
    output = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS)
    assert output.total_return == pytest.approx(-0.25, abs=0.01)
    assert output.benchmark_return == pytest.approx(-0.5 / len(SYMBOLS), abs=0.01)
    assert "600000.SH (2024-04-24)" in output.warnings


def test_bad_tick_changes_neither_shares_nor_equity(backtest_runner):
    bars = make_bars()
    bars.loc[select_rows(bars, TOP_SYMBOL, "2024-04-24", "2024-04-24"), ["open", "high", "low", "close"]] *= 10
    output = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS)
    assert output.total_return == pytest.approx(0, abs=0.002)
    assert output.benchmark_return == pytest.approx(0, abs=0.002)
    assert output.portfolio["max_drawdown"] > -0.002


def test_benchmark_uses_its_total_return_column(backtest_runner):
    bars = make_dividend_bars()
    index = make_index_bars().assign(total_return=np.where(DATES < "2024-04-10", 5000, 4900))
    output = backtest_runner.run_backtest(bars, make_scores(bars), benchmark=index, **NO_COSTS)
    assert output.benchmark_return == pytest.approx(-0.02)


def test_price_index_gives_the_portfolio_no_dividend_advantage(backtest_runner):
    bars = make_dividend_bars()
    output = backtest_runner.run_backtest(bars, make_scores(bars), benchmark=make_index_bars(), **NO_COSTS)
    assert output.total_return == pytest.approx(output.benchmark_return, abs=0.004)
    assert "price index" in output.warnings


def test_total_return_column_of_daily_returns_is_rejected(backtest_runner):
    bars = make_bars()
    index = make_index_bars().assign(total_return=np.resize([0.01, -0.01], len(DATES)))
    with pytest.raises(InvalidInputError, match="total_return column must hold the level"):
        backtest_runner.run_backtest(bars, make_scores(bars), benchmark=index)


def test_dividend_tax_is_withheld_on_sale_by_holding_period(backtest_runner):
    bars = make_dividend_bars()
    scores = make_scores(bars, "2024-04-01")
    scores.loc[select_rows(scores, SYMBOLS[0], "2024-04-15"), "score"] = -99
    scores.loc[select_rows(scores, SYMBOLS[1], "2024-06-03"), "score"] = -99
    sales = backtest_runner.run_backtest(bars, scores, **NO_COSTS).trades.query("side == 'sell'")
    tax_rates = sales["dividend_tax"] / (sales["shares"] * sales["price"] * 0.05 / 0.95)
    assert tax_rates.tolist() == pytest.approx([0.2, 0.1], abs=0.001)


@pytest.mark.parametrize("ending_input", ["scores", "members"])
def test_portfolio_ends_with_its_scores_or_members(backtest_runner, tmp_path, ending_input):
    bars = make_bars()
    scores = make_scores(bars)
    index = make_index_bars().query("date <= '2024-04-10'")
    options = NO_COSTS | {"benchmark": index}
    if ending_input == "scores":
        scores = scores[scores["date"] <= "2024-03-29"]
    else:
        options["members"] = tmp_path / "members.csv"
        membership = pd.DataFrame({"symbol": SYMBOLS, "start": "2020-01-01", "end": "2024-03-29"})
        membership.to_csv(options["members"], index=False)
    output = backtest_runner.run_backtest(bars, scores, **options)
    assert output.day_count == ((DATES > "2024-03-01") & (DATES <= "2024-04-02")).sum()
    assert "end on 2024-03-29" in output.warnings


def test_month_end_scores_rebalance_after_each_month_end(backtest_runner):
    scores = make_rotating_scores(["2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30", "2024-05-31"])
    output = backtest_runner.run_backtest(make_bars(), scores, rebalance_every=20, **NO_COSTS)
    assert output.get_trade_dates("sell") == ["2024-03-01", "2024-04-01", "2024-05-06", "2024-06-03"]
    assert output.warnings == ""


def test_holdings_that_leave_a_list_of_picks_are_sold(backtest_runner):
    scores = make_scores(make_bars())
    picks = scores[scores["symbol"].isin(SYMBOLS[:3]) == (scores["date"] < "2024-04-01")]
    sales = backtest_runner.run_backtest(make_bars(), picks, **NO_COSTS).trades.query("side == 'sell'")
    assert sales["symbol"].tolist() == SYMBOLS[:2]
    assert sales["date"].tolist() == ["2024-04-02"] * 2


@pytest.mark.parametrize(("swaps", "expected_sales"), [(None, SYMBOLS[:2]), (1, SYMBOLS[:1])])
def test_orders_sell_holdings_that_month_end_picks_omit(backtest_runner, swaps, expected_sales):
    picks = make_rotating_scores(["2024-05-31", "2024-06-30"])
    picks = picks[picks["symbol"].isin(SYMBOLS[2:])]
    morrow.study_add("picks", make_bars())
    positions = pd.DataFrame({"symbol": SYMBOLS[:2], "shares": 1000})
    result = morrow.orders(positions, 1000, study="picks", scores=picks, holdings=2, swaps=swaps, rebalance_every=20)
    assert [order["symbol"] for order in result["orders"] if order["side"] == "sell"] == expected_sales


@pytest.mark.parametrize("successor_first_date", ["2024-04-01", "2000-01-01"], ids=["continued", "duplicated"])
def test_holding_follows_a_symbol_change(backtest_runner, successor_first_date):
    bars = make_bars()
    successor_bars = bars[select_rows(bars, TOP_SYMBOL, successor_first_date)].assign(symbol="601999.SH")
    bars = pd.concat([bars[~select_rows(bars, TOP_SYMBOL, "2024-04-01")], successor_bars])
    output = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS)
    assert output.trades["symbol"].tolist() == SYMBOLS[:2]
    assert output.total_return == pytest.approx(0, abs=0.002)
    assert "600000.SH → 601999.SH" in output.warnings


def test_markdown_is_reported(backtest_runner):
    bars = make_bars()
    bars = bars[~select_rows(bars, TOP_SYMBOL, "2024-04-01")]
    output = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS)
    assert "Their last bars: 600000.SH (2024-03-29)" in output.warnings
    assert "5 of these 6 symbols" in output.portfolio["warning"]


def test_stock_named_st_in_the_bars_is_not_bought(backtest_runner):
    bars = make_bars()
    bars["name"] = np.where(bars["symbol"] == TOP_SYMBOL, "*ST甲乙", "丙丁")
    output = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS)
    assert output.trades["symbol"].tolist() == SYMBOLS[1:3]


def test_current_st_name_does_not_apply_before_a_move_beyond_the_st_limit(backtest_runner, tmp_path):
    bars = make_bars()
    bars = synthetic.scale_prices(bars, 0.92, select_rows(bars, TOP_SYMBOL, "2024-04-24"))
    bars.loc[select_rows(bars, TOP_SYMBOL, "2024-04-24", "2024-04-24"), "pre_close"] /= 0.92
    securities_path = tmp_path / "securities.csv"
    securities_path.write_text(f"symbol,name\n{TOP_SYMBOL},ST甲乙\n", encoding="utf-8")
    trades = backtest_runner.run_backtest(bars, make_scores(bars), securities=securities_path, **NO_COSTS).trades
    assert trades.loc[trades["symbol"] == TOP_SYMBOL, "date"].tolist() == ["2024-03-04", "2024-04-26"]


@pytest.mark.parametrize("column", ["name", "high_limit"])
def test_dated_names_and_limit_prices_give_the_st_period(backtest_runner, column):
    bars = make_bars()
    is_st = select_rows(bars, TOP_SYMBOL, "2024-04-01", "2024-05-31")
    values = {
        "name": np.where(is_st, "ST甲乙", "甲乙"),
        "high_limit": (bars["pre_close"] * np.where(is_st, 1.05, 1.1)).round(2),
    }
    bars[column] = values[column]
    trades = backtest_runner.run_backtest(bars, make_scores(bars), **NO_COSTS).trades
    assert trades.loc[trades["symbol"] == TOP_SYMBOL, "date"].tolist() == ["2024-03-04", "2024-04-02", "2024-06-04"]
