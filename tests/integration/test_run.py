"""`morrow run` from end to end, through the command line and the Python API."""

import io
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.components.tracking.database import create_mlflow_client
from tests.support import fake_tushare, synthetic
from tests.support.browser import open_browser_page, save_screenshot
from tests.support.commands import find_marked_processes, run_cli, run_cli_json

BARS = synthetic.generate_rows(2, 400, ar1_coefficient=-0.5)
FIRST_SYMBOL_BARS = BARS[:400]
SECOND_SYMBOL_BARS = BARS[400:]
NUMERIC_COLUMNS = ["price", "q05", "q95", "score"]
PICKLE_PREFIX = b"\x80"
UTF8_BOM = b"\xef\xbb\xbf"

PREDICT_SCRIPT = """
import sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
print(mlflow.pyfunc.load_model("models:/pair@champion").predict(pandas.read_csv(sys.stdin)).to_csv())
assert not {"torch", "prefect", "great_expectations", "statsmodels"} & set(sys.modules)
"""
FORECAST_SCRIPT = """
import sys, morrow
morrow.forecast(workspace=sys.argv[1])
print(*sys.modules)
"""


class CompletedRun(NamedTuple):
    """One `morrow run`. The last two fields were recorded as soon as it exited."""

    workspace: Path
    bars_path: Path
    result: dict
    remaining_processes: list
    working_directory_entries: set[Path]


def read_workspace_files(workspace):
    """Return the content of every file except the lock file, by path."""
    return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file() and path.name != ".lock"}


def get_tracking_uri(workspace):
    return f"sqlite:///{workspace}/mlflow.db"


def get_prices(result):
    return [forecast["price"] for forecast in result["forecasts"]]


@pytest.fixture(scope="module")
def completed_run(empty_workspace, tmp_path_factory):
    """Run the command line once with the embedded Prefect server, in a workspace whose name is not ASCII."""
    working_directory = tmp_path_factory.mktemp("run")
    workspace = shutil.copytree(empty_workspace, working_directory / "我的 workspace")
    bars_path = synthetic.write_csv(BARS, working_directory / "pair.csv")
    process_mark = str(working_directory)
    arguments = ["run", bars_path, "--horizons", "1,5", "--models", "rnn,lstm,gru"]
    environment = {"MORROW_TEST_MARK": process_mark}
    result = run_cli_json(*arguments, workspace=workspace, env=environment, cwd=working_directory)
    remaining_processes = find_marked_processes(process_mark)
    return CompletedRun(workspace, bars_path, result, remaining_processes, set(working_directory.iterdir()))


def test_run_leaves_no_process_and_no_file_outside_the_workspace(completed_run):
    assert completed_run.remaining_processes == []
    assert completed_run.working_directory_entries == {completed_run.workspace, completed_run.bars_path}


def test_run_reports_a_champion_and_forecasts_for_every_horizon(completed_run):
    result = completed_run.result
    assert result["study"] == "pair"
    assert result["as_of"] == "2024-06-28"
    assert result["champion"]["version"] == 1
    assert result["champion"]["verdict"] == "beats-naive"
    forecast_keys = [(forecast["symbol"], forecast["date"], forecast["horizon"]) for forecast in result["forecasts"]]
    assert forecast_keys[:2] == [("600000.SH", "2024-07-01", 1), ("600000.SH", "2024-07-05", 5)]


def test_forecast_command_returns_the_forecasts_of_the_run(completed_run):
    result = run_cli_json("forecast", workspace=completed_run.workspace)
    assert result["forecasts"] == completed_run.result["forecasts"]


def test_forecast_imports_no_training_or_tracking_library(completed_run):
    command = [sys.executable, "-c", FORECAST_SCRIPT, completed_run.workspace]
    imported_modules = set(subprocess.check_output(command, text=True).split())
    assert "morrow" in imported_modules
    assert not {"torch", "prefect", "mlflow", "great_expectations", "statsmodels"} & imported_modules


def test_registered_model_reproduces_the_forecasts_in_another_process(completed_run):
    workspace = completed_run.workspace
    bars_csv = run_cli("check", completed_run.bars_path, "--csv", workspace=workspace).stdout
    command = [sys.executable, "-c", PREDICT_SCRIPT, get_tracking_uri(workspace)]
    predictions = pd.read_csv(io.StringIO(subprocess.check_output(command, input=bars_csv, text=True, cwd=workspace)))
    expected = pd.DataFrame(completed_run.result["forecasts"])
    np.testing.assert_allclose(predictions[NUMERIC_COLUMNS], expected[NUMERIC_COLUMNS], rtol=1e-9)


