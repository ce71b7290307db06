"""Conversion of volume to shares and of amount to currency units."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_symbol_codes, get_symbols
from morrow.components.market.symbols import is_index
from morrow.components.sources.readers.columns import SHARES_PER_LOT, Column, normalize_header

_RECENT_BAR_COUNT = 21  # the latest bars are the least affected by price adjustment
# Amount over volume, as a multiple of the close, is 1 in shares and 100 in lots. Back-adjustment lowers both.
_LOT_RATIO_RANGE = (8, 2000)
_MAX_INDEX_SHARE_PRICE = 200  # an absolute bound: an index's level is unrelated to its members' prices
_TUSHARE_AMOUNT_MULTIPLIER = 1000
_MAX_TURNOVER_RATE = 100  # percent
_AMOUNT_RATIO_RANGE = (0.002, 2000)  # amount / (volume * close), allowing for lots and back-adjustment


def convert_turnover_to_amount(bars: pd.DataFrame, turnover: np.ndarray) -> np.ndarray:
    """Return `turnover` if it is the traded value, and NaN if it is a turnover rate or cannot be verified."""
    values = pd.Series(turnover, index=bars.index).where(turnover > 0)
    ratio = (values / (bars["volume"] * bars["close"])).median()
    is_amount = values.median() > _MAX_TURNOVER_RATE and _AMOUNT_RATIO_RANGE[0] < ratio < _AMOUNT_RATIO_RANGE[1]
    return turnover if is_amount else np.full(len(bars), np.nan)


def _detect_volume_in_lots(bars: pd.DataFrame) -> pd.Series:
    """Return, for each symbol, whether its volume is in lots. Vendors use 成交量 for both shares and lots."""
    prices = pd.DataFrame(
        {"symbol": get_symbol_codes(bars), "vwap": bars["amount"] / bars["volume"], "close": bars["close"]}
    )
    recent = prices[(prices["vwap"] > 0) & (prices["close"] > 0)].groupby("symbol").tail(_RECENT_BAR_COUNT)
    recent = recent.assign(ratio=recent["vwap"] / recent["close"])
    symbols = get_symbols(bars)
    medians = recent.groupby("symbol").median().reindex(range(len(symbols)))
    is_index_symbol = pd.Series(map(is_index, symbols), dtype=bool)
    is_in_lots = medians["ratio"].between(*_LOT_RATIO_RANGE)
    return is_in_lots.mask(is_index_symbol, medians["vwap"] > _MAX_INDEX_SHARE_PRICE)


def _get_vendor_multipliers(header: list[str]) -> dict[str, int]:
    """Return the multipliers of volume and amount for the vendor that `header` identifies."""
    names = {normalize_header(text).name for text in header}
    has_tushare_units = "sdqamount" in names or ("vol" in names and bool(names & {"tscode", "tradedate"}))
    if has_tushare_units:
        return {"volume": SHARES_PER_LOT, "amount": _TUSHARE_AMOUNT_MULTIPLIER}
    return {"volume": SHARES_PER_LOT if "pchange" in names else 1, "amount": 1}


def normalize_units(bars: pd.DataFrame, fields: dict[str, Column], header: list[str]) -> pd.DataFrame:
    """Convert volume to shares and amount to currency units, in place. A volume of 0 becomes NaN.

    The unit comes from the column's header, else from the vendor's convention, else from amount / volume.
    """
    vendor_multipliers = _get_vendor_multipliers(header)
    for field in vendor_multipliers.keys() & fields.keys():
        header_multiplier = fields[field].unit_multiplier
        bars[field] *= header_multiplier if header_multiplier != 1 else vendor_multipliers[field]
    bars["volume"] = bars["volume"].where(bars["volume"] != 0)
    if "volume" in fields and fields["volume"].unit_multiplier == vendor_multipliers["volume"] == 1:
        is_in_lots = _detect_volume_in_lots(bars).to_numpy(bool)
        bars.loc[is_in_lots[get_symbol_codes(bars)], "volume"] *= SHARES_PER_LOT
    return bars
