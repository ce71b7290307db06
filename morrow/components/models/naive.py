"""The random-walk forecast, and the rankings that need no training."""

import numpy as np

from morrow.components.domain.bars import EXTERNAL_SCORE_COLUMN
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DateRange
from morrow.components.features.styles import NUMERIC_STYLES
from morrow.components.models.calibration import build_quantiles, estimate_interval_widths
from morrow.components.models.forecaster import Forecaster, Setup

_REVERSAL_WINDOW = 5
_VOLATILITY_WINDOW = 20
# Well-known A-share anomalies with their usual signs: low volatility, low volume and recent losses outperform.
_FACTOR_WEIGHTS = {
    "rank_own_risk": -2,
    "rank_volatility": -1,
    "rank_range": -1,
    "rank_with_market": 2,
    "rank_momentum_5": -2,
    "rank_session_20": -2,
    "rank_turnover_120": -2,
    "rank_turnover_variance": -1,
    "rank_busy_return": -2,
    "rank_price_with_turnover": -2,
    "rank_return_with_surge": -2,
}


def compute_factor_composite(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return the fixed-weight sum of factor ranks. The task must be cross-sectional."""
    return np.sum([weight * dataset.get_feature(name, rows) for name, weight in _FACTOR_WEIGHTS.items()], axis=0)


class Naive(Forecaster):
    """Predicts the last close. The interval comes from past errors, in units of EWMA volatility."""

    def learn(self, dataset: Dataset, train_range: DateRange, validation_range: DateRange | None, setup: Setup) -> None:
        """Estimate the interval widths from the training returns."""
        rows = dataset.get_labeled_rows(train_range)
        scaled_returns = dataset.compute_forward_return_matrix(rows, train_range) / dataset.compute_horizon_volatility(
            rows
        )
        self.arrays["band"] = estimate_interval_widths(scaled_returns)

    def quantiles(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return a median of 0, with the interval scaled by each row's volatility."""
        volatility = dataset.compute_horizon_volatility(rows)
        lower_width, upper_width = self.arrays["band"]
        return build_quantiles(np.zeros_like(volatility), lower_width * volatility, upper_width * volatility)


class Reversal(Naive):
    """Ranks recent losers highest."""

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the negated log return of the last five bars."""
        panel = dataset.panel
        return -_REVERSAL_WINDOW * np.nan_to_num(panel.compute_rolling_mean(panel.log_return, _REVERSAL_WINDOW)[rows])


class LowVolatility(Naive):
    """Ranks the least volatile symbols highest."""

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the negated standard deviation of the last 20 log returns."""
        panel = dataset.panel
        return -np.nan_to_num(np.sqrt(panel.compute_rolling_variance(panel.log_return, _VOLATILITY_WINDOW)[rows]))


class Factors(Naive):
    """Ranks by a fixed composite of well-known factors."""

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
        """Return the composite, style-neutral unless exposure is unconstrained; None without a cross-section."""
        if not dataset.task_spec.is_cross_sectional:
            return None
        composite = compute_factor_composite(dataset, rows)
        if dataset.task_spec.has_unconstrained_exposure:
            return composite
        # The composite is mostly a low-volatility exposure, which it would otherwise reintroduce into any blend.
        return dataset.get_style_exposures(rows).compute_residual(composite, NUMERIC_STYLES)


class ExternalScores(Naive):
    """Ranks by user-supplied scores that were joined to the bars."""

    is_servable = False

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the score column."""
        return dataset.panel.get_column(EXTERNAL_SCORE_COLUMN)[rows]
