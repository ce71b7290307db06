"""`morrow ui` and `morrow serve`, as child processes."""

import json
import re
import shutil
import socket
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import morrow
from tests.support import synthetic
from tests.support.browser import open_browser_page, save_screenshot
from tests.support.commands import (
    MORROW_COMMAND,
    assert_cross_origin_rejected,
    find_free_port,
    find_marked_processes,
    send_http_request,
    start_process,
    wait_until,
)

BARS = synthetic.generate_rows(1, 400)
BARS_WITH_INVALID_LAST_ROW = synthetic.scale_prices(BARS, 10, BARS.index == 399).assign(pre_close=BARS["pre_close"])
SPLIT_DOCUMENT = {"dataframe_split": BARS.to_dict("split")}
VALID_BODIES = {
    "dataframe_split": (SPLIT_DOCUMENT, "application/json"),
    "dataframe_records": ({"dataframe_records": BARS.to_dict("records")}, "application/json"),
    "csv": (BARS.to_csv().encode(), "text/csv"),
}
INVALID_DOCUMENTS_BY_MESSAGE = {
    "failed validation": {"dataframe_split": BARS_WITH_INVALID_LAST_ROW.to_dict("split")},
    "Too little history": {"dataframe_split": BARS[:9].to_dict("split")},
    "no close column": {"inputs": {"date": ["2024-01-02"]}},
    "exactly one of": {"bars": []},
    "not a table": {"dataframe_split": 3},
    "date": {"instances": [{"date": {"a": []}, "close": [1]}]},
}
MODEL_NAMES = ("rnn", "lstm", "gru", "naive")


class TrainedStudy(NamedTuple):
    workspace: Path
    forecasts: list[dict]


class ScoringServer(NamedTuple):
    url: str
    port: int
    process: Popen


