"""Conversion of prices that were adjusted by subtraction to prices adjusted by ratio.

Such a price is `slope * traded price + offset`. The slope changes at splits and the offset at dividends, and a
nonzero offset distorts every return. `amount / volume` (VWAP) is never adjusted, so it determines both.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from morrow.components.domain.bars import PRICE_COLUMNS, get_symbol_codes, get_symbol_offsets, get_symbols, sort_bars
from morrow.components.domain.data_quality import DataIssue, Severity
from morrow.components.domain.messages import Message
from morrow.components.market.anomalies import detect_anomalies
from morrow.components.market.symbols import is_index
from morrow.components.sources.readers.pre_close import ADJUSTMENT_COLUMNS

_ADJUSTED_COLUMNS = [*PRICE_COLUMNS, "pre_close"]
_LAGS = (5, 10, 20)  # in bars; a longer lag has less intraday noise and spans more dividends
_MIN_BAR_COUNT = 60
_MIN_PAIR_COUNT = 30
_MIN_VWAP_CHANGE = 0.02  # relative; a pair of bars with a smaller change gives a noisy slope
_MIN_SPLIT_GAP = 0.07  # relative change of the VWAP that the adjusted price does not follow
_MIN_DISTORTION = 0.08  # relative error of returns from which a series is converted
_MAX_RELATIVE_SPREAD = 0.25  # median deviation of the pairs' slopes; above it, VWAP is unrelated to the prices
_UNADJUSTED_SLOPE_TOLERANCE = 0.05
_NEGLIGIBLE_OFFSET = 0.005  # as a fraction of the price
_BLOCK_SIZE = 250  # bars
_SLOPE_WINDOW = 41
_OFFSET_WINDOW = 21
_MIN_DEVIATION_TO_NOISE_RATIO = 1.5


def _compute_rolling_median(values: np.ndarray, window: int) -> np.ndarray:
    return pd.Series(values).rolling(window, center=True, min_periods=1).median().ffill().bfill().to_numpy()


def _compute_pair_slopes(price: np.ndarray, vwap: np.ndarray, lag: int) -> np.ndarray:
    """Return the change of `price` over the change of `vwap` across `lag` bars; NaN where `vwap` hardly changed."""
    vwap_change = vwap[lag:] - vwap[:-lag]
    is_informative = np.abs(vwap_change) > _MIN_VWAP_CHANGE * vwap[lag:]
    return np.where(is_informative, (price[lag:] - price[:-lag]) / vwap_change, np.nan)


def _select_vwap_proxy(candidates: list[np.ndarray], vwap: np.ndarray) -> np.ndarray:
    """Return the candidate that most often moves with `vwap`. Some files compute the amount from the close."""
    vwap_directions = np.sign(np.diff(vwap))
    return max(candidates, key=lambda price: (np.sign(np.diff(price)) == vwap_directions).sum())


def _is_distorted(price: np.ndarray, vwap: np.ndarray) -> bool:
    """Return whether, in some block of bars, the returns of `price` are a consistent multiple of those of `vwap`."""
    lag = _LAGS[1]
    inverse_elasticity = (price / vwap)[lag:] / _compute_pair_slopes(price, vwap, lag)
    for block in np.array_split(inverse_elasticity, max(1, len(price) // _BLOCK_SIZE)):
        values = block[np.isfinite(block)]
        if len(values) < _MIN_PAIR_COUNT:
            continue
        median = np.median(values)
        deviation = abs(median - 1)
        if deviation <= _MIN_DISTORTION:
            continue
        if deviation > _MIN_DEVIATION_TO_NOISE_RATIO * np.median(np.abs(values - median)):
            return True
    return False


def _estimate_slopes(price: np.ndarray, vwap: np.ndarray) -> np.ndarray | None:
    """Return each bar's slope, constant between splits, or None if `price` is not linear in `vwap`."""
    daily_slopes = _compute_pair_slopes(price, vwap, 1)
    local_slopes = _compute_rolling_median(np.append(np.nan, daily_slopes), 3 * _SLOPE_WINDOW)
    gaps = np.abs(np.diff(price) / local_slopes[1:] - np.diff(vwap)) / vwap[:-1]
    boundaries = [0, *(np.flatnonzero(gaps > _MIN_SPLIT_GAP) + 1), len(price)]
    slopes = local_slopes.copy()
    deviations = []
    for start, end in pairwise(boundaries):
        pair_slopes = np.concatenate([_compute_pair_slopes(price[start:end], vwap[start:end], lag) for lag in _LAGS])
        pair_slopes = pair_slopes[np.isfinite(pair_slopes)]
        if len(pair_slopes) >= _MIN_PAIR_COUNT:
            slopes[start:end] = np.median(pair_slopes)
            deviations.append(np.abs(pair_slopes / slopes[start] - 1))
    if not deviations or np.median(np.concatenate(deviations)) > _MAX_RELATIVE_SPREAD or not (slopes > 0).all():
        return None
    return np.where(np.abs(slopes - 1) < _UNADJUSTED_SLOPE_TOLERANCE, 1, slopes)


