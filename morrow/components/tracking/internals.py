"""Every use of MLflow beyond its public API. tests/integration/test_mlflow_internals.py checks these assumptions.

- The registry's tables are read directly, because importing MLflow takes longer than a whole forecast.
- Stored paths are rewritten after a workspace has moved, for which MLflow has no API.
- The database is created, and its UI served, without the extra processes of the `mlflow` command.
- Artifacts are uploaded and deleted through their repository, and a view of the UI is saved as a tag.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

_LOCK_TIMEOUT_SECONDS = 60
_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
_ALIASES_QUERY = (
    "SELECT alias, version, run_id, coalesce(storage_location, source) FROM registered_model_aliases "
    "JOIN model_versions USING (name, version) WHERE name = ?"
)
_VERSION_TAGS_QUERY = "SELECT key, value FROM model_version_tags WHERE name = ? AND version = ?"
_MODEL_TAGS_QUERY = "SELECT key, value FROM registered_model_tags WHERE name = ?"
_DEFAULT_LOCATION_QUERY = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"


class VersionRecord(NamedTuple):
    """A model version as MLflow's tables store it. `location` is the URI of its files."""

    number: int
    tags: dict[str, str]
    run_id: str
    location: str


class RegisteredModelRecord(NamedTuple):
    """A registered model as MLflow's tables store it."""

    versions_by_alias: dict[str, VersionRecord]
    tags: dict[str, str]


def read_registered_model(database_path: Path, name: str) -> RegisteredModelRecord:
    """Read the registered model `name` in one transaction. The record is empty if there is no such model."""
    with closing(sqlite3.connect(database_path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
        connection.execute("BEGIN")
        versions_by_alias = {}
        for alias, number, run_id, location in connection.execute(_ALIASES_QUERY, (name,)).fetchall():
            version_tags = dict(connection.execute(_VERSION_TAGS_QUERY, (name, number)))
            versions_by_alias[alias] = VersionRecord(number, version_tags, run_id, location)
        return RegisteredModelRecord(versions_by_alias, dict(connection.execute(_MODEL_TAGS_QUERY, (name,))))


def replace_artifact_root(database_path: Path, artifact_root: str) -> None:
    """Rewrite the stored artifact URIs, which are absolute, so that they start with `artifact_root`."""
    with closing(sqlite3.connect(database_path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection, connection:
        (default_location,) = connection.execute(_DEFAULT_LOCATION_QUERY).fetchone()
        old_root = default_location.removesuffix("0")  # the default experiment's directory is named for its id
        new_root = f"{artifact_root}/"
        if old_root == new_root:
            return
        for table, column in _PATH_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old_root, "new": new_root},
            )


def create_database(uri: str, artifact_root: str) -> None:
    """Create MLflow's schema at `uri`, and close the connection so that the file can be renamed."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifact_root).engine.dispose()


def delete_artifacts(location: str, tracking_uri: str, path: str | None = None) -> None:
    """Delete `path` under the artifact URI `location`, or all of `location` if `path` is None."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(location, tracking_uri).delete_artifacts(path)


def upload_artifact(location: str, tracking_uri: str, path: Path, artifact_directory: str) -> None:
    """Copy the local file `path` into `artifact_directory` under the artifact URI `location`."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(location, tracking_uri).log_artifact(str(path), artifact_directory)


def build_server_environment(tracking_uri: str, artifact_root: str) -> dict[str, str]:
    """Return the environment variables that configure the application of `get_server_app`."""
    return {
        "_MLFLOW_SERVER_FILE_STORE": tracking_uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": tracking_uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": artifact_root,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }


def get_server_app() -> Any:
    """Return the ASGI application that serves MLflow's UI and REST API."""
    from mlflow.server.asgi import app

    return app


def save_view(client: Any, experiment_id: str, name: str, run_filter: str, columns: list[str]) -> None:
    """Store a view of the experiment's run table, with the given filter and visible columns."""
    # With any order but the default, the UI lists child runs instead of collapsing them under their parents.
    view = {"selectedColumns": columns, "searchFilter": run_filter, "orderByKey": "params.`as_of`"}
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{name}", json.dumps(view))


def build_view_link(experiment_id: str, name: str) -> str:
    """Return the URL fragment that opens a view that `save_view` stored."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={name}"
