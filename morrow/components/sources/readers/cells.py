"""Parsing of date and number cells in many locales. An ambiguous column raises `InvalidInputError`."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from dateutil import parser

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages

_YEAR_FIRST_PATTERN = re.compile(r"(\d{4})\s*[-/.年 ]\s*(\d{1,2})\s*[-/.月 ]\s*(\d{1,2})(?!\d)")
_COMPACT_DATE_PATTERN = re.compile(r"(\d{4})(\d\d)(\d\d)(?:\.0|\d{4}|\d{6})?(?![\d.])")
_YEAR_LAST_PATTERN = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)(?!\d)")
_MINGUO_DATE_PATTERN = re.compile(r"(1[01]\d)[/年](\d{1,2})[/月](\d{1,2})日?")
_MINGUO_YEAR_OFFSET = 1911  # year 1 of Taiwan's calendar is 1912
_EXCEL_SERIAL_PATTERN = re.compile(r"[2-6]\d{4}(\.\d+)?")
_EXCEL_EPOCH = date(1899, 12, 30)
_UNIX_TIME_PATTERN = re.compile(r"-?\d{9,10}(?:000){0,3}(?:\.0)?")
_DECIMAL_PATTERN = r"-?[0-9]{1,19}(?:\.[0-9]+)?"
_TIME_PATTERN = re.compile(r"[ T](\d\d):\d\d(?::\d\d(?:\.\d+)?)? ?(Z|UTC|\+00:?00)?$")
_DATE_PADDING = " '\"=\t"
_MIN_YEAR = 1900
_MAX_YEAR = 2200
_TWO_DIGIT_YEAR_PIVOT = 70
_MIN_UNIX_TIME = 1e8  # in magnitude; smaller values count only if they are days apart
_MAX_UNIX_SECONDS = 7e9  # the year 2191; larger values are in milliseconds, microseconds or nanoseconds
_EARLIEST_MIDNIGHT_UTC_HOUR = 11  # New Zealand
_EAST_ASIAN_MIDNIGHT_UTC_HOUR = 15  # Japan and Korea
_SECONDS_PER_DAY = 86400
_FORMAT_SAMPLE_SIZE = 100
_MIN_DATES_FOR_SPAN_TEST = 20
_MAX_SPAN_RATIO = 3
_CELL_CACHE_SIZE = 8192  # the files of a directory, and successive requests, share most of their dates

_UNAMBIGUOUS_ORDER = ""
_ORDER_LABELS = {
    "dmy": Message("day first"),
    "mdy": Message("month first"),
    "ymd": Message("year first"),
}

_SUFFIX_MULTIPLIERS = {"k": 1e3, "m": 1e6, "b": 1e9, "万": 1e4, "亿": 1e8}
_NUMBER_PATTERN = r"^(?P<digits>[-+]?[\d.,]+(?:e[-+]?\d+)?)(?P<suffix>[kmb万亿]?)$"
_MISSING_VALUE_TEXTS = ["", "-", "--", "—", "–", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "停牌"]
_DECIMAL_MARK_SAMPLE_SIZE = 5000


class _TimeOfDay(NamedTuple):
    hour: int
    is_utc: bool


class ParsedNumbers(NamedTuple):
    """Float arrays by column name, and masks of the non-numeric cells for the columns that may have any."""

    values: dict[str, np.ndarray]
    invalid_masks: dict[str, np.ndarray]


def _parse_year(text: str) -> int:
    year = int(text)
    if len(text) == 4:
        return year
    return year + (1900 if year >= _TWO_DIGIT_YEAR_PIVOT else 2000)


def _match_date_parts(text: str) -> dict[str, tuple[int, ...]]:
    """Return the unvalidated (year, month, day) of a numeric date for each possible field order."""
    match = _YEAR_FIRST_PATTERN.match(text) or _COMPACT_DATE_PATTERN.match(text)
    if match:
        return {_UNAMBIGUOUS_ORDER: tuple(map(int, match.groups()))}
    match = _YEAR_LAST_PATTERN.match(text)
    if match:
        first, second, third = match.groups()
        parts_by_order: dict[str, tuple[int, ...]] = {
            "mdy": (_parse_year(third), int(first), int(second)),
            "dmy": (_parse_year(third), int(second), int(first)),
        }
        if len(first) == len(third) == 2:
            parts_by_order["ymd"] = (_parse_year(first), int(second), int(third))
        return parts_by_order
    match = _MINGUO_DATE_PATTERN.fullmatch(text)
    if match:
        return {_UNAMBIGUOUS_ORDER: (int(match[1]) + _MINGUO_YEAR_OFFSET, int(match[2]), int(match[3]))}
    return {}


@lru_cache(_CELL_CACHE_SIZE)
def _parse_date_candidates(text: str) -> dict[str, date]:
    """Return the valid dates that `text` can denote, keyed by field order or by `_UNAMBIGUOUS_ORDER`."""
    text = unicodedata.normalize("NFKC", text).strip(_DATE_PADDING)
    parts_by_order = _match_date_parts(text)
    if not parts_by_order:
        if _EXCEL_SERIAL_PATTERN.fullmatch(text):
            return {_UNAMBIGUOUS_ORDER: _EXCEL_EPOCH + timedelta(int(float(text)))}
        may_have_month_name = len(re.findall(r"\d+", text)) >= 2 and re.search(r"[A-Za-z]{3}", text)
        if may_have_month_name:
            with suppress(ValueError, OverflowError):
                return {_UNAMBIGUOUS_ORDER: parser.parse(text, ignoretz=True).date()}
    candidates = {}
    for order, (year, month, day_of_month) in parts_by_order.items():
        with suppress(ValueError):
            if _MIN_YEAR <= year <= _MAX_YEAR:
                candidates[order] = date(year, month, day_of_month)
    return candidates


def is_date_like(text: str) -> bool:
    """Return whether `text` is a date in any supported format, or a Unix time."""
    return bool(_parse_date_candidates(text) or _UNIX_TIME_PATTERN.fullmatch(text.strip()))


@lru_cache(_CELL_CACHE_SIZE)
def _parse_time_of_day(text: str) -> _TimeOfDay:
    """Return hour 0 if `text` has no time, or has a non-UTC offset, in which case its date is already local."""
    match = _TIME_PATTERN.search(text)
    return _TimeOfDay(int(match[1]), is_utc=bool(match[2])) if match else _TimeOfDay(0, is_utc=False)


def _parse_unix_times(unique_cells: pd.Index) -> pd.DatetimeIndex | None:
    """Return `unique_cells` as UTC timestamps, or None unless most of them are Unix times.

    The format and the unit are inferred for the whole column: near 1970, a single value is ambiguous.
    """
    texts = unique_cells.astype("str").str.strip(_DATE_PADDING)
    sample = texts[:_FORMAT_SAMPLE_SIZE]
    calendar_date_count = sum(bool(_parse_date_candidates(text)) for text in sample)
    if 2 * calendar_date_count >= len(sample):
        return None
    values = texts.where(texts.str.fullmatch(_DECIMAL_PATTERN)).astype(float).to_numpy()
    sorted_values = np.sort(values[~np.isnan(values)])
    if not len(sorted_values):
        return None
    magnitude = np.abs(sorted_values).max()
    is_daily = len(sorted_values) > 2 and np.median(np.diff(sorted_values)) >= _SECONDS_PER_DAY
    if magnitude < _MIN_UNIX_TIME and not is_daily:
        return None
    units_per_second = 1
    while magnitude / units_per_second > _MAX_UNIX_SECONDS:
        units_per_second *= 1000
    return pd.to_datetime(np.round(values / units_per_second), unit="s", utc=True)


def _shift_to_local_dates(written_dates: np.ndarray, hours: np.ndarray, is_utc: bool) -> np.ndarray:
    """Add one day to the dates with a late hour if that moves more than half of the weekend dates to weekdays.

    Midnight in Asia is the previous afternoon in UTC, which puts bars on Sundays and none on Fridays.
    """
    is_late = (hours >= _EARLIEST_MIDNIGHT_UTC_HOUR) & ~np.isnat(written_dates)
    weekend_count = (~np.is_busday(written_dates[is_late])).sum()
    shifted_weekend_count = (~np.is_busday(written_dates[is_late] + np.timedelta64(1, "D"))).sum()
    is_undecidable = weekend_count == shifted_weekend_count == 0
    if is_utc and is_undecidable and (hours[is_late] >= _EAST_ASIAN_MIDNIGHT_UTC_HOUR).any():
        raise InvalidInputError(
            Message(
                "times such as {hour}:00 UTC are ambiguous: the local date is that day or the next. Save local dates.",
                hour=hours[is_late][0],
            )
        )
    if shifted_weekend_count < weekend_count / 2:
        return written_dates + is_late.astype("timedelta64[D]")
    return written_dates


def _infer_field_order(ambiguous_cells: dict[object, dict[str, date]]) -> str:
    """Return a field order that is valid for every cell. `ambiguous_cells` maps each cell to its candidate dates."""
    if not ambiguous_cells:
        return _UNAMBIGUOUS_ORDER
    orders = set.intersection(*map(set, ambiguous_cells.values()))
    dates_by_order = {order: tuple(candidates[order] for candidates in ambiguous_cells.values()) for order in orders}
    if len(orders) > 1 and len(ambiguous_cells) >= _MIN_DATES_FOR_SPAN_TEST:
        # The wrong order spreads the dates of one month over years.
        spans = {order: (max(values) - min(values)).days for order, values in dates_by_order.items()}
        orders = {order for order in orders if spans[order] <= _MAX_SPAN_RATIO * min(spans.values())}
    if len({dates_by_order[order] for order in orders}) == 1:
        return orders.pop()
    labels = [_ORDER_LABELS[order] for order in sorted(orders)]
    if not labels:
        reason = Message("the order of day and month varies")
    else:
        reason = Message("{first} or {second}", first=join_messages(labels[:-1], ", "), second=labels[-1])
    raise InvalidInputError(
        Message(
            "dates such as {cell!r} are ambiguous: {reason}. Save them as YYYY-MM-DD.",
            cell=next(iter(ambiguous_cells)),
            reason=reason,
        )
    )


def _parse_written_dates(unique_cells: pd.Index) -> np.ndarray:
    """Return the date part of each cell as `datetime64[D]`, without time zone conversion."""
    all_candidates = [_parse_date_candidates(str(cell)) for cell in unique_cells]
    ambiguous_cells = {
        cell: candidates
        for cell, candidates in zip(unique_cells, all_candidates)
        if candidates and _UNAMBIGUOUS_ORDER not in candidates
    }
    order = _infer_field_order(ambiguous_cells)
    values = [candidates.get(_UNAMBIGUOUS_ORDER, candidates.get(order)) for candidates in all_candidates]
    return np.array(values, "datetime64[D]")


def parse_date_column(column: pd.Series) -> np.ndarray:
    """Return each cell's date in the exchange's time zone as `datetime64[D]`; NaT where the cell is not a date."""
    cell_indices, unique_cells = pd.factorize(column)
    if not isinstance(unique_cells, pd.DatetimeIndex):
        unix_times = _parse_unix_times(unique_cells)
        if unix_times is not None:
            unique_cells = unix_times
    if isinstance(unique_cells, pd.DatetimeIndex):
        written_dates = unique_cells.tz_localize(None).to_numpy().astype("datetime64[D]")
        is_utc = str(unique_cells.tz) == "UTC"
        is_local = not is_utc and unique_cells.tz is not None
        hours = np.zeros(len(unique_cells), int) if is_local else unique_cells.hour.to_numpy()
    else:
        times = [_parse_time_of_day(str(cell).strip()) for cell in unique_cells]
        written_dates = _parse_written_dates(unique_cells)
        hours = np.array([time.hour for time in times], int)
        is_utc = any(time.is_utc for time in times)
    local_dates = _shift_to_local_dates(written_dates, hours, is_utc)
    return np.append(local_dates, np.datetime64("NaT", "D"))[cell_indices]  # a missing cell has index -1


def _normalize_number_text(column: pd.Series) -> pd.Series:
    """Return the cells in lower case, without whitespace, quotes, currency signs and unit words."""
    text = column.astype("str").fillna("").str.normalize("NFKC").str.lower().str.replace("−", "-")
    return text.str.replace(r"hk\$|us\$|cny|rmb|usd|[\s$¥€£元%'’\"=股手]", "", regex=True)


def _count_decimal_uses(texts: pd.Series, mark: str, other_mark: str) -> int:
    """Count the values in which `mark` cannot be a thousands separator, or `other_mark` must be one."""
    not_thousands_pattern = rf"\{mark}(?:\d{{1,2}}|\d{{4,}})(?:\D|$)|(?:^|[-+])(?:0|\d{{4,}})?\{mark}\d"
    return int(texts.str.contains(rf"{not_thousands_pattern}|\{other_mark}.*[.,]").sum())


def _infer_decimal_marks(columns: dict[str, pd.Series]) -> dict[str, str]:
    """Return each column's decimal mark by a majority of its unambiguous values, or else of the whole table's."""
    samples = {}
    comma_margins = {}
    for name, column in columns.items():
        stride = max(1, len(column) // _DECIMAL_MARK_SAMPLE_SIZE)
        sample = _normalize_number_text(column[::stride])
        samples[name] = sample
        comma_margins[name] = _count_decimal_uses(sample, ",", ".") - _count_decimal_uses(sample, ".", ",")
    table_margin = sum(comma_margins.values())
    decimal_marks = {}
    for name, sample in samples.items():
        margin = comma_margins[name] or table_margin
        if not margin and sample.str.contains(",").any():
            raise InvalidInputError(
                Message(
                    "numbers such as {cell!r} are ambiguous: the comma could mark decimals or thousands. "
                    "Save them with a decimal point and no thousands separator.",
                    cell=sample[sample.str.contains(",")].iloc[0],
                )
            )
        decimal_marks[name] = "," if margin > 0 else "."
    return decimal_marks


def _parse_formatted_numbers(texts: pd.Series, decimal_mark: str) -> np.ndarray:
    """Parse normalized text with thousands separators and suffixes such as k or 万; NaN where it is invalid."""
    separator = "." if decimal_mark == "," else ","
    parts = texts.str.extract(_NUMBER_PATTERN)
    digits = parts["digits"].str.replace(rf"\{separator}(\d{{3}})", r"\1", regex=True)
    digits = digits.where(~digits.str.contains(separator, regex=False, na=False))
    digits = digits.str.replace(decimal_mark, ".")
    is_valid = digits.str.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", na=False)
    multipliers = parts["suffix"].map(_SUFFIX_MULTIPLIERS).fillna(1)
    return (digits.where(is_valid).astype(float) * multipliers).to_numpy(float)


def parse_number_columns(columns: dict[str, pd.Series]) -> ParsedNumbers:
    """Parse the columns of one table as floats. Missing and non-numeric cells become NaN."""
    values = {}
    formatted_texts = {}
    for name, column in columns.items():
        try:
            is_numeric = pd.api.types.is_numeric_dtype(column)
            numeric_column = column if is_numeric else column.astype("str").astype("float64[pyarrow]")
            values[name] = numeric_column.to_numpy(float, na_value=np.nan)
        except ValueError:
            formatted_texts[name] = _normalize_number_text(column)
    if not formatted_texts:
        return ParsedNumbers(values, {})
    decimal_marks = _infer_decimal_marks(columns)
    for name in values:  # with decimal commas, "12.345" is 12345, so the column must be parsed again
        if decimal_marks[name] == "," and not pd.api.types.is_numeric_dtype(columns[name]):
            formatted_texts[name] = _normalize_number_text(columns[name])
    invalid_masks = {}
    for name, texts in formatted_texts.items():
        values[name] = _parse_formatted_numbers(texts, decimal_marks[name])
        invalid_masks[name] = np.isnan(values[name]) & ~texts.isin(_MISSING_VALUE_TEXTS).to_numpy()
    return ParsedNumbers(values, invalid_masks)
