"""Ingestion of cross-sections, index membership history and reference data from a fake Baostock server."""

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.bars import NUMERIC_COLUMNS
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import create_context
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.reference_store import ReferenceStore
from morrow.components.storage.workspace import Workspace
from tests.support import synthetic
from tests.support.commands import MORROW_COMMAND, kill_process_tree, run_cli, start_process, wait_until
from tests.support.fake_baostock import start_fake_baostock

END = "2024-06-28"
HISTORY = "query_history_k_data_plus"


@pytest.fixture(autouse=True)
def workspace_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("MORROW_NOW", f"{END}T19:00")
    return tmp_path


@pytest.fixture
def market(workspace_directory, monkeypatch):
    """A server with 40 stocks through `END`, which are stored through the previous day."""
    (workspace_directory / "morrow.toml").write_text('[studies.all]\nmarket = true\nsince = "2024-06-03"')
    with start_fake_baostock(synthetic.generate_rows(40, 19), monkeypatch) as server:
        monkeypatch.setenv("MORROW_NOW", "2024-06-27T19:00")
        morrow.ingest()
        monkeypatch.setenv("MORROW_NOW", f"{END}T19:00")
        server.requests.clear()
        yield server


def read_stored_bars(rows, workspace=None):
    return BarStore(Workspace(workspace)).read_bars(list(rows["symbol"].unique()), None)


def test_daily_update_uses_cross_sections_and_adds_a_new_listing(market):
    listing = synthetic.generate_rows(1, 1).replace("600000.SH", "603999.SH")
    rows = pd.concat([market.rows, listing], ignore_index=True)
    market.rows = rows
    morrow.ingest()
    assert len(market.requests) <= 8
    assert len(market.get_requests(HISTORY)) <= 1
    np.testing.assert_allclose(read_stored_bars(rows)[NUMERIC_COLUMNS], rows[NUMERIC_COLUMNS])


@pytest.mark.parametrize("published_count", [0, 25])
def test_missing_or_partial_cross_section_is_detected_in_few_requests(published_count, market):
    rows = market.rows
    market.rows = rows[(rows["date"] < END) | (rows["symbol"] < f"{600000 + published_count}")]
    with pytest.raises(DataNotReadyError, match=END):
        morrow.ingest()
    assert len(market.requests) <= 8
    assert len(read_stored_bars(rows)) == 40 * 18
    market.rows = rows
    morrow.ingest()
    assert len(read_stored_bars(rows)) == len(rows)


def test_missing_cross_sections_fall_back_to_requests_per_symbol(market):
    market.supports_cross_sections = False
    morrow.ingest()
    np.testing.assert_allclose(read_stored_bars(market.rows)[NUMERIC_COLUMNS], market.rows[NUMERIC_COLUMNS])


def test_market_includes_delisted_stocks(workspace_directory, monkeypatch):
    (workspace_directory / "morrow.toml").write_text("[studies.all]\nmarket = true")
    rows = synthetic.generate_rows(2, 60).iloc[:70]
    with start_fake_baostock(rows, monkeypatch) as server:
        server.securities = {"600001.SH": ["退市甲", rows["date"][0], rows["date"][10]]}
        assert [symbol["rows"] for symbol in morrow.ingest()["symbols"]] == [60, 10]


