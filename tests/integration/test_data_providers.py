"""Ingestion through the real Tushare and Baostock client packages, against local fake servers."""

import traceback

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.domain.bars import NUMERIC_COLUMNS
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError, MorrowError
from morrow.components.sources.providers import tushare_client
from morrow.components.sources.providers.baostock_connection import BaostockConnection
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace
from tests.support import fake_tushare, synthetic
from tests.support.commands import MORROW_COMMAND, start_process, wait_until
from tests.support.fake_baostock import start_fake_baostock
from tests.support.fake_tushare import start_fake_tushare

FAKE_SERVERS = {"tushare": start_fake_tushare, "baostock": start_fake_baostock}
END = "2024-06-28"
HISTORY = "query_history_k_data_plus"


@pytest.fixture(autouse=True)
def workspace_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MORROW_NOW", f"{END}T19:00")
    (tmp_path / "morrow.toml").write_text("source_timeout = 4")
    return tmp_path


@pytest.fixture
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr(tushare_client, "sleep", durations.append)
    return durations


def assert_stored(rows):
    np.testing.assert_allclose(
        BarStore(Workspace()).read_bars(list(rows["symbol"]))[NUMERIC_COLUMNS], rows[NUMERIC_COLUMNS]
    )


@pytest.mark.parametrize(("source", "bar_count"), [("tushare", 6500), ("baostock", 4000), ("baostock", 4500)])
def test_history_longer_than_the_row_limit_is_complete(source, bar_count, monkeypatch, capfd):
    rows = synthetic.generate_rows(1, bar_count)
    with FAKE_SERVERS[source](rows, monkeypatch):
        morrow.ingest("600000")  # the provider is Tushare if a token is set
    assert_stored(rows)
    assert set(BarStore(Workspace()).read_bars(["600000.SH"], None)["source"]) == {source}
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("source", FAKE_SERVERS)
def test_incremental_fetch_overlaps_stored_bars_and_applies_corrections(source, monkeypatch):
    rows = synthetic.apply_split(synthetic.generate_rows(1, 100), "2024-06-25")
    with FAKE_SERVERS[source](synthetic.scale_prices(rows, 1.002, rows["date"] == "2024-06-19"), monkeypatch) as server:
        morrow.ingest("600000", until="2024-06-20")
        server.rows = rows
        morrow.ingest()
        last_request = server.get_requests("daily")[-1] if source == "tushare" else server.requests[-2]
        assert "20240617" in str(last_request).replace("-", "")
        assert_stored(rows)
        server.rows = rows[:0]
        morrow.ingest("600000")
    assert_stored(rows)


@pytest.mark.parametrize("source", FAKE_SERVERS)
def test_late_data_is_distinguished_from_a_halt_and_a_holiday(source, monkeypatch, sleep_durations):
    rows = synthetic.generate_rows(3, 30).replace("600001.SH", "000001.SH")
    with FAKE_SERVERS[source](rows[rows["date"] < END], monkeypatch) as server:
        with pytest.raises(DataNotReadyError, match=END):
            morrow.ingest("600000")
        server.rows = rows.drop(29)
        assert morrow.ingest("600000")["symbols"][0]["last"] == "2024-06-27"
        server.rows = rows
        monkeypatch.setenv("MORROW_NOW", "2024-06-30T19:00")
        assert morrow.ingest("600000")["symbols"][0]["last"] == END


@pytest.mark.parametrize("source", FAKE_SERVERS)
def test_unknown_symbol_is_reported_and_skipped(source, monkeypatch):
    with FAKE_SERVERS[source](synthetic.generate_rows(1, 30), monkeypatch):
        (issue,) = morrow.ingest("600000", "609999")["problems"]
        assert issue["symbol"] == "609999.SH"
        with pytest.raises(InvalidInputError, match=r"609999\.SH.*Unknown symbol"):
            morrow.ingest("609999")


@pytest.mark.parametrize("source", FAKE_SERVERS)
def test_market_and_symbols_file_studies_resolve_symbols(source, monkeypatch, workspace_directory):
    (workspace_directory / "list.txt").write_text("# banks\n代码,名称\n600000,浦发银行\nsh600001 600002\n", "gb18030")
    (workspace_directory / "morrow.toml").write_text(
        '[studies.all]\nmarket = true\n[studies.few]\nsymbols_file = "list.txt"'
    )
    with FAKE_SERVERS[source](synthetic.generate_rows(5, 30), monkeypatch):
        morrow.ingest()
    assert [len(StudyRepository(Workspace()).load_state(name).symbols) for name in ("all", "few")] == [5, 3]


