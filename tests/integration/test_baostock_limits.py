"""Baostock's paging, usage limits, trading calendar and data coverage, through `morrow.ingest`."""

import numpy as np
import pytest

import morrow
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError, MorrowError
from tests.support import synthetic
from tests.support.fake_baostock import start_fake_baostock

HISTORY = "query_history_k_data_plus"
CROSS_SECTION = "query_daily_history_k_AStock"


@pytest.fixture(autouse=True)
def workspace_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MORROW_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    return tmp_path


def test_source_timeout_applies_per_page(workspace_directory, monkeypatch):
    (workspace_directory / "morrow.toml").write_text("source_timeout = 4")
    with start_fake_baostock(synthetic.generate_rows(1, 4500), monkeypatch) as server:
        server.delays = {HISTORY: 1.4}
        result = morrow.ingest("600000")
    assert result["symbols"][0]["rows"] == 4500
    assert server.connections == 1


def test_cross_section_of_exactly_one_page_is_complete(monkeypatch):
    one_row = synthetic.generate_rows(1, 1)
    rows = one_row.loc[[0] * 2000].assign(symbol=[f"{600000 + index}.SH" for index in range(2000)])
    with start_fake_baostock(rows, monkeypatch) as server:
        result = morrow.ingest("600000")
    assert result["symbols"][0]["rows"] == 1
    assert [request[2] for request in server.get_requests(CROSS_SECTION)] == ["2024-06-28"]


def test_ban_blocks_requests_for_six_hours_per_ban_of_the_year(monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 30), monkeypatch) as server:
        server.faults = {"login": "blacklisted"}
        for now, expiry, expected_connection_count in (
            ("2024-06-28T19:00", "2024-06-29 01:00", 1),
            ("2024-06-29T00:59", "2024-06-29 01:00", 1),
            ("2024-06-29T01:00", "2024-06-29 13:00", 2),
            ("2024-06-29T12:59", "2024-06-29 13:00", 2),
        ):
            monkeypatch.setenv("MORROW_NOW", now)
            with pytest.raises(MorrowError, match=f"blacklisted.*{expiry}"):
                morrow.ingest("600000")
            assert server.connections == expected_connection_count
        server.faults = {}
        monkeypatch.setenv("MORROW_NOW", "2024-06-29T13:00")
        assert morrow.ingest("600000")["symbols"][0]["rows"] == 30


def test_ban_during_a_session_stops_all_requests(monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 30), monkeypatch) as server:
        server.faults = {"query_stock_basic": "blacklisted"}
        with pytest.raises(MorrowError, match="blacklisted"):
            morrow.ingest("600000")
    assert server.requests[-1][0] == "query_stock_basic"


def test_queries_and_pages_are_throttled_by_default(monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 2001), monkeypatch) as server:
        monkeypatch.delenv("BAOSTOCK_REQUEST_INTERVAL")
        morrow.ingest("600000")
    query_times = server.request_times[1:-1]  # without login and logout
    assert len(server.get_requests(HISTORY)) == 2
    assert np.diff(query_times).mean() > 0.45


@pytest.mark.parametrize("value", ["fast", "-1", "nan", "inf"])
def test_invalid_request_interval_is_rejected(value, monkeypatch):
    monkeypatch.setenv("BAOSTOCK_REQUEST_INTERVAL", value)
    with pytest.raises(InvalidInputError, match=f"BAOSTOCK_REQUEST_INTERVAL is '{value}'"):
        morrow.ingest("600000")


def test_outdated_client_error_gives_the_upgrade_command(monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 30), monkeypatch) as server:
        server.faults = {"login": "outdated"}
        with pytest.raises(InvalidInputError, match=r"pip install --upgrade baostock$"):
            morrow.ingest("600000")
    assert server.connections == 1


def test_unscheduled_closure_is_not_reported_as_late_data(monkeypatch):
    with start_fake_baostock(synthetic.generate_rows(1, 30, end="2024-06-27"), monkeypatch) as server:
        with pytest.raises(DataNotReadyError):
            morrow.ingest("600000")
        server.closed_dates = ["2024-06-28"]
        assert morrow.ingest("600000")["symbols"][0]["last"] == "2024-06-27"


def test_closure_of_several_days_needs_no_request_per_symbol(monkeypatch):
    closed_dates = ["2024-06-25", "2024-06-26"]
    rows = synthetic.generate_rows(12, 6).query("date not in @closed_dates")
    with start_fake_baostock(rows, monkeypatch) as server:
        server.closed_dates = closed_dates
        result = morrow.ingest(*rows["symbol"].unique(), since="2024-06-21")
    assert {symbol["rows"] for symbol in result["symbols"]} == {4}
    assert not server.get_requests(HISTORY)


def test_start_of_etf_history_is_reported(monkeypatch, caplog):
    monkeypatch.setenv("MORROW_NOW", "2026-02-06T19:00")
    rows = synthetic.generate_rows(2, 60, end="2026-02-06").replace("600001.SH", "510300.SH")
    rows = rows.query("symbol == '600000.SH' or date >= '2026-01-05'")
    with start_fake_baostock(rows, monkeypatch):
        with pytest.raises(InvalidInputError, match="no ETF bars before 2026-01-05"):
            morrow.ingest("510300", until="2025-12-31")
        morrow.ingest("510300")
    assert "510300.SH: baostock has no ETF bars before 2026-01-05" in caplog.text
