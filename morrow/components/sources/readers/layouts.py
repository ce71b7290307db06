"""Conversion of wide tables (columns per symbol) to long format (one row per symbol and date)."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.sources.readers import cells
from morrow.components.sources.readers.columns import is_wide_header, match_header_fields
from morrow.components.sources.readers.table import RawTable

_MULTI_INDEX_PATTERN = re.compile(r"\('(.*)', '(.*)'\)")  # how pandas writes a two-level column name to Parquet
_MAX_SYMBOL_LENGTH = 80
_MAX_STACKED_EXPANSION = 8  # cell count after stacking over cell count before
_MAX_QUOTED_LENGTH = 120
_SAMPLE_ROW_COUNT = 500
_MAX_INTRADAY_DEVIATION = 0.1  # relative to the first column
_MIN_CLOSE_ROW_SHARE = 0.9
_MIN_EXTREME_ROW_SHARE = 0.98
_PRICE_COLUMN_COUNTS = range(3, 7)


class _ColumnLabels(NamedTuple):
    """The field and the ticker of each column other than the date."""

    fields: list[str]
    tickers: list[str]


def _parse_two_level_header(table: RawTable) -> _ColumnLabels | None:
    """Return the labels of a yfinance-style header, whose two levels can be in either order; None for any other."""
    pairs = [match.groups() for match in map(_MULTI_INDEX_PATTERN.fullmatch, table.header) if match]
    if pairs and len(pairs) == len(table.header) - 1:
        outer_level, inner_level = map(list, zip(*pairs))
        if "close" in match_header_fields(outer_level):
            return _ColumnLabels(outer_level, inner_level)
        return _ColumnLabels(inner_level, outer_level)
    has_duplicate_names = len(set(table.header)) < len(table.header)
    first_rows = table.rows.iloc[:2, : len(table.header)].astype("str").fillna("").to_numpy().tolist()
    for row in (table.upper_header, *first_rows):
        if len(row) == len(table.header) and all(row[1:]):
            row_label = row[0].strip().lower()  # the first column contains the dates
            if row_label == "ticker" or (not row_label and has_duplicate_names):
                return _ColumnLabels(table.header[1:], list(row[1:]))
    return None


def _is_single_symbol_ohlc(rows: pd.DataFrame) -> bool:
    """Return whether, of the columns close in value to the first, one is always the maximum and one the minimum."""
    samples = {str(column_index): rows[column_index][:_SAMPLE_ROW_COUNT] for column_index in rows}
    values = np.column_stack(list(cells.parse_number_columns(samples).values.values()))
    with np.errstate(divide="ignore", invalid="ignore"):
        is_close_to_first = np.abs(values / values[:, :1] - 1) < _MAX_INTRADAY_DEVIATION
    prices = values[:, is_close_to_first.mean(axis=0) > _MIN_CLOSE_ROW_SHARE]
    if prices.shape[1] not in _PRICE_COLUMN_COUNTS:
        return False
    extremes = [prices.max(axis=1, keepdims=True), prices.min(axis=1, keepdims=True)]
    return all((prices == extreme).mean(axis=0).max() > _MIN_EXTREME_ROW_SHARE for extreme in extremes)


def _validate_labels(labels: _ColumnLabels) -> None:
    field_count = len(set(labels.fields))
    symbol_count = len(set(labels.tickers))
    if field_count * symbol_count > _MAX_STACKED_EXPANSION * len(labels.fields):
        raise InvalidInputError(
            Message(
                "the {column_count} columns name {field_count} fields of {symbol_count} symbols. "
                "Give every symbol the same fields.",
                column_count=len(labels.fields),
                field_count=field_count,
                symbol_count=symbol_count,
            )
        )
    symbol_length = max(map(len, labels.tickers), default=0)
    if symbol_length > _MAX_SYMBOL_LENGTH:
        raise InvalidInputError(
            Message(
                "a symbol in the header has {length:,} characters, and the limit is {limit}.",
                length=symbol_length,
                limit=_MAX_SYMBOL_LENGTH,
            )
        )


def _stack_symbol_columns(table: RawTable, date_index: int, labels: _ColumnLabels) -> RawTable:
    _validate_labels(labels)
    value_indices = [index for index in range(len(table.header)) if index != date_index]
    columns_by_ticker: dict[str, dict[str, pd.Series]] = {}
    for column_index, field, ticker in zip(value_indices, labels.fields, labels.tickers):
        ticker_columns = columns_by_ticker.setdefault(ticker, {})
        if field in ticker_columns:
            raise InvalidInputError(
                Message("two columns could both be the {field} of {symbol}. Remove one.", field=field, symbol=ticker)
            )
        ticker_columns[field] = table.rows[column_index]
    rows = pd.concat(
        [
            pd.DataFrame({"date": table.rows[date_index], "symbol": ticker, **columns})
            for ticker, columns in columns_by_ticker.items()
        ],
        ignore_index=True,
    )
    return RawTable(list(rows.columns), rows.set_axis(range(rows.shape[1]), axis=1))


def convert_to_long_format(table: RawTable) -> RawTable:
    """Stack a table with a two-level header, or with one column of closes per symbol. Return any other unchanged."""
    date_columns = match_header_fields(table.header).get("date")
    date_index = date_columns[0].column_index if date_columns else 0
    labels = _parse_two_level_header(table)
    if labels is not None:
        return _stack_symbol_columns(table, date_index, labels)
    if table.is_headerless or not is_wide_header(table.header):
        return table
    tickers = [name for index, name in enumerate(table.header) if index != date_index]
    if _is_single_symbol_ohlc(table.rows.iloc[:, : len(table.header)].drop(columns=date_index)):
        raise InvalidInputError(
            Message(
                "no header names a close column, and {columns} appear to be the prices of one symbol. "
                "Name the columns date, open, high, low and close.",
                columns=", ".join(tickers)[:_MAX_QUOTED_LENGTH],
            )
        )
    return _stack_symbol_columns(table, date_index, _ColumnLabels(["close"] * len(tickers), tickers))
