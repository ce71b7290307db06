"""The append-only record of every forecast and every alias change.

Of several revisions of a forecast for one symbol, as-of date and horizon, one is effective: the last that was made
before its target day opened or, if there is none, the last of all.
"""

from datetime import UTC, datetime
from typing import NamedTuple

import pandas as pd

from morrow.components.domain.bars import to_json_records
from morrow.components.storage.ledger_file import LedgerFile, describe_data_loss
from morrow.components.storage.workspace import Workspace

# The `trial` column of a published forecast. A challenger's forecasts have the name of its shadow test.
NO_SHADOW_TEST = ""
FORECAST_KEY_COLUMNS = ["symbol", "as_of", "horizon"]
_IS_EFFECTIVE_COLUMN = "stands"  # users see this name in `morrow export --superseded`
_VALUE_COLUMNS = ["price", "q05", "q95", "score", "last_close"]
_DERIVED_COLUMNS = ["p_up", "percentile"]
_BASE_COLUMNS = ["symbol", "as_of", "date", "horizon", *_VALUE_COLUMNS, "model_version", "late"]
_COMPARED_COLUMNS = ["date", *_VALUE_COLUMNS, "model_version"]
_KEY_DTYPES = {"symbol": "str", "as_of": "datetime64[s]", "date": "datetime64[s]"}
_HISTORY_DTYPES = {
    **_KEY_DTYPES,
    **dict.fromkeys(["late", _IS_EFFECTIVE_COLUMN], bool),
    **dict.fromkeys(["horizon", "revision"], int),
    **dict.fromkeys(_VALUE_COLUMNS + _DERIVED_COLUMNS, float),
}
# Format 1 could hold a forecast from a bar dated in the future. UTC+14 is the most advanced time zone.
_VALID_AS_OF_CONDITION = "as_of <= date(made_at, '+14 hours')"


class AliasChange(NamedTuple):
    """A change of a registry alias. The field names are JSON keys.

    Attributes:
        at: The time, in UTC and ISO 8601.
        version: The model version that the alias now names; None if the alias was removed.
        by: The actor that made the change.
    """

    at: str
    alias: str
    version: int | None
    by: str
    reason: str


def _format_timestamp(timestamp: datetime) -> str:
    return timestamp.astimezone(UTC).isoformat(timespec="seconds")