def test_stock_basic_adds_delisted_stocks(monkeypatch, workspace_directory):
    (workspace_directory / "morrow.toml").write_text("[studies.all]\nmarket = true")
    with start_fake_tushare(synthetic.generate_rows(2, 60).iloc[:70], monkeypatch) as server:
        server.paid["stock_basic"] = lambda list_status, **_: pd.DataFrame(
            {"ts_code": {"L": ["600000.SH"], "D": ["600001.SH"], "P": []}[list_status]}
        )
        assert [symbol["rows"] for symbol in morrow.ingest()["symbols"]] == [60, 10]


def test_many_symbols_are_updated_by_date_within_the_rate_limit(monkeypatch, sleep_durations):
    rows = synthetic.generate_rows(52, 20)
    with start_fake_tushare(rows, monkeypatch) as server:
        morrow.ingest(*rows["symbol"].unique(), until="2024-06-27")
        assert len(server.get_requests("daily")) == 52
        assert len(sleep_durations) == len(server.calls) - 50
        assert 0 < sleep_durations[0] <= 61
        morrow.ingest()
        assert len(server.get_requests("daily")) == 52 + 5
        assert "ts_code" not in server.get_requests("daily")[-1]
    assert_stored(rows)


@pytest.mark.parametrize("fault", [fake_tushare.PER_MINUTE, fake_tushare.PER_MINUTE_OLD, 502, "closed"])
def test_transient_tushare_errors_are_retried(fault, monkeypatch, sleep_durations):
    rows = synthetic.generate_rows(1, 30)
    with start_fake_tushare(rows, monkeypatch) as server:
        server.faults = {0: fault, 1: fault}
        morrow.ingest("600000")
    assert len(sleep_durations) == 2
    assert_stored(rows)


@pytest.mark.parametrize("is_cross_sectional", [False, True])
def test_bars_fetched_before_the_daily_quota_are_stored(is_cross_sectional, monkeypatch, sleep_durations):
    rows = synthetic.generate_rows(6, 4 if is_cross_sectional else 30)
    with start_fake_tushare(rows, monkeypatch) as server:
        # The publication check and stock_basic precede the bars. namechange follows the first stored bars.
        server.faults = {4 if is_cross_sectional else 5: fake_tushare.PER_DAY}
        since = rows["date"][0]
        with pytest.raises(MorrowError, match="daily quota"):
            morrow.ingest(*rows["symbol"].unique(), since=since)
        assert_stored(rows[rows["date"] <= rows["date"][1]] if is_cross_sectional else rows[:60])
        morrow.ingest(*rows["symbol"].unique(), since=since)
    assert not sleep_durations
    assert len(server.get_requests("daily")) <= 4 + 5
    assert_stored(rows)


@pytest.mark.parametrize(
    ("fault", "expected_exit_status", "error_pattern"),
    [
        (500, 1, "HTTP error"),
        ("html", 1, "no table"),
        ("closed", 1, "cannot be reached"),
        ("silent", 1, "source_timeout=1 s"),
        (fake_tushare.NO_PERMISSION, 2, "no permission"),
        (None, 2, "token"),
    ],
)
def test_tushare_errors_give_the_reason_without_the_token(
    fault, expected_exit_status, error_pattern, monkeypatch, sleep_durations, workspace_directory
):
    (workspace_directory / "morrow.toml").write_text("source_timeout = 1")
    with start_fake_tushare(synthetic.generate_rows(1, 30), monkeypatch) as server:
        server.permanent_fault = fault
        token = f"{fake_tushare.TOKEN}x" if fault is None else fake_tushare.TOKEN
        monkeypatch.setenv("TUSHARE_TOKEN", token)
        with pytest.raises(MorrowError, match=error_pattern) as error_info:
            morrow.ingest("600000")
    assert error_info.value.exit_status == expected_exit_status
    assert fake_tushare.TOKEN not in "".join(traceback.format_exception(error_info.value))


def test_token_file_is_read_and_default_url_is_https(monkeypatch, workspace_directory):
    (workspace_directory / "tk.csv").write_text("token\nabc\n")
    monkeypatch.delenv("TUSHARE_URL")
    assert tushare_client.read_token() == "abc"
    assert tushare_client.TushareClient(1, 1)._api._DataApi__http_url.startswith("https://")  # sends no request


@pytest.mark.parametrize(
    ("faults", "error_pattern"),
    [
        ({"login": "blacklisted"}, "blacklisted"),
        ({"login": "silent"}, "no response"),
        ({HISTORY: "error"}, "10005001"),
        ({HISTORY: "lapsed"}, "10001001"),
        (dict.fromkeys(range(5, 30, 3), "reset"), "between two pages"),
    ],
)
def test_persistent_baostock_errors_raise_and_store_nothing(faults, error_pattern, monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 2500), monkeypatch) as server:
        server.faults = faults
        with pytest.raises(MorrowError, match=error_pattern) as error_info:
            morrow.ingest("600000")
    assert error_info.value.exit_status == 1
    assert not BarStore(Workspace()).has_symbol("600000.SH")


