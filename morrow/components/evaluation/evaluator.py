"""Evaluates next-bar forecasts against their outcomes, and against naive on the same rows. All models use it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from morrow.components.evaluation.daily_metrics import DailyMetrics, compute_nan_mean
from morrow.components.evaluation.results import (
    DailyCorrelations,
    DailyErrors,
    Estimate,
    EvaluationResult,
    PeriodMetrics,
)
from morrow.components.evaluation.significance import EPSILON, compute_ci_half_width
from morrow.components.features.dataset import Dataset
from morrow.components.features.labels import HoldingReturns
from morrow.components.features.panel import CrossSection
from morrow.components.features.spans import DateRange
from morrow.components.features.styles import StyleExposures
from morrow.components.market.screening import MIN_CROSS_SECTION_SIZE
from morrow.components.models.direction import get_up_labels
from morrow.components.models.forecaster import compute_pinball_loss
from morrow.components.models.prediction import Prediction

_INTERVAL_TOLERANCE = 1e-6  # so that a close at the price limit is inside an interval that ends at the limit
_ZERO_RETURN_TOLERANCE = 1e-12


def compute_interval_hits(actual_returns: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return 1 where the outcome is between the outer `quantiles`, [rows, 3], 0 where not, and NaN without one."""
    is_above_lower = quantiles[:, 0] - _INTERVAL_TOLERANCE <= actual_returns
    is_below_upper = actual_returns <= quantiles[:, 2] + _INTERVAL_TOLERANCE
    return np.where(np.isnan(actual_returns), np.nan, is_above_lower & is_below_upper)


@dataclass(frozen=True)
class ForecastOutcomes:
    """Forecasts and their outcomes, as simple returns from `last_close`. `cross_section` groups the rows by date."""

    cross_section: CrossSection
    last_close: np.ndarray
    quantiles: np.ndarray  # [rows, 3]
    p_up: np.ndarray
    actual_returns: np.ndarray


def compute_daily_errors(forecasts: ForecastOutcomes) -> DailyErrors:
    """Average each error metric over the symbols of each day."""
    cross_section = forecasts.cross_section
    actual = forecasts.actual_returns
    median = forecasts.quantiles[:, 1]
    absolute_error = np.abs(actual - median)
    # Naive predicts a return of 0, so it has no direction.
    has_direction = (np.abs(median) > _ZERO_RETURN_TOLERANCE) & (np.abs(actual) > _ZERO_RETURN_TOLERANCE)
    up_labels = np.where(np.isnan(forecasts.p_up), np.nan, get_up_labels(actual))
    return DailyErrors(
        error=cross_section.compute_daily_means(absolute_error),
        naive_error=cross_section.compute_daily_means(np.abs(actual)),
        pinball=cross_section.compute_daily_means(compute_pinball_loss(forecasts.quantiles, actual)),
        relative_error=cross_section.compute_daily_means(absolute_error / (1 + actual)),
        price_error=cross_section.compute_daily_means(absolute_error * forecasts.last_close),
        squared_price_error=cross_section.compute_daily_means((absolute_error * forecasts.last_close) ** 2),
        coverage=cross_section.compute_daily_means(compute_interval_hits(actual, forecasts.quantiles)),
        row_count=np.bincount(cross_section.date_index, ~np.isnan(actual)),
        direction_accuracy=cross_section.compute_daily_means(np.where(has_direction, actual * median > 0, np.nan)),
        direction_count=np.bincount(cross_section.date_index, has_direction),
        brier_score=cross_section.compute_daily_means((forecasts.p_up - up_labels) ** 2),
        up_rate=cross_section.compute_daily_means(up_labels),
        probability_count=np.bincount(cross_section.date_index, ~np.isnan(up_labels)),
    )


def _estimate_mean(daily_values: np.ndarray, horizon: int = 1) -> Estimate:
    return Estimate(compute_nan_mean(daily_values), compute_ci_half_width(daily_values, horizon))


