"""The trading days and hours of each exchange."""

from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cache
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import pandas as pd
from exchange_calendars.exchange_calendar_xshg import XSHGExchangeCalendar

from morrow.components.domain.bars import Day, get_dates, get_symbol_offsets, get_symbols, to_day
from morrow.components.domain.clock import BEIJING_TIMEZONE
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message

_CALENDAR_NAME_BY_SUFFIX = {
    **dict.fromkeys(("SH", "SZ", "BJ"), "XSHG"),
    **{"HK": "XHKG", "T": "XTKS", "TW": "XTAI", "KS": "XKRX", "SI": "XSES", "AX": "XASX", "NS": "XBOM", "BO": "XBOM"},
    **{"US": "XNYS", "TO": "XTSE", "L": "XLON", "DE": "XETR", "PA": "XPAR", "AS": "XAMS", "SW": "XSWX", "WA": "XWAR"},
}
_NOT_A_DATE = np.datetime64("NaT", "D")
_MAX_HOLIDAY_LENGTH = np.timedelta64(10, "D")
# From this date, after-hours fixed-price trading adds to the volume and amount of all A-shares until this time.
_FIXED_PRICE_START_DATE = np.datetime64("2026-07-06")
_FIXED_PRICE_END_TIME = time(15, 30)

# Inference of a calendar from a symbol's dates.
_INFERABLE_CALENDAR_NAMES = ("XSHG", "XNYS", "XHKG")
_MAX_INFERENCE_BARS = 250
_MIN_INFERENCE_BARS = 60
_MAX_WEEKEND_FRACTION = 0.2  # above this, the symbol trades every day
_BARS_PER_TOLERATED_MISMATCH = 200
_MAX_TRADING_DAYS_PER_BAR = 1.05  # allows for halts


@dataclass(frozen=True, eq=False)
class TradingCalendar:
    """An exchange's trading days, as an ascending datetime64[D] array, and its local trading hours."""

    name: str
    days: np.ndarray
    time_zone: ZoneInfo
    open_time: time
    close_time: time
    has_known_holidays: bool = True  # False for the fallback calendars "weekday" and "daily"

    def add_trading_days(self, start_dates: np.ndarray | Day, steps: int | np.ndarray) -> np.ndarray:
        """Return the dates `steps` trading days after `start_dates`; NaT beyond the calendar's end.

        A start date that is not a trading day counts as the previous trading day.
        """
        indices = np.searchsorted(self.days, start_dates, "right") - 1 + steps
        return np.where(indices < len(self.days), self.days.take(indices, mode="clip"), _NOT_A_DATE)

    def is_closed_on(self, dates: np.ndarray) -> np.ndarray:
        """Return whether each date is a weekend day or a holiday. False outside the calendar's range."""
        is_in_range = (dates >= self.days[0]) & (dates <= self.days[-1])
        return is_in_range & (self.days.take(np.searchsorted(self.days, dates), mode="clip") != dates)

    def get_trading_days(self, first_date: Day, last_date: Day) -> np.ndarray:
        """Return the trading days from `first_date` to `last_date`, inclusive."""
        return self.days[(self.days >= first_date) & (self.days <= last_date)]

    def get_latest_trading_day(self, until: Day) -> Day:
        """Return the last trading day on or before `until`. Raise an error if `until` is beyond the calendar's end."""
        if until > self.days[-1]:
            raise self.build_out_of_range_error()
        return self.days[max(0, int(np.searchsorted(self.days, until, "right")) - 1)]

    def get_first_unclosed_date(self, now: datetime) -> Day:
        """Return the first date, trading day or not, whose closing time is after `now`."""
        local_time = now.astimezone(self.time_zone)
        local_date = to_day(local_time)
        has_closed = local_time >= self.get_session_end(local_date)
        return local_date + np.timedelta64(1, "D") if has_closed else local_date

    def count_days_behind(self, last_bar_date: Day, now: datetime) -> int:
        """Return the number of trading days after `last_bar_date` that have closed by `now`."""
        return int(((self.days > last_bar_date) & (self.days < self.get_first_unclosed_date(now))).sum())

    def is_consistent_with(self, bar_dates: np.ndarray) -> bool:
        """Return whether the ascending `bar_dates` match this calendar, up to a few halts and one wrong date a year."""
        mismatch_count = len(bar_dates) - np.isin(bar_dates, self.days).sum()
        if mismatch_count > len(bar_dates) // _BARS_PER_TOLERATED_MISMATCH:
            return False
        return len(self.get_trading_days(bar_dates[0], bar_dates[-1])) <= _MAX_TRADING_DAYS_PER_BAR * len(bar_dates)

    def get_session_start(self, trading_date: Day) -> datetime:
        """Return the time at which trading starts on `trading_date`."""
        return datetime.combine(date.fromisoformat(str(trading_date)), self.open_time, self.time_zone)

    def get_session_end(self, trading_date: Day | np.ndarray) -> datetime:
        """Return the time at which trading ends on `trading_date`."""
        has_fixed_price_session = self.name == "XSHG" and trading_date >= _FIXED_PRICE_START_DATE
        end_time = _FIXED_PRICE_END_TIME if has_fixed_price_session else self.close_time
        return datetime.combine(date.fromisoformat(str(trading_date)), end_time, self.time_zone)

    def build_out_of_range_error(self) -> InvalidInputError:
        """Return the error for a date beyond the calendar's end."""
        return InvalidInputError(
            Message(
                "The {name} calendar ends on {last_date}, and later holidays are unknown. "
                "Upgrade it: pip install --upgrade exchange-calendars",
                name=self.name,
                last_date=self.days[-1],
            )
        )


