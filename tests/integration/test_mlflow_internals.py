"""These tests fail when MLflow changes something that `tracking/internals.py` relies on.

The test of `morrow ui` covers the saved view and the server's environment.
"""

import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import morrow
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import database, internals
from morrow.components.tracking.registry_state import ModelVersion, load_registry_state
from tests.support import synthetic

STUDY = "one"
PRIVATE_API_PATTERN = re.compile(
    r"mlflow\.(store|server|utils)|_tracking_client|_MLFLOW_|sharedViewState|FROM (model_versions|runs)"
)


@pytest.fixture
def trained_workspace(workspace, tmp_path, shared_prefect):
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 300), tmp_path / f"{STUDY}.csv")
    morrow.run(bars_path, models="ridge", workspace=workspace)
    return Workspace(workspace)


def test_state_read_from_sqlite_equals_the_clients(trained_workspace):
    client = database.open_client(trained_workspace)
    registered_model = client.get_registered_model(STUDY)
    expected_aliases = {
        alias: ModelVersion.from_mlflow(client.get_model_version(STUDY, number), client)
        for alias, number in registered_model.aliases.items()
    }
    state = load_registry_state(trained_workspace, STUDY)
    assert len(expected_aliases) == 2
    assert state.aliases == expected_aliases
    assert state.tags == registered_model.tags


def test_no_column_keeps_the_old_path_after_a_move(trained_workspace, tmp_path):
    moved_workspace = Workspace(shutil.copytree(trained_workspace.root, tmp_path / "moved"))
    database.update_artifact_paths(moved_workspace)
    with sqlite3.connect(moved_workspace.root / "mlflow.db") as connection:
        dump = "\n".join(connection.iterdump())
    assert database.get_artifact_root(moved_workspace) in dump
    assert database.get_artifact_root(trained_workspace) not in dump


def test_artifacts_can_be_deleted(trained_workspace):
    champion = load_registry_state(trained_workspace, STUDY).champion
    internals.delete_artifacts(champion.location, champion.tracking_uri, "data")
    assert "missing" in champion.find_load_error()


def test_only_internals_uses_private_mlflow_apis():
    paths = Path(morrow.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if PRIVATE_API_PATTERN.search(path.read_text("utf-8"))] == ["internals.py"]
