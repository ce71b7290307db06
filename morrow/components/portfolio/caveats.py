"""Warnings about assumptions that affect a backtest's result."""

import numpy as np

from morrow.components.domain.messages import Message
from morrow.components.features.panel import Panel
from morrow.components.portfolio.benchmark import Benchmark
from morrow.components.portfolio.market_history import LONG_SUSPENSION_DAYS, WRITE_OFF_DAYS
from morrow.components.portfolio.simulation import SimulationResult

_MAX_LISTED_ITEMS = 10
_MIN_DELISTED_DAYS = 60  # a symbol whose last bar is this many trading days before the end counts as delisted
_MIN_DELISTED_FRACTION = 0.01  # of the symbols; fewer delistings suggest survivorship bias


def _join_items(items: list[str]) -> str:
    if len(items) > _MAX_LISTED_ITEMS:
        items = [*items[:_MAX_LISTED_ITEMS], "..."]
    return ", ".join(items)


def _format_bars(simulation: SimulationResult, rows: np.ndarray) -> str:
    panel = simulation.market.panel
    return _join_items([f"{panel.symbols[panel.symbol_index[row]]} ({panel.date[row]})" for row in rows])


def _describe_early_end(simulation: SimulationResult) -> str | None:
    last_bar_date = simulation.market.panel.dates[-1]
    if simulation.dates[-1] == last_bar_date:
        return None
    return Message(
        "The scores or members end on {last_score_date}, so the portfolio and its benchmark end on {end_date}, "
        "although the bars continue to {last_bar_date}.",
        last_score_date=simulation.last_score_date,
        end_date=simulation.dates[-1],
        last_bar_date=last_bar_date,
    )


def _describe_markdowns(simulation: SimulationResult) -> str | None:
    positions = simulation.position_history
    days_since_last_bar = positions["date_index"] - simulation.market.panel.date_index[positions["row"]]
    rows = np.unique(positions.loc[days_since_last_bar >= LONG_SUSPENSION_DAYS, "row"])
    if not len(rows):
        return None
    return Message(
        "Holdings were marked down to half after {half_days} trading days without a bar, and to zero after "
        "{zero_days}, until they traded again. Their last bars: {bars}. After a merger or a code change, this "
        "understates the return: continue the old symbol's bars with those of its successor.",
        half_days=LONG_SUSPENSION_DAYS,
        zero_days=WRITE_OFF_DAYS,
        bars=_format_bars(simulation, rows),
    )


def _describe_symbol_changes(simulation: SimulationResult) -> str | None:
    panel = simulation.market.panel
    held_indices = set(panel.symbol_index[simulation.position_history["row"]])
    changes = []
    for change in simulation.market.symbol_changes:
        if {change.old_symbol_index, change.new_symbol_index} <= held_indices:
            old_symbol = panel.symbols[change.old_symbol_index]
            new_symbol = panel.symbols[change.new_symbol_index]
            changes.append(f"{old_symbol} → {new_symbol} ({panel.dates[change.date_index]})")
    if not changes:
        return None
    return Message(
        "Holdings were carried over to a new symbol whose bars continue the old symbol's: {changes}.",
        changes=_join_items(changes),
    )


def _describe_unknown_returns(simulation: SimulationResult) -> str | None:
    rows = np.intersect1d(simulation.position_history["row"], simulation.market.unknown_return_rows)
    rows = np.setdiff1d(rows, simulation.market.bad_tick_rows)
    if not len(rows):
        return None
    return Message(
        "Holdings moved beyond the price limit with no usable pre_close: {bars}. Each move was booked as a gain or "
        "loss. If it was a split, give bars with pre_close or an adjustment factor.",
        bars=_format_bars(simulation, rows),
    )


def _describe_estimated_st(simulation: SimulationResult, estimated_st_flags: np.ndarray) -> str | None:
    rows = np.flatnonzero(estimated_st_flags)
    if not len(rows):
        return None
    first_rows = rows[np.diff(simulation.market.panel.symbol_index[rows], prepend=-1) != 0]
    return Message(
        "These stocks are named ST, but their bars have no isST value. They count as ST from a date estimated from "
        "their prices: {bars}. Give bars with an isST column for the exact dates.",
        bars=_format_bars(simulation, first_rows),
    )


def _describe_price_index(simulation: SimulationResult, benchmark: Benchmark) -> str | None:
    if not benchmark.is_price_index:
        return None
    if simulation.dividends.sum() > 0:
        return Message(
            "--benchmark {name} is a price index, so it was credited with the portfolio's own dividend yield. Give "
            "a file with a total_return column to use the index's dividends.",
            name=benchmark.name,
        )
    return Message(
        "--benchmark {name} is a price index, and the holdings' bars state no dividend. If they are adjusted, the "
        "portfolio's return includes dividends and the index's does not: give a file with a total_return column.",
        name=benchmark.name,
    )


def describe_survivorship_bias(panel: Panel) -> str | None:
    """Return a warning if the universe has no membership changes and almost no delisted symbols, else None."""
    is_ever_member = np.bincount(panel.symbol_index, panel.is_member) > 0
    last_date_indices = panel.date_index[panel.symbol_offsets[1:] - 1][is_ever_member]
    delisted_count = int((last_date_indices < len(panel.dates) - _MIN_DELISTED_DAYS).sum())
    has_delistings = delisted_count >= max(1, _MIN_DELISTED_FRACTION * len(last_date_indices))
    if has_delistings or not panel.is_member[is_ever_member[panel.symbol_index]].all():
        return None
    return Message(
        "{trading_count} of these {symbol_count} symbols still trade at the end. A list compiled afterwards omits the "
        "stocks that failed, and this survivorship bias overstates the returns of the portfolio and the benchmark.",
        trading_count=int((last_date_indices >= len(panel.dates) - LONG_SUSPENSION_DAYS).sum()),
        symbol_count=len(last_date_indices),
    )


def collect_warnings(simulation: SimulationResult, benchmark: Benchmark, estimated_st_flags: np.ndarray) -> list[str]:
    """Return a message for each assumption that affected `simulation`. `estimated_st_flags` has one value per bar."""
    warnings = [
        _describe_early_end(simulation),
        _describe_markdowns(simulation),
        _describe_symbol_changes(simulation),
        _describe_unknown_returns(simulation),
        _describe_estimated_st(simulation, estimated_st_flags),
        _describe_price_index(simulation, benchmark),
    ]
    return [warning for warning in warnings if warning]