@contextmanager
def start_scoring_server(workspace, log_path):
    """Start `morrow serve` on a free port, and yield it once it responds."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with start_process([*MORROW_COMMAND, "serve", "--port", port, "--workspace", workspace], log_path) as process:
        wait_until(lambda: send_http_request(f"{url}/ping")[0] == 200, log=log_path)
        yield ScoringServer(url, port, process)


@pytest.fixture(scope="module")
def trained_study(empty_workspace, prefect_url, tmp_path_factory):
    """The study `one` after one daily run. A test that changes the workspace must copy it."""
    directory = tmp_path_factory.mktemp("trained")
    workspace = shutil.copytree(empty_workspace, directory / "workspace")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PREFECT_API_URL", prefect_url)
        result = morrow.run(synthetic.write_csv(BARS, directory / "one.csv"), models="gru", workspace=workspace)
    return TrainedStudy(workspace, result["forecasts"])


@pytest.fixture(scope="module")
def server(trained_study, tmp_path_factory):
    with start_scoring_server(trained_study.workspace, tmp_path_factory.mktemp("serve") / "log") as scoring_server:
        yield scoring_server


def post_invocation(server, body, content_type="application/json"):
    """Return the status and the body of the response from `/invocations`."""
    return send_http_request(f"{server.url}/invocations", body, Content_Type=content_type)


def request_predictions(server, body, content_type="application/json"):
    status, response_body = post_invocation(server, body, content_type)
    assert status == 200, response_body
    return json.loads(response_body)["predictions"]


def get_json(url):
    status, response_body = send_http_request(url)
    assert status == 200, response_body
    return json.loads(response_body)


def assert_runs_can_be_compared(page, runs_url):
    page.goto(runs_url)
    page.get_by_text("naive 2024-06-28").wait_for()
    save_screenshot(page, "mlflow-runs")
    for model_name in MODEL_NAMES:
        run_row = page.get_by_role("row").filter(has_text=f"{model_name} 2024-06-28")
        run_row.get_by_role("checkbox").first.check(force=True)
    page.get_by_text("Compare", exact=True).first.click()
    page.get_by_text("Comparing 4 Runs").first.wait_for()
    page.get_by_text("mae_vs_naive", exact=True).first.wait_for(state="attached")
    for model_name in MODEL_NAMES:
        assert f"{model_name} 2024-06-28" in page.inner_text("body")
    save_screenshot(page, "mlflow-compare")


def assert_champion_links_to_its_schema_and_dataset(page, base_url):
    page.goto(f"{base_url}/#/models/one")
    page.get_by_role("row").filter(has_text="Version 1").get_by_text("champion").first.wait_for()
    save_screenshot(page, "mlflow-registry")
    page.get_by_text("Version 1").first.click()
    page.get_by_text(re.compile(r"Inputs \(\d+\)")).click()
    page.get_by_text("pre_close").first.wait_for()
    save_screenshot(page, "mlflow-version")
    page.get_by_role("link", name=re.compile("(rnn|lstm|gru) 2024-06-28")).click()
    page.get_by_text(re.compile(r"one \(\w{16}\)")).first.click()
    page.get_by_text("file:one.csv").first.wait_for()
    save_screenshot(page, "mlflow-dataset")


def assert_backtests_view_lists_the_backtest(page, base_url):
    page.goto(f"{base_url}/#/experiments/2/runs?workflowType=machine_learning")
    page.goto(f"{base_url}/" + page.get_by_role("link", name="Backtests").get_attribute("href"))
    page.reload()
    page.get_by_text("ridge 2024-06-28").wait_for()


def test_mlflow_ui_shows_runs_champion_and_backtests(workspace, tmp_path, shared_prefect):
    morrow.run(synthetic.write_csv(BARS, tmp_path / "one.csv"), models="rnn,lstm,gru", workspace=workspace)
    backtest_path = synthetic.write_csv(BARS, tmp_path / "backtest.csv")
    morrow.backtest(backtest_path, models="ridge", valid_from="2023-11-01", test_from="2024-03-01", workspace=workspace)
    log_path = tmp_path / "log"
    port = find_free_port()
    base_url = f"http://127.0.0.1:{port}"
    command = [*MORROW_COMMAND, "ui", "--port", port, "--workspace", workspace]
    with open_browser_page() as page, start_process(command, log_path):
        runs_url = wait_until(lambda: re.search(r"MLflow's UI is at (\S+)", log_path.read_text()), log=log_path)[1]
        assert_cross_origin_rejected(f"{base_url}/health")
        assert_runs_can_be_compared(page, runs_url)
        assert_champion_links_to_its_schema_and_dataset(page, base_url)
        assert_backtests_view_lists_the_backtest(page, base_url)


def test_scoring_server_rejects_cross_origin_requests(server):
    assert_cross_origin_rejected(f"{server.url}/ping")


@pytest.mark.parametrize("body_format", VALID_BODIES)
def test_predictions_match_the_forecasts_of_the_run(body_format, server, trained_study):
    columns = ["price", "q05", "model_version"]
    predictions = pd.DataFrame(request_predictions(server, *VALID_BODIES[body_format]))
    np.testing.assert_allclose(predictions[columns], pd.DataFrame(trained_study.forecasts)[columns])


@pytest.mark.parametrize("route", ["/forecasts", "/forecasts/600000"])
def test_forecast_route_returns_the_forecasts_of_the_run(route, server, trained_study):
    assert get_json(server.url + route)["forecasts"] == trained_study.forecasts


def test_forecast_route_returns_404_for_an_unknown_symbol(server):
    assert send_http_request(f"{server.url}/forecasts/600001")[0] == 404


def test_root_route_returns_the_page(server):
    assert "<h1>one</h1>" in send_http_request(server.url)[1]


def test_truncated_last_csv_row_is_ignored(server):
    assert request_predictions(server, BARS.to_csv().encode()[:-30], "text/csv")[0]["as_of"] == "2024-06-27"


@pytest.mark.parametrize("expected_message", INVALID_DOCUMENTS_BY_MESSAGE)
def test_invalid_document_returns_400_with_the_reason(expected_message, server):
    status, response_body = post_invocation(server, INVALID_DOCUMENTS_BY_MESSAGE[expected_message])
    assert status == 400, response_body
    assert expected_message in response_body


def test_deeply_nested_json_returns_400(server):
    assert post_invocation(server, b"[" * 100_000)[0] == 400


def test_unsupported_content_type_returns_415(server):
    assert post_invocation(server, b"x", "text/plain")[0] == 415


def test_oversized_content_length_returns_413_before_the_body_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(
            b"POST /invocations HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Type: text/csv\r\nContent-Length: 999999999\r\n\r\n"
        )
        assert b" 413 " in connection.recv(100)


def test_scoring_server_follows_a_promotion_and_exits_with_its_parent(trained_study, tmp_path, shared_prefect):
    workspace = shutil.copytree(trained_study.workspace, tmp_path / "workspace")
    with start_scoring_server(workspace, tmp_path / "log") as server:
        # These two requests fill the caches that the promotion must invalidate.
        assert request_predictions(server, SPLIT_DOCUMENT)[0]["model_version"] == 1
        assert get_json(f"{server.url}/forecasts")["champion"]["version"] == 1
        morrow.promote(2, workspace=workspace)
        assert request_predictions(server, SPLIT_DOCUMENT)[0]["model_version"] == 2
        assert get_json(f"{server.url}/forecasts")["champion"]["version"] == 2

        server.process.kill()
        wait_until(lambda: not find_marked_processes(server.process.mark), timeout_seconds=15)
