"""The style constraint that applies to every score, and the objective by which scores are selected."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from morrow.components.features.dataset import Dataset
from morrow.components.features.labels import HoldingReturns
from morrow.components.features.spans import DateRange
from morrow.components.features.styles import NUMERIC_STYLES, StyleExposures
from morrow.components.features.task_spec import TaskSpec

_MAX_STYLE_CORRELATION = 0.3  # the default cap on a date's multiple correlation of the score with volatility and size
_IC_STD_PENALTY = 0.1
_MIN_RANKABLE_DAYS = 20


def neutralize_scores(scores: np.ndarray, exposures: StyleExposures, task_spec: TaskSpec) -> np.ndarray:
    """Return daily z-scores with the style exposure capped or removed, as `task_spec.neutral_styles` requires.

    Scores are unchanged if exposure is unconstrained, or if there are too few symbols to estimate it.
    """
    if not task_spec.is_cross_sectional or task_spec.has_unconstrained_exposure:
        return scores
    max_correlation = _MAX_STYLE_CORRELATION if task_spec.neutral_styles is None else 0
    constrained_scores = exposures.limit_exposure(scores, task_spec.neutral_styles or NUMERIC_STYLES, max_correlation)
    return exposures.cross_section.standardize_values(constrained_scores)


@dataclass(frozen=True)
class RankingObjective:
    """Evaluates scores for the rows of `exposures` against the holding-period returns within `date_range`."""

    dataset: Dataset
    exposures: StyleExposures
    date_range: DateRange

    @cached_property
    def _holding_returns(self) -> HoldingReturns:
        return self.dataset.compute_holding_returns(self.exposures.rows, self.date_range)

    def compute_daily_ic(self, scores: np.ndarray) -> np.ndarray:
        """Return each date's tradable IC, averaged with its Rank IC if style exposure is unconstrained."""
        cross_section = self.exposures.cross_section
        tradable_ic = cross_section.compute_daily_correlations(scores, self._holding_returns.tradable)
        if not self.dataset.task_spec.has_unconstrained_exposure:
            return tradable_ic
        rank_ic = cross_section.compute_daily_correlations(scores, self._holding_returns.unfiltered, ranked=True)
        return (tradable_ic + rank_ic) / 2


def compute_penalized_ic(daily_ic: np.ndarray) -> float:
    """Return the mean IC minus 0.1 standard deviations, which favors the more stable of two scores; 0 without data."""
    observed_ic = daily_ic[~np.isnan(daily_ic)]
    return float(observed_ic.mean() - _IC_STD_PENALTY * observed_ic.std()) if len(observed_ic) else 0.0


def has_rankable_days(dataset: Dataset, date_range: DateRange) -> bool:
    """Return whether `date_range` has at least 20 dates with two or more peers, as fitting a ranking requires."""
    panel = dataset.panel
    is_in_range = (panel.dates >= date_range.first) & (panel.dates <= date_range.last)
    return int((panel.cross_section.peer_counts[is_in_range] > 1).sum()) >= _MIN_RANKABLE_DAYS