def _estimate_offsets(prices: np.ndarray, vwap: np.ndarray) -> np.ndarray | None:
    """Return each bar's offset, or None if there is no evidence of one. `prices` has one symbol's `PRICE_COLUMNS`."""
    high = prices[:, PRICE_COLUMNS.index("high")]
    low = prices[:, PRICE_COLUMNS.index("low")]
    close = prices[:, PRICE_COLUMNS.index("close")]
    if not (np.abs(vwap - close) > np.fmax(high - low, _MIN_VWAP_CHANGE * vwap)).sum() > _MIN_PAIR_COUNT:
        return None
    is_valid = np.isfinite(close + vwap) & (vwap > 0)
    if is_valid.sum() < _MIN_BAR_COUNT:
        return None
    typical_price = (high + low + close) / 3
    typical_price = np.where(np.isnan(typical_price), close, typical_price)
    price = _select_vwap_proxy([close[is_valid], typical_price[is_valid]], vwap[is_valid])
    if not _is_distorted(price, vwap[is_valid]):
        return None
    slopes = _estimate_slopes(price, vwap[is_valid])
    if slopes is None:
        return None
    scaled_vwap = slopes * vwap[is_valid]
    valid_offsets = _compute_rolling_median(price - scaled_vwap, _OFFSET_WINDOW)
    offsets = np.full(len(prices), np.nan)
    offsets[is_valid] = np.where(np.abs(valid_offsets) < _NEGLIGIBLE_OFFSET * scaled_vwap, 0, valid_offsets)
    return pd.Series(offsets).bfill().ffill().to_numpy()


def _remove_offsets(prices: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return `prices` (`_ADJUSTED_COLUMNS`) adjusted by ratio, with the same last close."""
    close = prices[:, PRICE_COLUMNS.index("close")]
    steps = (close[:-1] - offsets[1:]) / (close[:-1] - offsets[:-1])
    steps = np.append(steps, close[-1] / (close[-1] - offsets[-1]))
    factors = np.cumprod(np.where(np.isfinite(steps) & (steps > 0), steps, 1)[::-1])[::-1]
    converted = (prices - offsets[:, None]) * factors[:, None]
    converted[-1] = np.where(prices[-1] == close[-1], close[-1], converted[-1])
    return converted


@np.errstate(divide="ignore", invalid="ignore")
def convert_to_ratio_adjustment(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Convert each symbol whose amount and volume show an adjustment by subtraction."""
    columns = [bars[name].to_numpy() for name in _ADJUSTED_COLUMNS]
    amount = bars["amount"].to_numpy()
    volume = bars["volume"].to_numpy()
    converted_prices = []
    is_converted = np.zeros(len(bars), bool)
    converted_symbols = []
    for symbol, (start, end) in zip(get_symbols(bars), pairwise(get_symbol_offsets(bars))):
        if end - start < _MIN_BAR_COUNT or is_index(symbol):
            continue
        prices = np.array([column[start:end] for column in columns]).T
        offsets = _estimate_offsets(prices[:, : len(PRICE_COLUMNS)], amount[start:end] / volume[start:end])
        if offsets is None:
            continue
        prices[prices[:, -1] == 0, -1] = np.nan  # a pre_close of 0 means that it is missing
        converted_prices.append(_remove_offsets(prices, offsets))
        is_converted[start:end] = True
        converted_symbols.append(symbol)
    if not converted_prices:
        return bars, []
    all_prices = np.array(columns).T
    all_prices[is_converted] = np.concatenate(converted_prices)
    adjustment_columns = {name: bars[name].mask(is_converted) for name in ADJUSTMENT_COLUMNS}
    bars = bars.assign(**dict(zip(_ADJUSTED_COLUMNS, all_prices.T)), **adjustment_columns)
    message = Message(
        "The prices are adjusted by subtraction, which distorts returns. They were converted to adjustment by ratio, "
        "estimated from amount and volume. For exact returns, export unadjusted bars with pre_close."
    )
    return bars, [DataIssue(symbol, None, message, Severity.CHANGED) for symbol in converted_symbols]


def drop_negative_series(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Drop each symbol whose prices still cross zero: all its later returns are overstated by an unknown factor."""
    is_negative = (bars["close"].to_numpy() < 0) | (bars["low"].to_numpy() < 0)
    if not is_negative.any():
        return bars, []
    candidates = sort_bars(bars[np.isin(get_symbol_codes(bars), get_symbol_codes(bars)[is_negative])])
    rejected_symbols = candidates["symbol"][detect_anomalies(candidates).is_in_negative_prefix].unique()
    message = Message(
        "Some prices are negative, as after adjustment by subtraction, so later returns are overstated, and they "
        "cannot be corrected from amount and volume. Export unadjusted bars, or bars adjusted by ratio."
    )
    issues = [DataIssue(symbol, None, message) for symbol in rejected_symbols]
    return sort_bars(bars[~bars["symbol"].isin(rejected_symbols)]), issues
