"""Past and future dates, unreadable files and late peers must not corrupt what a daily run publishes."""

import datetime
import shutil
from pathlib import Path

import pandas as pd
import pytest

import morrow
from morrow.api.session import open_prefect_session
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError
from morrow.components.ingestion.options import create_context
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.registry_state import load_registry_state
from morrow.flows import scheduled
from morrow.flows.scheduled import run_scheduled_studies
from tests.support import synthetic

FIRST_DATE = "2024-06-25"
SKIPPED_DATE = "2024-06-26"
PUBLISHED_DATE = "2024-06-27"
NEXT_DATE = "2024-06-28"
ROWS = synthetic.generate_rows(3, 300, end=NEXT_DATE)
FILE_NAMES = {"600000.SH": "600000.SH.csv", "600001.SH": "bank.csv", "600002.SH": "600002.SH.csv"}
SOURCE_CHECK = "every file and symbol can be read"
PEER_ROWS = synthetic.generate_rows(22, 300, end=NEXT_DATE, seed=1)


def export_bars(workspace, last_date):
    (workspace / "stocks").mkdir(exist_ok=True)
    for symbol, rows in ROWS[ROWS["date"] <= last_date].groupby("symbol"):
        synthetic.write_csv(rows, workspace / "stocks" / FILE_NAMES[symbol])


def read_published_state(workspace):
    """Return the contents of the page, the forecast CSV and the ledger."""
    return [
        (workspace / "reports/stocks.html").read_bytes(),
        (workspace / "forecasts/stocks.csv").read_bytes(),
        Ledger(Workspace(workspace), "stocks").read_revisions().to_csv(),
    ]


@pytest.fixture(scope="module")
def published_template(empty_workspace, tmp_path_factory, prefect_url):
    """A workspace that was run on FIRST_DATE and PUBLISHED_DATE, but not on SKIPPED_DATE."""
    workspace = shutil.copytree(empty_workspace, tmp_path_factory.mktemp("published") / "workspace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", prefect_url)
        for date in (FIRST_DATE, PUBLISHED_DATE):
            patch.setenv("MORROW_NOW", f"{date}T19:00")
            export_bars(workspace, date)
            morrow.run(workspace / "stocks", models="naive", workspace=workspace)
    return workspace


@pytest.fixture
def published_workspace(published_template, tmp_path, monkeypatch, shared_prefect):
    workspace = shutil.copytree(published_template, tmp_path / "published")
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    monkeypatch.setenv("MORROW_NOW", f"{NEXT_DATE}T19:00")
    return workspace


def run_deployment_flow(**parameters):
    """Call the scheduled flow on the server at PREFECT_API_URL, which Prefect itself reads only at import."""
    with open_prefect_session(create_context()):
        run_scheduled_studies(**parameters)


def test_past_date_does_not_roll_back_publication_under_older_champion(published_workspace):
    morrow.promote(1)
    expected_state = read_published_state(published_workspace)
    for date in (FIRST_DATE, SKIPPED_DATE):
        run_deployment_flow(date=datetime.date.fromisoformat(date))
    with pytest.raises(InvalidInputError, match=f"published forecasts as of {PUBLISHED_DATE}"):
        morrow.run(until=SKIPPED_DATE)
    assert read_published_state(published_workspace) == expected_state


def test_future_date_is_rejected(published_workspace):
    with pytest.raises(InvalidInputError, match=f"date=2024-07-01 is after today, {NEXT_DATE}"):
        run_deployment_flow(date=datetime.date(2024, 7, 1))


def test_run_date_is_today_when_until_is_in_future(published_workspace):
    assert str(RunParameters.from_context(create_context(until="2030-01-01"), "stocks").run_date) == NEXT_DATE


