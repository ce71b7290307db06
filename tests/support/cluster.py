"""PostgreSQL, Prefect's server, MLflow's server and workers, as real processes on loopback."""

import base64
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.commands import MORROW_COMMAND, find_free_port, send_http_request, start_process, wait_until

INFRA_DIRECTORY = Path(__file__).parents[2] / "infra"
STARTUP_TIMEOUT_SECONDS = 240


def build_search_path():
    """Return a PATH on which the infra scripts find this environment's `prefect` and `mlflow`."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def build_basic_authorization(credentials):
    """Return the value of the Authorization header for `credentials`, given as user:password."""
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def wait_until_healthy(health_url, log_path):
    """Poll `health_url` until its status is 200."""
    wait_until(lambda: send_http_request(health_url)[0] == 200, STARTUP_TIMEOUT_SECONDS, log_path)


def query_prefect(api_url, resource, filters, **headers):
    """Return the objects of `resource`, such as flow_runs, that match `filters`."""
    _, body = send_http_request(f"{api_url}/{resource}/filter", filters, **headers)
    return json.loads(body)


def start_worker(pool, workspace, log_path, environment):
    """Return a context manager that runs `morrow worker` for `pool`."""
    command = [*MORROW_COMMAND, "worker", "--pool", pool, "--workspace", workspace]
    return start_process(command, log_path, environment, cwd=log_path.parent)


def _find_postgres_directory():
    """Return the directory of PostgreSQL's executables, or skip the test."""
    initdb_path = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None) or shutil.which("initdb")
    if not initdb_path:
        pytest.skip("PostgreSQL is not installed")
    return Path(initdb_path).parent


@contextmanager
def start_postgres(log_path):
    """Start PostgreSQL with the databases of infra/databases.sql, and yield user:password@host:port."""
    bin_directory = _find_postgres_directory()
    port = find_free_port()
    password = secrets.token_hex(12)
    address = f"morrow:{password}@127.0.0.1:{port}"
    is_root = os.geteuid() == 0
    process_options = {"user": "nobody", "cwd": "/"} if is_root else {}  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as directory:
        data_directory = Path(directory, "data")
        password_path = Path(directory, "password")
        password_path.write_text(password)
        if is_root:
            shutil.chown(directory, "nobody")
        initdb_options = ["-U", "morrow", "-E", "UTF8", "-A", "scram-sha-256", f"--pwfile={password_path}", "--no-sync"]
        initdb_command = [bin_directory / "initdb", data_directory, *initdb_options]
        subprocess.run(initdb_command, check=True, capture_output=True, **process_options)

        server_options = ["-D", data_directory, "-h", "127.0.0.1", "-p", port, "-k", directory, "-F"]
        with start_process([bin_directory / "postgres", *server_options], log_path, **process_options) as server:
            script_path = INFRA_DIRECTORY / "databases.sql"
            psql_command = [bin_directory / "psql", f"postgresql://{address}/postgres", "-f", script_path]
            wait_until(lambda: subprocess.run(psql_command, capture_output=True).returncode == 0, 120, log_path)
            try:
                yield address
            finally:
                server.send_signal(signal.SIGQUIT)  # an immediate shutdown, which frees the shared memory
                server.wait()


class Cluster(ExitStack):
    """PostgreSQL and both servers, started by the scripts that the compose file uses.

    `client_environment` has the servers' URLs and credentials. Every process writes to `log_path`.
    """

    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._prefect_port = find_free_port()
        self._mlflow_port = find_free_port()
        self.log_path = directory / "log"
        self.prefect_api_url = f"http://127.0.0.1:{self._prefect_port}/api"
        self.mlflow_url = f"http://127.0.0.1:{self._mlflow_port}"
        self.client_environment = {
            "PREFECT_API_URL": self.prefect_api_url,
            "PREFECT_API_AUTH_STRING": f"morrow:{secrets.token_hex(12)}",
            "MLFLOW_TRACKING_URI": self.mlflow_url,
            "MLFLOW_TRACKING_USERNAME": "morrow",
            "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(12),
        }

    def __enter__(self):
        self._server_environment = self.client_environment | {
            "MORROW_DATABASE": self.enter_context(start_postgres(self.log_path)),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(12),
            "PATH": build_search_path(),
            "PREFECT_HOME": str(self._directory / "prefect"),
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
        }
        self._start_server("prefect-server.sh", self._prefect_port)
        self.start_mlflow()
        return self

    def _start_server(self, script_name, *arguments):
        command = [INFRA_DIRECTORY / script_name, "127.0.0.1", *arguments]
        return self.enter_context(start_process(command, self.log_path, self._server_environment, cwd=self._directory))

    def start_mlflow(self):
        """Start MLflow's server as `mlflow_process`. A restart uses the same port, database and artifacts."""
        self.mlflow_process = self._start_server("mlflow-server.sh", self._mlflow_port, self._directory / "mlflow")

    def wait_until_ready(self):
        """Block until both servers respond."""
        wait_until_healthy(f"{self.mlflow_url}/health", self.log_path)
        wait_until_healthy(f"{self.prefect_api_url}/health", self.log_path)

    def start_worker(self, pool):
        """Start a worker whose workspace is the subdirectory named `pool`, and return its process."""
        return self.enter_context(start_worker(pool, self._directory / pool, self.log_path, self.client_environment))

    def find_flow_runs(self, pool, *state_types):
        """Return the flow runs of `pool` whose state is any of `state_types`."""
        filters = {"work_pools": {"name": {"any_": [pool]}}, "flow_runs": {"state": {"type": {"any_": state_types}}}}
        authorization = build_basic_authorization(self.client_environment["PREFECT_API_AUTH_STRING"])
        return query_prefect(self.prefect_api_url, "flow_runs", filters, Authorization=authorization)
