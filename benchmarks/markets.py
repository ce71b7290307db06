"""Synthetic markets of up to 6,000 symbols, derived from a panel of real bars in Tushare's layout.

A symbol has about 1,900 bars. The market includes late listings, halts, delistings and invalid bars. Each symbol is a
real stock with independent noise added, so the data measures computational cost and not forecast skill.
"""

import numpy as np
import pandas as pd

PRICE_COLUMNS = ["open", "high", "low", "close"]
LAST_DATE = 20230316
MAX_BARS_PER_SYMBOL = 2150
SYMBOLS = [
    f"{code:06d}.{exchange}"
    for first_code, exchange in ((600000, "SH"), (1, "SZ"), (300001, "SZ"))
    for code in range(first_code, first_code + 2000)
]


def _derive_symbol_bars(source_bars, symbol_index, generator):
    """Return a perturbed copy of one stock's bars. `symbol_index` determines its symbol and its defects."""
    is_listed_late = symbol_index % 5 == 4
    is_delisted = symbol_index % 50 == 7
    has_invalid_bar = symbol_index % 100 == 9

    bar_count = generator.integers(100, MAX_BARS_PER_SYMBOL) if is_listed_late else MAX_BARS_PER_SYMBOL
    bars = source_bars.sort_values("trade_date").tail(bar_count)
    if is_delisted:
        bars = bars[: -generator.integers(50, 900)]
    halt_index = generator.integers(len(bars) - 30)
    halt_days = generator.integers(20)
    bars = bars.drop(bars.index[halt_index : halt_index + halt_days]).assign(ts_code=SYMBOLS[symbol_index])
    price_factors = np.exp(np.cumsum(generator.normal(0, 0.004, len(bars) + 1)))
    bars[PRICE_COLUMNS] = bars[PRICE_COLUMNS].mul(price_factors[1:], axis=0)
    bars["pre_close"] = bars["pre_close"] * price_factors[:-1]
    if has_invalid_bar:
        bars.loc[bars.index[halt_index], "high"] = 0.01
    return bars


def generate_market(panel, symbol_count):
    """Return the bars of `symbol_count` symbols through `LAST_DATE`. The result is deterministic."""
    generator = np.random.default_rng(0)
    source_tables = [bars for _, bars in panel[panel["trade_date"] <= LAST_DATE].groupby("ts_code")]
    tables = [
        _derive_symbol_bars(source_tables[symbol_index % len(source_tables)], symbol_index, generator)
        for symbol_index in range(min(symbol_count, len(SYMBOLS)))
    ]
    return pd.concat(tables, ignore_index=True)
