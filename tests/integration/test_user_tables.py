"""Factors, scores, members and securities as users supply them, through the commands."""

import shutil

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import InvalidInputError
from tests.support import synthetic

BARS = synthetic.generate_rows(24, 330)
CLOSES = BARS.pivot(index="date", columns="symbol", values="close").rename(index=pd.Timestamp)
SCORES = pd.DataFrame(-np.arange(24.0)[None].repeat(60, axis=0), CLOSES.index[-60:], CLOSES.columns)
RIDGE_OPTIONS = {"models": ["ridge"], "valid_from": "2023-11-01", "test_from": "2024-03-01", "refit_every": "never"}


@pytest.fixture(scope="module")
def module_workspace(empty_workspace, tmp_path_factory):
    return shutil.copytree(empty_workspace, tmp_path_factory.mktemp("tables") / "workspace")


@pytest.fixture(autouse=True)
def set_environment(module_workspace, monkeypatch, shared_prefect):
    monkeypatch.setenv("MORROW_WORKSPACE", str(module_workspace))
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00:00+08:00")


def compute_forward_returns(first_offset, last_offset):
    return (CLOSES.shift(-last_offset) / CLOSES.shift(-first_offset) - 1).stack()


def compute_tradable_ic(factors):
    return morrow.backtest(BARS, factors=factors, **RIDGE_OPTIONS)["ranking"]["tradable_ic"]


def test_factors_with_bracketed_names_are_distinct_features():
    signal = compute_forward_returns(1, 6)
    noise = np.random.default_rng(0).normal(size=len(signal))
    assert compute_tradable_ic(pd.DataFrame({"PE(TTM)": signal, "PE(静)": noise})) > 0.3


def test_alphalens_forward_returns_are_not_features():
    factor_data = pd.DataFrame({"5D": compute_forward_returns(1, 6)}).rename_axis(["date", "asset"])
    factor_data["factor"] = np.random.default_rng(0).normal(size=len(factor_data))
    assert compute_tradable_ic(factor_data) < 0.15


def test_reports_are_not_used_before_they_are_announced():
    periods = pd.date_range("2023-03-31", "2024-03-31", freq="QE")
    returns = (CLOSES.shift(-20) / CLOSES - 1).reindex(periods, method="ffill")
    reports = returns.stack().rename("roe").rename_axis(["date", "symbol"]).reset_index()
    deadlines = pd.to_datetime(["2023-04-30", "2023-08-31", "2023-10-31", "2024-04-30", "2024-04-30"])
    announced_reports = reports.assign(发布日=reports["date"].map(dict(zip(periods, deadlines))))
    restatements = announced_reports[announced_reports["date"] == periods[0]].assign(发布日=pd.Timestamp("2024-05-10"))
    premature_reports = restatements.assign(date=pd.Timestamp("2024-06-30"))
    point_in_time_values = announced_reports[announced_reports["date"] != periods[3]]
    point_in_time_values = point_in_time_values.drop(columns="date").rename(columns={"发布日": "known"})
    expected_ic = compute_tradable_ic(point_in_time_values)
    assert compute_tradable_ic(reports) == expected_ic
    assert compute_tradable_ic(pd.concat([announced_reports, restatements, premature_reports])) == expected_ic


def test_member_is_sold_after_its_out_date_in_any_layout(tmp_path):
    def run_backtest(scores, members):
        morrow.backtest(BARS, scores=scores, members=members, holdings=2, trades=tmp_path / "trades.csv")
        return pd.read_csv(tmp_path / "trades.csv", encoding="utf-8-sig")

    intervals = pd.DataFrame({"index_code": "000300.SH", "con_code": CLOSES.columns, "in_date": "20100104"})
    intervals.loc[0, "out_date"] = "20240415"
    dated_lists = pd.concat([intervals.assign(trade_date="20100104"), intervals[1:].assign(trade_date="20240416")])
    trades = run_backtest(SCORES.stack().rename_axis(["date", "asset"]), intervals)
    assert trades.loc[trades["symbol"] == "600000.SH", "date"].tolist()[1:] == ["2024-04-17"]
    assert run_backtest(SCORES, dated_lists[["index_code", "con_code", "trade_date"]]).equals(trades)


def test_st_stock_in_a_ricequant_list_is_not_bought():
    morrow.study_add("lists", BARS)
    securities = pd.DataFrame({"order_book_id": ["600000.XSHG"], "symbol": ["*ST甲乙"], "industry_name": ["医药"]})
    options = {"study": "lists", "scores": SCORES, "securities": securities, "holdings": 2, "swaps": 2, "cash": 1e6}
    orders = morrow.orders([], **options)["orders"]
    assert {order["symbol"] for order in orders} == {"600001.SH", "600002.SH"}


def test_positions_may_be_a_list_of_records():
    morrow.study_add("records", BARS)
    positions = [{"证券代码": "600023", "证券名称": "甲", "股票余额": 300, "可用余额": 0}]
    orders = morrow.orders(positions, study="records", scores=SCORES, holdings=2, swaps=2, cash=1e6)["orders"]
    assert [(order["symbol"], order["shares"]) for order in orders if order["side"] == "sell"] == [("600023.SH", 300)]


@pytest.mark.parametrize("parameter", ["scores", "factors", "members", "securities"])
def test_error_names_the_parameter_and_not_a_temporary_file(parameter):
    with pytest.raises(InvalidInputError, match=f"^`{parameter}`: it needs"):
        morrow.backtest(BARS, **{parameter: pd.DataFrame({"symbol": ["600000"], "other": [1]})})