def _find_changed_rows(new_rows: pd.DataFrame, previous_rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows that differ between two aligned tables. NaN equals NaN."""
    new_values = new_rows[_COMPARED_COLUMNS]
    previous_values = previous_rows[_COMPARED_COLUMNS]
    is_equal = (new_values == previous_values) | (new_values.isna() & previous_values.isna())
    return ~is_equal.all(axis=1)


class Ledger:
    """One study's rows in the workspace's ledger.

    In the queries, `target` is "close", "open" or None for both, and `since` is the earliest as-of date.
    """

    def __init__(self, workspace: Workspace, study: str) -> None:
        self._file = LedgerFile(workspace)
        self._study = study

    def record_forecasts(
        self,
        forecasts: pd.DataFrame,
        target: str,
        now: datetime,
        shadow_test: str = NO_SHADOW_TEST,
        superseding: bool = True,
    ) -> None:
        """Append the new forecasts in one transaction. If `superseding`, also append changed ones as new revisions."""
        if forecasts.empty:
            return
        rows = forecasts[_BASE_COLUMNS + _DERIVED_COLUMNS].astype(_KEY_DTYPES).reset_index(drop=True)
        earliest_as_of = rows["as_of"].min().date()
        latest_revisions = self.read_revisions(target, shadow_test, earliest_as_of).drop_duplicates(
            FORECAST_KEY_COLUMNS, keep="last"
        )
        previous_rows = rows[FORECAST_KEY_COLUMNS].merge(latest_revisions, how="left")
        should_append = _find_changed_rows(rows, previous_rows) if superseding else previous_rows["revision"].isna()
        revisions = previous_rows["revision"].fillna(-1).astype(int) + 1
        new_rows = rows.assign(revision=revisions)[should_append]

        columns = ["study", "trial", "target", "made_at", *new_rows.columns]
        shared_values = (self._study, shadow_test, target, _format_timestamp(now))
        parameters = [(*shared_values, *row.values()) for row in to_json_records(new_rows)]
        placeholders = ", ".join("?" * len(columns))
        with self._file.open_transaction() as connection:
            connection.executemany(f"INSERT INTO forecasts ({', '.join(columns)}) VALUES ({placeholders})", parameters)

    def read_revisions(
        self, target: str | None = None, shadow_test: str = NO_SHADOW_TEST, since: object = ""
    ) -> pd.DataFrame:
        """Return every revision of every forecast, with a boolean column that marks the effective ones."""
        target_condition = "target = ?" if target else "target IS NOT ?"
        query = (
            f"SELECT {', '.join(_BASE_COLUMNS)}, target, made_at, revision, "
            f"{_VALID_AS_OF_CONDITION} AS {_IS_EFFECTIVE_COLUMN}, {', '.join(_DERIVED_COLUMNS)} FROM forecasts "
            f"WHERE study = ? AND trial = ? AND {target_condition} AND as_of >= ? "
            "ORDER BY target, as_of, symbol, horizon, revision"
        )
        with self._file.open_transaction() as connection:
            rows = pd.read_sql(query, connection, params=(self._study, shadow_test, target, str(since)))
        rows = rows.astype(_HISTORY_DTYPES)
        if rows["revision"].any():
            on_time_last = rows[rows[_IS_EFFECTIVE_COLUMN]].sort_values("late", ascending=False, kind="stable")
            effective_index = on_time_last.drop_duplicates(["target", *FORECAST_KEY_COLUMNS], keep="last").index
            rows[_IS_EFFECTIVE_COLUMN] = rows.index.isin(effective_index)
        return rows

    def read_forecasts(
        self, target: str | None = None, shadow_test: str = NO_SHADOW_TEST, since: object = ""
    ) -> pd.DataFrame:
        """Return the effective revision of each forecast."""
        rows = self.read_revisions(target, shadow_test, since)
        return rows[rows[_IS_EFFECTIVE_COLUMN]].drop(columns=["revision", _IS_EFFECTIVE_COLUMN]).reset_index(drop=True)

    def get_last_as_of(self, target: str, shadow_test: str = NO_SHADOW_TEST) -> str | None:
        """Return the latest as-of date (YYYY-MM-DD) that has a forecast, or None."""
        query = (
            "SELECT max(as_of) FROM forecasts "
            f"WHERE study = ? AND trial = ? AND target = ? AND {_VALID_AS_OF_CONDITION}"
        )
        with self._file.open_transaction() as connection:
            return connection.execute(query, (self._study, shadow_test, target)).fetchone()[0]

    def record_alias_change(self, alias: str, version: int | None, by: str, reason: str, now: datetime) -> None:
        """Append an alias change. `AliasChange` describes the parameters."""
        values = (self._study, _format_timestamp(now), alias, version, by, reason)
        with self._file.open_transaction() as connection:
            connection.execute("INSERT INTO moves VALUES (?, ?, ?, ?, ?, ?)", values)

    def read_alias_history(self) -> list[AliasChange]:
        """Return the study's alias changes, oldest first."""
        query = "SELECT at, alias, version, by, reason FROM moves WHERE study = ? ORDER BY rowid"
        with self._file.open_transaction() as connection:
            return [AliasChange(*row) for row in connection.execute(query, (self._study,))]

    def read_data_loss_events(self) -> list[str]:
        """Return a `Message` for each time that the workspace's ledger was lost without a backup."""
        with self._file.open_transaction() as connection:
            return [describe_data_loss(*row) for row in connection.execute("SELECT at, what FROM losses")]
