"""The benchmarks of a simulated portfolio. Like the portfolio, a benchmark is first invested on the second day."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.panel import CrossSection, Panel
from morrow.components.market.symbols import is_index, is_mainland
from morrow.components.portfolio.simulation import SimulationResult

TOTAL_RETURN_COLUMN = "total_return"
_MAX_MISSING_DATE_FRACTION = 0.02
_MAX_TRACKING_ERROR = 0.005  # median daily gap between the log returns of `total_return` and of the close
_MAX_EX_DIVIDEND_RATIO = 0.999  # a pre_close below this multiple of the previous close states a dividend
_TOTAL_RETURN_SYMBOL_PATTERN = re.compile(r"^[HN]\d{5}|全收益|净收益|total.?return|(?<![a-z])TRI?$", re.IGNORECASE)


class Benchmark(NamedTuple):
    """`values` has the cumulative value on each date of the simulation, starting at 1."""

    name: str
    values: np.ndarray
    is_price_index: bool = False  # whether its own prices omit dividends


def _compound_returns(gross_returns: np.ndarray, first_intraday_return: float, trade_at: str) -> np.ndarray:
    """Return cumulative values from 1. `gross_returns` starts on the third day.

    The second day earns its gross open-to-close return, `first_intraday_return`, only if trades are at the open.
    """
    is_invested_at_open = trade_at == "open" and np.isfinite(first_intraday_return)
    return np.cumprod([1, first_intraday_return if is_invested_at_open else 1, *gross_returns])


def build_equal_weight_benchmark(simulation: SimulationResult, trade_at: str) -> Benchmark:
    """Return the equal-weighted portfolio of the stocks that were eligible on the previous day, without costs.

    New listings are always excluded, because the returns of their first days cannot be bought.
    """
    market = simulation.market
    panel = market.panel
    first_index = market.first_date_index
    is_held = panel.shift_values(market.is_eligible & ~market.is_new_listing) & (panel.history_length > 0)
    gross_returns = np.exp(panel.log_return)
    revalued_rows = np.union1d(market.unknown_return_rows, market.bad_tick_rows + 1)
    gross_returns[revalued_rows] = market.valuation_close[revalued_rows] / market.valuation_close[revalued_rows - 1]
    daily_returns = CrossSection(panel.date_index).compute_daily_means(np.where(is_held, gross_returns, np.nan))
    daily_returns = np.nan_to_num(daily_returns[first_index + 2 : first_index + len(simulation.dates)], nan=1)
    intraday_returns = CrossSection(panel.date_index).compute_daily_means(
        np.where(is_held, panel.close / panel.get_column("open"), np.nan)
    )
    values = _compound_returns(daily_returns, intraday_returns[first_index + 1], trade_at)
    return Benchmark(Message("the same stocks in equal weights"), values)


def validate_benchmark_bars(index_panel: Panel, dates: np.ndarray) -> None:
    """Raise an error unless `index_panel` has one symbol, with bars on nearly all of `dates`."""
    if len(index_panel.symbols) > 1:
        raise InvalidInputError(
            Message("--benchmark has {count} symbols, and must have one.", count=len(index_panel.symbols))
        )
    if np.isin(dates, index_panel.dates, invert=True).mean() > _MAX_MISSING_DATE_FRACTION:
        raise InvalidInputError(
            Message(
                "--benchmark lacks days from {first_date} to {last_date}: its bars run from {first_bar_date} to "
                "{last_bar_date}. Give bars for the whole test period.",
                first_date=dates[0],
                last_date=dates[-1],
                first_bar_date=index_panel.dates[0],
                last_bar_date=index_panel.dates[-1],
            )
        )


def _get_total_log_returns(index_panel: Panel, rows: np.ndarray) -> np.ndarray | None:
    """Return the log returns of `total_return` between `rows`, or None if it has no value on them."""
    levels = index_panel.get_column(TOTAL_RETURN_COLUMN)[rows]
    is_missing = np.isnan(levels)
    if is_missing.all():
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        log_premiums = pd.Series(np.log(levels / index_panel.close[rows])).ffill().bfill().to_numpy()
        tracking_error = np.median(np.abs(np.diff(log_premiums)))
    if is_missing.mean() > _MAX_MISSING_DATE_FRACTION or (levels <= 0).any() or tracking_error > _MAX_TRACKING_ERROR:
        raise InvalidInputError(
            Message(
                "--benchmark: the total_return column must hold the level of the total return index on each day from "
                "{first} to {last}. Correct the column, or remove it.",
                first=index_panel.date[rows[0]],
                last=index_panel.date[rows[-1]],
            )
        )
    return np.diff(log_premiums + np.log(index_panel.close[rows]))


def _is_price_index(index_panel: Panel) -> bool:
    """Return whether the series omits dividends.

    The bars of a mainland stock or fund state their dividends. Any other series is assumed to omit them, unless its
    symbol or its pre_close shows otherwise.
    """
    symbol = index_panel.symbols[0]
    if _TOTAL_RETURN_SYMBOL_PATTERN.search(symbol):
        return False
    if is_index(symbol) or is_mainland(symbol):
        return is_index(symbol)
    return not (index_panel.get_column("pre_close")[1:] < _MAX_EX_DIVIDEND_RATIO * index_panel.close[:-1]).any()


def build_index_benchmark(index_panel: Panel, simulation: SimulationResult, trade_at: str) -> Benchmark:
    """Return the benchmark of the one symbol in `index_panel`, including dividends as the portfolio does.

    They come from the `total_return` column. Without it, a price index is credited with the portfolio's dividend yield.
    """
    rows = (np.searchsorted(index_panel.date, simulation.dates, "right") - 1).clip(0)
    log_returns = _get_total_log_returns(index_panel, rows)
    is_price_index = log_returns is None and _is_price_index(index_panel)
    if log_returns is None:
        log_returns = np.diff(np.nancumsum(index_panel.log_return)[rows])
    gross_returns = np.exp(log_returns)
    if is_price_index:
        gross_returns += simulation.dividends[1:] / simulation.equity[:-1]
    first_intraday_return = (index_panel.close / index_panel.get_column("open"))[rows[1]]
    values = _compound_returns(gross_returns[1:], first_intraday_return, trade_at)
    return Benchmark(index_panel.symbols[0], values, is_price_index)
