"""Order generation, backtest comparison and custom modules, through the commands."""

import re
import shutil
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import mlflow
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import morrow
from morrow.cli.app import app
from morrow.components.domain.errors import InvalidInputError
from morrow.components.tracking.database import create_mlflow_client
from tests.support import synthetic
from tests.support.manual import read_code_blocks

DEFAULT_NOW = "2025-06-01T19:00"
SPLIT_DATES = {"valid_from": "2023-11-01", "test_from": "2024-03-01"}
REPLAY_DAY_COUNT = 61
INITIAL_CASH = 1e6
SYMBOL_OUTSIDE_STUDY = "601999.SH"


class FactorBacktests(NamedTuple):
    """Backtests that differ only in `factors`, their workspace, and the bars of their benchmark."""

    without_factor: dict
    with_noise: dict
    with_signal: dict
    workspace: Path
    benchmark_bars: pd.DataFrame


@pytest.fixture(autouse=True)
def set_environment(workspace, monkeypatch, shared_prefect):
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    monkeypatch.setenv("MORROW_NOW", DEFAULT_NOW)


def generate_random_scores(bars):
    return bars[["symbol", "date"]].assign(score=np.random.default_rng(0).normal(size=len(bars)))


@pytest.fixture(params=["synthetic", "real"])
def replay_bars(request):
    """Bars whose last `REPLAY_DAY_COUNT` days include a halt, a limit-up day and a dividend."""
    if request.param == "real":
        data_directory = request.getfixturevalue("real_data") / "unadjusted"
        bars = morrow.check(data_directory, with_bars=True, until="2024-10-31")["bars"]
        return bars.astype({"symbol": str, "date": str})
    halted_rows = range(270, 275)
    ex_dividend_date = "2024-05-20"
    limit_up_date = "2024-05-10"
    bars = synthetic.generate_rows(6, 300).drop(halted_rows)
    bars = synthetic.scale_prices(bars, 0.98, bars["date"] >= ex_dividend_date)
    bars = synthetic.scale_prices(bars, 1.1, bars["date"] > limit_up_date).round(2)
    for column in "open", "high", "low", "close":
        bars.loc[bars["date"] == limit_up_date, column] = np.floor(bars["pre_close"] * 110 + 0.5) / 100
    bars["amount"] = bars["volume"] * bars["close"]
    return bars


def generate_replay_scores(bars, dates):
    """Return random scores that are highest in the three days before a halt, so that the halted stock is held."""
    third_next_bar_date = bars.groupby("symbol")["date"].shift(-3)
    third_next_trading_date = bars["date"].map(dict(zip(dates, dates[3:]))).astype("str")
    precedes_halt = third_next_bar_date > third_next_trading_date
    scores = generate_random_scores(bars)
    return scores.assign(score=scores["score"] + 9 * precedes_halt)


def compute_dividends_per_share(bars):
    """Return the previous close minus `pre_close`, indexed by date and symbol."""
    dividends = bars.groupby("symbol")["close"].shift() - bars["pre_close"]
    return bars.assign(dividend=dividends).set_index(["date", "symbol"])["dividend"]


