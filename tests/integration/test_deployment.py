"""The scheduled flow, and `morrow schedule` through Prefect's UI and API."""

import json
import sys
from contextlib import contextmanager
from itertools import pairwise

import pytest

import morrow
from tests.support import synthetic
from tests.support.browser import open_browser_page, save_screenshot
from tests.support.cluster import query_prefect
from tests.support.commands import (
    MORROW_COMMAND,
    assert_cross_origin_rejected,
    find_free_port,
    find_marked_processes,
    send_http_request,
    start_process,
    wait_until,
)
from tests.support.fake_tushare import start_fake_tushare
from tests.support.webhook import start_webhook_server

ROWS = synthetic.generate_rows(1, 300)
YEARLY_CRON = "0 0 1 1 *"
FAST_POLLING_ENVIRONMENT = {
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
}
SETTINGS = '[defaults]\nmodels = ["gru"]\n[studies.one]\nfiles = ["one.csv"]\n[studies.other]\nfiles = ["none.csv"]\n'
PIPELINE_TASK_NAMES = [
    "ingest",
    "validate",
    "build features",
    "fit gru",
    "evaluate",
    "decide promotion",
    "refit gru",
    "register",
    "forecast",
    "publish",
]
POLLING_TASK_NAME = "wait for the day's bars"
RETRY_LOG_MESSAGE = "Trying again every"
SUCCESS_TITLES = ["morrow: one has a new champion", "morrow: one as of 2024-06-28"]
SCHEDULED_FLOW_SCRIPT = (
    "import morrow.environment; from morrow.flows.scheduled import run_scheduled_studies; run_scheduled_studies()"
)


