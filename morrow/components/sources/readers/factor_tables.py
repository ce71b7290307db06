"""Reads factors and scores from user-supplied tables, each value with the date on which it became known."""

import logging
import re
import unicodedata
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from morrow.components.domain.bars import compute_row_keys, sort_bars
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.factors import FactorTable, get_factor_column_name
from morrow.components.sources.files import wrap_read_errors
from morrow.components.sources.readers.columns import match_header_fields, normalize_header
from morrow.components.sources.readers.report_dates import (
    ReportDates,
    find_announcement_columns,
    find_known_date_column,
    is_quarter_end,
    resolve_report_dates,
)
from morrow.components.sources.readers.symbol_column import find_column, find_named_symbol_column
from morrow.components.sources.readers.symbol_tables import SymbolTable, read_symbol_table, require_rows, unpivot_matrix

log = logging.getLogger(__name__)

# pandas saves an unnamed Series under the header 0.
_SCORE_NAMES = ["score", "pred", "prediction", "signal", "评分", "分数", "得分", "factor", "因子值", "0"]
_KEY_COLUMNS = ["symbol", "date"]
_REVISION_FLAG_NAME = "updateflag"  # Tushare's: 0 for a report as first published, 1 for a revision
_HORIZON = r"(?:\d+(?:d|days?|w|m)?|day|week|month|period)?"
_FUTURE = rf"(?:forward|fwd|future|next){_HORIZON}"
_RETURN = rf"(?:log|excess)?(?:returns?|ret|rtn|pctchg){_HORIZON}"
_FORWARD_RETURN_PATTERN = re.compile(
    r"\d+d(?:\d+[hms])*|period\d+"  # alphalens
    rf"|label{_HORIZON}|target|{_HORIZON}(?:{_FUTURE}{_RETURN}|{_RETURN}{_FUTURE})"
    r"|(?:未来|下一?[期周月]|次[日周月]|明日)(?!.*(?:每股|预[测期])).*(?:收益|回报|涨跌?幅).*"
)
_FUTURE_REFERENCE_PATTERN = re.compile(r"Ref\([^()]*,\s*-\d")  # qlib's expression for a later bar


def read_scores(path: Path) -> pd.DataFrame:
    """Return the sorted columns symbol, date and score. In a backtest's own predictions, `as_of` is the date."""
    with wrap_read_errors(path):
        table = _read_long_table(path, "score")
        value_columns = {"score": table.require_field("score", *_SCORE_NAMES)}
        symbols = table.parse_symbols()
        if find_announcement_columns(table):
            report_dates = resolve_report_dates(table, symbols)
            scores = _build_frame(table, symbols, report_dates.known_dates, value_columns)
            scores = _drop_superseded_rows(scores, table, report_dates)
        else:
            scores = _build_frame(table, symbols, _parse_score_dates(table), value_columns)
        return _merge_duplicate_rows(scores.dropna())


def read_factors(path: Path) -> FactorTable:
    """Read every numeric column as a factor, except identifiers, dates and forward returns."""
    with wrap_read_errors(path):
        table = _read_long_table(path, "factor")
        symbols = table.parse_symbols()
        report_dates = resolve_report_dates(table, symbols)
        value_columns = _select_factor_columns(table, report_dates.column_indices)
        frame = _build_frame(table, symbols, report_dates.known_dates, value_columns)
        return FactorTable(_merge_duplicate_rows(_drop_superseded_rows(frame, table, report_dates)))


def _read_long_table(path: Path, value_name: str) -> SymbolTable:
    table = unpivot_matrix(read_symbol_table(path), value_name)
    require_rows(table.rows)
    return table


def _build_frame(
    table: SymbolTable, symbols: np.ndarray, dates: np.ndarray, value_columns: dict[str, int]
) -> pd.DataFrame:
    """Return symbol, date and the parsed `value_columns`, which maps each output name to its index in `table`."""
    values = {name: table.parse_numbers(index) for name, index in value_columns.items()}
    return pd.DataFrame({"symbol": symbols, "date": dates.astype("datetime64[s]"), **values})


def _drop_superseded_rows(frame: pd.DataFrame, table: SymbolTable, report_dates: ReportDates) -> pd.DataFrame:
    """Keep a row only if no later report period of its symbol was known by its date.

    A revision that shares the original's date was published at an unknown later date, so the original is kept.
    """
    frame = frame[frame["date"].notna()]
    if report_dates.period_ends is not None:
        period_ends = pd.Series(report_dates.period_ends)[frame.index]
        keys = frame[_KEY_COLUMNS].assign(period=period_ends).sort_values(["date", "period"], ascending=[True, False])
        is_superseded = keys["period"] < keys.groupby("symbol")["period"].cummax()
        frame = frame[~is_superseded[frame.index]]
    flag_index = find_column(table.header, [_REVISION_FLAG_NAME])
    if flag_index is not None:
        keys = frame[_KEY_COLUMNS].assign(flag=table.parse_numbers(flag_index)[frame.index])
        is_revision = keys["flag"] > keys.groupby(_KEY_COLUMNS)["flag"].transform("min")
        frame = frame[~is_revision]
    return frame


