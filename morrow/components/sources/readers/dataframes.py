"""Serializes a DataFrame, a Series or a list of records, so that the file readers can parse it."""

import re
from typing import Any, NamedTuple

import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.sources.readers.columns import match_header_fields
from morrow.components.sources.readers.symbol_column import find_named_symbol_column, has_full_dates, sample_cells
from morrow.components.sources.readers.symbol_tables import SymbolTable, unpivot_matrix

_TICKER_PATTERN = re.compile(r"[A-Z]{1,6}|[A-Z0-9]{1,6}\.[A-Z]{1,4}")
_MATRIX_VALUE_NAMES = {"scores": "score", "factors": "factor", "members": "member"}  # by parameter


class SerializedTable(NamedTuple):
    """A file's content, and a name whose suffix matches its format."""

    name: str
    content: bytes


def _to_frame(parameter: str, table: Any) -> pd.DataFrame:
    if isinstance(table, list):
        return pd.DataFrame(table or {"symbol": [], "shares": []})
    if isinstance(table, pd.Series):
        default_name = "shares" if parameter == "positions" else "score"
        return table.to_frame(default_name if table.name is None or parameter == "scores" else table.name)
    return table


def _infer_level_name(level: pd.Index, header: list[str]) -> str | None:
    """Return the field that an unnamed index level contains. None for row numbers, or if `header` has that field."""
    if isinstance(level, pd.DatetimeIndex):
        return "date"
    if has_full_dates(pd.Series(level)):
        return None if "date" in match_header_fields(header) else "date"
    if pd.api.types.is_numeric_dtype(level) or find_named_symbol_column(header) is not None:
        return None
    sample = sample_cells(pd.Series(level))
    return "symbol" if any(parse_mainland_symbol(text) or _TICKER_PATTERN.fullmatch(text) for text in sample) else None


def _move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the named and recognized index levels to columns. A level replaces a column of the same name."""
    header = [str(name) for name in (*frame.index.names, *frame.columns) if name is not None]
    levels: dict[str, pd.Index] = {}
    for level_index, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(level_index)
        level_name = name or _infer_level_name(level, header)
        if level_name:
            levels.setdefault(str(level_name), level)
    columns = frame.loc[:, ~frame.columns.isin(levels)].reset_index(drop=True)
    return pd.concat([pd.DataFrame(levels), columns], axis=1) if levels else columns


def _drop_duplicate_columns(parameter: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Keep the first of identical columns. Different columns of one name are an error."""
    for name in frame.columns[frame.columns.duplicated()]:
        if not all(column.equals(frame[name].iloc[:, 0]) for _, column in frame[name].items()):
            reason = Message("several columns are named {column!r}. Give each a unique name.", column=name)
            raise InvalidInputError(Message("`{parameter}`: {reason}", parameter=parameter, reason=reason))
    return frame.loc[:, ~frame.columns.duplicated()]


def _unpivot_frame(frame: pd.DataFrame, value_name: str) -> pd.DataFrame:
    """Unpivot a matrix before it is serialized: that of the whole market exceeds the Parquet reader's column limit."""
    table = SymbolTable(list(frame.columns), frame.set_axis(range(frame.shape[1]), axis=1))
    long_table = unpivot_matrix(table, value_name)
    return long_table.rows.set_axis(long_table.header, axis=1)


def serialize_table(parameter: str, table: Any) -> SerializedTable:
    """Serialize `table`, which a user passed to a command's function as the argument named `parameter`."""
    frame = _to_frame(parameter, table)
    if isinstance(frame.columns, pd.MultiIndex):  # yfinance's layout, which the CSV reader supports
        return SerializedTable("frame.csv", frame.to_csv().encode())
    frame = _drop_duplicate_columns(parameter, _move_index_to_columns(frame.rename(columns=str)))
    if parameter in _MATRIX_VALUE_NAMES:
        frame = _unpivot_frame(frame, _MATRIX_VALUE_NAMES[parameter])
    mixed_columns = frame.select_dtypes(object, exclude="str").columns
    try:
        content = frame.astype(dict.fromkeys(mixed_columns, "str")).to_parquet(index=False)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InvalidInputError(
            Message(
                "`{parameter}` must be a table of text, dates and numbers: {error}", parameter=parameter, error=error
            )
        ) from None
    return SerializedTable("frame.parquet", content)
