"""Index members, listings, ST status and Beijing code changes from a fake Tushare, through `morrow.ingest`."""

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import create_context
from morrow.components.sources.providers import tushare_client
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.reference_store import ReferenceStore
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace
from tests.support import synthetic
from tests.support.fake_baostock import start_fake_baostock
from tests.support.fake_tushare import start_fake_tushare

END = "2024-06-28"
STOCKS = ["600000.SH", "600001.SH"]
FORMER_CODE = "830799.BJ"
CURRENT_CODE = "920799.BJ"
ONE_CALL_PER_MINUTE = "抱歉，您访问接口(stock_basic)频率超限(1次/分钟)，具体频次详情：U。"


@pytest.fixture(autouse=True)
def workspace_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("MORROW_NOW", f"{END}T19:00")
    return tmp_path


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr(tushare_client, "sleep", durations.append)
    return durations


def make_index_weight_endpoint(members_by_code):
    """Each member has a weight of 50%, so a list of fewer than two is incomplete."""

    def get_weights(index_code, end_date, **_):
        members = pd.DataFrame({"con_code": members_by_code.get(index_code, [])})
        return members.assign(trade_date=end_date, weight=50.0)

    return get_weights


def read_members():
    return ReferenceStore(Workspace()).load_member_lists("000300.SH")


def read_st_flags(symbol):
    return BarStore(Workspace()).read_bars([symbol], None)["isst"].tolist()


def get_code_mapping(**_):
    return pd.DataFrame({"o_code": [FORMER_CODE], "n_code": [CURRENT_CODE]})


@pytest.mark.parametrize(
    "members_by_code",
    [{"399300.SZ": STOCKS, "000300.SH": STOCKS[:1]}, {"399300.SZ": STOCKS[:1], "000300.SH": STOCKS}],
)
def test_csi300_members_come_from_the_code_with_a_complete_list(members_by_code, monkeypatch):
    with start_fake_tushare(synthetic.generate_rows(2, 5), monkeypatch) as server:
        server.paid["index_weight"] = make_index_weight_endpoint(members_by_code)
        morrow.ingest(members="csi300", since="2024-06-24")
    assert read_members()[END] == STOCKS


@pytest.mark.parametrize("tushare_members", [[], STOCKS[:1]])
def test_empty_or_truncated_member_list_is_replaced_by_baostocks(tushare_members, monkeypatch):
    rows = synthetic.generate_rows(2, 5)
    with start_fake_baostock(rows, monkeypatch) as fallback, start_fake_tushare(rows, monkeypatch) as server:
        fallback.member_lists["000300.SH"] = {"2024-01-02": STOCKS}
        server.paid["index_weight"] = make_index_weight_endpoint({"399300.SZ": tushare_members})
        morrow.ingest(members="csi300", since="2024-06-24")
    assert read_members()[END] == STOCKS


def test_missing_member_list_is_never_stored_and_an_outdated_list_is_an_error(monkeypatch, caplog):
    with start_fake_tushare(synthetic.generate_rows(2, 30), monkeypatch) as server:
        server.paid["index_weight"] = make_index_weight_endpoint({"399300.SZ": STOCKS})
        morrow.ingest(members="csi300", since="2024-06-03", until="2024-06-04")
        server.paid["index_weight"] = make_index_weight_endpoint({})
        morrow.ingest(members="csi300", since="2024-06-03", until="2024-06-05")
        assert "member list of 000300.SH is unavailable" in caplog.text
        with pytest.raises(MorrowError, match=f"no complete member list of 000300.SH for {END}"):
            morrow.ingest(members="csi300", since="2024-06-03")
    assert max(read_members()) == "2024-06-04"


def test_stock_basic_quota_is_not_spent_on_retries(monkeypatch, sleep_durations):
    rows = synthetic.generate_rows(1, 5)
    listing = pd.DataFrame({"ts_code": [CURRENT_CODE], "name": ["艾融软件"]})
    with start_fake_baostock(rows, monkeypatch) as fallback, start_fake_tushare(rows, monkeypatch) as server:
        fallback.securities = {"600001.SH": ["邯郸钢铁", "1998-01-22", "2009-12-29"]}
        server.paid["stock_basic"] = lambda **_: (
            listing if len(server.get_requests("stock_basic")) == 1 else ONE_CALL_PER_MINUTE
        )
        morrow.ingest("600000")
    securities = MarketDataLoader(create_context()).load_securities()
    assert len(server.get_requests("stock_basic")) == 2
    assert not sleep_durations
    assert securities[CURRENT_CODE].name == "艾融软件"
    assert securities["600001.SH"].delisted == "2009-12-29"


