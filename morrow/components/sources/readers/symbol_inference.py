"""Inference of the exchange of a bare code. The default is a mainland stock, unless the bars indicate otherwise."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates, get_symbol_offsets, get_symbols, sort_bars
from morrow.components.market.calendars import find_calendar_by_suffix, get_calendar
from morrow.components.market.symbols import (
    InstrumentType,
    find_unqualified_code,
    get_instrument_type,
    parse_mainland_symbol,
)
from morrow.components.sources.readers.columns import Column, normalize_header

_FOREIGN_SUFFIXES_BY_CODE_LENGTH = {4: ("TW", "T", "HK"), 6: ("KS",)}
_RECENT_BAR_COUNT = 250
_MIN_BAR_COUNT = 20
_BARS_PER_TOLERATED_HOLIDAY_BAR = 200
_HONG_KONG_EXCHANGES = ("SEHK", "HKEX", "HK")
_FUND_HEADERS = {"fundid", "基金代码", "navunit", "unitnav", "单位净值"}
# No Shenzhen stock with a 000 code has both a median close and a median amount above these values, in yuan.
_MIN_INDEX_LEVEL = 500
_MIN_INDEX_AMOUNT = 2e10


def _infer_foreign_symbol(digits: str, bar_dates: np.ndarray) -> str | None:
    """Return the foreign symbol whose calendar fits the recent `bar_dates`, if the mainland calendar does not."""
    recent_dates = bar_dates[-_RECENT_BAR_COUNT:]
    if len(recent_dates) < _MIN_BAR_COUNT:
        return None
    holiday_bar_count = get_calendar().is_closed_on(recent_dates).sum()
    if holiday_bar_count <= len(recent_dates) // _BARS_PER_TOLERATED_HOLIDAY_BAR:
        return None
    for suffix in _FOREIGN_SUFFIXES_BY_CODE_LENGTH.get(len(digits), ()):
        symbol = f"{digits}.{suffix}"
        exchange_calendar = find_calendar_by_suffix(symbol)
        if exchange_calendar and exchange_calendar.is_consistent_with(recent_dates):
            return symbol
    return None


def _append_exchange(code: str, exchange: str) -> str:
    """Return `code` with the suffix of `exchange`; unchanged if it has one or `exchange` is unknown."""
    exchange = exchange.strip().upper()
    if exchange in _HONG_KONG_EXCHANGES and code.isdecimal():
        return f"{int(code):04d}.HK"
    digits = find_unqualified_code(code)
    if not digits:
        return code
    return parse_mainland_symbol(f"{digits.zfill(6)}.{exchange}") or code


def append_exchanges(codes: pd.Series, exchanges: pd.Series) -> pd.Series:
    """Combine a column of bare codes with a column of exchanges, as vnpy writes them."""
    code_indices, unique_codes = pd.factorize(codes, use_na_sentinel=False)
    exchange_indices, unique_exchanges = pd.factorize(exchanges, use_na_sentinel=False)
    pair_indices, pair_keys = pd.factorize(code_indices * len(unique_exchanges) + exchange_indices)
    pairs = zip(unique_codes[pair_keys // len(unique_exchanges)], unique_exchanges[pair_keys % len(unique_exchanges)])
    qualified = [None if pd.isna(code) else _append_exchange(str(code), str(exchange)) for code, exchange in pairs]
    return pd.Series(np.array(qualified, object)[pair_indices], index=codes.index)


def _has_index_scale(symbol_bars: pd.DataFrame) -> bool:
    medians = symbol_bars[["close", "amount"]].tail(_RECENT_BAR_COUNT).median()
    return bool(medians["close"] > _MIN_INDEX_LEVEL and medians["amount"] > _MIN_INDEX_AMOUNT)


def resolve_bare_codes(bars: pd.DataFrame, bare_codes: dict[str, str], fields: dict[str, Column]) -> pd.DataFrame:
    """Rename the symbols that are funds, foreign stocks or Shanghai indices, unless the new symbol is already present.

    `bare_codes` maps each symbol that was written without an exchange to its digits. The headers in `fields` can
    identify a table of indices or funds.
    """
    is_index_table = "symbol" in fields and "指数" in fields["symbol"].name
    is_fund_table = any(normalize_header(column.name).name in _FUND_HEADERS for column in fields.values())
    bar_dates = get_dates(bars)
    offsets = get_symbol_offsets(bars)
    symbols = get_symbols(bars)
    new_symbols = {}
    for symbol, start, end in zip(symbols, offsets, offsets[1:]):
        if symbol not in bare_codes:
            continue
        if is_fund_table:
            if get_instrument_type(symbol) is not InstrumentType.FUND:
                new_symbols[symbol] = f"{bare_codes[symbol].zfill(6)}.OF"
            continue
        foreign_symbol = _infer_foreign_symbol(bare_codes[symbol], bar_dates[start:end])
        if foreign_symbol:
            new_symbols[symbol] = foreign_symbol
        elif symbol.startswith("000") and (is_index_table or _has_index_scale(bars[start:end])):
            new_symbols[symbol] = f"{symbol[:6]}.SH"
    new_symbols = {old: new for old, new in new_symbols.items() if new not in symbols}
    if not new_symbols:
        return bars
    return sort_bars(bars.assign(symbol=bars["symbol"].cat.rename_categories(new_symbols)))
