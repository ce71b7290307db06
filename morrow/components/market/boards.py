"""Mainland boards and their daily price limits. No other module defines a limit.

A fund's code does not identify the index that it tracks, so a fund gets the widest limit that its code allows. So does
a stock, unless its bars flag it as ST (special treatment).
"""

from typing import NamedTuple

import numpy as np

from morrow.components.market.symbols import is_mainland

# The tolerances are fractions of the price. A limit price is rounded to the tick and an adjusted price is not, so a
# comparison with the limit price itself would make a model's features depend on the price level.
AT_LIMIT_TOLERANCE = 0.0023  # a return this close to the limit counts as at the limit
UNTRADABLE_LIMIT_TOLERANCE = 0.005  # an order is unlikely to fill at a return this close to the limit
LIMIT_ROUNDING_TOLERANCE = 0.01  # the most by which rounding can take a price of 0.50 or more beyond the limit


class LimitPeriod(NamedTuple):
    """The maximum absolute daily return that applies from `start_date` (YYYY-MM-DD)."""

    start_date: str
    limit: float


class Board(NamedTuple):
    """The trading rules of one market segment."""

    name: str
    limit_periods: tuple[LimitPeriod, ...]  # in ascending order of date
    min_order_shares: int = 100  # the minimum order size
    lot_size: int = 100  # an order is a multiple of this many shares
    tick: float = 0.01
    is_taxed: bool = True  # whether stamp duty and the transfer fee apply
    st_limit_end_date: str = ""  # the first date without the narrower ST limit; empty if it never applied

    def round_to_lots(self, shares: float) -> int:
        """Round `shares` down to a valid order size, or to 0 if it is below the minimum."""
        return int(shares // self.lot_size) * self.lot_size if shares >= self.min_order_shares else 0


class LimitPrices(NamedTuple):
    """The lowest and highest allowed price of each bar."""

    lower: np.ndarray
    upper: np.ndarray


_ST_LIMIT = 0.05
_ST_LIMIT_START_DATE = np.datetime64("1998-04-22")
_BEIJING_LIMIT = 0.30
_TEN_PERCENT = (LimitPeriod("1996-12-16", 0.10),)
_WIDENED_IN_2020 = (*_TEN_PERCENT, LimitPeriod("2020-08-24", 0.20))
MAIN = Board("main board", _TEN_PERCENT, st_limit_end_date="2026-07-06")
CHINEXT = Board("ChiNext", _WIDENED_IN_2020, st_limit_end_date="2020-08-24")
STAR = Board("STAR", (LimitPeriod("2019-07-22", 0.20),), min_order_shares=200, lot_size=1)
BEIJING = Board("Beijing", (LimitPeriod("2021-11-15", _BEIJING_LIMIT),), lot_size=1)
FUND = Board("fund", _TEN_PERCENT, tick=0.001, is_taxed=False)
GROWTH_FUND = Board("fund that may track ChiNext or STAR", _WIDENED_IN_2020, tick=0.001, is_taxed=False)
UNLIMITED = Board("no limit", (), min_order_shares=1, lot_size=1)

# Code prefixes and their board, by exchange suffix. The first match applies.
_PREFIX_RULES = {
    "SH": ((("688", "689"), STAR), (("60",), MAIN), (("506", "588", "589"), GROWTH_FUND), (("5",), FUND)),
    "SZ": ((("30",), CHINEXT), (("00",), MAIN), (("15", "16"), GROWTH_FUND)),
    "BJ": ((("899",), UNLIMITED), (("",), BEIJING)),
}


def get_board(symbol: str) -> Board:
    """Return the board of `symbol`; `UNLIMITED` for an index, or a symbol that is not a known mainland code."""
    if not is_mainland(symbol):
        return UNLIMITED
    return next((board for prefixes, board in _PREFIX_RULES[symbol[-2:]] if symbol.startswith(prefixes)), UNLIMITED)


def get_daily_limits(
    symbols: list[str], symbol_indices: np.ndarray, dates: np.ndarray, is_st: np.ndarray | None = None
) -> np.ndarray:
    """Return each bar's maximum absolute simple return as float32; infinity where no limit applies.

    `symbol_indices` (into `symbols`), `dates` and `is_st` have one value per bar.
    """
    limits = np.full(len(symbol_indices), np.inf, np.float32)
    boards = [get_board(symbol) for symbol in symbols]
    for board in set(boards):
        is_on_board = np.array([symbol_board == board for symbol_board in boards])[symbol_indices]
        for period in board.limit_periods:
            limits[is_on_board & (dates >= np.datetime64(period.start_date))] = period.limit
        if is_st is not None and board.st_limit_end_date:
            has_st_limit = (dates >= _ST_LIMIT_START_DATE) & (dates < np.datetime64(board.st_limit_end_date))
            limits[is_on_board & is_st & has_st_limit] = _ST_LIMIT
    return limits


def get_tick_sizes(symbols: list[str], symbol_indices: np.ndarray) -> np.ndarray:
    """Return the tick size for each of `symbol_indices`, which index `symbols`."""
    return np.array([get_board(symbol).tick for symbol in symbols])[symbol_indices]


def classify_limit_side(returns: np.ndarray, limits: np.ndarray, tolerance: float = AT_LIMIT_TOLERANCE) -> np.ndarray:
    """Return 1 where a simple return is within `tolerance` of the upper limit or above it, -1 for the lower, else 0."""
    return np.where(np.abs(returns) > limits - tolerance, np.sign(returns), 0)


def is_on_tick(prices: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Return whether each price is a multiple of its tick size."""
    tick_counts = prices / ticks
    return np.abs(tick_counts - np.round(tick_counts)) < 1e-4


def compute_limit_prices(pre_close: np.ndarray, limits: np.ndarray, ticks: np.ndarray) -> LimitPrices:
    """Return the lower and upper limit prices, each at least one tick from `pre_close`.

    They are rounded half up, or toward `pre_close` on the Beijing board, which its 30% limit identifies. If `pre_close`
    is off the tick, it is an adjusted price and they are not rounded.
    """
    ratios = np.round(limits.astype(np.float64), 2)
    lower_factor = np.maximum(1 - ratios, 0)
    upper_factor = 1 + ratios
    tick_counts = np.round(pre_close / ticks)
    is_rounded_inward = ratios == _BEIJING_LIMIT
    lower = np.floor(tick_counts * lower_factor + np.where(is_rounded_inward, 1 - 1e-6, 0.5 + 1e-6))
    upper = np.floor(tick_counts * upper_factor + np.where(is_rounded_inward, 1e-6, 0.5 + 1e-6))
    lower = np.minimum(lower, tick_counts - 1) / np.round(1 / ticks)
    upper = np.maximum(upper, tick_counts + 1) / np.round(1 / ticks)
    is_raw_price = is_on_tick(pre_close, ticks)
    return LimitPrices(
        lower=np.where(is_raw_price, lower, pre_close * lower_factor),
        upper=np.where(is_raw_price, upper, pre_close * upper_factor),
    )
