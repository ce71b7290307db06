"""The ledger's SQLite file: its schema, migrations, backup and recovery."""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from morrow.components.domain import clock
from morrow.components.domain.messages import Message
from morrow.components.storage.file_io import connect_sqlite, is_corrupt_database, quarantine_file, write_atomically
from morrow.components.storage.workspace import Workspace, require_format

log = logging.getLogger(__name__)
FORMAT = 3
_EMPTY_FORMAT = 0  # the `user_version` of a new SQLite file
_CREATE_FORECASTS = """CREATE TABLE forecasts (
    study TEXT, trial TEXT, target TEXT, made_at TEXT NOT NULL,
    symbol TEXT, as_of TEXT, date TEXT NOT NULL, horizon INTEGER,
    price REAL NOT NULL, q05 REAL NOT NULL, q95 REAL NOT NULL, score REAL, last_close REAL NOT NULL,
    model_version INTEGER NOT NULL, late INTEGER NOT NULL, revision INTEGER NOT NULL,
    PRIMARY KEY (study, trial, target, as_of, symbol, horizon, revision)
) WITHOUT ROWID"""
_CREATE_ALIAS_HISTORY = "CREATE TABLE moves (study TEXT, at TEXT, alias TEXT, version INTEGER, by TEXT, reason TEXT)"
_CREATE_DATA_LOSS_EVENTS = "CREATE TABLE losses (at TEXT, what TEXT)"
_CREATE_APPEND_ONLY_TRIGGERS = [
    f"CREATE TRIGGER no_{operation.lower()}_of_{table} BEFORE {operation} ON {table} "
    "BEGIN SELECT RAISE(ABORT, 'the ledger is never rewritten'); END"
    for table in ("forecasts", "moves")
    for operation in ("UPDATE", "DELETE")
]
_FORMAT_2_ADDITIONS = [_CREATE_DATA_LOSS_EVENTS, *_CREATE_APPEND_ONLY_TRIGGERS]
_FORMAT_3_ADDITIONS = [f"ALTER TABLE forecasts ADD COLUMN {column} REAL" for column in ("p_up", "percentile")]
# The statements that migrate each earlier format to FORMAT.
_MIGRATIONS = {
    _EMPTY_FORMAT: [_CREATE_FORECASTS, _CREATE_ALIAS_HISTORY, *_FORMAT_2_ADDITIONS, *_FORMAT_3_ADDITIONS],
    1: [
        "ALTER TABLE forecasts RENAME TO format_1",
        _CREATE_FORECASTS,
        "INSERT INTO forecasts SELECT *, 0 FROM format_1",
        "DROP TABLE format_1",
        *_FORMAT_2_ADDITIONS,
        *_FORMAT_3_ADDITIONS,
    ],
    2: _FORMAT_3_ADDITIONS,
}

# The stored format of `losses.what`. It is not shown to users, and must not be reworded.
_STORED_DATA_LOSS = (
    "ledger.db was {reason}, with no backup. The live record starts again; restore a copy of it to undo that."
)
_STORED_MISSING_REASON = "missing or empty"
_STORED_CORRUPT_REASON = "damaged, and is now {quarantined_name}"
_QUARANTINED_NAME_PATTERN = re.compile(r"ledger\.db\.damaged\d*")


def describe_data_loss(date: str, stored_text: str) -> Message:
    """Convert a row of the `losses` table to a translatable message."""
    quarantined_name = _QUARANTINED_NAME_PATTERN.search(stored_text)
    if quarantined_name:
        return Message(
            "On {date}, ledger.db was damaged and had no backup, so it was renamed to {name} and the forecast history "
            "was restarted. Restore a copy of ledger.db to recover the history.",
            date=date,
            name=quarantined_name[0],
        )
    return Message(
        "On {date}, ledger.db was missing or empty and had no backup, so the forecast history was restarted. Restore a "
        "copy of ledger.db to recover the history.",
        date=date,
    )


def _get_user_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _has_ledger(path: Path) -> bool:
    """Return whether `path` is an intact database with a schema."""
    if not path.exists() or is_corrupt_database(path):
        return False
    with connect_sqlite(path) as connection:
        return _get_user_version(connection) != _EMPTY_FORMAT


def _copy_database(source_path: Path, destination_path: Path) -> None:
    with write_atomically(destination_path) as temporary_path, connect_sqlite(source_path) as connection:
        connection.execute("VACUUM INTO ?", (str(temporary_path),))


class LedgerFile:
    """The workspace's `ledger.db` and `backup/ledger.db`."""

    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.root
        self._path = self._root / "ledger.db"
        self._backup_path = self._root / "backup" / "ledger.db"

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that commits if the block succeeds. The file is first created, restored or migrated."""
        data_loss = None if _has_ledger(self._path) else self._recover_file()
        with connect_sqlite(self._path) as connection:
            if _get_user_version(connection) != FORMAT:
                self._migrate_schema(connection)
            with connection:
                if data_loss:
                    connection.execute(
                        "INSERT INTO losses VALUES (?, ?)", (f"{clock.get_current_time():%Y-%m-%d}", data_loss)
                    )
                yield connection

    def write_backup(self) -> None:
        """Copy the ledger to its backup path, unless it is missing or corrupt, or the backup is newer."""
        if not _has_ledger(self._path):
            return
        if self._backup_path.exists() and self._backup_path.stat().st_mtime_ns > self._path.stat().st_mtime_ns:
            return
        _copy_database(self._path, self._backup_path)

    def _migrate_schema(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            stored_format = _get_user_version(connection)  # another process may have migrated it before the lock
            if stored_format not in _MIGRATIONS:
                require_format(stored_format, FORMAT, self._path)
            for statement in _MIGRATIONS.get(stored_format, []):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT}")

    def _recover_file(self) -> str | None:
        """Quarantine a corrupt ledger and restore the backup. If rows were lost, return the text for `losses.what`."""
        is_corrupt = is_corrupt_database(self._path)
        reason = _STORED_MISSING_REASON
        if is_corrupt:
            reason = _STORED_CORRUPT_REASON.format(quarantined_name=quarantine_file(self._path).name)
        if _has_ledger(self._backup_path):
            _copy_database(self._backup_path, self._path)
            log.warning("%s was %s. It is restored from %s.", self._path, reason, self._backup_path)
            return None
        if not is_corrupt and not any(self._root.glob("evenings/*.json")):  # no daily run has written a ledger yet
            return None
        data_loss = _STORED_DATA_LOSS.format(reason=reason)
        log.warning("%s: %s", self._root, data_loss)
        return data_loss
