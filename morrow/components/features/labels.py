"""Ranking labels, derived from the return of a stock that is bought on the next trading day and held."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from morrow.components.features.panel import Panel
from morrow.components.features.spans import DateRange
from morrow.components.features.styles import NUMERIC_STYLES, StyleExposures
from morrow.components.features.task_spec import TaskSpec
from morrow.components.market.boards import UNTRADABLE_LIMIT_TOLERANCE, classify_limit_side

_ONE_WEEK = 5  # trading days
_TWO_WEEKS = 10
_MAX_Z_SCORE = 4

_RANK_HEAD = "rank"  # the rank of the holding-period return
_RETURN_HEAD = "return"  # the standardized tradable holding-period return
_NEXT_DAY_HEAD = "next day"  # the rank of the next bar's return: not tradable, but a useful auxiliary task


class HoldingReturns(NamedTuple):
    """Simple returns per row. NaN for an index, past the date range, or if a required price or return is unknown."""

    unfiltered: np.ndarray
    tradable: np.ndarray  # also NaN for a stock at a price limit on the as-of date or at entry


@dataclass(frozen=True)
class RankLabels:
    """Multi-task labels. One day's return is mostly noise, and learning several related labels reduces variance."""

    values: np.ndarray  # [bars, heads]; NaN outside the date range
    head_weights: np.ndarray  # [heads]; the score is the weighted sum of the heads


def _is_within_limits(panel: Panel, rows: np.ndarray, log_returns: np.ndarray) -> np.ndarray:
    return classify_limit_side(np.expm1(log_returns), panel.limit_ratio[rows], UNTRADABLE_LIMIT_TOLERANCE) == 0


def compute_holding_period_returns(
    panel: Panel, rows: np.ndarray, holding_period: int, trade_at: Literal["close", "open"], date_range: DateRange
) -> HoldingReturns:
    """Return the return from the next trading day's `trade_at` price to that price `holding_period` days later."""
    entry_rows = panel.get_future_rows(rows, 1)
    exit_rows = panel.get_future_rows(rows, 1 + holding_period)
    is_observed = (
        (entry_rows >= 0) & (exit_rows >= 0) & (panel.date[exit_rows] <= date_range.last) & panel.is_stock[rows]
    )
    price = panel.get_column(trade_at)
    entry_offset = np.log(price[entry_rows] / panel.close[entry_rows])
    log_returns = panel.sum_log_returns(entry_rows, exit_rows, holding_period)
    log_returns += np.log(price[exit_rows] / panel.close[exit_rows])
    log_returns -= entry_offset
    returns = np.where(is_observed, np.expm1(log_returns), np.nan)

    return_at_entry = panel.log_return[entry_rows] + entry_offset
    is_tradable = (
        _is_within_limits(panel, rows, panel.log_return[rows])
        & _is_within_limits(panel, entry_rows, return_at_entry)
        & ~np.isnan(return_at_entry)
    )
    return HoldingReturns(returns, np.where(is_tradable, returns, np.nan))


def _get_period_head(period: int) -> str:
    """Name the head for the style-neutral return over `period` days, or for its rank if exposure is unconstrained."""
    return f"{period} days"


def _list_scored_heads(task_spec: TaskSpec) -> list[str]:
    """Return the heads whose mean is the score. A head that is listed twice has twice the weight."""
    holding_period = task_spec.holding_period
    if task_spec.has_unconstrained_exposure:
        # Ranks favor low-volatility stocks, because the median return of a volatile stock is below its mean.
        if holding_period < _ONE_WEEK:
            return [_RANK_HEAD, _RANK_HEAD, _RETURN_HEAD]
        return [_RANK_HEAD, _get_period_head(max(holding_period, _TWO_WEEKS))]
    # Profit depends on mean returns. A portfolio holds a stock for several days, so one head covers at least a week.
    primary_head = _get_period_head(holding_period) if task_spec.neutral_styles else _RETURN_HEAD
    return [primary_head, _get_period_head(max(holding_period, _ONE_WEEK))]


def build_rank_labels(exposures: StyleExposures, task_spec: TaskSpec, date_range: DateRange) -> RankLabels:
    """Return the labels of the rows of `exposures`, using no price after `date_range`."""
    panel = exposures.panel
    rows = exposures.rows
    cross_section = exposures.cross_section
    periods = sorted({task_spec.holding_period, 1, _ONE_WEEK, _TWO_WEEKS})
    heads = [_RANK_HEAD, _RETURN_HEAD, _NEXT_DAY_HEAD, *map(_get_period_head, periods)]
    labels = np.full((len(panel), len(heads)), np.nan, np.float32)

    def compute_z_scores(values: np.ndarray) -> np.ndarray:
        return cross_section.standardize_values(values).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    labels[rows, heads.index(_NEXT_DAY_HEAD)] = cross_section.compute_ranks(
        panel.log_return[panel.get_future_rows(rows, 1)].round(9)
    )
    for period in periods:
        returns = compute_holding_period_returns(panel, rows, period, task_spec.trade_at, date_range)
        z_scores = compute_z_scores(returns.tradable)
        period_column = heads.index(_get_period_head(period))
        if task_spec.has_unconstrained_exposure:
            labels[rows, period_column] = cross_section.compute_ranks(returns.unfiltered.round(9))
        elif task_spec.is_cross_sectional:
            styles = task_spec.neutral_styles or NUMERIC_STYLES
            labels[rows, period_column] = compute_z_scores(exposures.compute_residual(z_scores, styles))
        else:
            labels[rows, period_column] = compute_z_scores(z_scores)
        if period == task_spec.holding_period:
            labels[rows, heads.index(_RANK_HEAD)] = cross_section.compute_ranks(returns.unfiltered.round(9))
            labels[rows, heads.index(_RETURN_HEAD)] = z_scores
    scored_heads = _list_scored_heads(task_spec)
    head_weights = [scored_heads.count(head) / len(scored_heads) for head in heads]
    return RankLabels(labels, np.array(head_weights, np.float32))
