"""Anomaly detection for bars. Cleaning removes the anomalies, and data validation counts them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    PRICE_COLUMNS,
    get_dates,
    get_exogenous_columns,
    get_first_row_mask,
    get_st_mask,
    get_symbol_codes,
    get_symbol_offsets,
    get_symbols,
)
from morrow.components.market.boards import get_daily_limits
from morrow.components.market.calendars import compute_session_indices, infer_calendars
from morrow.components.market.limit_violations import MAX_DAILY_PRICE_RATIO, find_limit_violations, is_beyond_limit

_MAX_UNIT_RATIO = 5.0  # adjustment changes amount / (volume * close), but not by this factor in one day
_UNLIMITED_LISTING_DAYS = 5  # a symbol's first bars may have no price limit
_MAX_RAW_VWAP_DEVIATION = 0.2  # a close within this fraction of amount / volume is a traded price
_ZERO_CROSSING_WINDOW = 20  # bars
_MAX_ZERO_CROSSING_STEPS = 10  # the first positive close, as a multiple of the median daily change


@dataclass(frozen=True)
class AnomalyMasks:
    """The result of each anomaly rule, with one value per bar."""

    has_no_close: np.ndarray
    has_nonpositive_price: np.ndarray
    is_outside_high_low: np.ndarray  # the open or close lies outside the low and high, or the high is below the low
    has_invalid_quantity: np.ndarray  # the volume or amount is negative, or any value is infinite
    is_non_trading_day: np.ndarray
    is_in_negative_prefix: np.ndarray  # on or before the last price that subtractive adjustment made negative
    is_close_beyond_limit: np.ndarray
    is_range_beyond_limit: np.ndarray  # the close is within the limit, but the open, high or low is not
    is_unconfirmed: np.ndarray  # the close is suspect, and no bar up to that date confirms it
    missed_day_count: np.ndarray  # the number of trading days without a bar just before this one
    has_unit_change: np.ndarray  # volume or amount appears to be in another unit than on the previous day

    @property
    def is_invalid(self) -> np.ndarray:
        """Whether the bar's values are invalid. False on non-trading days and in a negative prefix."""
        has_invalid_value = (
            self.has_no_close | self.has_nonpositive_price | self.is_outside_high_low | self.has_invalid_quantity
        )
        return has_invalid_value & ~self.is_in_negative_prefix & ~self.is_non_trading_day

    @property
    def is_dropped(self) -> np.ndarray:
        """Whether cleaning drops the bar."""
        return self.is_invalid | self.is_in_negative_prefix | self.is_non_trading_day


class _CalendarAnomalies(NamedTuple):
    is_closed: np.ndarray
    gap_lengths: np.ndarray  # trading days missed before each bar


def _is_outside_high_low(bars: pd.DataFrame) -> np.ndarray:
    open_price, high, low, close = (bars[name].to_numpy() for name in PRICE_COLUMNS)
    tolerance = 1e-6 * np.abs(close)
    is_above_high = np.fmax(np.fmax(open_price, close), low) > high + tolerance
    return is_above_high | (np.fmin(open_price, close) < low - tolerance)


def _has_nonpositive_price(bars: pd.DataFrame) -> np.ndarray:
    return np.logical_or.reduce([bars[name].to_numpy() <= 0 for name in PRICE_COLUMNS])


def _has_invalid_quantity(bars: pd.DataFrame) -> np.ndarray:
    is_infinite = [
        np.isinf(bars[name].to_numpy(float))
        for name in (*PRICE_COLUMNS, "volume", "amount", *get_exogenous_columns(bars))
    ]
    return np.logical_or.reduce([*is_infinite, bars["volume"].to_numpy() < 0, bars["amount"].to_numpy() < 0])


def has_invalid_values(bars: pd.DataFrame) -> np.ndarray:
    """Return whether each bar is invalid without reference to any other bar or to the calendar."""
    has_no_close = bars["close"].isna().to_numpy()
    return has_no_close | _has_nonpositive_price(bars) | _is_outside_high_low(bars) | _has_invalid_quantity(bars)


def _is_gradual_zero_crossing(later_closes: np.ndarray) -> bool:
    """Return whether the closes after a negative price start within a few typical daily changes of zero."""
    positive_closes = later_closes[later_closes > 0]
    if len(positive_closes) <= 2:
        return False
    return positive_closes[0] < _MAX_ZERO_CROSSING_STEPS * np.median(np.abs(np.diff(positive_closes)))


def _find_negative_prefixes(bars: pd.DataFrame) -> np.ndarray:
    """Return a mask of each symbol's bars up to the last price that subtractive adjustment made negative.

    Such a series rises through zero in steps of its usual size, whereas a bad tick is far from its neighbors.
    """
    close = bars["close"].to_numpy()
    offsets = get_symbol_offsets(bars)
    is_negative = np.fmin(close, bars["low"].to_numpy()) < 0
    is_in_prefix = np.zeros(len(bars), bool)
    for symbol_index in np.unique(get_symbol_codes(bars)[is_negative]):
        start, end = offsets[symbol_index : symbol_index + 2]
        negative_rows = start + np.flatnonzero(is_negative[start:end])
        for row in reversed(negative_rows[-_ZERO_CROSSING_WINDOW:]):
            if _is_gradual_zero_crossing(close[row + 1 : min(row + 1 + _ZERO_CROSSING_WINDOW, end)]):
                is_in_prefix[start : row + 1] = True
                break
    return is_in_prefix


