"""`morrow orders`: the positions, cash and prices that it uses, and the reasons that it gives."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import morrow
from morrow.cli.app import app
from morrow.components.domain.errors import InvalidInputError
from morrow.components.market.boards import CHINEXT, MAIN, STAR
from morrow.components.publishing.order_size import split_order
from tests.support import synthetic

AS_OF = "2024-06-28"
RANKING = ["600000.SH", "600001.SH", "600002.SH", "600003.SH", "000700.SZ", "688001.SH"]  # by descending score
HALTED_SYMBOL = "600006.SH"
NO_POSITIONS = "symbol,shares"


def build_bars(symbols):
    bars = synthetic.generate_rows(len(symbols), 200)
    return bars.assign(symbol=bars["symbol"].map(dict(zip(bars["symbol"].unique(), symbols))))


def build_scores(ranking):
    return pd.DataFrame({"symbol": ranking, "date": AS_OF, "score": range(len(ranking), 0, -1)})


def format_positions(symbols):
    return "\n".join([NO_POSITIONS, *(f"{symbol},1000" for symbol in symbols)])


def list_trades(result):
    return [(order["side"], order["symbol"]) for order in result["orders"]]


def get_reason(result, symbol):
    return next(position["reason"] for position in result["positions"] if position["symbol"] == symbol)


@pytest.fixture(scope="module", autouse=True)
def shared_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("orders")
    (directory / "morrow.toml").write_text("[defaults]\ncash = 5000000")
    bars = build_bars([*RANKING, HALTED_SYMBOL])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MORROW_WORKSPACE", str(directory))
        monkeypatch.setenv("MORROW_NOW", f"{AS_OF}T19:00")
        morrow.study_add("raw", bars.iloc[:-3])
        yield


@pytest.fixture
def run_orders(tmp_path):
    def run_with_positions(positions_text, cash=1000, ranking=RANKING, study="raw", **options):
        path = tmp_path / "positions.csv"
        path.write_text(positions_text, "gbk")
        return morrow.orders(path, cash, study=study, scores=build_scores(ranking), **options)

    return run_with_positions


def test_same_day_trades_are_not_repeated(run_orders):
    text = "证券代码,当前持仓,股份余额\n600000,5000,0\n600001,5000,5000\n600003,0,5000"
    result = run_orders(text, holdings=2, swaps=2)
    assert result["orders"] == []
    assert result["shares_column"] == "当前持仓"
    assert "portfolio is full" in result["no_orders_reason"]


def test_hong_kong_code_is_not_sold_as_a_shenzhen_stock(run_orders):
    result = run_orders("证券代码,股票余额,交易市场\n600000,5000,上海Ａ股\n700,200,沪港通", holdings=1)
    assert result["orders"] == []
    assert result["not_covered"] == ["00700"]
    assert "not a stock of the study" in get_reason(result, "00700")


@pytest.mark.parametrize(
    "text",
    [
        "证券代码,持仓数量(手)\n600003,50",
        "symbol,shares\n600003,50手",
        "证券代码 证券名称 可卖数量 证券数量\n600003 丁 公 司 0 5000",
        "sid,enable_amount,amount,cost_basis\n600003.SS,0,5000,10",
        json.dumps([{"证券代码": "600003", "股票余额": 5000, "可用余额": 0}], ensure_ascii=False),
        "<table><tr><td>证券代码</td><td>股票余额</td></tr><tr><td>600003</td><td>5000</td></tr></table>",
    ],
)
def test_sale_is_for_the_total_share_count(run_orders, text):
    sale = run_orders(text)["orders"][0]
    assert sale["side"] == "sell"
    assert sale["symbol"] == "600003.SH"
    assert sale["shares"] == 5000


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("证券代码,可用余额\n600003,0", "sellable"), ("symbol,shares\n600003,\n600000,100", "row 2 .* blank")],
)
def test_unknown_total_share_count_is_rejected(run_orders, text, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        run_orders(text)


def test_default_holdings_keeps_the_position_count(run_orders):
    result = run_orders(format_positions(RANKING[1:5]), cash=100_000)
    assert result["holdings"] == 4
    assert list_trades(result) == [("sell", "000700.SZ"), ("buy", "600000.SH")]


def test_explicit_holdings_reduces_the_position_count(run_orders):
    result = run_orders(format_positions(RANKING[:4]), holdings=1)
    assert list_trades(result) == [("sell", "600003.SH")]
    assert "--swaps 1 is used up" in get_reason(result, "600002.SH")


def test_backtest_cash_is_not_spent(run_orders):
    with pytest.raises(InvalidInputError, match="Give --cash"):
        run_orders(NO_POSITIONS, cash=None)


@pytest.mark.parametrize("cash", [-1, float("nan"), 1e20])
def test_cash_out_of_range_is_rejected(run_orders, cash):
    with pytest.raises(InvalidInputError, match=r"--cash .* must be from 0"):
        run_orders(NO_POSITIONS, cash=cash)


@pytest.mark.parametrize(
    ("symbol", "factor", "dropped_columns"),
    [
        ("600100.SH", 12, []),
        ("600106.SH", 0.2, []),
        ("600101.SH", 10, []),
        ("600102.SH", 1.2, []),
        ("600103.SH", 12.3457, ["amount"]),
    ],
)
def test_adjusted_prices_are_rejected(run_orders, symbol, factor, dropped_columns):
    bars = synthetic.scale_prices(build_bars([symbol]), factor).drop(columns=dropped_columns)
    morrow.study_add(symbol, bars)
    with pytest.raises(InvalidInputError, match=f"{symbol} are adjusted"):
        run_orders(NO_POSITIONS, cash=1e6, ranking=[symbol], study=symbol)


def test_forward_adjusted_prices_give_orders_at_the_last_close(run_orders):
    bars = build_bars(["600104.SH"])
    morrow.study_add("forward", synthetic.scale_prices(bars, 0.92, bars["date"] < AS_OF))
    result = run_orders(NO_POSITIONS, cash=1e6, ranking=["600104.SH"], study="forward")
    assert result["orders"][0]["price"] == bars["close"].iloc[-1]


def test_forward_adjustment_to_a_later_date_warns(run_orders):
    morrow.study_add("later", synthetic.scale_prices(build_bars(["600105.SH"]), 0.92))
    result = run_orders(NO_POSITIONS, cash=1e6, ranking=["600105.SH"], study="later")
    assert "forward-adjusted to a later date: 600105.SH" in result["warnings"][-1]


def test_close_far_from_the_brokers_price_warns(run_orders):
    result = run_orders("证券代码,股票余额,市价\n600000,1000,1.50")
    assert "positions file gives 1.5" in result["warnings"][-1]


def test_star_trades_are_split_at_the_maximum_order_size(run_orders):
    sales = run_orders("symbol,shares\n688001,120000")["orders"][:3]
    purchases = run_orders(NO_POSITIONS, cash=2e7, ranking=["688001.SH"])["orders"]
    assert [order["shares"] for order in sales] == [50_000, 50_000, 20_000]
    assert max(order["shares"] for order in purchases) == 50_000
    assert 1.8e7 < sum(order["value"] for order in purchases) < 2e7


@pytest.mark.parametrize(
    ("share_count", "board", "expected_sizes"),
    [
        (50_000, STAR, [50_000]),
        (50_001, STAR, [49_800, 201]),
        (200_000, CHINEXT, [150_000, 50_000]),
        (1_000_050, MAIN, [999_900, 150]),
    ],
)
def test_split_orders_respect_the_minimum_order_size(share_count, board, expected_sizes):
    assert split_order(share_count, board) == expected_sizes


def test_empty_order_list_reports_insufficient_cash(run_orders):
    assert "Raise --cash" in run_orders(NO_POSITIONS, cash=100)["no_orders_reason"]


def test_partly_filled_portfolio_warns(run_orders):
    result = run_orders(NO_POSITIONS, cash=1e6, ranking=RANKING[:2], holdings=4)
    assert "Only 2 of 4 positions are filled" in result["warnings"][-1]


def test_empty_order_list_reports_the_rebalance_interval(run_orders):
    result = run_orders(format_positions(["600003.SH"]), rebalance_every=241)
    assert "--rebalance-every 241" in result["no_orders_reason"]
    assert "not a rebalance day" in get_reason(result, "600003.SH")


def test_halted_and_unscored_positions_have_reasons(run_orders):
    result = run_orders(format_positions([HALTED_SYMBOL, "600003.SH"]), ranking=RANKING[:2])
    assert "halted" in get_reason(result, HALTED_SYMBOL)
    assert "no score" in get_reason(result, "600003.SH")


def test_positions_omitted_from_the_scores_are_sold(run_orders):
    result = run_orders(format_positions(RANKING[2:4]), cash=100_000, ranking=RANKING[:2])
    assert list_trades(result) == [
        ("sell", "600002.SH"),
        ("sell", "600003.SH"),
        ("buy", "600000.SH"),
        ("buy", "600001.SH"),
    ]


@pytest.mark.parametrize(("records", "expected_counts"), [([], []), ([{"证券代码": "600003", "股票余额": 500}], [500])])
def test_positions_may_be_a_list_of_records(records, expected_counts):
    result = morrow.orders(records, 1000, study="raw", scores=build_scores(RANKING))
    assert [position["shares"] for position in result["positions"]] == expected_counts


def test_terminal_shows_positions_column_and_cash(tmp_path):
    positions_path = tmp_path / "positions.csv"
    positions_path.write_text("证券代码,证券名称,持仓数量(手)\n600000,[red]甲,50", "gbk")
    scores_path = synthetic.write_csv(build_scores(RANKING), tmp_path / "scores.csv")
    arguments = ["--study", "raw", "--positions", str(positions_path), "--scores", str(scores_path), "--cash", "1234"]
    output = " ".join(CliRunner().invoke(app, ["orders", *arguments]).stdout.split())
    assert "column '持仓数量(手)'. Cash: 1,234.00." in output
    assert "600000.SH [red]甲 5,000 Kept: rank 1 is within the top 1." in output
    assert "There is nothing to trade. The portfolio is full" in output