def _merge_duplicate_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Sort `frame`, and merge the rows of one symbol and date. Conflicting values are an error."""
    require_rows(frame)
    frame = sort_bars(frame)
    has_duplicates = (np.diff(compute_row_keys(frame)) == 0).any()
    if not has_duplicates:
        return frame
    groups = frame.groupby(_KEY_COLUMNS, observed=True)
    has_conflict = (groups.min() < groups.max()).any(axis=1)
    if has_conflict.any():
        symbol, timestamp = has_conflict.index[has_conflict][0]
        raise InvalidInputError(
            Message("{symbol} has different rows for {date}. Keep one.", symbol=symbol, date=timestamp.date())
        )
    return sort_bars(groups.first().reset_index())


def _parse_score_dates(table: SymbolTable) -> np.ndarray:
    """Return each row's date. Dates that are all quarter ends are rejected, because they would leak future reports."""
    known_date_index = find_known_date_column(table)
    if known_date_index is not None:
        return table.parse_dates(known_date_index)
    date_index = table.require_field("date")
    dates = table.parse_dates(date_index)
    distinct_dates = pd.unique(dates)
    if len(distinct_dates) > 1 and is_quarter_end(distinct_dates).all():
        raise InvalidInputError(
            Message(
                "every date in column {column!r} is a quarter end, and reports are published weeks later. Add a column "
                "ann_date or, if each score was known on its date, name that column as_of.",
                column=table.header[date_index],
            )
        )
    return dates


def _is_forward_return(column_name: str) -> bool:
    is_label_name = _FORWARD_RETURN_PATTERN.fullmatch(normalize_header(column_name).name)
    return bool(is_label_name or _FUTURE_REFERENCE_PATTERN.search(column_name))


def _is_identifier(column_name: str) -> bool:
    """Whether it names a code column, such as SECURITY_CODE. `stock` and `asset` are also accounting items."""
    is_accounting_item = normalize_header(column_name).name in ("stock", "asset")
    return find_named_symbol_column([column_name]) is not None and not is_accounting_item


def _build_long_name(column_name: str) -> str:
    tokens = re.findall(r"[\w%]+", unicodedata.normalize("NFKC", column_name).lower())
    return "_".join(tokens)


def _build_unique_names(column_names: list[str]) -> list[str]:
    """Return a factor name for each column: normalized, or else with all its words, or else with a checksum too.

    Stored models contain the normalized names, so only a name that collides gets a longer form. No form depends on the
    order of `column_names`.
    """
    short_names = [normalize_header(text).name for text in column_names]
    short_name_counts = Counter(short_names)
    names = [
        short_name if short_name and short_name_counts[short_name] == 1 else _build_long_name(text)
        for short_name, text in zip(short_names, column_names)
    ]
    name_counts = Counter(names)
    return [
        name if name_counts[name] == 1 else f"{name}_{zlib.crc32(text.encode()):08x}"
        for name, text in zip(names, column_names)
    ]


def _find_numeric_columns(table: SymbolTable, date_indices: set[int]) -> dict[int, str]:
    """Return, by index, the names of the columns with digits that are no identifier, date, text field or flag."""
    fields = match_header_fields(table.header)
    excluded_indices = {table.require_field("symbol"), *date_indices}
    excluded_indices.update(
        column.column_index for field in ("date", "name", "industry") for column in fields.get(field, [])
    )
    return {
        index: text
        for index, text in enumerate(table.header)
        if index not in excluded_indices
        and re.search(r"\w", text)
        and normalize_header(text).name != _REVISION_FLAG_NAME
        and not _is_identifier(text)
        and table.has_digits(index)
    }


def _select_factor_columns(table: SymbolTable, date_indices: set[int]) -> dict[str, int]:
    """Return the index in `table` of each factor, by its column name in the bars."""
    names_by_index = _find_numeric_columns(table, date_indices)
    forward_return_names = [name for name in names_by_index.values() if _is_forward_return(name)]
    if forward_return_names:
        log.warning(
            Message(
                "Columns {columns} are named like forward returns and are not used as factors. Rename any that was "
                "known on its date.",
                columns=", ".join(forward_return_names),
            )
        )
    names_by_index = {index: name for index, name in names_by_index.items() if name not in forward_return_names}
    if not names_by_index:
        raise InvalidInputError(
            Message("it needs a numeric column, other than forward returns, beside the symbol and the date.")
        )
    column_names = list(names_by_index.values())
    repeated_name, count = Counter(column_names).most_common(1)[0]
    if count > 1:
        raise InvalidInputError(
            Message("several columns are named {column!r}. Give each a unique name.", column=repeated_name)
        )
    return {
        get_factor_column_name(name): index for name, index in zip(_build_unique_names(column_names), names_by_index)
    }