def test_baostock_uses_one_connection_and_drops_halted_days(monkeypatch):
    rows = synthetic.generate_rows(3, 30)
    rows.loc[5, ["volume", "amount"]] = 0
    with start_fake_baostock(rows, monkeypatch) as server:
        morrow.ingest("600000", "600001", "600002")
    assert server.connections == 1
    assert_stored(rows.drop(5))


def test_check_stores_nothing(monkeypatch, workspace_directory):
    with start_fake_tushare(synthetic.generate_rows(1, 30), monkeypatch):
        assert morrow.check("600000")["symbols"][0]["rows"] == 30
    assert not (workspace_directory / "bars").exists()


@pytest.mark.parametrize("fault", ["lapsed", "reset", "closed", "silent"])
def test_transient_baostock_errors_are_retried(fault, monkeypatch):
    rows = synthetic.generate_rows(1, 2500)
    with start_fake_baostock(rows, monkeypatch) as server:
        server.faults = {5: fault}
        morrow.ingest("600000")
    assert server.requests[5][:3] == [HISTORY, "anonymous", "2"]
    assert server.connections == 2
    assert_stored(rows)


def test_ingestion_stops_at_the_baostock_quota_and_resumes_the_next_day(monkeypatch, workspace_directory):
    (workspace_directory / "morrow.toml").write_text("baostock_requests_per_day = 7")
    rows = synthetic.generate_rows(5, 30)
    with start_fake_baostock(rows, monkeypatch) as server:
        for _ in range(2):
            with pytest.raises(MorrowError, match="tomorrow's run resumes"):
                morrow.ingest(*rows["symbol"].unique())
        assert len(server.requests) == 7 + 1  # the quota and the logout
        assert_stored(rows[:90])
        monkeypatch.setenv("MORROW_NOW", "2024-06-29T19:00")
        morrow.ingest(*rows["symbol"].unique())
    assert len(server.get_requests(HISTORY)) == 5
    assert_stored(rows)


def test_second_connection_blocks_despite_private_directories(monkeypatch, workspace_directory):
    (workspace_directory / "private").mkdir()
    private_environment = {
        name: str(workspace_directory / "private") for name in ("TMPDIR", "HOME", "XDG_STATE_HOME", "MORROW_WORKSPACE")
    }
    with start_fake_baostock(synthetic.generate_rows(1, 30), monkeypatch) as server:
        connection = BaostockConnection(4, 100)
        log_path = workspace_directory / "log"
        with start_process([*MORROW_COMMAND, "ingest", "600000"], log_path, private_environment) as process:
            wait_until(lambda: "Waiting for it" in log_path.read_text(), log=log_path)
            assert not server.connections
            connection.close()
            assert process.wait(60) == 0


@pytest.mark.parametrize("account", ["none", "free", "paid"])
def test_indices_and_funds_fall_back_to_baostock(account, monkeypatch):
    rows = (
        synthetic.generate_rows(3, 30)
        .replace({"600001.SH": "000300.SH", "600002.SH": "510300.SH"})
        .sort_values("symbol")
    )
    with start_fake_baostock(rows, monkeypatch), start_fake_tushare(rows, monkeypatch) as server:
        server.paid = dict.fromkeys(["index_daily", "fund_daily"] if account == "paid" else [], server.daily)
        morrow.ingest(*rows["symbol"].unique(), source="baostock" if account == "none" else "tushare")
    stored = BarStore(Workspace()).read_bars(["000300.SH", "510300.SH"], None)
    assert len(stored) == 60
    assert set(stored["source"]) == {"tushare" if account == "paid" else "baostock"}


@pytest.mark.parametrize("is_paid_account", [False, True])
def test_exogenous_column_added_later_is_backfilled(is_paid_account, monkeypatch, workspace_directory):
    rows = synthetic.generate_rows(1, 30).assign(peTTM=np.arange(30.0))
    with start_fake_baostock(rows, monkeypatch), start_fake_tushare(rows.drop(columns="peTTM"), monkeypatch) as server:
        if is_paid_account:
            basics = pd.DataFrame({"ts_code": "600000.SH", "trade_date": rows["date"].str.replace("-", "")})
            server.paid["daily_basic"] = lambda **_: basics.assign(pe_ttm=rows["peTTM"])
        for extras in "[]", '["peTTM"]':
            (workspace_directory / "morrow.toml").write_text(f'[studies.one]\nsymbols = ["600000"]\nextras = {extras}')
            morrow.ingest()
    assert BarStore(Workspace()).read_bars(["600000.SH"], None)["pettm"].tolist() == rows["peTTM"].tolist()