def _find_calendar_anomalies(bars: pd.DataFrame) -> _CalendarAnomalies:
    dates = get_dates(bars)
    offsets = get_symbol_offsets(bars)
    calendars = infer_calendars(bars)
    session_indices = compute_session_indices(bars, calendars)
    is_closed = np.zeros(len(bars), bool)
    gap_lengths = np.zeros(len(bars), np.int32)
    for exchange, start, end in zip(calendars, offsets, offsets[1:]):
        if exchange.has_known_holidays:
            is_closed[start:end] = exchange.is_closed_on(dates[start:end])
            gap_lengths[start + 1 : end] = np.maximum(0, np.diff(session_indices[start:end]) - 1)
    return _CalendarAnomalies(is_closed, gap_lengths)


def _find_unit_changes(bars: pd.DataFrame) -> np.ndarray:
    log_unit = np.log(bars["amount"].to_numpy() / bars["volume"].to_numpy() / bars["close"].to_numpy())
    log_change = np.abs(log_unit - np.roll(log_unit, 1))
    return np.isfinite(log_change) & (log_change > np.log(_MAX_UNIT_RATIO)) & ~get_first_row_mask(bars)


def _is_scale_jump(bars: pd.DataFrame, pre_close: np.ndarray) -> np.ndarray:
    """Return whether `pre_close` is far above the previous close, and amount / volume does not confirm the new level.

    This is suspect because dividends and splits only ever lower the reference price.
    """
    close = bars["close"].to_numpy()
    is_far_higher = pre_close > MAX_DAILY_PRICE_RATIO * np.roll(close, 1)
    vwap_deviation = np.abs(bars["amount"].to_numpy() / bars["volume"].to_numpy() / close - 1)
    return is_far_higher & ~(vwap_deviation < _MAX_RAW_VWAP_DEVIATION)


def mask_invalid_pre_close(bars: pd.DataFrame, is_dropped: np.ndarray) -> np.ndarray:
    """Return each bar's pre_close, or NaN if it is not a valid price or is the close of a dropped bar."""
    close = bars["close"].to_numpy()
    pre_close = bars["pre_close"].to_numpy()
    is_unusable = (pre_close <= 0) | np.isinf(pre_close)
    if is_dropped.any():
        last_valid_rows = np.maximum.accumulate(np.where(is_dropped, 0, np.arange(len(bars))))
        is_dropped_close = np.roll(is_dropped, 1) & (pre_close == np.roll(close, 1))
        is_unusable |= is_dropped_close & (pre_close != close[np.roll(last_valid_rows, 1)])
    return np.where(is_unusable, np.nan, pre_close)


@np.errstate(divide="ignore", invalid="ignore")
def detect_anomalies(bars: pd.DataFrame) -> AnomalyMasks:
    """Apply every rule to `bars`, which has one row per symbol and date.

    Only the rule for negative prefixes reads later bars.
    """
    symbol_indices = get_symbol_codes(bars)
    close = bars["close"].to_numpy()
    has_no_close = np.isnan(close)
    has_nonpositive_price = _has_nonpositive_price(bars)
    is_outside_high_low = _is_outside_high_low(bars)
    has_invalid_quantity = _has_invalid_quantity(bars)
    calendar_anomalies = _find_calendar_anomalies(bars)
    is_in_negative_prefix = _find_negative_prefixes(bars)
    is_dropped = has_no_close | has_nonpositive_price | is_outside_high_low | has_invalid_quantity
    is_dropped |= calendar_anomalies.is_closed | is_in_negative_prefix

    pre_close = mask_invalid_pre_close(bars, is_dropped)
    limits = get_daily_limits(get_symbols(bars), symbol_indices, get_dates(bars), get_st_mask(bars))
    is_checked = ~is_dropped & (
        np.arange(len(bars)) - get_symbol_offsets(bars)[symbol_indices] >= _UNLIMITED_LISTING_DAYS
    )
    violations = find_limit_violations(bars, pre_close, limits)
    is_close_beyond_limit = is_checked & violations.close

    # The bar after a bad tick is beyond the limit too, but its close is confirmed if it is back at the earlier level.
    is_after_violation = np.roll(is_close_beyond_limit, 1) & ~get_first_row_mask(bars)
    is_reversal = is_after_violation & ~is_beyond_limit(close / np.roll(pre_close, 1), 2 * limits)
    is_after_valid_bar = np.roll(~is_dropped & ~is_close_beyond_limit, 1)
    is_scale_jump = is_checked & is_after_valid_bar & _is_scale_jump(bars, pre_close)
    return AnomalyMasks(
        has_no_close=has_no_close,
        has_nonpositive_price=has_nonpositive_price,
        is_outside_high_low=is_outside_high_low,
        has_invalid_quantity=has_invalid_quantity,
        is_non_trading_day=calendar_anomalies.is_closed,
        is_in_negative_prefix=is_in_negative_prefix,
        is_close_beyond_limit=is_close_beyond_limit,
        is_range_beyond_limit=is_checked & ~is_close_beyond_limit & violations.open_high_low,
        is_unconfirmed=(is_close_beyond_limit & ~is_reversal) | is_scale_jump,
        missed_day_count=calendar_anomalies.gap_lengths,
        has_unit_change=_find_unit_changes(bars) & ~is_dropped & ~is_close_beyond_limit,
    )