class DeploymentClient:
    """A client for the Prefect server at `url`, which has one deployment."""

    def __init__(self, url, log_path):
        self.url = url
        self.log_path = log_path
        self.deployment_id = wait_until(lambda: self._query_api("deployments"), 120, log_path)[0]["id"]

    def _query_api(self, resource, **filters):
        return query_prefect(f"{self.url}/api", resource, filters)

    def create_flow_run(self, **parameters):
        """Retry on an error status, as Prefect's client does: a busy server responds with 503."""
        url = f"{self.url}/api/deployments/{self.deployment_id}/create_flow_run"
        wait_until(lambda: send_http_request(url, {"parameters": parameters})[0] < 300, 120, self.log_path)

    def wait_for_finished_run(self, index):
        """Return the deployment's finished flow run at `index`, in order of start time."""
        run_filter = {
            "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
            "deployment_id": {"is_null_": False},
        }

        def find_runs():
            return self._query_api("flow_runs", flow_runs=run_filter, sort="START_TIME_ASC")[index:]

        return wait_until(find_runs, 240, self.log_path)[0]

    def list_artifacts(self, flow_run):
        return self._query_api("artifacts", flow_runs={"id": {"any_": [flow_run["id"]]}})

    def list_task_runs(self, flow_run):
        return self._query_api("task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})

    def list_logs(self, flow_run):
        return self._query_api("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}})


@contextmanager
def start_schedule(workspace, log_path, cron):
    """Run `morrow schedule` and yield its client. On exit, check its origin guard and that SIGTERM stops it."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*MORROW_COMMAND, "schedule", "--cron", cron, "--port", port, "--workspace", workspace]
    with start_process(command, log_path, FAST_POLLING_ENVIRONMENT) as process:
        yield DeploymentClient(url, log_path)
        assert_cross_origin_rejected(f"{url}/api/health")
        process.terminate()
        wait_until(lambda: not find_marked_processes(process.mark), 90, log_path)


@pytest.fixture
def study_workspace(workspace):
    """A workspace with the study `one`, and a study `other` whose file is missing."""
    synthetic.write_csv(ROWS, workspace / "one.csv")
    (workspace / "morrow.toml").write_text(SETTINGS)
    return workspace


def submit_run_form(page, client, parameters):
    page.goto(f"{client.url}/deployments/deployment/{client.deployment_id}/run")
    page.get_by_role("tab", name="JSON").click()
    editor = page.get_by_role("tabpanel", name="JSON").get_by_role("textbox")
    parameters_json = json.dumps(parameters)

    def try_enter_parameters():
        editor.click()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.insert_text(parameters_json)
        page.wait_for_timeout(1500)  # the form loads its defaults asynchronously, and may overwrite the text
        return editor.inner_text().strip() == parameters_json

    wait_until(try_enter_parameters, 60)
    with page.expect_response("**/create_flow_run"):
        page.get_by_role("button", name="Submit").click()


def get_task_edges(task_runs):
    """Return the edges of a flow run's graph, as (upstream name, downstream name)."""
    names_by_id = {task_run["id"]: task_run["name"] for task_run in task_runs}
    return {
        (names_by_id[upstream_run["id"]], task_run["name"])
        for task_run in task_runs
        for upstream_runs in task_run["task_inputs"].values()
        for upstream_run in upstream_runs
    }


def test_run_started_from_the_ui_shows_its_logs_artifacts_and_graph(study_workspace, tmp_path):
    with start_schedule(study_workspace, tmp_path / "log", YEARLY_CRON) as client, open_browser_page() as page:
        submit_run_form(page, client, {"study": "one", "date": "2024-06-26"})
        flow_run = client.wait_for_finished_run(0)
        assert flow_run["state_type"] == "COMPLETED", client.log_path.read_text()
        assert flow_run["name"] == "one 2024-06-26"
        assert list(study_workspace.glob("prefect/ui/**/index.html")), "the UI must not be copied to Prefect's package"

        page.goto(f"{client.url}/runs/flow-run/{flow_run['id']}")
        page.get_by_text("one: training gru, naive").first.wait_for()
        save_screenshot(page, "prefect-run")
        page.get_by_role("tab", name="Artifacts").click()
        for key in "one-gate", "one-forecasts", "one-verdict":
            page.get_by_text(key).first.wait_for()

        artifact_ids = {artifact["key"]: artifact["id"] for artifact in client.list_artifacts(flow_run)}
        page.goto(f"{client.url}/artifacts/artifact/{artifact_ids['one-verdict']}")
        assert "/runs/" in page.get_by_role("link", name="MLflow run").get_attribute("href")
        page.goto(page.get_by_role("link", name="Report", exact=True).get_attribute("href"))
        assert "The close of 2024-06-27" in page.inner_text(".subtitle")

        assert set(pairwise(PIPELINE_TASK_NAMES)) <= get_task_edges(client.list_task_runs(flow_run))


@pytest.mark.long
def test_past_date_is_read_from_the_ledger_and_a_failure_is_logged_once(study_workspace, tmp_path):
    with start_schedule(study_workspace, tmp_path / "log", YEARLY_CRON) as client:
        client.create_flow_run(study="one", date="2024-06-26")
        assert client.wait_for_finished_run(0)["state_type"] == "COMPLETED"
        client.create_flow_run(study="one")  # runs 2024-06-28 and backfills 2024-06-27
        assert client.wait_for_finished_run(1)["state_type"] == "COMPLETED"
        client.create_flow_run(study="one", date="2024-06-27")
        (forecasts_artifact,) = client.list_artifacts(client.wait_for_finished_run(2))
        assert json.loads(forecasts_artifact["data"])[0]["For"] == "2024-06-28"

        (study_workspace / "morrow.toml").write_text(SETTINGS.replace("models", "modles"))
        client.create_flow_run()
        failed_run = client.wait_for_finished_run(3)
        expected_message = "Did you mean 'models'?"
        assert failed_run["state_type"] == "FAILED"
        assert expected_message in client.log_path.read_text()
        log_records = wait_until(lambda: client.list_logs(failed_run))
        assert sum(expected_message in record["message"] for record in log_records) == 1


@pytest.fixture
def late_provider(monkeypatch):
    """A fake Tushare on 2024-06-28 at 18:30, which has not published that day's bar."""
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T18:30")
    with start_fake_tushare(ROWS[:-1], monkeypatch) as provider:
        yield provider


def write_provider_study(workspace, webhook_url, retry_count):
    (workspace / "morrow.toml").write_text(
        '[studies.one]\nsymbols = ["600000"]\nmodels = ["ridge"]\n'
        f'[notify]\nurls = ["{webhook_url}"]\n'
        f"[schedule]\nretries = {retry_count}\nretry_minutes = 0.03"
    )


def test_scheduled_flow_polls_until_late_bars_are_published(
    workspace, tmp_path, late_provider, shared_prefect, prefect_url
):
    log_path = tmp_path / "log"
    retried_filter = {
        "task_runs": {"name": {"any_": [POLLING_TASK_NAME]}, "state": {"name": {"any_": ["AwaitingRetry", "Retrying"]}}}
    }
    command = [sys.executable, "-c", SCHEDULED_FLOW_SCRIPT]
    with start_webhook_server() as (webhook_url, notifications):
        write_provider_study(workspace, webhook_url, retry_count=100)
        with start_process(command, log_path, {"MORROW_WORKSPACE": str(workspace)}) as process:
            wait_until(lambda: query_prefect(prefect_url, "task_runs", retried_filter), 240, log_path)
            assert not notifications
            late_provider.rows = ROWS
            assert process.wait(240) == 0, log_path.read_text()

    assert log_path.read_text().count(RETRY_LOG_MESSAGE) == 1
    assert morrow.forecast(workspace=workspace)["as_of"] == "2024-06-28"
    assert [notification["title"] for notification in notifications] == SUCCESS_TITLES


@pytest.mark.long
def test_exhausted_retries_notify_and_the_next_scheduled_run_recovers(workspace, tmp_path, late_provider):
    with start_webhook_server() as (webhook_url, notifications):
        write_provider_study(workspace, webhook_url, retry_count=3)
        with start_schedule(workspace, tmp_path / "log", "* * * * * */20") as client:
            failed_run = client.wait_for_finished_run(0)
            assert failed_run["state_type"] == "FAILED"
            assert failed_run["auto_scheduled"]
            assert notifications[0]["title"] == "morrow: the day's bars never came"

            wait_until(lambda: client.log_path.read_text().count(RETRY_LOG_MESSAGE) > 1, 120, client.log_path)
            late_provider.rows = ROWS
            assert client.wait_for_finished_run(1)["state_type"] == "COMPLETED"
            task_runs = client.list_task_runs(failed_run)

    assert [task_run["run_count"] for task_run in task_runs if task_run["name"] == POLLING_TASK_NAME] == [4]
    assert morrow.forecast(workspace=workspace)["as_of"] == "2024-06-28"
    assert [notification["title"] for notification in notifications[1:]] == SUCCESS_TITLES
