"""ST status by day, from the name and price limit columns of a bar file without an `isST` column."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import ST_COLUMN, get_dates, get_symbol_codes, get_symbols
from morrow.components.market.boards import LIMIT_ROUNDING_TOLERANCE, get_daily_limits
from morrow.components.market.securities import is_st_name
from morrow.components.market.symbols import is_a_share
from morrow.components.sources.readers import cells
from morrow.components.sources.readers.columns import Column, normalize_header

_HAS_ST_NAME = "has_st_name"
_UPPER_LIMIT = "upper_limit"
_UPPER_LIMIT_HEADERS = ("highlimit", "uplimit", "limitup", "upperlimit", "涨停价")
_MAX_VIOLATION_SHARE = 0.02  # of a symbol's ST-named bars; with more, its names are not those of the bars' dates


def read_st_evidence(rows: pd.DataFrame, header: list[str], fields: dict[str, Column]) -> dict[str, np.ndarray]:
    """Return the columns that `derive_st_column` needs, with one value for each of `rows`."""
    evidence: dict[str, np.ndarray] = {}
    if "st" in fields:
        return evidence
    if "name" in fields:
        codes, names = pd.factorize(rows[fields["name"].column_index])
        name_flags = [is_st_name(str(name)) for name in names]
        evidence[_HAS_ST_NAME] = np.array([*name_flags, np.nan])[codes]
    for index, text in enumerate(header[: rows.shape[1]]):
        if normalize_header(text).name in _UPPER_LIMIT_HEADERS:
            evidence |= cells.parse_number_columns({_UPPER_LIMIT: rows[index]}).values
    return evidence


def _get_flags_from_names(bars: pd.DataFrame, st_limits: np.ndarray) -> np.ndarray:
    """Return each bar's ST flag from its name; NaN unless the names change status and agree with the prices.

    Many exports repeat the current name on every row.
    """
    codes = get_symbol_codes(bars)
    flags = bars[_HAS_ST_NAME].to_numpy()
    absolute_returns = (bars["close"] / bars["pre_close"] - 1).abs().to_numpy()
    st_counts = np.bincount(codes, flags == 1)
    violation_counts = np.bincount(codes, (flags == 1) & (absolute_returns > st_limits + LIMIT_ROUNDING_TOLERANCE))
    has_both_statuses = (st_counts > 0) & (np.bincount(codes, flags == 0) > 0)
    is_dated = has_both_statuses & (violation_counts <= _MAX_VIOLATION_SHARE * st_counts)
    return np.where(is_dated[codes], flags, np.nan)


def _get_flags_from_limits(bars: pd.DataFrame, st_limits: np.ndarray) -> np.ndarray:
    """Return 1 where the stated limit is the ST limit, 0 where it is the board's wider limit, and otherwise NaN."""
    board_limits = get_daily_limits(get_symbols(bars), get_symbol_codes(bars), get_dates(bars))
    stated_limits = (bars[_UPPER_LIMIT] / bars["pre_close"] - 1).to_numpy()
    matches = [np.abs(stated_limits - limits) < LIMIT_ROUNDING_TOLERANCE for limits in (st_limits, board_limits)]
    return np.where(st_limits < board_limits, np.select(matches, [1, 0], np.nan), np.nan)


def derive_st_column(bars: pd.DataFrame) -> pd.DataFrame:
    """Add `isst` if the evidence columns date the status of any A-share. `bars` must have `pre_close`."""
    if bars.empty or (_HAS_ST_NAME not in bars and _UPPER_LIMIT not in bars):
        return bars
    st_limits = get_daily_limits(get_symbols(bars), get_symbol_codes(bars), get_dates(bars), np.ones(len(bars), bool))
    flags = np.full(len(bars), np.nan)
    if _HAS_ST_NAME in bars:
        flags = _get_flags_from_names(bars, st_limits)
    if _UPPER_LIMIT in bars:
        flags = np.where(np.isnan(flags), _get_flags_from_limits(bars, st_limits), flags)
    is_stock = np.array([is_a_share(symbol) for symbol in get_symbols(bars)])[get_symbol_codes(bars)]
    flags = np.where(is_stock, flags, np.nan)
    return bars if np.isnan(flags).all() else bars.assign(**{ST_COLUMN: flags})
