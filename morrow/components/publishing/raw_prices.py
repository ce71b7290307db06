"""The check that orders are priced from unadjusted bars."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.features.panel import Panel
from morrow.components.market.boards import UNLIMITED, get_board

_CHECKED_BAR_COUNT = 3  # one bar with a wrong amount is no evidence of adjustment
_RANGE_TOLERANCE = 0.02
_TOLERANCE_WITHOUT_RANGE = 0.1
# Ratios of amount / volume to the price that arise from undeclared units. 0.1 and 0.01 are omitted, because they
# are also plausible back-adjustments.
_UNIT_RATIOS = np.array([1, 10, 1e-3, 1e-4])
# Forward adjustment for later dividends lowers prices slightly. It affects only orders for a past as-of date.
_MIN_FORWARD_ADJUSTMENT_RATIO = 0.85
_FLOAT32_TOLERANCE = 1e-6
_MAX_BROKER_PRICE_RATIO = 1.5  # more than a day's move within any board's limit


class _Adjustment(NamedTuple):
    description: str
    is_minor: bool


def check_raw_prices(panel: Panel, symbol_indices: Iterable[int]) -> list[str]:
    """Raise an error if the latest close of a symbol is not a traded price. Return a warning for minor adjustments."""
    approximate_symbols = []
    for symbol_index in dict.fromkeys(symbol_indices):
        adjustment = _detect_adjustment(panel, symbol_index)
        if adjustment is None:
            continue
        if not adjustment.is_minor:
            remedy = Message(
                "Orders need unadjusted prices (不复权): export those with volume in shares and amount in yuan, "
                "and use them in a new workspace."
            )
            raise InvalidInputError(join_messages([adjustment.description, remedy]))
        approximate_symbols.append(panel.symbols[symbol_index])
    if not approximate_symbols:
        return []
    warning = Message(
        "Prices and share counts are approximate, because these are forward-adjusted to a later date: {symbols}.",
        symbols=", ".join(approximate_symbols),
    )
    return [warning]


def _is_price_mismatch(close: float, broker_price: float | None) -> bool:
    if not broker_price:
        return False
    return max(close / broker_price, broker_price / close) > _MAX_BROKER_PRICE_RATIO


def compare_broker_prices(last_closes: Mapping[str, float], broker_prices: Mapping[str, float]) -> list[str]:
    """Return a warning for each symbol whose last close is far from the price in the positions file.

    This detects bars whose volume is adjusted along with their prices, which pass `check_raw_prices`.
    """
    return [
        Message(
            "The last close of {symbol} is {close:g}, but the positions file gives {price:g}. "
            "Do not place these orders if the bars are adjusted or the file is out of date.",
            symbol=symbol,
            close=close,
            price=broker_prices[symbol],
        )
        for symbol, close in last_closes.items()
        if _is_price_mismatch(close, broker_prices.get(symbol))
    ]


def _detect_adjustment(panel: Panel, symbol_index: int) -> _Adjustment | None:
    """Return the evidence that the symbol's latest prices are adjusted, or None.

    Adjustment scales a bar's prices but not its amount, and usually moves them off the tick.
    """
    symbol = panel.symbols[symbol_index]
    board = get_board(symbol)
    if board is UNLIMITED:
        return None
    bars = panel.bars.iloc[panel.symbol_offsets[symbol_index] : panel.symbol_offsets[symbol_index + 1]].tail(
        _CHECKED_BAR_COUNT
    )
    close = float(bars["close"].iloc[-1])
    bars = bars[(bars["amount"] > 0) & (bars["volume"] > 0)]
    if bars.empty:
        if np.isclose(close, round(close / board.tick) * board.tick, rtol=_FLOAT32_TOLERANCE):
            return None
        description = Message(
            "The prices of {symbol} are adjusted: its last close {close:.7g} is not a multiple of the tick {tick}.",
            symbol=symbol,
            close=close,
            tick=board.tick,
        )
        return _Adjustment(description, is_minor=False)
    average_prices = (bars["amount"] / bars["volume"]).to_numpy()
    lower_bounds = (bars["low"] * (1 - _RANGE_TOLERANCE)).fillna(bars["close"] * (1 - _TOLERANCE_WITHOUT_RANGE))
    upper_bounds = (bars["high"] * (1 + _RANGE_TOLERANCE)).fillna(bars["close"] * (1 + _TOLERANCE_WITHOUT_RANGE))
    candidates = average_prices / _UNIT_RATIOS[:, None]
    if ((candidates >= lower_bounds.to_numpy()) & (candidates <= upper_bounds.to_numpy())).any():
        return None
    description = Message(
        "The prices of {symbol} are adjusted: its last close is {close:.2f}, but amount / volume is {average:.2f}.",
        symbol=symbol,
        close=close,
        average=average_prices[-1],
    )
    price_ratio = bars["close"].iloc[-1] / average_prices[-1]
    return _Adjustment(description, is_minor=_MIN_FORWARD_ADJUSTMENT_RATIO <= price_ratio < 1)