def test_daily_orders_reproduce_the_backtest_trades(replay_bars, tmp_path):
    """Each day's positions and cash come from the backtest's fills; the orders must match its next day's trades."""
    dates = sorted(set(replay_bars["date"]))[-REPLAY_DAY_COUNT:]
    scores_path = tmp_path / "scores.parquet"
    trades_path = tmp_path / "trades.csv"
    generate_replay_scores(replay_bars, dates).to_parquet(scores_path)
    options = {"scores": scores_path, "holdings": 4, "swaps": 2}
    backtest = morrow.backtest(replay_bars, test_from=dates[0], cash=INITIAL_CASH, trades=trades_path, **options)
    trades = pd.read_csv(trades_path, encoding="utf-8-sig")
    dividends_per_share = compute_dividends_per_share(replay_bars)
    morrow.study_add("replay", replay_bars)

    share_counts = pd.Series({SYMBOL_OUTSIDE_STUDY: 100})
    cash = INITIAL_CASH
    total_dividends = 0
    unfilled_count = 0
    order_flags = set()
    halted_position_count = 0
    for order_date, fill_date in pairwise(dates):
        positions = share_counts.rename_axis("symbol").rename("shares").reset_index()
        result = morrow.orders(positions, cash, until=order_date, **options)
        assert result["not_covered"] == [SYMBOL_OUTSIDE_STUDY]
        assert "no proven skill" in result["warnings"][0]

        ordered_shares = {(order["symbol"], order["side"]): order["shares"] for order in result["orders"]}
        fills = trades[trades["date"] == fill_date].set_index(["symbol", "side"])
        for order_key, filled_shares in fills["shares"].items():
            assert filled_shares <= ordered_shares[order_key]
        unfilled_count += len(ordered_shares.items() - fills["shares"].to_dict().items())
        order_flags.update(flag for order in result["orders"] for flag in order["flags"])
        halted_position_count += len(result["halted"])

        dividends = (share_counts * dividends_per_share.loc[fill_date]).sum()
        share_changes = fills["shares"] * np.where(fills.index.get_level_values("side") == "buy", 1, -1)
        cash = cash + dividends - (share_changes * fills["price"] + fills["cost"]).sum()
        total_dividends += dividends
        share_counts = share_counts.add(share_changes.droplevel("side"), fill_value=0)

    unfilled_counts_by_reason = backtest["portfolio"]["unfilled"]
    assert unfilled_count == sum(unfilled_counts_by_reason.values())
    assert unfilled_count < 0.15 * len(trades)
    # The replay must have covered many trades, a dividend, a halt and a limit-up day.
    assert len(trades) > 150
    assert total_dividends > 100
    assert halted_position_count > 0
    assert "limit_up" in order_flags
    assert "limit_up" in unfilled_counts_by_reason