def test_unreadable_files_keep_stored_history_and_fail_a_check(published_workspace):
    export_bars(published_workspace, NEXT_DATE)
    (published_workspace / "stocks/600000.SH.csv").write_bytes(b"")
    (published_workspace / "stocks/bank.csv").write_text("<html>502 Bad Gateway</html>")
    for _ in range(2):
        result = morrow.run()
        stale_flags = {row["symbol"]: row["stale"] for row in result["forecasts"]}
        page = Path(result["report"]).read_text()
        assert stale_flags == {"600000.SH": True, "600001.SH": True, "600002.SH": False}
        assert SOURCE_CHECK in page
        assert "bank.csv" in page
    assert load_registry_state(Workspace(published_workspace), "stocks").champion.load().symbol_count == 3

    export_bars(published_workspace, NEXT_DATE)
    result = morrow.run()
    assert result["left_out"] == []
    assert SOURCE_CHECK not in Path(result["report"]).read_text()


def test_rejected_bars_keep_stored_history(published_workspace):
    export_bars(published_workspace, NEXT_DATE)
    other_security_rows = synthetic.scale_prices(synthetic.generate_rows(1, 300, end=NEXT_DATE, seed=7), 9)
    synthetic.write_csv(other_security_rows, published_workspace / "stocks/600000.SH.csv")
    conflicting_rows = ROWS[ROWS["symbol"] == "600001.SH"]
    conflicting_rows = pd.concat([conflicting_rows, synthetic.scale_prices(conflicting_rows.tail(3), 1.05)])
    synthetic.write_csv(conflicting_rows, published_workspace / "stocks/bank.csv")
    as_of_dates = {row["symbol"]: row["as_of"] for row in morrow.run()["forecasts"]}
    assert as_of_dates == {"600000.SH": PUBLISHED_DATE, "600001.SH": PUBLISHED_DATE, "600002.SH": NEXT_DATE}


def test_check_fails_for_unreadable_file_in_directory(tmp_path):
    export_bars(tmp_path, NEXT_DATE)
    (tmp_path / "stocks/bank.csv").write_bytes(b"")
    checks = morrow.check(tmp_path / "stocks", workspace=tmp_path / "workspace")["checks"]
    assert next(check["unexpected"] for check in checks if check["check"] == SOURCE_CHECK) == 1


@pytest.fixture
def peer_workspace(workspace, monkeypatch, shared_prefect):
    """A workspace whose study reads its peers from peers.csv, which each test writes."""
    export_bars(workspace, NEXT_DATE)
    (workspace / "morrow.toml").write_text(
        '[studies.stocks]\nfiles = ["stocks/bank.csv"]\npeers = "peers.csv"\nmodels = ["naive"]\n'
        "[schedule]\nretries = 2\nretry_minutes = 0.001"
    )
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    monkeypatch.setenv("MORROW_NOW", f"{NEXT_DATE}T19:00")
    return workspace


@pytest.mark.parametrize("current_peer_count", [0, 5])
def test_late_peers_file_exits_with_status_3(peer_workspace, current_peer_count):
    is_exported = (PEER_ROWS["date"] < NEXT_DATE) | (PEER_ROWS["symbol"] < f"{600000 + current_peer_count}")
    synthetic.write_csv(PEER_ROWS[is_exported], peer_workspace / "peers.csv")
    expected_message = f"no complete bars for {NEXT_DATE}.*--until {PUBLISHED_DATE}"
    with pytest.raises(DataNotReadyError, match=expected_message) as error_info:
        morrow.run()
    assert error_info.value.exit_status == 3
    assert not (peer_workspace / "forecasts").exists()


def test_schedule_retries_until_peers_file_is_current(peer_workspace, monkeypatch):
    settings_path = peer_workspace / "morrow.toml"
    settings_path.write_text(settings_path.read_text().replace("models =", "each = true\nmodels ="))
    synthetic.write_csv(PEER_ROWS[PEER_ROWS["date"] < NEXT_DATE], peer_workspace / "peers.csv")
    original_ingest_study = scheduled.ingest_study
    attempts = []

    def export_peers_on_second_attempt(context, parameters):
        attempts.append(parameters)
        if len(attempts) == 2:
            synthetic.write_csv(PEER_ROWS, peer_workspace / "peers.csv")
        return original_ingest_study(context, parameters)

    monkeypatch.setattr(scheduled, "ingest_study", export_peers_on_second_attempt)
    run_deployment_flow()
    assert len(attempts) == 2
    assert morrow.forecast("600001.SH")["as_of"] == NEXT_DATE
