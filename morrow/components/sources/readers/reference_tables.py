"""Reads index membership and the security master from user-supplied tables."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.membership import OPEN_END_DATE, MembershipInterval, UniverseMembership
from morrow.components.market.securities import Securities, Security
from morrow.components.sources.files import wrap_read_errors
from morrow.components.sources.readers import cells
from morrow.components.sources.readers.symbol_column import find_column, sample_cells
from morrow.components.sources.readers.symbol_tables import (
    SymbolTable,
    build_invalid_date_error,
    read_symbol_table,
    require_rows,
    unpivot_matrix,
)

log = logging.getLogger(__name__)

_QLIB_HEADER = ["symbol", "start", "end"]  # qlib's instruments files have no header
# Normalized column names by field. The preferred ones are tried before a field's standard names, the fallbacks after.
_PREFERRED_NAMES = {
    "start": "sconindate 调入日期 入选日期",
    "name": "成份券名称 成分券名称 成份股名称 成分股名称 样本简称 constituentname conname displayname a股简称",
    "listed": "a股上市日期",
}
_FALLBACK_NAMES = {
    "end": "outdate sconoutdate 调出日期",
    "date": "updatedate asof 更新日期",
    "name": "品种名称 公司简称 原公司简称 stknme sinfoname securitynameabbr symbol",
    "industry": "industryname l1name 申万一级行业 一级行业 所属证监会行业 证监会行业",
    "listed": "listeddate listdt sinfolistdate 上市时间",
    "delisted": "delisteddate sinfodelistdate 终止上市日期",
}
_INDEX_CODE_NAMES = ["indexcode", "指数代码", "sinfowindcode", "tscode"]
_INDEX_NAME_NAMES = ["指数名称", "指数中文简称"]
_MEMBER_FLAG_NAMES = ["member", "ismember", "inindex", "isconstituent", "是否成分股", "是否成份股"]
_FALSE_PATTERN = r"(?i)0(?:\.0*)?|false|no?|否"
_CHANGE_PATTERN = re.compile(r"(?i)调入|调出|纳入|剔除|新增|in|out|add(?:ed|ition)?|removed?|delet(?:ed?|ion)|drop")
# Vendors' placeholders for "no date", matched against the whole cell. 2958465 is 9999-12-31 as an Excel serial.
_PLACEHOLDER_PATTERN = (
    r"(?:(?:[29]999|0000)(?:\d{4}|[-/.年]\d\d?[-/.月]\d\d?日?)?|\d\d?[-/.]\d\d?[-/.][29]999|2958465|0|至今)"
    r"(?:\.0|[ T].*)?"
)
_MIN_PLACEHOLDER_DATE = np.datetime64("2038-01-01")  # Goldminer's; qlib has 2099 and JoinQuant 2200


def _find_field(table: SymbolTable, field: str) -> int | None:
    candidates = [
        find_column(table.header, _PREFERRED_NAMES.get(field, "").split()),
        table.find_field(field),
        find_column(table.header, _FALLBACK_NAMES.get(field, "").split()),
    ]
    return next((index for index in candidates if index is not None), None)


def _get_text(table: SymbolTable, index: int | None) -> pd.Series:
    """Return column `index` as text, or all nulls if `index` is None."""
    text = pd.Series(None, table.rows.index, "str") if index is None else table.rows[index].astype("str")
    return text.mask(text == "")


def _parse_dates(table: SymbolTable, *indices: int | None) -> list[list[str | None]]:
    """Return a list of YYYY-MM-DD strings for each column, with None for blanks, placeholders and absent columns.

    The columns are parsed together, so that one's dates can determine another's order of day and month.
    """
    text = pd.concat([_get_text(table, index) for index in indices])
    text = text.mask(text.str.fullmatch(_PLACEHOLDER_PATTERN, na=False))
    dates = cells.parse_date_column(text)
    invalid_cells = text[text.notna() & np.isnat(dates)]
    if len(invalid_cells):
        raise build_invalid_date_error(invalid_cells.iloc[0])
    is_missing = np.isnat(dates) | (dates >= _MIN_PLACEHOLDER_DATE)
    return np.where(is_missing, None, dates.astype(str)).reshape(len(indices), -1).tolist()  # type: ignore[call-overload]


def _parse_intervals(table: SymbolTable, start_index: int, end_index: int) -> list[MembershipInterval]:
    intervals = []
    for symbol, start, end in zip(table.parse_symbols(), *_parse_dates(table, start_index, end_index)):
        if start is None:
            raise InvalidInputError(
                Message("{symbol} has no start date. Fill in the date on which it joined.", symbol=symbol)
            )
        if end and end < start:
            raise InvalidInputError(
                Message(
                    "{symbol} has the end date {end}, which is before its start date {start}. Correct one of them.",
                    symbol=symbol,
                    start=start,
                    end=end,
                )
            )
        intervals.append(MembershipInterval(symbol, start, end or OPEN_END_DATE))
    return intervals


def _has_change_column(table: SymbolTable) -> bool:
    """Whether a column marks each row as an addition or a removal."""
    samples = (sample_cells(table.rows[index]) for index in range(len(table.header)))
    return any(sample and all(map(_CHANGE_PATTERN.fullmatch, sample)) for sample in samples)


def _parse_snapshots(table: SymbolTable, date_index: int) -> list[MembershipInterval]:
    """Convert full member lists by date to intervals. A list applies until the next list of the same index."""
    frame = pd.DataFrame({"symbol": table.parse_symbols(), "date": table.parse_dates(date_index)}, table.rows.index)
    date_count = frame["date"].nunique()
    code_index = find_column(table.header, _INDEX_CODE_NAMES)
    if code_index == table.require_field("symbol"):
        code_index = None
    frame["index_code"] = _get_text(table, code_index).fillna("")
    has_several_lists = frame.groupby("index_code")["date"].nunique().max() > 1
    if _has_change_column(table) or (has_several_lists and frame["symbol"].is_unique):
        raise InvalidInputError(
            Message(
                "the dates in column {column!r} mark membership changes, not full lists. Give the columns symbol, "
                "start and end, or list every member on each date.",
                column=table.header[date_index],
            )
        )
    if date_count == 1:
        log.warning(
            Message(
                "The members are listed for {date} only, so no symbol is a member before that date.",
                date=frame["date"].iloc[0].date(),
            )
        )
    flags = _get_text(table, find_column(table.header, _MEMBER_FLAG_NAMES))
    frame["symbol"] = frame["symbol"].mask(flags.str.fullmatch(_FALSE_PATTERN, na=False))
    intervals = []
    for _, rows in frame.groupby("index_code"):
        members_by_date = {
            f"{date:%Y-%m-%d}": list(symbols.dropna()) for date, symbols in rows.groupby("date")["symbol"]
        }
        intervals += UniverseMembership.from_constituent_lists(members_by_date).intervals
    return intervals


def read_members(path: Path) -> UniverseMembership:
    """Read point-in-time index membership from intervals, full lists by date, or a matrix of flags."""
    with wrap_read_errors(path):
        table = unpivot_matrix(read_symbol_table(path, _QLIB_HEADER), "member")
        require_rows(table.rows)
        start_index = _find_field(table, "start")
        end_index = _find_field(table, "end")
        date_index = _find_field(table, "date")
        if start_index is not None and end_index is not None:
            return UniverseMembership(sorted(_parse_intervals(table, start_index, end_index)))
        if date_index is not None:
            return UniverseMembership(sorted(_parse_snapshots(table, date_index)))
        raise InvalidInputError(
            Message(
                "it needs the columns symbol, start and end (an empty end is open), or symbol and date with every "
                "member on each date. A list of current members omits those that left, which biases a backtest."
            )
        )


def _find_name_column(table: SymbolTable) -> int | None:
    """Return the index of the securities' names: never a column of codes, or of the name of their stock index."""
    symbol_index = table.require_field("symbol")
    excluded_indices: set[int | None] = {symbol_index}
    if symbol_index != find_column(table.header, _INDEX_CODE_NAMES):
        excluded_indices.update(find_column(table.header, [name]) for name in _INDEX_NAME_NAMES)
    header = ["" if index in excluded_indices else text for index, text in enumerate(table.header)]
    name_index = _find_field(SymbolTable(header, table.rows), "name")
    # A second column called `symbol` has names at RiceQuant, and codes at Tushare.
    if name_index is not None and name_index == find_column(header, ["symbol"]):
        has_codes = all(text.isascii() for text in sample_cells(table.rows[name_index]))
        return None if has_codes else name_index
    return name_index


