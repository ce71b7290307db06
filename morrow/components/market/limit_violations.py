"""Detection of prices beyond the daily limit, and of the days on which no limit applied.

VWAP is the volume-weighted average price, `amount / volume`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import PRICE_COLUMNS, get_dates, get_symbol_codes, get_symbols
from morrow.components.market.boards import LIMIT_ROUNDING_TOLERANCE, compute_limit_prices, get_tick_sizes
from morrow.components.market.calendars import get_calendar
from morrow.components.market.symbols import is_a_share

MAX_DAILY_PRICE_RATIO = 1.8  # on a board without a limit, a larger daily change needs confirmation
_MIN_SUSPENSION_DAYS = 5  # trading days without a bar before a relisting or a delisting period
_MAX_HIGH_LOW_RATIO = 8.0  # real days without a limit reach 5.5; a misplaced decimal point gives 10
_VWAP_TOLERANCE = 1.15  # ratio; the previous bar's VWAP differs from its close
_MAX_ROUNDING_ERROR = 0.05  # as a return; caps the estimate from a VWAP that is in the wrong unit
_ROUNDING_ERROR_TICKS = 0.6  # half a tick, plus a margin for estimating the raw price from the VWAP
_RAW_VWAP_TOLERANCE = 0.002  # the fraction by which the VWAP of an unadjusted bar may lie outside its range


class LimitViolations(NamedTuple):
    """One value per bar: whether a price is beyond a limit that applied on that day."""

    close: np.ndarray
    open_high_low: np.ndarray


def is_beyond_limit(price_ratio: np.ndarray, limits: np.ndarray | float) -> np.ndarray:
    """Return whether each ratio of two prices is beyond `limits` plus rounding, or beyond `MAX_DAILY_PRICE_RATIO`.

    False for NaN.
    """
    is_beyond_board_limit = np.abs(price_ratio - 1) > limits + LIMIT_ROUNDING_TOLERANCE
    return is_beyond_board_limit | (price_ratio > MAX_DAILY_PRICE_RATIO) | (price_ratio < 1 / MAX_DAILY_PRICE_RATIO)


@np.errstate(invalid="ignore")
def is_within_limit_prices(
    prices: np.ndarray, pre_close: np.ndarray, limits: np.ndarray, ticks: np.ndarray
) -> np.ndarray:
    """Return whether each price lies between the rounded limit prices. False where `limits` is infinite.

    Below 1 CNY, one tick is more than `LIMIT_ROUNDING_TOLERANCE`, so `is_beyond_limit` alone is too strict.
    """
    lower, upper = compute_limit_prices(pre_close, limits, ticks)
    return np.isfinite(limits) & (prices > lower - 1e-6) & (prices < upper + 1e-6)


@np.errstate(divide="ignore", invalid="ignore")
def _compute_vwap(bars: pd.DataFrame) -> np.ndarray:
    """Return amount / volume, which price adjustment does not change; NaN if either is missing or zero."""
    vwap = bars["amount"].to_numpy() / bars["volume"].to_numpy()
    return np.where(np.isfinite(vwap) & (vwap > 0), vwap, np.nan)


def _get_price_range(bars: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    prices = bars[PRICE_COLUMNS].to_numpy()
    return np.fmin.reduce(prices, axis=1), np.fmax.reduce(prices, axis=1)


def is_adjusted(bars: pd.DataFrame) -> np.ndarray:
    """Return whether each bar's prices are adjusted, which shows as a VWAP outside its price range.

    False if the VWAP or the range is missing.
    """
    vwap = _compute_vwap(bars)
    is_below_low = vwap < (1 - _RAW_VWAP_TOLERANCE) * bars["low"].to_numpy()
    is_above_high = vwap > (1 + _RAW_VWAP_TOLERANCE) * bars["high"].to_numpy()
    return is_below_low | is_above_high


def _is_limit_violated(
    bars: pd.DataFrame, prices: np.ndarray, pre_close: np.ndarray, limits: np.ndarray, ticks: np.ndarray
) -> np.ndarray:
    """Return whether `prices` are further beyond `limits` than rounding to the tick explains.

    For adjusted prices, the rounding error is estimated from the VWAP.
    """
    price_ratio = prices / pre_close
    raw_pre_close = _compute_vwap(bars) * pre_close / bars["close"].to_numpy()
    rounding_error = np.minimum(_ROUNDING_ERROR_TICKS * ticks / raw_pre_close, _MAX_ROUNDING_ERROR)
    is_rounding = is_adjusted(bars) & np.isfinite(limits) & (np.abs(price_ratio - 1) <= limits + rounding_error)
    is_within_limits = is_within_limit_prices(prices, pre_close, limits, ticks)
    return is_beyond_limit(price_ratio, limits) & ~is_within_limits & ~is_rounding


def _is_unlimited_move(
    bars: pd.DataFrame, previous_bars: pd.DataFrame, pre_close: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return whether each bar, which has a price beyond `limits`, is a true move on a day without a limit.

    Bars do not mark such days, but on an A-share each follows a suspension. After a long one, the move is accepted
    unless the VWAP contradicts it. After a short one, or on a board without a limit, the VWAP must confirm it.
    """
    close = bars["close"].to_numpy()
    low, high = _get_price_range(bars)
    is_stock = np.array([is_a_share(symbol) for symbol in bars["symbol"]], bool)
    has_previous = (get_symbol_codes(bars) == get_symbol_codes(previous_bars)) & (
        get_dates(bars) > get_dates(previous_bars)
    )
    trading_days = get_calendar().days
    suspension_start = np.searchsorted(trading_days, get_dates(previous_bars), "right")
    suspension_days = np.searchsorted(trading_days, get_dates(bars)) - suspension_start
    may_be_unlimited = has_previous & ((is_stock & (suspension_days > 0)) | np.isinf(limits))

    scaled_vwap = _compute_vwap(bars) / _compute_vwap(previous_bars) * previous_bars["close"].to_numpy()
    has_vwap_moved = is_beyond_limit(scaled_vwap / pre_close, limits)
    is_vwap_in_range = (scaled_vwap > low / _VWAP_TOLERANCE) & (scaled_vwap < high * _VWAP_TOLERANCE)
    is_supported = np.where(
        suspension_days >= _MIN_SUSPENSION_DAYS,
        np.isnan(scaled_vwap) | has_vwap_moved | is_vwap_in_range,
        has_vwap_moved & is_vwap_in_range,
    )
    # Without a stated pre_close, a fall may be a split. A rise is not: A-shares have no reverse splits.
    is_implied = bars["implied"].to_numpy(bool) if "implied" in bars else False
    may_be_split = is_implied & ~(is_stock & (close > pre_close))
    return may_be_unlimited & is_supported & ~may_be_split & (high < _MAX_HIGH_LOW_RATIO * low)