def test_candidates_are_logged_under_one_parent_mlflow_run(completed_run):
    client = create_mlflow_client(get_tracking_uri(completed_run.workspace))
    model_metrics = completed_run.result["scores"]
    runs_by_model = {metrics["model"]: client.get_run(metrics["run_id"]) for metrics in model_metrics}
    assert list(runs_by_model) == ["rnn", "lstm", "gru", "naive"]
    assert runs_by_model["naive"].data.metrics["rmse"] == model_metrics[3]["rmse"]
    assert runs_by_model["gru"].data.params["data_fingerprint"]
    assert len(client.get_metric_history(runs_by_model["gru"].info.run_id, "valid_loss")) > 4

    parent_run_ids = {run.data.tags["mlflow.parentRunId"] for run in runs_by_model.values()}
    assert len(parent_run_ids) == 1
    assert {"adf_before_p", "kpss_after_p"} <= client.get_run(parent_run_ids.pop()).data.metrics.keys()


def test_workspace_contains_no_pickle(completed_run):
    for path, content in read_workspace_files(completed_run.workspace).items():
        assert path.suffix not in (".pkl", ".pt")
        assert not content.startswith(PICKLE_PREFIX), path


def test_stages_are_recorded_as_completed_prefect_tasks(completed_run):
    with closing(sqlite3.connect(completed_run.workspace / "prefect/prefect.db")) as connection:
        states_by_task = dict(connection.execute("SELECT name, state_type FROM task_run"))
    assert {"ingest", "validate", "evaluate", "forecast", "publish"} <= states_by_task.keys()
    assert set(states_by_task.values()) == {"COMPLETED"}


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("run missing.csv", "does not exist"),
        ("run empty.csv", "is empty"),
        ("run short.csv", "needs 250"),
        ("run {bars_path} --models grue", "Did you mean gru"),
        ("run {bars_path} --target high", "'close' or 'open'"),
        ("run {bars_path} --until yesterday", "YYYY-MM-DD"),
        ("forecast --study other", "no study 'other'"),
        ("forecast --until 2024-06-03", "morrow backtest"),
    ],
)
def test_invalid_input_is_rejected_and_changes_no_file(command_line, expected_message, completed_run, tmp_path):
    (tmp_path / "empty.csv").touch()
    synthetic.write_csv(BARS[:100].assign(symbol="601000"), tmp_path / "short.csv")
    arguments = [argument.format(bars_path=completed_run.bars_path) for argument in command_line.split()]
    original_files = read_workspace_files(completed_run.workspace)

    process = run_cli(*arguments, workspace=completed_run.workspace, cwd=tmp_path)

    assert process.returncode == 2, process.stderr
    assert expected_message in process.stderr
    assert "Traceback" not in process.stderr
    assert read_workspace_files(completed_run.workspace) == original_files


def test_misspelled_setting_is_reported_in_json_with_a_suggestion(tmp_path):
    (tmp_path / "morrow.toml").write_text("[defaults]\nhorizon = [1]")
    process = run_cli("run", synthetic.write_csv(BARS, tmp_path / "pair.csv"), "--json", workspace=tmp_path)
    assert process.returncode == 2
    assert "Did you mean 'horizons'?" in json.loads(process.stdout)["error"]


def test_copied_workspace_trains_without_changing_the_original(completed_run, tmp_path, shared_prefect):
    original_result = completed_run.result
    copied_workspace = shutil.copytree(completed_run.workspace, tmp_path / "copy")
    original_files = read_workspace_files(completed_run.workspace)
    assert morrow.forecast(workspace=copied_workspace)["forecasts"] == original_result["forecasts"]
    assert morrow.run(workspace=copied_workspace)["champion"]["version"] == 1  # a repeated run is a no-op

    (copied_workspace / "morrow.toml").write_text("[keep]\nruns = 1")
    assert morrow.run(workspace=copied_workspace, seed=1)["forecasts"] != original_result["forecasts"]
    assert get_prices(morrow.run(workspace=copied_workspace, seed=0)) == get_prices(original_result)
    assert read_workspace_files(completed_run.workspace) == original_files


def test_champion_remains_pinned_until_auto_promotion_or_a_target_change(
    workspace, tmp_path, monkeypatch, shared_prefect
):
    monkeypatch.setenv("MORROW_WORKSPACE", str(workspace))
    bars_path = synthetic.write_csv(FIRST_SYMBOL_BARS, tmp_path / "one.csv")
    first_version = morrow.run(bars_path, models="gru", until="2024-06-24")["champion"]["version"]
    morrow.ingest(bars_path, until="2024-06-25")
    first_version_forecasts = morrow.forecast()["forecasts"]
    second_version = morrow.run(until="2024-06-25")["champion"]["version"]
    assert second_version > first_version

    assert morrow.rollback(reason="manual review")["champion"]["version"] == first_version
    assert morrow.forecast()["forecasts"] == first_version_forecasts
    assert morrow.run(until="2024-06-26")["forecasts"][0]["model_version"] == first_version
    assert morrow.forecast(until="2024-06-25")["forecasts"] == first_version_forecasts
    assert morrow.status()["pinned"] == "manual review"

    assert morrow.promote(second_version)["champion"]["version"] == second_version
    assert morrow.promote(auto=True)["pinned"] is None
    assert morrow.run(until="2024-06-27")["champion"]["trained_through"] == "2024-06-27"

    # Setting the alias in MLflow, as its UI does, also pins the champion.
    create_mlflow_client(get_tracking_uri(workspace)).set_registered_model_alias("one", "champion", first_version)
    assert morrow.run()["champion"]["version"] == first_version
    assert morrow.run(target="open")["target"] == "open"
    assert morrow.status()["pinned"] is None


