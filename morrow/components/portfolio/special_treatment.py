"""ST (special treatment) status for bars without an `isST` value, estimated from the name and the prices.

A current name has no start date, so it is applied only to the most recent bars, and only while their prices respect
the ST price limit.
"""

import numpy as np

from morrow.components.domain.bars import ST_COLUMN
from morrow.components.features.panel import Panel
from morrow.components.market.boards import AT_LIMIT_TOLERANCE, compute_limit_prices, get_daily_limits, get_tick_sizes
from morrow.components.market.securities import Securities, is_st_name

_MAX_UNCONFIRMED_BARS = 243  # one year, the usual minimum duration of the status


def _find_first_st_row(panel: Panel, rows: np.ndarray) -> int:
    """Return the row from which one symbol, whose rows are `rows`, is estimated to be ST; at most its last row.

    The period starts after the last move beyond the ST limit. It is at most `_MAX_UNCONFIRMED_BARS` long, unless an
    earlier close at an ST limit price confirms it.
    """
    bars = panel.bars.iloc[rows]
    symbols = [panel.symbols[panel.symbol_index[rows[0]]]]
    symbol_indices = np.zeros(len(rows), int)
    st_limits = get_daily_limits(symbols, symbol_indices, panel.date[rows], np.ones(len(rows), bool))
    has_narrower_limit = st_limits < get_daily_limits(symbols, symbol_indices, panel.date[rows])
    pre_close = bars["pre_close"].to_numpy()
    close = bars["close"].to_numpy()
    ticks = get_tick_sizes(symbols, symbol_indices)
    highest = np.fmax(bars["high"].to_numpy(), close)
    lowest = np.fmin(bars["low"].to_numpy(), close)
    largest_move = np.maximum(highest / pre_close - 1, 1 - lowest / pre_close)
    is_beyond_st_limit = largest_move > st_limits + np.maximum(AT_LIMIT_TOLERANCE, ticks / 2 / pre_close) + 1e-6
    start_index = np.flatnonzero(is_beyond_st_limit | ~has_narrower_limit).max(initial=-1) + 1

    with np.errstate(invalid="ignore"):  # an infinite limit
        lower_limit, upper_limit = compute_limit_prices(pre_close, st_limits, ticks)
    is_close_at_limit = np.isclose(close, lower_limit) | np.isclose(close, upper_limit)
    first_confirmed_index = start_index + np.flatnonzero(is_close_at_limit[start_index:]).min(initial=len(rows))
    start_index = max(start_index, min(first_confirmed_index, len(rows) - _MAX_UNCONFIRMED_BARS))
    return int(rows[min(start_index, len(rows) - 1)])


def estimate_st_flags(panel: Panel, securities: Securities) -> np.ndarray:
    """Return for each row whether it has no value in `ST_COLUMN` and is estimated to be ST."""
    is_unstated = np.isnan(panel.get_column(ST_COLUMN))
    is_estimated = np.zeros(len(panel), bool)
    for symbol_index, symbol in enumerate(panel.symbols):
        rows = np.arange(*panel.symbol_offsets[symbol_index : symbol_index + 2])
        if symbol in securities and is_st_name(securities[symbol].name) and is_unstated[rows[-1]]:
            is_estimated[_find_first_st_row(panel, rows) : rows[-1] + 1] = True
    return is_estimated & is_unstated


def add_st_flags(panel: Panel, flags: np.ndarray) -> Panel:
    """Return a panel with the same rows, in which `ST_COLUMN` is 1 wherever `flags` is true."""
    if not flags.any():
        return panel
    return Panel(panel.bars.assign(**{ST_COLUMN: np.where(flags, 1.0, panel.get_column(ST_COLUMN))}))