@dataclass(frozen=True)
class Evaluator:
    """Evaluates predictions on a date range, for the study's symbols or for its peers.

    A prediction covers `prediction_rows`. Only `rows`, a subset, are evaluated.
    """

    dataset: Dataset
    date_range: DateRange
    is_peer_evaluation: bool = False

    @cached_property
    def prediction_rows(self) -> np.ndarray:
        """All rows of the panel in the date range: a ranking score needs each day's whole cross-section."""
        return self.dataset.rows(self.date_range)

    @cached_property
    def is_evaluated(self) -> np.ndarray:
        """The mask of the evaluated rows within `prediction_rows`."""
        panel = self.dataset.panel
        return (panel.is_peer if self.is_peer_evaluation else panel.is_member)[self.prediction_rows]

    @cached_property
    def rows(self) -> np.ndarray:
        """The evaluated rows of the panel."""
        return self.prediction_rows[self.is_evaluated]

    @cached_property
    def cross_section(self) -> CrossSection:
        """`rows` grouped by date."""
        return CrossSection(self.dataset.panel.date_index[self.rows])

    @cached_property
    def dates(self) -> np.ndarray:
        """The as-of date of each element of a daily metric."""
        return self.dataset.panel.dates[: len(self.cross_section.peer_counts)]

    @cached_property
    def actual_returns(self) -> np.ndarray:
        """The dividend-adjusted simple return to the next bar for each of `rows`; NaN if that is after the range."""
        return np.expm1(self.dataset.compute_forward_returns(self.rows, 1, self.date_range))

    @cached_property
    def holding_returns(self) -> HoldingReturns:
        """The holding-period returns of `rows`."""
        return self.dataset.compute_holding_returns(self.rows, self.date_range)

    @cached_property
    def style_exposures(self) -> StyleExposures:
        """The style exposures of `prediction_rows`."""
        return self.dataset.get_style_exposures(self.prediction_rows)

    @cached_property
    def _return_limits(self) -> list[np.ndarray]:
        """The lowest and highest next-day returns that the price limits allow, each [rows, 1]."""
        close = self.dataset.panel.close[self.rows]
        return [(price / close - 1)[:, None] for price in self.dataset.panel.compute_price_bounds(self.rows, 1)]

    def get_published_quantiles(self, prediction: Prediction) -> np.ndarray:
        """Return the next-day quantiles as simple returns, [rows, 3], clipped to the price limits as when published."""
        return np.expm1(prediction.quantiles[self.is_evaluated, 0]).clip(*self._return_limits)

    def _compute_correlations(self, scores: np.ndarray | None) -> DailyCorrelations | None:
        # With a peer group, the ranking of a few symbols is evaluated on the peers only, which are far less noisy.
        max_symbol_count = self.cross_section.peer_counts.max(initial=0)
        has_too_few_symbols = self.dataset.task_spec.peer_group and max_symbol_count < MIN_CROSS_SECTION_SIZE
        if scores is None or has_too_few_symbols:
            return None
        evaluated_scores = scores[self.is_evaluated]
        return DailyCorrelations(
            ic=self.cross_section.compute_daily_correlations(evaluated_scores, self.holding_returns.unfiltered),
            rank_ic=self.cross_section.compute_daily_correlations(
                evaluated_scores, self.holding_returns.unfiltered, ranked=True
            ),
            tradable_ic=self.cross_section.compute_daily_correlations(evaluated_scores, self.holding_returns.tradable),
            volatility=self.style_exposures.compute_style_correlations(scores, "volatility"),
            size=self.style_exposures.compute_style_correlations(scores, "size"),
            industry=self.style_exposures.compute_industry_r_squared(scores),
        )

    def compute_daily_metrics(self, prediction: Prediction) -> DailyMetrics:
        """Return the prediction's errors and correlations for each day."""
        forecasts = ForecastOutcomes(
            cross_section=self.cross_section,
            last_close=self.dataset.panel.close[self.rows],
            quantiles=self.get_published_quantiles(prediction),
            p_up=prediction.p_up[self.is_evaluated, 0],
            actual_returns=self.actual_returns,
        )
        return DailyMetrics(compute_daily_errors(forecasts), self._compute_correlations(prediction.scores))

    def evaluate_prediction(self, prediction: Prediction) -> EvaluationResult:
        """Return the prediction's metrics over the whole date range."""
        return self.compute_daily_metrics(prediction).compute_result(self.dataset.task_spec.holding_period)

    def compute_yearly_metrics(self, result: EvaluationResult) -> list[PeriodMetrics]:
        """Return the means of the daily metrics, with confidence intervals, for each year and then for `all`."""
        years = self.dates.astype("datetime64[Y]").astype(str)
        has_outcome = ~np.isnan(result.daily_errors.error)
        periods = [
            self._summarize_period(str(year), result, has_outcome & (years == year))
            for year in np.unique(years[has_outcome])
        ]
        return [*periods, self._summarize_period("all", result, has_outcome)]

    def _summarize_period(self, label: str, result: EvaluationResult, day_mask: np.ndarray) -> PeriodMetrics:
        errors = result.daily_errors
        naive_error = errors.naive_error[day_mask]
        relative_excess_error = (errors.error[day_mask] - naive_error) / (naive_error.mean() + EPSILON)
        estimates = {
            "mae_vs_naive": _estimate_mean(1 + relative_excess_error),
            "pinball": _estimate_mean(errors.pinball[day_mask]),
            "coverage": _estimate_mean(errors.coverage[day_mask]),
        }
        if result.correlations:
            holding_period = self.dataset.task_spec.holding_period
            estimates["ic"] = _estimate_mean(result.correlations.ic[day_mask], holding_period)
            estimates["rank_ic"] = _estimate_mean(result.correlations.rank_ic[day_mask], holding_period)
            estimates["tradable_ic"] = _estimate_mean(result.correlations.tradable_ic[day_mask], holding_period)
        return PeriodMetrics(label, int(day_mask.sum()), estimates)
