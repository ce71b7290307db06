"""Locates and opens a workspace's MLflow store: its embedded SQLite file, unless MLFLOW_TRACKING_URI names another."""

import os
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.messages import Message
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import internals

TRACKING_URI_VARIABLE = "MLFLOW_TRACKING_URI"
_SQLITE_SCHEME = "sqlite:///"
_TEMPORARY_PREFIX = ".mlflow-"
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


def get_embedded_database_path(workspace: Workspace) -> Path | None:
    """Return the path of the workspace's mlflow.db, which may not exist yet, or None if another store is configured."""
    path = workspace.root / "mlflow.db"
    configured_uri = os.environ.get(TRACKING_URI_VARIABLE)
    if not configured_uri:
        return path
    if not configured_uri.startswith(_SQLITE_SCHEME):
        return None
    configured_path = Path(unquote(configured_uri.removeprefix(_SQLITE_SCHEME))).resolve()
    return path if configured_path == path else None


def build_sqlite_uri(path: Path) -> str:
    """Return the SQLAlchemy URI of `path`. `?` and `%` are escaped, because SQLAlchemy would interpret them."""
    return _SQLITE_SCHEME + "".join(quote(character) if character in "%?" else character for character in str(path))


def get_tracking_uri(workspace: Workspace) -> str:
    """Return the URI of the store that holds the workspace's runs and registered models."""
    path = get_embedded_database_path(workspace)
    return build_sqlite_uri(path) if path else os.environ[TRACKING_URI_VARIABLE]


def get_artifact_root(workspace: Workspace) -> str:
    """Return the `file:` URI of the workspace's artifact directory."""
    return (workspace.root / "artifacts").as_uri()


def update_artifact_paths(workspace: Workspace) -> None:
    """Rewrite the absolute paths in the embedded database, if the workspace was moved or copied."""
    path = get_embedded_database_path(workspace)
    if path is None or not path.exists():
        return
    try:
        internals.replace_artifact_root(path, get_artifact_root(workspace))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in _CORRUPTION_ERROR_NAMES:
            raise
        raise CorruptFileError(
            Message(
                "{path} is damaged ({error}). Restore it, or delete it and `morrow run`: the bars and the ledger are "
                "kept, and the models are trained again.",
                path=path,
                error=error,
            )
        ) from None


def create_mlflow_client(uri: str) -> Any:
    """Return an `MlflowClient` that uses `uri` for both tracking and the registry."""
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def _create_embedded_database(workspace: Workspace, path: Path) -> None:
    """Create the database atomically: MLflow cannot complete a schema whose creation was interrupted."""
    temporary_path = Path(tempfile.mkdtemp(prefix=_TEMPORARY_PREFIX, dir=workspace.root), path.name)
    internals.create_database(build_sqlite_uri(temporary_path), get_artifact_root(workspace))
    if not path.exists():
        temporary_path.rename(path)
    for temporary_directory in workspace.root.glob(f"{_TEMPORARY_PREFIX}*"):
        shutil.rmtree(temporary_directory, ignore_errors=True)


def open_client(workspace: Workspace) -> Any:
    """Return an `MlflowClient` for the workspace, after creating its embedded database or updating the paths in it."""
    path = get_embedded_database_path(workspace)
    if path and not path.exists():
        _create_embedded_database(workspace, path)
    update_artifact_paths(workspace)
    return create_mlflow_client(get_tracking_uri(workspace))