@np.errstate(divide="ignore", invalid="ignore")
def find_limit_violations(bars: pd.DataFrame, pre_close: np.ndarray, limits: np.ndarray) -> LimitViolations:
    """Compare each bar with `limits` around `pre_close`. Reads no later bar.

    `bars` is sorted by symbol and date, and may have two rows for one date.
    """
    is_candidate = [is_beyond_limit(bars[name].to_numpy() / pre_close, limits) for name in PRICE_COLUMNS]
    rows = np.flatnonzero(np.logical_or.reduce(is_candidate))
    candidates = bars.iloc[rows]
    previous_rows = np.maximum(rows - 1, 0)
    is_same_date = get_dates(bars.iloc[previous_rows]) == get_dates(candidates)
    previous_bars = bars.iloc[np.maximum(previous_rows - is_same_date, 0)]
    is_limited = ~_is_unlimited_move(candidates, previous_bars, pre_close[rows], limits[rows])
    ticks = get_tick_sizes(get_symbols(bars), get_symbol_codes(candidates))

    def find_violations(columns: list[str]) -> np.ndarray:
        violations = np.zeros(len(bars), bool)
        for name in columns:
            prices = candidates[name].to_numpy()
            violations[rows] |= is_limited & _is_limit_violated(
                candidates, prices, pre_close[rows], limits[rows], ticks
            )
        return violations

    return LimitViolations(find_violations(["close"]), find_violations(["open", "high", "low"]))


@np.errstate(divide="ignore", invalid="ignore")
def has_traded_beyond_limit(bars: pd.DataFrame, rows: np.ndarray, limits: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` has a price beyond its limit. In cleaned `bars`, such a day had no limit.

    `limits` and `ticks` have one value for each of `rows`.
    """
    pre_close = bars["pre_close"].to_numpy()[rows]
    is_violated = np.zeros(len(rows), bool)
    for name in PRICE_COLUMNS:
        prices = bars[name].to_numpy()[rows]
        if is_beyond_limit(prices / pre_close, limits).any():  # rare, and selecting rows of a frame is slow
            is_violated |= _is_limit_violated(bars.iloc[rows], prices, pre_close, limits, ticks)
    return is_violated
