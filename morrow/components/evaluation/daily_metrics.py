"""A model's metrics for each day, and their aggregation. Daily values can be cached and extended with later days."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from morrow.components.evaluation.results import (
    DailyCorrelations,
    DailyErrors,
    EvaluationResult,
    PriceErrors,
    RankingSkill,
)
from morrow.components.evaluation.significance import (
    EPSILON,
    get_price_verdict,
    get_ranking_verdict,
    run_diebold_mariano_test,
)

_DailySeries = TypeVar("_DailySeries", DailyErrors, DailyCorrelations)


def compute_nan_mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the weighted mean of the values that are not NaN, or NaN if there are none."""
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return np.nan
    return float(np.average(values[is_observed], weights=None if weights is None else weights[is_observed]))


def _compute_brier_skill(errors: DailyErrors, horizon: int) -> tuple[float, float]:
    """Return the Brier skill score against the constant base rate, and its p-value."""
    base_rate = compute_nan_mean(errors.up_rate, errors.probability_count)
    if not 0 < base_rate < 1:
        return np.nan, np.nan
    reference_scores = errors.up_rate * (1 - base_rate) ** 2 + (1 - errors.up_rate) * base_rate**2
    mean_score = compute_nan_mean(errors.brier_score, errors.probability_count)
    mean_reference_score = compute_nan_mean(reference_scores, errors.probability_count)
    p_value = run_diebold_mariano_test(errors.brier_score - reference_scores, horizon).p_value
    return 1 - mean_score / mean_reference_score, p_value


def aggregate_price_errors(errors: DailyErrors, horizon: int = 1) -> PriceErrors:
    """Average the daily errors, weighted by their row counts, and test them against naive."""

    def average_rows(daily_means: np.ndarray) -> float:
        return compute_nan_mean(daily_means, errors.row_count)

    brier_skill, brier_p_value = _compute_brier_skill(errors, horizon)
    comparison = run_diebold_mariano_test(errors.error - errors.naive_error, horizon)
    mae_vs_naive = (average_rows(errors.error) + EPSILON) / (average_rows(errors.naive_error) + EPSILON)
    mse = average_rows(errors.squared_price_error)
    return PriceErrors(
        mse=mse,
        rmse=mse**0.5,
        mae=average_rows(errors.price_error),
        mape=100 * average_rows(errors.relative_error),
        mae_vs_naive=mae_vs_naive,
        p_value=comparison.p_value,
        verdict=get_price_verdict(mae_vs_naive, comparison.p_value),
        direction=compute_nan_mean(errors.direction_accuracy, errors.direction_count),
        coverage=average_rows(errors.coverage),
        pinball=average_rows(errors.pinball),
        rows=int(errors.row_count.sum()),
        days=comparison.day_count,
        brier_skill=brier_skill,
        brier_p_value=brier_p_value,
    )


def _aggregate_correlations(correlations: DailyCorrelations, holding_period: int) -> RankingSkill:
    rank_ic = compute_nan_mean(correlations.rank_ic)
    tradable_ic = compute_nan_mean(correlations.tradable_ic)
    p_value = run_diebold_mariano_test(correlations.rank_ic, holding_period).p_value
    return RankingSkill(
        ic=compute_nan_mean(correlations.ic),
        rank_ic=rank_ic,
        tradable_ic=tradable_ic,
        rank_p_value=p_value,
        rank_verdict=get_ranking_verdict(rank_ic, tradable_ic, p_value),
        volatility_exposure=compute_nan_mean(correlations.volatility),
        size_exposure=compute_nan_mean(correlations.size),
        industry_exposure=compute_nan_mean(correlations.industry),
    )


def _truncate_series(series: _DailySeries, day_count: int) -> _DailySeries:
    return replace(series, **{name: values[:day_count] for name, values in vars(series).items()})


def _concat_series(earlier: _DailySeries, later: _DailySeries) -> _DailySeries:
    return replace(earlier, **{name: np.append(values, getattr(later, name)) for name, values in vars(earlier).items()})


@dataclass(frozen=True)
class DailyMetrics:
    """One model's daily errors and, if it ranks, its daily correlations."""

    errors: DailyErrors
    correlations: DailyCorrelations | None

    def truncate_days(self, day_count: int) -> "DailyMetrics":
        """Return the metrics of the first `day_count` days."""
        correlations = _truncate_series(self.correlations, day_count) if self.correlations else None
        return DailyMetrics(_truncate_series(self.errors, day_count), correlations)

    def append_days(self, later: "DailyMetrics") -> "DailyMetrics":
        """Return these days followed by those of `later`."""
        correlations = self.correlations or later.correlations
        if self.correlations and later.correlations:
            correlations = _concat_series(self.correlations, later.correlations)
        return DailyMetrics(_concat_series(self.errors, later.errors), correlations)

    def compute_result(self, holding_period: int) -> EvaluationResult:
        """Aggregate all days. `holding_period` is the number of days for which the ranked returns overlap."""
        price_errors = aggregate_price_errors(self.errors)
        if self.correlations is None or not np.isfinite(self.correlations.rank_ic).any():
            return EvaluationResult(price_errors, self.errors, None, None)
        skill = _aggregate_correlations(self.correlations, holding_period)
        return EvaluationResult(price_errors, self.errors, skill, self.correlations)
