"""A killed process, a full disk or concurrent runs must not lose or duplicate a forecast or a model version."""

import random
import sqlite3
import subprocess
import time
from contextlib import closing
from functools import partial

import pytest

import morrow
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.workspace import Workspace
from tests.support import synthetic
from tests.support.commands import (
    MORROW_COMMAND,
    find_marked_processes,
    run_cli,
    run_cli_json,
    start_process,
    wait_until,
)
from tests.support.webhook import start_webhook_server

SYMBOL_COUNT = 2
ROWS = synthetic.generate_rows(SYMBOL_COUNT, 360)
RUN_DATES = sorted(set(ROWS["date"]))[-60:]
TRAINING_START_TIMEOUT_SECONDS = 120
CHILD_EXIT_TIMEOUT_SECONDS = 15


def build_run_command(date, workspace):
    return [*MORROW_COMMAND, "run", "--until", date, "--workspace", workspace]


def query_mlflow_database(workspace, query):
    with closing(sqlite3.connect(workspace / "mlflow.db")) as connection:
        return connection.execute(query).fetchall()


def find_mlflow_runs(workspace, status):
    return query_mlflow_database(workspace, f"SELECT name FROM runs WHERE status = '{status}'")


def assert_workspace_consistent(workspace, last_date):
    """Assert one forecast per symbol and run date through `last_date`, and no state left by an interrupted run."""
    forecasts = Ledger(Workspace(workspace), "pair").read_forecasts()
    expected_dates = [date for date in RUN_DATES if date <= last_date for _ in range(SYMBOL_COUNT)]
    duplicate_version_keys = query_mlflow_database(
        workspace, "SELECT value FROM model_version_tags WHERE key = 'key' GROUP BY value HAVING count(*) > 1"
    )
    assert forecasts["as_of"].astype(str).tolist() == expected_dates
    assert find_mlflow_runs(workspace, "RUNNING") == []
    assert duplicate_version_keys == []
    assert morrow.status(workspace=workspace)["pinned"] is None
    assert list(workspace.rglob("*.partial")) == []


def create_study(workspace, bars_path):
    """Train the study on the first run date, in a subprocess."""
    run_cli_json("run", bars_path, "--models", "gru", "--until", RUN_DATES[0], workspace=workspace)


def kill_command_after(wait, command, log_path):
    """Start `command`, kill its main process when `wait()` returns, and require that its child processes exit."""
    with start_process(command, log_path) as process:
        wait()
        process.kill()
        wait_until(lambda: not find_marked_processes(process.mark), CHILD_EXIT_TIMEOUT_SECONDS, log_path)


def kill_run_during_training(date, workspace, log_path):
    def wait_for_training():
        wait_until(lambda: find_mlflow_runs(workspace, "RUNNING"), TRAINING_START_TIMEOUT_SECONDS, log_path)

    kill_command_after(wait_for_training, build_run_command(date, workspace), log_path)


@pytest.fixture
def bars_path(tmp_path):
    return synthetic.write_csv(ROWS, tmp_path / "pair.csv")


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "output.log"


def test_run_recovers_from_kill_during_training(workspace, bars_path, log_path, shared_prefect, monkeypatch):
    """The short form of the kill tests: only the killed run has its own process and embedded Prefect server."""
    morrow.run(bars_path, models="ridge", until=RUN_DATES[0], workspace=workspace)
    with monkeypatch.context() as patch:
        patch.delenv("PREFECT_API_URL")
        kill_run_during_training(RUN_DATES[1], workspace, log_path)
    assert find_mlflow_runs(workspace, "RUNNING")
    assert len(morrow.forecast(workspace=workspace)["forecasts"]) == SYMBOL_COUNT

    with start_webhook_server() as (webhook_url, notifications):
        (workspace / "morrow.toml").write_text(f'[notify]\nurls = ["{webhook_url}"]')
        result = morrow.run(until=RUN_DATES[1], workspace=workspace)
    assert result["champion"]["trained_through"] == RUN_DATES[1]
    assert "was killed" in notifications[0]["message"]
    assert find_mlflow_runs(workspace, "KILLED")
    assert_workspace_consistent(workspace, RUN_DATES[1])


@pytest.mark.long
def test_concurrent_runs_after_kill_publish_once(workspace, bars_path, log_path):
    create_study(workspace, bars_path)
    kill_run_during_training(RUN_DATES[1], workspace, log_path)
    assert morrow.forecast(workspace=workspace)["as_of"] == RUN_DATES[1]

    command = build_run_command(RUN_DATES[2], workspace)
    with start_process(command, log_path) as first_process, start_process(command, log_path) as second_process:
        assert first_process.wait() == 0
        assert second_process.wait() == 0
    output = log_path.read_text()
    assert "was killed" in output
    assert "Waiting for it" in output
    assert "nothing new" in output
    assert_workspace_consistent(workspace, RUN_DATES[2])


@pytest.mark.long
def test_runs_recover_from_fifty_kills_at_random_times(tmp_path, bars_path, log_path):
    generator = random.Random(0)
    workspace = tmp_path / "workspace"
    first_command = [*build_run_command(RUN_DATES[0], workspace), bars_path, "--models", "gru"]
    for delay_seconds in (2, 3.5, 5):  # while the databases are being created
        kill_command_after(partial(time.sleep, delay_seconds), first_command, log_path)
    create_study(workspace, bars_path)

    run_seconds = 8  # an initial estimate, replaced by the duration of each run that trains
    for date in RUN_DATES[1:51]:
        # About half of the kills are confined to the last 40% of the run, where most writes occur.
        earliest_fraction = generator.choice([0, 0.6])
        delay_seconds = run_seconds * generator.uniform(earliest_fraction, 1)
        kill_command_after(partial(time.sleep, delay_seconds), build_run_command(date, workspace), log_path)
        assert len(morrow.forecast(workspace=workspace)["forecasts"]) == SYMBOL_COUNT

        start_time = time.monotonic()
        process = run_cli("run", "--until", date, workspace=workspace)
        assert process.returncode == 0, process.stderr
        if "training" in process.stderr:
            run_seconds = time.monotonic() - start_time
        assert_workspace_consistent(workspace, date)
    print(f"{log_path.read_text().count('training')} kills occurred after training had started.")


@pytest.fixture
def small_disk(tmp_path):
    """The mount point of a 200 MB tmpfs."""
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", mount_point], capture_output=True)
    if mount.returncode:
        pytest.skip("this user is not permitted to mount a tmpfs")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.mark.long
def test_full_disk_is_reported_and_next_run_recovers(small_disk, bars_path):
    workspace = small_disk / "workspace"
    filler_path = small_disk / "filler"
    create_study(workspace, bars_path)
    for date, free_bytes in zip(RUN_DATES[1:], (0, 300_000, 1_000_000)):
        subprocess.run(["dd", "if=/dev/zero", f"of={filler_path}", "bs=1M"], capture_output=True)
        subprocess.run(["truncate", "-s", f"-{free_bytes}", filler_path], check=True)
        process = run_cli("run", "--until", date, workspace=workspace)
        assert process.returncode == 1, process.stderr
        assert "is full" in process.stderr
        assert "Traceback" not in process.stderr
        assert len(run_cli_json("forecast", workspace=workspace)["forecasts"]) == SYMBOL_COUNT

        filler_path.unlink()
        run_cli_json("run", "--until", date, workspace=workspace)
        assert_workspace_consistent(workspace, date)