def test_interrupted_index_ingestion_resumes_to_the_same_data(workspace_directory, monkeypatch):
    rows = synthetic.generate_rows(7, 2100).replace("600006.SH", "000905.SH")
    stocks = [f"{600000 + number}.SH" for number in range(6)]
    ingest_arguments = ["ingest", "--members", "csi500"]
    with start_fake_baostock(rows, monkeypatch) as server:
        server.member_lists["000905.SH"] = {
            "2016-01-04": stocks[:4],
            "2019-06-17": stocks[1:5],
            "2021-03-10": stocks[2:],
        }
        assert run_cli(*ingest_arguments, workspace=workspace_directory / "baseline").returncode == 0
        first_history_index = server.requests.index(server.get_requests(HISTORY)[0])
        server.requests.clear()
        # Logging in again takes one request, so the reset occurs on a second page.
        server.faults = {
            9: "lapsed",
            first_history_index + 3: "reset",
            first_history_index + 7: "lapsed",
            first_history_index + 14: "silent",
        }
        with start_process(
            [*MORROW_COMMAND, *ingest_arguments, "--workspace", workspace_directory / "interrupted"],
            workspace_directory / "log",
        ) as process:
            wait_until(lambda: len(server.requests) > first_history_index + 14, log=workspace_directory / "log")
            kill_process_tree(process)
        assert server.requests[first_history_index + 3][:3] == [HISTORY, "anonymous", "2"]
        server.faults = {}
        server.requests = []
        assert run_cli(*ingest_arguments, workspace=workspace_directory / "interrupted").returncode == 0
        assert len(server.get_requests(HISTORY)) < 2 * 7
        assert not server.get_requests("query_zz500_stocks")
    pd.testing.assert_frame_equal(
        read_stored_bars(rows, workspace_directory / "interrupted"),
        read_stored_bars(rows, workspace_directory / "baseline"),
    )
    assert len(read_stored_bars(rows, workspace_directory / "interrupted")) == len(rows)
    for name in "reference/members-000905.SH.json", "bars/fetched.json":
        assert (workspace_directory / "interrupted" / name).read_text() == (
            workspace_directory / "baseline" / name
        ).read_text()
    member_lists = ReferenceStore(Workspace(workspace_directory / "interrupted")).load_member_lists("000905.SH")
    assert member_lists["2021-03-09"] == stocks[1:5]
    assert member_lists["2021-03-10"] == stocks[2:]


@pytest.mark.parametrize("failing_method", [None, "query_stock_basic", "query_stock_industry"])
def test_failed_reference_query_omits_only_its_fields(failing_method, monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 30), monkeypatch) as server:
        server.securities = {"600000.SH": ["浦发银行", "1999-11-10", ""]}
        server.industries = {"600000.SH": "J66货币金融服务"}
        server.faults = {failing_method: "error"}
        result = morrow.ingest("600000")
    assert result["symbols"][0]["rows"] == 30
    assert not result["problems"]
    security = MarketDataLoader(create_context()).load_securities()["600000.SH"]
    assert security.name == (None if failing_method == "query_stock_basic" else "浦发银行")
    assert security.industry == (None if failing_method == "query_stock_industry" else "J66货币金融服务")


def test_stock_name_resolves_to_its_symbol(monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(2, 30), monkeypatch) as server:
        server.securities = {"600000.SH": ["浦发银行", "1999-11-10", ""], "600001.SH": ["万  科Ａ", "1991-01-29", ""]}
        assert [row["symbol"] for row in morrow.ingest("浦发银行", "万科A")["symbols"]] == ["600000.SH", "600001.SH"]
        with pytest.raises(InvalidInputError, match=r"浦发银行 is 600000\.SH"):
            morrow.ingest("浦发")


def test_security_names_in_files_are_stored(workspace_directory):
    morrow.ingest(
        synthetic.write_csv(synthetic.generate_rows(1, 30).assign(name="浦发银行"), workspace_directory / "bars.csv")
    )
    assert MarketDataLoader(create_context()).load_securities()["600000.SH"].name == "浦发银行"


def test_watchlist_names_are_resolved_and_unknown_names_reported(workspace_directory, monkeypatch):
    (workspace_directory / "list.txt").write_text("600001\n浦发银行\n没有这家\n", "utf-8")
    (workspace_directory / "morrow.toml").write_text('[studies.mine]\nsymbols_file = "list.txt"')
    with start_fake_baostock(synthetic.generate_rows(2, 30), monkeypatch) as server:
        server.securities = {"600000.SH": ["浦发银行", "1999-11-10", ""]}
        result = morrow.ingest()
    assert len(result["symbols"]) == 2
    assert [issue["symbol"] for issue in result["problems"]] == ["没有这家"]
