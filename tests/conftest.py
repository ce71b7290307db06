"""Environment isolation and shared fixtures for all tests."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import morrow.environment  # noqa: F401 - disables the libraries' telemetry before any test imports them
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import database
from morrow.servers.launch import start_prefect_server

gc.set_threshold(200_000, 20, 20)  # the same thresholds as the CLI
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

for variable_name in (
    "TUSHARE_TOKEN",
    "TS_TOKEN",
    "PREFECT_API_URL",
    "MLFLOW_TRACKING_URI",
    "MORROW_WORKSPACE",
    "MORROW_NOW",
    "MORROW_NOTIFY",
    "MORROW_LANGUAGE",
):
    os.environ.pop(variable_name, None)
os.environ["LANGUAGE"] = "en"
# Port 9 is closed, so a test that starts no fake server cannot reach the real providers.
os.environ.update(TUSHARE_URL="http://127.0.0.1:9/dataapi", BAOSTOCK_ADDRESS="127.0.0.1:9")


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    """Redirect morrow's and Prefect's per-user state to temporary directories."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect-home"))


@pytest.fixture(scope="session")
def real_data():
    """The directory of real market data in `MORROW_TEST_DATA`. The test is skipped without it."""
    data_directory = os.environ.get("MORROW_TEST_DATA")
    if not data_directory or not Path(data_directory).is_dir():
        pytest.skip(f"MORROW_TEST_DATA={data_directory!r} is not a directory of real market data")
    return Path(data_directory)


@pytest.fixture(scope="session")
def empty_workspace(tmp_path_factory):
    """A template workspace with only the Prefect and MLflow databases, which take seconds to create."""
    workspace = Workspace(tmp_path_factory.mktemp("empty-workspace"))
    with start_prefect_server(workspace, temporary=True) as server:
        database.open_client(workspace)
        server.wait_until_ready()
    return workspace.root


@pytest.fixture
def workspace(empty_workspace, tmp_path):
    """The path of a copy of `empty_workspace` for one test."""
    return shutil.copytree(empty_workspace, tmp_path / "workspace")


@pytest.fixture(scope="session")
def prefect_url(empty_workspace, tmp_path_factory):
    """The API URL of a real Prefect server that runs for the whole test session."""
    server_directory = shutil.copytree(empty_workspace, tmp_path_factory.mktemp("server") / "workspace")
    with start_prefect_server(Workspace(server_directory), temporary=True) as server:
        yield f"{server.wait_until_ready()}/api"


@pytest.fixture
def shared_prefect(prefect_url, monkeypatch):
    """Point `PREFECT_API_URL` at the session's server, so that commands do not start their own."""
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
