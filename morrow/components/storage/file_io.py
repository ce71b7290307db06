"""Atomic writes, and the detection and quarantine of corrupt files."""

import itertools
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.messages import Message, join_messages

TEMPORARY_SUFFIX = ".partial"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    A concurrent reader, or a run after a crash, sees either the old file or the complete new one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}-{threading.get_ident()}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str, encoding: str = "utf-8") -> None:
    """Replace `path` atomically with `text`. Line endings are not translated."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode(encoding))


_SQLITE_LOCK_TIMEOUT_SECONDS = 120


def read_versioned_json(path: Path, remedy: str = "") -> Any:
    """Return the JSON object in `path`. Raise `CorruptFileError` with `remedy` unless it has a `format` key."""
    try:
        document = json.loads(path.read_text("utf-8-sig"))
    except ValueError:
        document = None
    if not isinstance(document, dict) or "format" not in document:
        raise CorruptFileError(join_messages([Message("{path} is damaged.", path=path), remedy]))
    return document


def connect_sqlite(path: Path) -> closing[sqlite3.Connection]:
    """Return a context manager for a connection that waits for other processes' locks and is closed on exit."""
    return closing(sqlite3.connect(path, timeout=_SQLITE_LOCK_TIMEOUT_SECONDS))


def is_corrupt_database(path: Path) -> bool:
    """Return whether `path` exists but is truncated or is not a SQLite file. Only the schema is read."""
    if not path.exists():
        return False
    with connect_sqlite(path) as connection:
        try:
            connection.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.OperationalError:  # the database is locked, or the disk is full
            raise
        except sqlite3.DatabaseError:
            return True
    return False


def quarantine_file(path: Path, suffix: str = "damaged") -> Path:
    """Rename `path` to `<name>.<suffix>`, numbered if that exists, and return the new path."""
    candidates = (path.with_name(f"{path.name}.{suffix}{number or ''}") for number in itertools.count())
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))
