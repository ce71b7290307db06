"""Removal of bars whose trading session had not closed when they were recorded."""

from datetime import datetime

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates, get_symbol_offsets, get_symbols, sort_bars, to_day
from morrow.components.domain.data_quality import DataIssue, Severity, build_row_issues
from morrow.components.domain.messages import Message
from morrow.components.market.calendars import infer_calendar

_ONE_DAY = np.timedelta64(1, "D")


def _describe_unclosed_session(is_future_date: bool, now: datetime) -> str:
    reason = Message("it lies in the future") if is_future_date else Message("its exchange has not closed yet")
    current_time = now.strftime("%Y-%m-%d %H:%M %Z")
    return Message("Left out as unfinished: {reason} (it is {now}).", reason=reason, now=current_time)


def drop_incomplete_bars(
    bars: pd.DataFrame, now: datetime, saved_at: datetime | None = None
) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Return the bars whose session has closed by `now`, and a data issue for each other bar.

    `saved_at` is the modification time of the bars' file. If that is before the day's close, the bar of that day is
    dropped however late `now` is.
    """
    dates = get_dates(bars)
    offsets = get_symbol_offsets(bars)
    symbols = get_symbols(bars)
    last_safe_date = to_day(min(now, saved_at or now)) - 2 * _ONE_DAY  # has ended in every time zone
    is_unclosed = np.zeros(len(bars), bool)
    is_saved_before_close = np.zeros(len(bars), bool)
    for symbol_index in np.flatnonzero(dates[offsets[1:] - 1] > last_safe_date):
        rows = slice(offsets[symbol_index], offsets[symbol_index + 1])
        symbol_dates = dates[rows]
        exchange = infer_calendar(symbols[symbol_index], symbol_dates[symbol_dates <= to_day(now) + _ONE_DAY])
        is_unclosed[rows] = symbol_dates >= exchange.get_first_unclosed_date(now)
        if saved_at and exchange.get_first_unclosed_date(saved_at) == to_day(saved_at.astimezone(exchange.time_zone)):
            is_saved_before_close[rows] = symbol_dates == exchange.get_first_unclosed_date(saved_at)
    is_incomplete = is_unclosed | is_saved_before_close
    if not is_incomplete.any():
        return bars, []

    def describe_incomplete_bar(row: int) -> str:
        if is_unclosed[row]:
            return _describe_unclosed_session(dates[row] > to_day(now), now)
        return Message("Left out as unfinished: the file was saved before that day's close. Export it again.")

    return sort_bars(bars[~is_incomplete]), build_row_issues(
        bars, is_incomplete, Severity.INCOMPLETE, describe_incomplete_bar
    )