def _parse_listing_dates(table: SymbolTable) -> list[list[str | None]]:
    """Return the listing dates and the delisting dates."""
    start_index = _find_field(table, "start")
    end_index = _find_field(table, "end")
    if find_column(table.header, ["displayname"]) is not None and start_index is not None:  # JoinQuant
        return _parse_dates(table, start_index, end_index)
    delisted_index = _find_field(table, "delisted")
    is_membership_end = start_index is not None and delisted_index == end_index  # out_date beside in_date
    return _parse_dates(table, _find_field(table, "listed"), None if is_membership_end else delisted_index)


def _select_latest_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return each symbol's row with the latest `date`, indexed by symbol, with the fields of `Security` as columns."""
    latest_rows = frame[frame["date"] == frame.groupby("symbol")["date"].transform("max")]
    groups = latest_rows.groupby("symbol", sort=False)
    has_conflict = (groups[["name", "industry"]].nunique() > 1).any(axis=1)
    if has_conflict.any():
        raise InvalidInputError(
            Message(
                "{symbol} has several rows with different names or industries. Keep one row for each symbol, and "
                "name the column of the securities' codes symbol.",
                symbol=has_conflict.idxmax(),
            )
        )
    return groups[list(Security._fields)].first()


def read_securities(path: Path) -> Securities:
    """Read each symbol's name, industry and listing dates. If it has several rows, the latest is used."""
    with wrap_read_errors(path):
        table = read_symbol_table(path)
        name_index = _find_name_column(table)
        industry_index = _find_field(table, "industry")
        if name_index is None and industry_index is None:
            raise InvalidInputError(
                Message("it needs a header that names the columns symbol and name or industry, and rows under it.")
            )
        require_rows(table.rows)
        listed_dates, delisted_dates = _parse_listing_dates(table)
        frame = pd.DataFrame({"name": _get_text(table, name_index), "industry": _get_text(table, industry_index)})
        frame = frame.assign(symbol=table.parse_symbols(), listed=listed_dates, delisted=delisted_dates, date="")
        if not frame["symbol"].is_unique:
            date_indices = (_find_field(table, field) for field in ("date", "start", "listed"))
            dates = _parse_dates(table, next((index for index in date_indices if index is not None), None))[0]
            frame["date"] = [date or "" for date in dates]
        rows = _select_latest_rows(frame).astype(object)
    return {str(symbol): Security(*values) for symbol, *values in rows.where(rows.notna(), None).itertuples()}
