"""Training on Prefect work pools, whose workers share no directory with the caller."""

import shutil
import sys
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest

import morrow
from morrow.components.domain.clock import BEIJING_TIMEZONE
from morrow.components.storage.workspace import Workspace
from morrow.servers.launch import start_prefect_server
from tests.support import synthetic
from tests.support.cluster import Cluster, query_prefect, start_worker, wait_until_healthy
from tests.support.commands import (
    MORROW_COMMAND,
    find_free_port,
    kill_process_tree,
    run_cli,
    run_cli_json,
    send_http_request,
    start_process,
    wait_until,
)

ROWS = synthetic.generate_rows(1, 400, ar1_coefficient=-0.3)
YEARLY_CRON = "0 0 1 1 *"


def write_study(workspace, model_names, settings=""):
    """Write the study `one` and its bars. `settings` holds top-level TOML keys."""
    workspace.mkdir(exist_ok=True)
    synthetic.write_csv(ROWS, workspace / "one.csv")
    (workspace / "morrow.toml").write_text(f'{settings}\n[studies.one]\nfiles = ["one.csv"]\nmodels = {model_names}')


@contextmanager
def start_sqlite_servers(directory, log_path):
    """Start both servers on the SQLite databases of the workspace `directory`, and yield the clients' environment."""
    port = find_free_port()
    mlflow_url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{directory}/mlflow.db"]
    with (
        start_process(command, log_path, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, cwd=directory),
        start_prefect_server(Workspace(directory), temporary=True) as prefect_server,
    ):
        prefect_url = prefect_server.wait_until_ready()
        wait_until_healthy(f"{mlflow_url}/health", log_path)
        yield {"PREFECT_API_URL": f"{prefect_url}/api", "MLFLOW_TRACKING_URI": mlflow_url}


def test_run_on_a_work_pool_equals_a_local_run(workspace, empty_workspace, tmp_path, monkeypatch):
    log_path = tmp_path / "log"
    cpu_workspace = tmp_path / "cpu"
    gpu_workspace = tmp_path / "gpu"
    write_study(workspace, ["gru"])
    write_study(cpu_workspace, ["gru"], "work_pools = true")

    with start_sqlite_servers(shutil.copytree(empty_workspace, tmp_path / "servers"), log_path) as environment:
        api_url = environment["PREFECT_API_URL"]
        run_cli_json("deploy", "--cron", YEARLY_CRON, workspace=cpu_workspace, env=environment)
        with start_worker("gpu", gpu_workspace, log_path, environment):
            monkeypatch.setenv("PREFECT_API_URL", api_url)
            local_result = morrow.run(workspace=workspace, device="cpu")
            pool_result = run_cli_json("run", "--device", "cpu", workspace=cpu_workspace, env=environment)
        pool_runs = query_prefect(api_url, "flow_runs", {"work_pools": {"name": {"any_": ["gpu"]}}})

    assert {run["name"]: run["state_type"] for run in pool_runs} == {"fit gru": "COMPLETED", "refit gru": "COMPLETED"}
    assert all("morrow.beat" in run["labels"] for run in pool_runs)
    assert pool_result["forecasts"] == local_result["forecasts"]
    assert not (gpu_workspace / "bars").exists()
    assert not (cpu_workspace / "mlflow.db").exists()


def assert_credentials_required(cluster):
    prefect_status, _ = send_http_request(f"{cluster.prefect_api_url}/flow_runs/filter", {})
    assert prefect_status == 401
    mlflow_status, _ = send_http_request(f"{cluster.mlflow_url}/api/2.0/mlflow/experiments/search", {"max_results": 1})
    assert mlflow_status == 401


@pytest.mark.long
@pytest.mark.parametrize("with_faults", [False, True])
def test_scheduled_run_on_two_pools_equals_a_local_run(with_faults, workspace, tmp_path, shared_prefect):
    """The faults are a killed worker, a restart of MLflow's server and, afterwards, a pool without a worker."""
    model_names = ["rnn", "lstm", "gru"] if with_faults else ["gru"]
    cpu_workspace = tmp_path / "cpu"
    write_study(workspace, model_names)
    write_study(cpu_workspace, model_names, f"worker_patience = {25 if with_faults else 120}")

    with Cluster(tmp_path) as cluster:
        local_result = morrow.run(workspace=workspace, device="cpu")
        cluster.wait_until_ready()
        assert_credentials_required(cluster)
        cli_options = {"workspace": cpu_workspace, "env": cluster.client_environment}

        start_time = datetime.now(BEIJING_TIMEZONE) + timedelta(seconds=20)
        cron = f"{start_time.minute} {start_time.hour} * * * {start_time.second}"
        run_cli_json("deploy", "--cron", cron, **cli_options)
        cluster.start_worker("cpu")
        gpu_worker = cluster.start_worker("gpu")
        if with_faults:
            wait_until(lambda: cluster.find_flow_runs("gpu", "RUNNING"), 180, cluster.log_path)
            kill_process_tree(gpu_worker)
            gpu_worker = cluster.start_worker("gpu")
            wait_until(lambda: cluster.find_flow_runs("gpu", "COMPLETED"), 180, cluster.log_path)
            kill_process_tree(cluster.mlflow_process)
            cluster.start_mlflow()
        (daily_run,) = wait_until(
            lambda: cluster.find_flow_runs("cpu", "COMPLETED", "FAILED", "CRASHED"), 480, cluster.log_path
        )

        assert daily_run["state_type"] == "COMPLETED", cluster.log_path.read_text()[-5000:]
        assert daily_run["auto_scheduled"]
        completed_job_names = {run["name"] for run in cluster.find_flow_runs("gpu", "COMPLETED")}
        assert {f"fit {model_name}" for model_name in model_names} <= completed_job_names
        # The rows include the model's version number.
        assert run_cli_json("forecast", **cli_options)["forecasts"] == local_result["forecasts"]
        assert not (tmp_path / "gpu" / "bars").exists()
        assert not (cpu_workspace / "mlflow.db").exists()

        if with_faults:
            assert len(cluster.find_flow_runs("gpu", "CRASHED")) == 1
            kill_process_tree(gpu_worker)
            write_study(cpu_workspace, model_names, "work_pools = true\nworker_patience = 5")
            process = run_cli("run", "--seed", "1", **cli_options)
            assert process.returncode == 1, process.stderr
            assert "has had no worker" in process.stderr


@pytest.mark.long
def test_studies_submit_jobs_concurrently(tmp_path):
    workspace = tmp_path / "cpu"
    workspace.mkdir()
    bars_path = synthetic.write_csv(synthetic.generate_rows(2, 300), workspace / "pair.csv")
    (workspace / "morrow.toml").write_text("work_pools = true")
    command = [*MORROW_COMMAND, "run", bars_path, "--each", "--models", "gru", "--workspace", workspace]
    with Cluster(tmp_path) as cluster:
        cluster.wait_until_ready()
        run_cli_json("deploy", "--cron", YEARLY_CRON, workspace=workspace, env=cluster.client_environment)
        with start_process(command, cluster.log_path, cluster.client_environment) as process:
            # No worker runs yet, so sequential studies would never submit a second job.
            wait_until(lambda: len(cluster.find_flow_runs("gpu", "SCHEDULED")) == 2, 100, cluster.log_path)
            cluster.start_worker("gpu")
            assert process.wait(300) == 0, cluster.log_path.read_text()[-5000:]