def test_st_status_follows_the_name_history_across_pages(monkeypatch):
    other_rows = [(f"{index:06d}.SZ", "其他", "20000104") for index in range(10_000)]
    stock_rows = [
        ("600000.SH", "甲股份", "20240627"),
        ("600000.SH", "*ST甲", "20240625"),
        ("600000.SH", "甲股份", "19991110"),
        ("600001.SH", "ＳＴ乙", "20240628"),
    ]
    names = pd.DataFrame(other_rows + stock_rows, columns=["ts_code", "name", "start_date"])
    with start_fake_tushare(synthetic.generate_rows(2, 5), monkeypatch) as server:
        server.paid["namechange"] = lambda offset=0, **_: names[offset : offset + 10_000]
        morrow.ingest(*STOCKS)
    assert read_st_flags("600000.SH") == [0, 1, 1, 0, 0]
    np.testing.assert_array_equal(read_st_flags("600001.SH"), [np.nan] * 4 + [1])
    assert len(server.get_requests("namechange")) == 2


@pytest.mark.parametrize("symbol_count", [1, 8], ids=["by symbol", "by date"])
def test_free_account_gets_st_status_from_baostock(symbol_count, monkeypatch):
    rows = synthetic.generate_rows(symbol_count, 5)
    flagged_rows = rows.assign(isST=rows.eval("symbol == '600000.SH' and date >= '2024-06-27'").astype(int))
    with start_fake_baostock(flagged_rows, monkeypatch) as fallback, start_fake_tushare(rows, monkeypatch):
        morrow.ingest(*rows["symbol"].unique(), since="2024-06-24")
    assert read_st_flags("600000.SH") == [0, 0, 0, 1, 1]
    assert BarStore(Workspace()).list_sources(["600000.SH"]) == ["tushare"]
    assert len(fallback.get_requests("query_history_k_data_plus")) == (symbol_count == 1)


def test_failed_st_lookup_keeps_the_bars_and_warns_once(monkeypatch, caplog):
    rows = synthetic.generate_rows(2, 30)
    with start_fake_baostock(rows, monkeypatch) as fallback, start_fake_tushare(rows, monkeypatch):
        fallback.faults = {"query_history_k_data_plus": "error"}
        result = morrow.ingest(*STOCKS)
    assert [symbol["rows"] for symbol in result["symbols"]] == [30, 30]
    assert caplog.text.count("ST status could not be fetched") == 1


@pytest.mark.parametrize("code", [FORMER_CODE, CURRENT_CODE])
def test_history_split_across_beijing_codes_is_stored_under_the_current_code(code, monkeypatch):
    rows = synthetic.generate_rows(1, 30)
    split_rows = pd.concat([rows[:20].assign(symbol=FORMER_CODE), rows[15:].assign(symbol=CURRENT_CODE)])
    with start_fake_tushare(split_rows, monkeypatch) as server:
        server.paid["bse_mapping"] = get_code_mapping
        result = morrow.ingest(code)
    assert [(symbol["symbol"], symbol["rows"]) for symbol in result["symbols"]] == [(CURRENT_CODE, 30)]
    assert not result["problems"]


def test_market_has_a_renumbered_stock_once(workspace_directory, monkeypatch):
    (workspace_directory / "morrow.toml").write_text('[studies.all]\nmarket = true\nsince = "2024-06-24"')
    rows = synthetic.generate_rows(8, 5).replace("600007.SH", FORMER_CODE)
    with start_fake_tushare(rows, monkeypatch) as server:
        morrow.ingest(until="2024-06-26")
        assert FORMER_CODE in StudyRepository(Workspace()).load_state("all").symbols
        renumbered_rows = rows.query("symbol == @FORMER_CODE and date >= '2024-06-27'").assign(symbol=CURRENT_CODE)
        server.rows = pd.concat([rows.query("symbol != @FORMER_CODE or date <= '2024-06-27'"), renumbered_rows])
        server.paid["bse_mapping"] = get_code_mapping
        result = morrow.ingest()
    beijing_row_counts = {row["symbol"]: row["rows"] for row in result["symbols"] if row["symbol"].endswith(".BJ")}
    assert beijing_row_counts == {CURRENT_CODE: 5}


def test_unmapped_former_beijing_code_error_requests_the_920_code(monkeypatch):
    with (
        start_fake_tushare(synthetic.generate_rows(1, 5), monkeypatch),
        pytest.raises(InvalidInputError, match="Give its 920 code"),
    ):
        morrow.ingest(FORMER_CODE)
