"""Determines the date on which each row of a factor table became known, and the report period that it describes."""

import logging
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.symbols import is_mainland
from morrow.components.sources.readers import cells
from morrow.components.sources.readers.columns import match_header_fields, normalize_header
from morrow.components.sources.readers.symbol_column import find_column, sample_cells
from morrow.components.sources.readers.symbol_tables import KNOWN_DATE_NAMES, SymbolTable

log = logging.getLogger(__name__)

_ANNOUNCEMENT_NAMES = ["fanndate", "anndate", "anndt", "pubdate", "infodate", "noticedate", "公告日期", "披露日期"]
_ANNOUNCEMENT_PATTERN = re.compile(
    r"ann(?:d|o|t)|notice|pub|disclos|declar|releas|filing|filed|actualdate|公告|披露|发布|公布"
)
_PERIOD_NAMES = [
    "enddate",
    "enddt",
    "statdate",
    "period",
    "reportperiod",
    "reportdate",
    "rptdate",
    "accper",
    "fiscaldateending",
    "报告期",
    "报告日",
    "报告日期",
    "截止日期",
    "统计截止日期",
    "会计期间",
]
_DATE_HEADER_PATTERN = re.compile(r"(?:date|dt|time|日期|时间)$")
_NUMERIC_DATE_PATTERN = re.compile(r"(?:\d{5}|\d{9,})(?:\.\d+)?")  # an Excel serial or a Unix time, or a plain number
_QUARTER_PATTERN = re.compile(r"(\d{4})[-年 ]?(?:q([1-4])|第?([一二三四1-4])季[报度]?|(中报|半年报|年报))")
_QUARTER_NUMBERS = {"一": "1", "二": "2", "中报": "2", "半年报": "2", "三": "3", "四": "4", "年报": "4"}
_QUARTER_END_TOLERANCE = np.timedelta64(3, "D")  # between a quarter's last trading day and its last calendar day
_MIN_QUARTER_END_SHARE = 0.9  # of rows; vendors add a few opening balances and prospectus periods
_MAINLAND_DEADLINE_MONTHS = np.array([1, 2, 1, 4])  # after each quarter: April 30, August 31, October 31, April 30
_OTHER_DEADLINE_MONTHS = 4
_NO_DATE = np.datetime64("NaT", "D")


@dataclass(frozen=True)
class ReportDates:
    """For each row of a table, the date on which it became known and, if given, the end of its report period."""

    known_dates: np.ndarray  # NaT for a row that must be dropped
    period_ends: np.ndarray | None
    column_indices: set[int]  # of all date columns, which are not factors


def _get_quarter_ends(dates: np.ndarray) -> np.ndarray:
    months = dates.astype("datetime64[M]")
    next_quarters = months + (3 - months.astype(np.int64) % 3).astype("timedelta64[M]")
    return next_quarters.astype("datetime64[D]") - np.timedelta64(1, "D")


def is_quarter_end(dates: np.ndarray) -> np.ndarray:
    """Return a mask of the `dates` that are the last calendar day of a quarter."""
    return dates == _get_quarter_ends(dates)


def _has_report_periods(dates: np.ndarray) -> bool:
    """Whether nearly all `dates` are the last calendar day of a quarter, or the last trading days of several."""
    row_counts = pd.Series(dates).value_counts()
    distinct_dates = row_counts.index.to_numpy().astype("datetime64[D]")
    quarter_ends = _get_quarter_ends(distinct_dates)
    has_several_quarters = len(np.unique(quarter_ends)) > 1
    tolerance = _QUARTER_END_TOLERANCE if has_several_quarters else np.timedelta64(0, "D")
    quarter_end_row_count = row_counts[quarter_ends - distinct_dates <= tolerance].sum()
    return bool(quarter_end_row_count > _MIN_QUARTER_END_SHARE * row_counts.sum())