def test_tushare_token_appears_in_no_file_or_output(workspace, monkeypatch):
    arguments = ["run", "600000", "--models", "gru"]
    with fake_tushare.start_fake_tushare(FIRST_SYMBOL_BARS[:-1], monkeypatch) as server:
        run_without_latest_bar = run_cli(*arguments, workspace=workspace, env={"MORROW_NOW": "2024-06-28T16:00"})
        server.rows = BARS
        successful_run = run_cli(*arguments, workspace=workspace, env={"MORROW_NOW": "2024-06-28T18:00"})
        server.permanent_fault = 503
        failed_ingestion = run_cli("ingest", workspace=workspace, env={"MORROW_NOW": "2024-07-01T18:00"})

    assert run_without_latest_bar.returncode == 3
    assert successful_run.returncode == 0
    assert "600000.SH: the close as of 2024-06-28" in successful_run.stdout
    assert failed_ingestion.returncode == 1
    for process in run_without_latest_bar, successful_run, failed_ingestion:
        assert fake_tushare.TOKEN not in process.stdout + process.stderr
    for path, content in read_workspace_files(workspace).items():
        assert fake_tushare.TOKEN.encode() not in content, path


def test_page_loads_offline_and_outputs_escape_markup_and_formulas(workspace, tmp_path, shared_prefect):
    markup_symbol = "</SCRIPT><IMG SRC=X ONERROR=ALERT(1)>"
    bars = synthetic.generate_rows(22, 300).replace({"600000.SH": "=1+1", "600001.SH": markup_symbol})
    result = morrow.run(synthetic.write_csv(bars[:-2], tmp_path / "<b>.csv"), models="gru,rnn", workspace=workspace)
    assert [forecast["symbol"] for forecast in result["forecasts"] if forecast["stale"]] == ["600021.SH"]

    script_errors = []
    requested_urls = []
    with open_browser_page() as page:
        page.on("pageerror", lambda error: script_errors.append(error))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(Path(result["report"]).as_uri())
        assert page.inner_text("h1") == "<b>"
        for section_summary in page.locator("summary").all():
            section_summary.click()
        page.locator("figure canvas").nth(page.locator("figure").count() - 1).wait_for()
        page.locator("#find").fill("onerror")
        assert page.locator("article small").all_inner_texts() == [markup_symbol]
        save_screenshot(page, "report")
    assert script_errors == []
    assert [url for url in requested_urls if not url.endswith(".html")] == []

    morrow.export(tmp_path / "ledger.csv", workspace=workspace)
    exported_csv = (tmp_path / "ledger.csv").read_bytes()
    assert exported_csv.startswith(UTF8_BOM + b"symbol,")
    assert b"\n'=1+1," in exported_csv


@pytest.mark.long
def test_run_works_with_url_characters_in_the_path_and_a_socks_proxy(tmp_path):
    workspace = tmp_path / "why? 100%20 #1"
    bars_path = synthetic.write_csv(FIRST_SYMBOL_BARS, tmp_path / "one.csv")
    proxy_environment = {
        "all_proxy": "socks5://127.0.0.1:9",
        "HTTPS_PROXY": "socks://127.0.0.1:9",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    result = run_cli_json("run", bars_path, "--models", "ridge", workspace=workspace, env=proxy_environment)
    assert set(tmp_path.iterdir()) == {workspace, bars_path}
    assert (workspace / "prefect/prefect.db").exists()
    assert run_cli_json("forecast", workspace=workspace)["forecasts"] == result["forecasts"]


def test_workspaces_with_one_tracking_uri_are_isolated(tmp_path, empty_workspace, monkeypatch, shared_prefect):
    shutil.copy(empty_workspace / "mlflow.db", tmp_path)
    tracking_uri = get_tracking_uri(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    results_by_workspace = {}
    for name, bars in ("first", FIRST_SYMBOL_BARS), ("second", SECOND_SYMBOL_BARS):
        workspace = tmp_path / name
        workspace.mkdir()
        (workspace / "morrow.toml").write_text("[keep]\nruns = 1")
        bars_path = synthetic.write_csv(bars, workspace / "watchlist.csv")
        results_by_workspace[workspace] = morrow.run(bars_path, models="ridge", workspace=workspace)

    for workspace, result in results_by_workspace.items():
        assert morrow.forecast(workspace=workspace)["forecasts"] == result["forecasts"]
    assert len(create_mlflow_client(tracking_uri).search_registered_models()) == 2
