"""Price limits and the end of the trading day, through the commands."""

import os
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import morrow
from morrow.components.market.cleaning import clean
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.workspace import Workspace
from tests.support import synthetic
from tests.support.suspensions import RESUMPTION_INDEX, TRADED_PRICES, build_resumption


@pytest.fixture(scope="module", autouse=True)
def shared_workspace(empty_workspace, prefect_url, tmp_path_factory):
    workspace = shutil.copytree(empty_workspace, tmp_path_factory.mktemp("limits") / "workspace")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
        monkeypatch.setenv("PREFECT_API_URL", prefect_url)
        monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
        yield


def build_bars_ending_at(symbol, pre_close, close):
    rows = synthetic.generate_rows(1, 300).assign(symbol=symbol)
    rows[synthetic.PRICES] = (rows[synthetic.PRICES] * pre_close / rows["pre_close"].iloc[-1]).round(2)
    rows.loc[rows.index[-1], TRADED_PRICES] = close
    return rows.assign(amount=rows["volume"] * rows["close"])


@pytest.fixture(scope="module")
def forecasts(shared_workspace, tmp_path_factory):
    rows = pd.concat(
        [
            build_bars_ending_at("600001.SH", 50, 45.0),
            build_bars_ending_at("600002.SH", 50, 45.01),
            build_bars_ending_at("920001.BJ", 84, 84.63),
        ]
    )
    path = synthetic.write_csv(rows, tmp_path_factory.mktemp("bars") / "limits.csv")
    return {forecast["symbol"]: forecast for forecast in morrow.run(path, models="ridge")["forecasts"]}


def test_only_the_limit_price_is_flagged(forecasts):
    assert forecasts["600001.SH"]["flags"] == ["limit_down"]
    assert forecasts["600002.SH"]["flags"] == []


def test_beijing_limits_round_toward_the_close(forecasts):
    assert forecasts["920001.BJ"]["limit_down"] == 59.25
    assert forecasts["920001.BJ"]["limit_up"] == 110.01


def test_check_reports_only_bad_ticks_and_unstated_splits(tmp_path):
    bad_tick = build_resumption(1, symbol="600003.SH").loc[:RESUMPTION_INDEX]
    bad_tick.loc[RESUMPTION_INDEX, TRADED_PRICES] *= 10
    tables = [
        build_resumption(0.2, symbol="600001.SH"),
        build_resumption(3, symbol="600002.SH"),
        bad_tick,
        build_resumption(0.5, symbol="600004.SH").drop(columns="pre_close"),
        build_bars_ending_at("600005.SH", 0.27, 0.24),
    ]
    paths = [synthetic.write_csv(rows, tmp_path / f"bars_{index}.csv") for index, rows in enumerate(tables)]
    issues = morrow.check(*paths)["problems"]
    reported_symbols = {issue["symbol"] for issue in issues if "beyond the day's limit" in issue["message"]}
    assert reported_symbols == {"600003.SH", "600004.SH"}


def test_stored_bars_still_report_an_unstated_split(tmp_path):
    rows = build_resumption(0.5, symbol="600006.SH").drop(columns="pre_close")
    morrow.ingest(synthetic.write_csv(rows, tmp_path / "split.csv"))
    bars = BarStore(Workspace(Path(os.environ["MORROW_WORKSPACE"]))).read_bars(["600006.SH"])
    assert [issue.date for issue in clean(bars)[1]] == [rows.loc[RESUMPTION_INDEX, "date"]]


def test_real_market_has_no_limit_violation(real_data, monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2025-01-02T19:00")
    rows = runpy.run_path(str(real_data / "market/unpack.py"))["read_year"](real_data / "market/packed-2024.parquet")
    is_extreme = (rows["close"] < 1) | ((rows["close"] / rows["pre_close"] - 1).abs() > 0.3)
    rows = rows[rows["ts_code"].isin(rows.loc[is_extreme, "ts_code"])]
    assert clean(synthetic.to_bars_table(rows))[1] == []


def test_backtest_loses_money_in_a_crash_after_a_suspension(tmp_path):
    rows = synthetic.generate_rows(2, 300)
    is_held = rows["symbol"] == "600000.SH"
    rows.loc[is_held, synthetic.PRICES] = 10.0
    rows.loc[is_held & (rows["date"] >= "2024-06-24"), synthetic.PRICES] = 2.0
    rows.loc[is_held & (rows["date"] == "2024-06-24"), "pre_close"] = 10.0
    rows["volume"] = 5e7
    rows["amount"] = rows["volume"] * rows["close"]
    rows["score"] = is_held.astype(float)
    rows = rows[~is_held | ~rows["date"].between("2024-06-03", "2024-06-21")]
    result = morrow.backtest(
        synthetic.write_csv(rows.drop(columns="score"), tmp_path / "crash.csv"),
        scores=synthetic.write_csv(rows[["symbol", "date", "score"]], tmp_path / "scores.csv"),
        holdings=1,
        test_from="2024-04-01",
    )
    assert abs(result["portfolio"]["max_drawdown"]) == pytest.approx(0.78, abs=0.03)


@pytest.mark.parametrize(
    ("now", "expected_last_date"),
    [("2026-07-03T15:00", "2026-07-03"), ("2026-07-06T15:29", "2026-07-03"), ("2026-07-06T15:30", "2026-07-06")],
)
def test_bar_is_complete_when_trading_ends(now, expected_last_date, tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_NOW", now)
    path = synthetic.write_csv(synthetic.generate_rows(1, 30, end="2026-07-06"), tmp_path / "bars.csv")
    assert morrow.check(path, with_bars=True)["bars"]["date"].max() == pd.Timestamp(expected_last_date)
