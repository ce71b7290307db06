"""Synthetic daily bars on the dates of the real trading calendar.

`rows` is a DataFrame in the layout of a user's file: string `symbol` and `date` columns, prices, volume and amount.
"""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import to_day
from morrow.components.features.dataset import Dataset, frame
from morrow.components.features.panel import Panel
from morrow.components.features.spans import split
from morrow.components.market.calendars import get_calendar
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.components.sources.readers.table import convert_frame_to_table

PRICES = ["open", "high", "low", "close", "pre_close"]
_MAX_ABSOLUTE_LOG_RETURN = 0.09  # keeps every close within the main board's 10% price limit


def _generate_symbol_columns(generator, market_returns, ar1_coefficient, ar2_coefficient):
    """Return the price, volume and amount columns of one symbol, with one value for each of `market_returns`."""
    day_count = len(market_returns)
    returns = generator.standard_t(6, day_count) * generator.uniform(0.008, 0.014)
    for index in range(2, day_count):
        returns[index] += ar1_coefficient * returns[index - 1] + ar2_coefficient * returns[index - 2]
    log_returns = (returns + market_returns).clip(-_MAX_ABSOLUTE_LOG_RETURN, _MAX_ABSOLUTE_LOG_RETURN)
    closes = generator.uniform(20, 80) * np.exp(np.cumsum(log_returns))
    pre_closes = np.append(closes[0], closes[:-1])
    opens = pre_closes * np.exp(generator.normal(0, 0.003, day_count))
    volumes = generator.integers(10**5, 10**6, day_count) * 10.0
    highs = np.maximum(opens, closes) * (1 + generator.uniform(0, 0.006, day_count))
    lows = np.minimum(opens, closes) * (1 - generator.uniform(0, 0.006, day_count))
    prices = dict(zip(PRICES, np.round([opens, highs, lows, closes, pre_closes], 2)))
    return {**prices, "volume": volumes, "amount": (volumes * closes).round()}


def generate_rows(symbols=1, days=500, end="2024-06-28", seed=0, ar1_coefficient=0.0, ar2_coefficient=0.0):
    """Return random-walk rows for `symbols` stocks from 600000.SH upward, on the `days` trading days through `end`.

    A stock's idiosyncratic log returns follow an AR(2) process with the two coefficients. Several stocks also share a
    market return.
    """
    generator = np.random.default_rng(seed)
    trading_days = get_calendar().days
    dates = trading_days[trading_days <= to_day(end)][-days:].astype(str)
    market_returns = generator.normal(0, 0.006, days) * (symbols > 1)
    tables = []
    for symbol_index in range(symbols):
        columns = _generate_symbol_columns(generator, market_returns, ar1_coefficient, ar2_coefficient)
        tables.append(pd.DataFrame({"symbol": f"{600000 + symbol_index}.SH", "date": dates, **columns}))
    return pd.concat(tables, ignore_index=True)


def scale_prices(rows, factor, where=slice(None)):
    """Return a copy of `rows` with the prices of the `.loc` selection `where` multiplied by `factor`."""
    rows = rows.copy()
    rows.loc[where, PRICES] *= factor
    return rows


def apply_split(rows, date, ratio=2.0):
    """Return unadjusted rows with a `ratio`-for-1 stock split on `date`.

    As in the exchange's data, the `pre_close` of `date` is already divided by `ratio`.
    """
    is_after_split = rows["date"] >= date
    rows = scale_prices(rows, 1 / ratio, is_after_split)
    rows.loc[is_after_split, "volume"] *= ratio
    return rows


def replace_rows_after(rows, date, **generator_options):
    """Return `rows` with the values after `date` regenerated from another seed, for tests of look-ahead."""
    replacement = generate_rows(
        rows["symbol"].nunique(), rows["date"].nunique(), rows["date"].max(), seed=99, **generator_options
    )
    return rows.where(rows["date"] <= date, replacement)


def to_bars_table(rows, extras=()):
    """Parse `rows` into morrow's bars table, keeping the exogenous columns named in `extras`."""
    return parse_bar_table(convert_frame_to_table(rows), "unnamed", "test", extras)[0]


def build_dataset(rows, target="close", horizons=(1,), valid_from=None, test_from=None):
    """Return the `Dataset` of `rows` and its `DataSplit`."""
    panel = Panel(to_bars_table(rows))
    data_split = split(panel, valid_from, test_from)
    task_spec = frame(panel, data_split.train, target, list(horizons), [])
    return Dataset(panel, task_spec), data_split


def write_csv(rows, path):
    """Write `rows` without the index and return `path`."""
    rows.to_csv(path, index=False)
    return path
