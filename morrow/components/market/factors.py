"""User-supplied factors by symbol and date, joined to bars without look-ahead."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow.components.domain.bars import compute_row_keys, get_symbols

_COLUMN_PREFIX = "my_"
_MAX_FACTOR_AGE_DAYS = 400  # calendar days, so that an annual value is valid until the next one


def get_factor_column_name(factor_name: str) -> str:
    """Return the name of the bar column that holds the factor `factor_name`."""
    return _COLUMN_PREFIX + factor_name


def select_factor_columns(columns: pd.Index) -> list[str]:
    """Return those of `columns` that hold a user-supplied factor."""
    return [name for name in columns if name.startswith(_COLUMN_PREFIX)]


def join_as_of(bars: pd.DataFrame, table: pd.DataFrame, column: str, max_age_days: int) -> np.ndarray:
    """Return for each bar its symbol's latest value of `table[column]` on or before the bar's date.

    The result is NaN if that value is more than `max_age_days` calendar days old. `table` is sorted by symbol and date.
    """
    observations = table[table[column].notna() & table["symbol"].isin(get_symbols(bars))]
    if observations.empty:
        return np.full(len(bars), np.nan)
    table_keys = compute_row_keys(
        observations.assign(symbol=observations["symbol"].cat.set_categories(get_symbols(bars)))
    )
    bar_keys = compute_row_keys(bars)
    indices = np.searchsorted(table_keys, bar_keys, "right") - 1
    is_recent = (indices >= 0) & (bar_keys - table_keys[indices] <= max_age_days)
    return np.where(is_recent, observations[column].to_numpy()[indices], np.nan)


@dataclass(frozen=True)
class FactorTable:
    """Factor values, sorted by symbol and date. `date` is the day by whose end a value was available."""

    table: pd.DataFrame

    def add_factor_columns(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Return `bars` with each factor column that it does not have yet."""
        missing_columns = [name for name in select_factor_columns(self.table.columns) if name not in bars]
        return bars.assign(
            **{name: join_as_of(bars, self.table, name, _MAX_FACTOR_AGE_DAYS) for name in missing_columns}
        )