def test_orders_use_the_champion_scores_until_the_next_close(tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    forecasts = morrow.run(synthetic.generate_rows(6, 300), models="reversal")["forecasts"]
    top_forecast = max(forecasts, key=lambda forecast: forecast["score"])
    positions_path = tmp_path / "positions.csv"
    positions_path.write_text("证券代码,股票余额")
    orders_path = tmp_path / "orders.csv"

    arguments = ["orders", "--positions", str(positions_path), "--cash", "1e5", "--output", str(orders_path)]
    output = CliRunner().invoke(app, arguments).stdout
    (order,) = pd.read_csv(orders_path, encoding="utf-8-sig").itertuples()
    assert order.symbol == top_forecast["symbol"]
    assert order.side == "buy"
    assert order.price == top_forecast["last_close"]
    assert order.shares % 100 == 0
    assert 85_000 < order.value < 1e5
    assert "no proven skill" in output
    assert f"{order.shares:,}" in output

    monkeypatch.setenv("MORROW_NOW", "2024-07-01T15:01")
    with pytest.raises(InvalidInputError, match="stale"):
        morrow.orders(positions_path, 1e5)


@pytest.fixture(scope="module")
def factor_backtests(empty_workspace, prefect_url, tmp_path_factory):
    """The factor `tip` is absent, pure noise, or noise plus the return of two days later."""
    workspace = shutil.copytree(empty_workspace, tmp_path_factory.mktemp("factors") / "workspace")
    bars = synthetic.generate_rows(24, 400)
    future_returns = (bars["close"] / bars["pre_close"] - 1).groupby(bars["symbol"]).shift(-2)
    noise_factor = generate_random_scores(bars).rename(columns={"score": "tip"})
    signal_factor = noise_factor.assign(tip=noise_factor["tip"] + 20 * future_returns)
    benchmark_bars = bars[:400].assign(symbol="000300.SH")
    options = {"models": "ridge", "benchmark": benchmark_bars, "workspace": workspace, **SPLIT_DATES}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PREFECT_API_URL", prefect_url)
        monkeypatch.setenv("MORROW_NOW", DEFAULT_NOW)
        return FactorBacktests(
            without_factor=morrow.backtest(bars, **options),
            with_noise=morrow.backtest(bars, factors=noise_factor, **options),
            with_signal=morrow.backtest(bars, factors=signal_factor, **options),
            workspace=workspace,
            benchmark_bars=benchmark_bars,
        )


def test_backtests_with_different_factors_write_separate_reports(factor_backtests):
    results = [factor_backtests.without_factor, factor_backtests.with_noise, factor_backtests.with_signal]
    assert len({result["report"] for result in results}) == 3


def test_compare_reports_no_difference_for_a_noise_factor(factor_backtests):
    comparison = morrow.compare(
        factor_backtests.with_noise, factor_backtests.without_factor, workspace=factor_backtests.workspace
    )
    assert {difference["verdict"] for difference in comparison["differences"]} == {"no-difference"}


def test_compare_detects_a_predictive_factor(factor_backtests):
    report_path = factor_backtests.with_signal["report"]
    run_id_prefix = factor_backtests.without_factor["run_id"][:8]
    difference = morrow.compare(report_path, run_id_prefix, workspace=factor_backtests.workspace)["differences"][0]
    assert difference["figure"] == "tradable_ic"
    assert difference["verdict"] == "a-better"


def test_compare_prints_the_verdict(factor_backtests):
    run_ids = [factor_backtests.with_signal["run_id"], factor_backtests.without_factor["run_id"]]
    result = CliRunner().invoke(app, ["compare", *run_ids, "--workspace", str(factor_backtests.workspace)])
    assert "A is better" in result.stdout


def test_predictive_factor_has_the_highest_importance(factor_backtests):
    assert factor_backtests.with_signal["importances"][0]["group"] == "my_tip"


def test_backtest_reports_the_return_of_the_supplied_benchmark(factor_backtests):
    result = factor_backtests.without_factor
    benchmark_bars = factor_backtests.benchmark_bars
    closes = benchmark_bars.loc[benchmark_bars["date"] > SPLIT_DATES["test_from"], "close"]
    gross_return = np.prod([1 + year["benchmark"] for year in result["portfolio"]["by_year"]])
    assert gross_return == pytest.approx(closes.iloc[-1] / closes.iloc[0])
    assert re.search("<strong>After costs it returned .* for 000300.SH", Path(result["report"]).read_text())


def test_custom_module_is_trained_tuned_and_served(workspace):
    source = next(block for block in read_code_blocks("research.md", "python") if "class Transformer" in block)
    module_path = workspace / "nets.py"
    module_path.write_text(source)
    (workspace / "morrow.toml").write_text('[recipes.custom]\nmodule = "nets.py:Transformer"\nepochs = 6')
    bars = synthetic.generate_rows(1, 600, ar1_coefficient=-0.6)

    result = morrow.run(bars, models="custom")
    assert result["champion"]["model"] == "custom"
    assert result["champion"]["verdict"] == "beats-naive"
    assert morrow.run(bars, models="custom", study="second")["forecasts"] == result["forecasts"]
    assert morrow.tune(study="second", trials=1)["tuning"]["recipe"]["model"] == "custom"

    module_path.write_text(source.replace("mask=self.mask, is_causal=True", ""))
    with pytest.raises(InvalidInputError, match="looks ahead"):
        morrow.run(study="frame")

    # The registered model contains the source, so inference does not need the file.
    module_path.unlink()
    assert morrow.forecast("frame")["forecasts"] == result["forecasts"]
    client = create_mlflow_client(f"sqlite:///{workspace}/mlflow.db")
    model_directory = Path(client.get_model_version_download_uri("frame", "1").removeprefix("file://"))
    predictions = mlflow.pyfunc.load_model(str(model_directory)).predict(bars)
    assert predictions["price"].tolist() == pytest.approx([forecast["price"] for forecast in result["forecasts"]])
    assert "torch==" in (model_directory / "requirements.txt").read_text()
    assert list(model_directory.rglob("*.pkl")) == []


def test_research_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    synthetic.generate_rows(24, 400).to_parquet("bars.parquet")
    (tmp_path / "positions.csv").write_text("symbol,shares\n600001,500")
    namespace = {}
    exec("\n".join(read_code_blocks("research.md", "python")), namespace)
    assert namespace["basket"]["orders"]
    assert (tmp_path / "basket.csv").exists()