def _build_shanghai_calendar() -> TradingCalendar:
    """Use the library's holiday list directly: constructing its calendar object takes longer than a forecast."""
    holidays = np.array(XSHGExchangeCalendar.precomputed_holidays(), "datetime64[D]")
    last_date = to_day(XSHGExchangeCalendar.bound_max())
    dates = np.arange(np.datetime64("1990-12-19"), last_date + np.timedelta64(1, "D"))
    return TradingCalendar(
        "XSHG", dates[np.is_busday(dates, holidays=holidays)], BEIJING_TIMEZONE, time(9, 30), time(15)
    )


def _build_fallback_calendar(name: str) -> TradingCalendar:
    dates = np.arange(np.datetime64("1900-01-01"), np.datetime64("2200-01-01"))
    trading_days = dates if name == "daily" else dates[np.is_busday(dates)]
    return TradingCalendar(name, trading_days, ZoneInfo("UTC"), time(0), time(23, 59), has_known_holidays=False)


@cache
def get_calendar(name: str = "XSHG") -> TradingCalendar:
    """Return the calendar with an exchange-calendars name, or one without holidays: "weekday" or "daily"."""
    if name == "XSHG":
        return _build_shanghai_calendar()
    if name in ("weekday", "daily"):
        return _build_fallback_calendar(name)
    exchange = exchange_calendars.get_calendar(name, start="2000-01-01")  # the default start depends on today's date
    sessions = exchange.sessions.to_numpy().astype("datetime64[D]")
    return TradingCalendar(
        name, sessions, ZoneInfo(str(exchange.tz)), exchange.open_times[-1][1], exchange.close_times[-1][1]
    )


def find_calendar_by_suffix(symbol: str) -> TradingCalendar | None:
    """Return the calendar that the exchange suffix of `symbol` identifies, or None."""
    name = _CALENDAR_NAME_BY_SUFFIX.get(symbol.rpartition(".")[2]) if "." in symbol else None
    return get_calendar(name) if name else None


def infer_calendar(symbol: str, bar_dates: np.ndarray) -> TradingCalendar:
    """Return the calendar of the symbol's suffix, else one that matches its last year of dates, else a fallback."""
    suffix_calendar = find_calendar_by_suffix(symbol)
    if suffix_calendar:
        return suffix_calendar
    recent_dates = bar_dates[-_MAX_INFERENCE_BARS:]
    if (~np.is_busday(recent_dates)).sum() > _MAX_WEEKEND_FRACTION * len(recent_dates):
        return get_calendar("daily")
    if _MIN_INFERENCE_BARS <= len(recent_dates) < np.busday_count(recent_dates[0], recent_dates[-1]):
        for candidate in map(get_calendar, _INFERABLE_CALENDAR_NAMES):
            if candidate.is_consistent_with(recent_dates):
                return candidate
    return get_calendar("weekday")


def infer_calendars(bars: pd.DataFrame) -> list[TradingCalendar]:
    """Return the calendar of each symbol in `bars`, in the order of the symbol indices."""
    dates = get_dates(bars)
    offsets = get_symbol_offsets(bars)
    return [
        infer_calendar(symbol, dates[start:end]) for symbol, start, end in zip(get_symbols(bars), offsets, offsets[1:])
    ]


def _count_session_steps(exchange: TradingCalendar, dates: np.ndarray) -> np.ndarray:
    """Return the number of trading days from each of one symbol's `dates` to the next."""
    steps = np.diff(np.searchsorted(exchange.days, dates, "right"))
    if exchange.has_known_holidays and dates[0] >= exchange.days[0] and dates[-1] <= exchange.days[-1]:
        return steps
    # Where the holidays are unknown, only a gap longer than any holiday counts as a halt.
    is_out_of_range = (dates[:-1] < exchange.days[0]) | (dates[1:] > exchange.days[-1])
    weekday_counts = np.busday_count(dates[:-1], dates[1:])
    estimated_steps = np.where(np.diff(dates) > _MAX_HOLIDAY_LENGTH, weekday_counts, 1)
    return np.where(is_out_of_range | (not exchange.has_known_holidays), estimated_steps, steps)


def compute_session_indices(bars: pd.DataFrame, calendars: list[TradingCalendar]) -> np.ndarray:
    """Return each bar's number of trading days since its symbol's first bar. It rises by more than 1 across a halt.

    `calendars` has one calendar per symbol.
    """
    dates = get_dates(bars)
    offsets = get_symbol_offsets(bars)
    session_indices = np.zeros(len(bars), np.int32)
    for exchange, start, end in zip(calendars, offsets, offsets[1:]):
        session_indices[start + 1 : end] = np.cumsum(_count_session_steps(exchange, dates[start:end]))
    return session_indices
