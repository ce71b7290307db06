"""The flags of each symbol's latest bar: halted, stale, ST, and closed at a price limit."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import HALTED_NEXT_COLUMN, ST_COLUMN
from morrow.components.features.panel import Panel
from morrow.components.market.boards import compute_limit_prices, get_board, get_tick_sizes, is_on_tick
from morrow.components.market.limit_violations import is_adjusted

_ST_NAME_PATTERN = r"\W*S?\*?ST"


def get_last_rows(panel: Panel, symbols: pd.Series) -> np.ndarray:
    """Return the panel row of the latest bar of each of `symbols`."""
    last_rows = panel.symbol_offsets[1:] - 1
    return last_rows[pd.Index(panel.symbols).get_indexer(symbols)]


def infer_st_from_names(names: pd.Series, panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the `rows` that have no ST value and whose security name, in `names`, has an ST prefix."""
    has_st_prefix = names.astype("str").str.match(_ST_NAME_PATTERN, na=False).to_numpy()
    return np.isnan(panel.get_column(ST_COLUMN)[rows]) & has_st_prefix


@np.errstate(invalid="ignore")
def _get_close_limit_side(panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return 1 for a close at the upper limit price, -1 at the lower, else 0.

    Unadjusted prices are compared on the tick. Adjusted prices have no exact limit price, so they get a tolerance.
    """
    close = panel.close[rows]
    pre_close = panel.get_column("pre_close")[rows]
    ticks = get_tick_sizes(panel.symbols, panel.symbol_index[rows])
    lower, upper = compute_limit_prices(pre_close, panel.limit_ratio[rows], ticks)
    # Adjusted prices may be rounded to the tick. Two bars must show the adjustment, because one amount may be wrong.
    previous_rows = rows - (panel.history_length[rows] > 0)
    has_adjusted_vwap = is_adjusted(panel.bars.iloc[rows]) & is_adjusted(panel.bars.iloc[previous_rows])
    is_unadjusted = is_on_tick(close, ticks) & is_on_tick(pre_close, ticks) & ~has_adjusted_vwap
    is_limit_price = (np.abs(close - lower) < ticks / 2) | (np.abs(close - upper) < ticks / 2)
    return np.where(is_unadjusted & ~is_limit_price, 0, panel.compute_limit_side(rows, "close"))


def compute_flags(
    panel: Panel, rows: np.ndarray, names: pd.Series, is_stale: np.ndarray, is_halted: np.ndarray | bool = False
) -> list[list[str]]:
    """Return the names of the flags of each of `rows`. `names` and the masks are parallel to `rows`."""
    limit_side = _get_close_limit_side(panel, rows)
    masks_by_flag = {
        "halted": (panel.get_column(HALTED_NEXT_COLUMN)[rows] == 1) | is_halted,
        "stale": is_stale,
        "st": (panel.get_column(ST_COLUMN)[rows] == 1) | infer_st_from_names(names, panel, rows),
        "limit_up": limit_side == 1,
        "limit_down": limit_side == -1,
    }
    return [
        [flag for flag, is_set in zip(masks_by_flag, row_values) if is_set]
        for row_values in zip(*masks_by_flag.values())
    ]


def add_flags(forecasts: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Return `forecasts` with a `flags` column, and with NaN for the limit prices that are uncertain."""
    rows = get_last_rows(panel, forecasts["symbol"])
    flags = compute_flags(panel, rows, forecasts["name"], forecasts["stale"].to_numpy())
    # A security name may be out of date, so the limits are unknown where only the name would narrow them.
    st_limit_end_dates = np.array([get_board(symbol).st_limit_end_date for symbol in forecasts["symbol"]])
    has_narrow_st_limit = panel.date[rows].astype(str) < st_limit_end_dates
    is_limit_unknown = infer_st_from_names(forecasts["name"], panel, rows) & has_narrow_st_limit
    return forecasts.assign(
        flags=flags,
        limit_up=forecasts["limit_up"].mask(is_limit_unknown),
        limit_down=forecasts["limit_down"].mask(is_limit_unknown),
    )
