"""Parsing a scoring request's body into a table. A body that would expand to a much larger table is rejected first.

The errors are plain strings, because they appear only in JSON responses, which are not translated.
"""

import json
from typing import Any

import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.readers.formats import MAX_TABLE_COLUMNS, parse_text_table
from morrow.components.sources.readers.table import RawTable, convert_frame_to_table

_MAX_CELL_LENGTH = 4096  # characters; a vendor's footer may be a paragraph
_MAX_NAME_LENGTH = 256  # characters of a column name, or of a scalar that is repeated on every row
_JSON_FORMATS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_ALWAYS_ALLOWED_CELL_COUNT = 100_000
_MAX_QUOTED_ERROR_LENGTH = 200
_MAX_QUOTED_NAME_LENGTH = 40


def parse_body(body: bytes, content_type: str) -> RawTable:
    """Parse CSV or JSON. Raise an error if it is no table, or exceeds a limit on columns, sparsity or cell length."""
    try:
        table = parse_text_table(body) if content_type == "text/csv" else _parse_json(body)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        reason = f"{type(error).__name__}: {str(error)[:_MAX_QUOTED_ERROR_LENGTH]}"
        raise InvalidInputError(f"The body is not a table in {content_type}: {reason}") from None
    _check_text_length(max(map(len, table.header), default=0), _MAX_NAME_LENGTH, "A column name")
    for index, column in table.rows.select_dtypes("str").items():
        _check_text_length(column.str.len().max(), _MAX_CELL_LENGTH, f"A cell in column {index + 1}")
    return table


def _parse_json(body: bytes) -> RawTable:
    document = json.loads(body)
    formats = document.keys() & _JSON_FORMATS if isinstance(document, dict) else set()
    if len(formats) != 1:
        raise InvalidInputError(f"The JSON must be an object with exactly one of {', '.join(_JSON_FORMATS)}.")
    json_format = formats.pop()
    data = document[json_format]
    column_names = None
    if json_format == "dataframe_split":
        column_names = data["columns"]
        data = data["data"]
    if isinstance(data, dict):
        _check_columns(data, column_names, len(body))
    elif isinstance(data, list):
        _check_rows(data, column_names, len(body))
    else:
        raise TypeError(f"{json_format} must hold an array or an object, not {type(data).__name__}")
    frame = pd.DataFrame(data, columns=column_names)
    if frame.empty:
        raise InvalidInputError("There are no bars to forecast from.")
    mixed_columns = frame.select_dtypes(object, exclude="str").columns
    return convert_frame_to_table(frame.astype(dict.fromkeys(mixed_columns, "str")))


def _count_aligned_entries(containers: Any) -> int:
    """Return the length that pandas pads `containers` to: the union of the objects' keys, or the longest array."""
    keys: set[str] = set()
    max_length = 1
    for container in containers:
        if isinstance(container, dict):
            keys.update(container)
        elif isinstance(container, list | str):  # among arrays, pandas takes a string as an array of characters
            max_length = max(max_length, len(container))
    return max(len(keys), max_length)


def _check_rows(rows: list[Any], column_names: list[str] | None, body_size: int) -> None:
    column_count = max(_count_aligned_entries(rows), len(column_names or ()))
    _check_shape(len(rows), column_count, body_size)


def _check_columns(columns: dict[str, Any], column_names: list[str] | None, body_size: int) -> None:
    row_count = _count_aligned_entries(column for column in columns.values() if not isinstance(column, str))
    _check_shape(row_count, max(len(columns), len(column_names or ())), body_size)
    for name, column in columns.items():
        if not isinstance(column, dict | list):  # pandas repeats a scalar on every row
            subject = f"The value of {name[:_MAX_QUOTED_NAME_LENGTH]!r}"
            _check_text_length(len(str(column)), _MAX_NAME_LENGTH, subject)


def _check_shape(row_count: int, column_count: int, body_size: int) -> None:
    """Reject a table that is too wide or too sparse.

    A cell that is present takes at least two bytes, so only a mostly empty table has more cells than bytes.
    """
    if column_count > MAX_TABLE_COLUMNS:
        raise InvalidInputError(
            f"The body has {column_count:,} columns or distinct keys, and the limit is {MAX_TABLE_COLUMNS:,}. "
            "Send one record for each symbol and date, with the same keys in every record."
        )
    if row_count * column_count > max(body_size, _ALWAYS_ALLOWED_CELL_COUNT):
        raise InvalidInputError(
            f"The body has {body_size:,} bytes but expands to {row_count:,} rows of {column_count:,} columns, and the "
            "limit is one cell per byte. Give every row the same columns."
        )


def _check_text_length(length: float, max_length: int, subject: str) -> None:
    if length > max_length:
        raise InvalidInputError(
            f"{subject} has {length:,.0f} characters, and the limit is {max_length:,}. Shorten or remove it."
        )