def _get_filing_deadlines(period_ends: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """Return, for each row, the last date on which the report for its quarter may be published."""
    symbol_codes, distinct_symbols = pd.factorize(symbols)
    is_mainland_row = np.array([is_mainland(symbol) for symbol in distinct_symbols])[symbol_codes]
    months = _get_quarter_ends(period_ends).astype("datetime64[M]")
    quarter_indices = months.astype(np.int64) % 12 // 3
    delay_months = np.where(is_mainland_row, _MAINLAND_DEADLINE_MONTHS[quarter_indices], _OTHER_DEADLINE_MONTHS)
    return (months + (delay_months + 1).astype("timedelta64[M]")).astype("datetime64[D]") - np.timedelta64(1, "D")


def _has_dates(table: SymbolTable, index: int) -> bool:
    """Whether most sampled cells are dates. Serials and Unix times count only under a header that names a date."""
    sample = sample_cells(table.rows[index])
    name = normalize_header(table.header[index]).name
    if not _DATE_HEADER_PATTERN.search(name) and any(map(_NUMERIC_DATE_PATTERN.fullmatch, sample)):
        return False
    return 2 * sum(map(cells.is_date_like, sample)) > len(sample)


def _parse_quarter(text: str) -> np.datetime64:
    match = _QUARTER_PATTERN.fullmatch(text.lower())
    if not match:
        return _NO_DATE
    label = match[2] or match[3] or match[4]
    return np.datetime64(pd.Period(f"{match[1]}Q{_QUARTER_NUMBERS.get(label, label)}").end_time.date())


def _parse_period_ends(column: pd.Series) -> np.ndarray:
    """Parse cells that are dates, or quarters such as 2024q1 and 2024中报."""
    codes, labels = pd.factorize(column)
    quarter_ends = np.array([*(_parse_quarter(str(label)) for label in labels), _NO_DATE])[codes]
    return np.where(np.isnat(quarter_ends), cells.parse_date_column(column), quarter_ends)


def _find_period_column(table: SymbolTable) -> int | None:
    named_index = find_column(table.header, _PERIOD_NAMES)
    if named_index is not None:
        return named_index
    for index in range(len(table.header)):
        sample = sample_cells(table.rows[index])
        if sample and all(_QUARTER_PATTERN.fullmatch(text.lower()) for text in sample):
            return index
    return None


def find_known_date_column(table: SymbolTable) -> int | None:
    """Return the index of a `known` or `as_of` column, whose dates are used without adjustment."""
    return find_column(table.header, KNOWN_DATE_NAMES)


def find_announcement_columns(table: SymbolTable) -> list[int]:
    """Return the indices of the columns that are named like a publication date."""
    names = [normalize_header(text).name for text in table.header]
    return [
        index
        for index, name in enumerate(names)
        if name in _ANNOUNCEMENT_NAMES or (_ANNOUNCEMENT_PATTERN.search(name) and _has_dates(table, index))
    ]


def _parse_announcement_dates(table: SymbolTable, indices: list[int]) -> np.ndarray:
    """Return the latest date among the columns `indices`, or NaT where all of them are blank."""
    return np.fmax.reduce([table.parse_optional_dates(index) for index in indices])


def _infer_announcement_columns(table: SymbolTable, indices: list[int], dates: np.ndarray) -> list[int]:
    """Return those of the unrecognized date columns `indices` that are mostly later than the report periods `dates`.

    Any other column with a date later than its row's is ambiguous, and an error.
    """
    inferred_indices = []
    for index in indices:
        is_later = cells.parse_date_column(table.rows[index]) > dates
        if not is_later.any() or match_header_fields([table.header[index]]).keys() & {"listed", "delisted"}:
            continue
        if is_later.mean() <= 0.5 or not _has_report_periods(dates):
            raise InvalidInputError(
                Message(
                    "column {column!r} holds dates later than the rows' own dates. If it is the announcement date, "
                    "name it ann_date. Otherwise remove the column.",
                    column=table.header[index],
                )
            )
        log.warning(Message("Column {column!r} is used as the announcement date.", column=table.header[index]))
        inferred_indices.append(index)
    return inferred_indices


def _drop_invalid_dates(known_dates: np.ndarray, is_premature: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """Log the rows that have no date or a premature one, and return `known_dates` with NaT for both."""
    is_undated = np.isnat(known_dates)
    if is_undated.any():
        log.warning(
            Message(
                "Dropped {row_count} rows without an announcement date. The first is data row {row_number}, "
                "of {symbol}.",
                row_count=is_undated.sum(),
                row_number=is_undated.argmax() + 1,
                symbol=symbols[is_undated.argmax()],
            )
        )
    if is_premature.any():
        log.warning(
            Message(
                "Dropped {row_count} rows that are dated before their report period was over. The first is data row "
                "{row_number}, of {symbol}. If the values are estimates, remove the period column.",
                row_count=is_premature.sum(),
                row_number=is_premature.argmax() + 1,
                symbol=symbols[is_premature.argmax()],
            )
        )
    if (is_undated | is_premature).all():
        raise InvalidInputError(
            Message(
                "no row has an announcement date after the end of its report period. Fill in the announcement dates "
                "or, if the values are estimates, remove the period column."
            )
        )
    return np.where(is_premature, _NO_DATE, known_dates)


@dataclass(frozen=True)
class _DateColumns:
    """The indices of a table's date columns, by their meaning."""

    known: int | None
    announcements: list[int]
    period: int | None
    row_date: int | None  # a plain `date` column
    unrecognized: list[int]
    all_indices: set[int]

    @property
    def has_publication_dates(self) -> bool:
        return self.known is not None or bool(self.announcements)


def _find_date_columns(table: SymbolTable) -> _DateColumns:
    known_index = find_known_date_column(table)
    announcement_indices = find_announcement_columns(table)
    period_index = _find_period_column(table)
    date_index = table.find_field("date")
    if date_index in (period_index, *announcement_indices):
        date_index = None
    named_indices = {index for index in (known_index, period_index, date_index) if index is not None}
    named_indices.update(announcement_indices)
    if not named_indices:
        raise InvalidInputError(
            Message("it needs a column named known or ann_date, with the date when each value was published.")
        )
    unrecognized_indices = [
        index for index in range(len(table.header)) if index not in named_indices and _has_dates(table, index)
    ]
    all_indices = named_indices.union(unrecognized_indices)
    return _DateColumns(known_index, announcement_indices, period_index, date_index, unrecognized_indices, all_indices)


def _select_known_dates(
    table: SymbolTable,
    columns: _DateColumns,
    row_dates: np.ndarray | None,
    period_ends: np.ndarray | None,
    symbols: np.ndarray,
) -> np.ndarray:
    if columns.known is not None:
        return table.parse_optional_dates(columns.known)
    announcement_indices = columns.announcements
    if not announcement_indices:
        reference_dates = period_ends if row_dates is None else row_dates
        assert reference_dates is not None
        announcement_indices = _infer_announcement_columns(table, columns.unrecognized, reference_dates)
    if announcement_indices:
        announcement_dates = _parse_announcement_dates(table, announcement_indices)
        # A daily table repeats the last announcement date beside newer values.
        return announcement_dates if row_dates is None else np.maximum(announcement_dates, row_dates)
    if row_dates is not None:
        return row_dates
    assert period_ends is not None
    return _use_filing_deadlines(period_ends, symbols)


def resolve_report_dates(table: SymbolTable, symbols: np.ndarray) -> ReportDates:
    """Determine when each row became known. `symbols` has each row's symbol.

    In order of precedence: a `known` column, the announcement columns, `date`, and the period's filing deadline.
    """
    columns = _find_date_columns(table)
    period_ends = None if columns.period is None else _parse_period_ends(table.rows[columns.period])
    row_dates = None if columns.row_date is None else table.parse_optional_dates(columns.row_date)
    if row_dates is not None and _has_report_periods(row_dates):
        period_ends = row_dates if period_ends is None else period_ends
        row_dates = None
    elif columns.row_date is not None and not columns.has_publication_dates:
        row_dates = table.parse_dates(columns.row_date)  # no other column can date a row whose cell is blank
    known_dates = _select_known_dates(table, columns, row_dates, period_ends, symbols)

    is_premature = np.zeros(len(symbols), bool)
    if period_ends is not None:
        is_premature = known_dates < period_ends
        if columns.known is None:  # no quarterly report is published on its quarter's last day
            is_premature |= (known_dates == period_ends) & is_quarter_end(period_ends)
    known_dates = _drop_invalid_dates(known_dates, is_premature, symbols)
    return ReportDates(known_dates, period_ends, columns.all_indices)


def _use_filing_deadlines(period_ends: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    if not _has_report_periods(period_ends):
        raise InvalidInputError(
            Message(
                "it has report periods but no announcement dates. Add a column ann_date with the publication dates."
            )
        )
    log.warning(
        Message(
            "The factors are dated at quarter ends and have no announcement dates, so each value is used from its "
            "report's filing deadline. Add a column ann_date or, if each value was known on its date, name that "
            "column known."
        )
    )
    return _get_filing_deadlines(period_ends, symbols)
