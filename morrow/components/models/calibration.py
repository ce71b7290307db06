"""Prediction intervals, and the calibration of a price network's quantiles on validation data."""

from typing import NamedTuple, Self

import numpy as np

from morrow.components.domain.bars import QUANTILES
from morrow.components.features.panel import CrossSection

_SHRINKAGE_GRID = np.linspace(0, 1.25, 6)
# The epoch and the multiplier are selected on the same validation days, so a smaller t-statistic is often noise.
_HALF_WEIGHT_T_STATISTIC = 2
# The sample size at which the measured width and the network's have equal weight. It counts days, not rows, because
# the errors of one day are correlated.
_PRIOR_DAYS = 250
_MIN_WIDTH_MULTIPLIER = 0.1
_MIN_INTERVAL_WIDTH = 1e-3


def build_quantiles(median: np.ndarray, lower_width: np.ndarray, upper_width: np.ndarray) -> np.ndarray:
    """Stack the lower quantile, the median and the upper quantile along a new last axis."""
    return np.stack([median - lower_width, median, median + upper_width], axis=-1)


def estimate_interval_widths(errors: np.ndarray) -> np.ndarray:
    """Return [2, horizons]: the distances from 0 down to the 5% and up to the 95% quantile of [rows, horizons]."""
    lower, upper = np.nanquantile(errors, [QUANTILES[0], QUANTILES[2]], axis=0)
    return np.maximum([-lower, upper], _MIN_INTERVAL_WIDTH).astype(np.float32)


class QuantileComponents(NamedTuple):
    """A price network's uncalibrated output: each field is [rows, horizons], in units of volatility.

    The median is `market + idiosyncratic`. They are shrunk separately, because the market part, which is the date's
    mean over symbols, has only one observation per date.
    """

    market: np.ndarray
    idiosyncratic: np.ndarray
    lower_width: np.ndarray
    upper_width: np.ndarray

    @classmethod
    def from_outputs(cls, outputs: np.ndarray, base_widths: np.ndarray, cross_section: CrossSection | None) -> Self:
        """Decode the medians and the log multipliers of `base_widths`. Without a cross-section, `market` is 0."""
        horizon_count = base_widths.shape[1]
        median, log_lower, log_upper = np.split(outputs[:, : 3 * horizon_count].astype(float), 3, axis=1)
        if cross_section is None:
            market = np.zeros_like(median)
        else:
            market = np.stack([cross_section.broadcast_daily_mean(column) for column in median.T], axis=1)
        return cls(market, median - market, base_widths[0] * np.exp(log_lower), base_widths[1] * np.exp(log_upper))

    def apply_multipliers(self, multipliers: np.ndarray) -> np.ndarray:
        """Return quantiles [rows, horizons, 3], given the result of `fit_multipliers`."""
        market_shrinkage, idiosyncratic_shrinkage, lower_multiplier, upper_multiplier = multipliers
        median = market_shrinkage * self.market + idiosyncratic_shrinkage * self.idiosyncratic
        return build_quantiles(median, lower_multiplier * self.lower_width, upper_multiplier * self.upper_width)


def compute_significance_weight(daily_improvements: np.ndarray, horizon: int) -> float:
    """Return t^4 / (t^4 + 16), where t is the t-statistic of the mean improvement, floored at 0.

    The sample size is divided by `horizon`, because consecutive labels overlap.
    """
    improvements = daily_improvements[~np.isnan(daily_improvements)]
    t_statistic = max(improvements.mean(), 0) * np.sqrt(len(improvements) / horizon / (improvements.var() + 1e-30))
    return float(t_statistic**4 / (t_statistic**4 + _HALF_WEIGHT_T_STATISTIC**4))


def _fit_shrinkage(
    predicted: np.ndarray, actual: np.ndarray, sample_weight: np.ndarray, cross_section: CrossSection, horizon: int
) -> float:
    """Return the multiplier of `predicted`, in [0, 1.25], with the lowest weighted MAE, times its significance."""
    if not predicted.any():
        return 0.0
    errors = [np.nanmean(sample_weight * np.abs(actual - multiplier * predicted)) for multiplier in _SHRINKAGE_GRID]
    best_multiplier = _SHRINKAGE_GRID[np.argmin(errors)]
    improvements = sample_weight * (np.abs(actual) - np.abs(actual - best_multiplier * predicted))
    return best_multiplier * compute_significance_weight(cross_section.compute_daily_means(improvements), horizon)


def _fit_width_multiplier(errors_in_widths: np.ndarray, sample_size: float) -> float:
    """Return the multiplier that gives one side its nominal coverage, shrunk toward 1 for a small sample."""
    multiplier = max(np.nanquantile(errors_in_widths, QUANTILES[2]), _MIN_WIDTH_MULTIPLIER)
    return multiplier ** (sample_size / (sample_size + _PRIOR_DAYS))


def fit_multipliers(
    components: QuantileComponents,
    actual: np.ndarray,
    sample_weight: np.ndarray,
    cross_section: CrossSection,
    horizons: tuple[int, ...],
) -> np.ndarray:
    """Return [4, horizons]: the multiplier of each field of `components`. The other arrays are [rows, horizons]."""
    multipliers = np.ones((len(components), len(horizons)))
    for index, horizon in enumerate(horizons):
        weight = sample_weight[:, index]
        idiosyncratic = components.idiosyncratic[:, index]
        market = components.market[:, index]
        residual = actual[:, index]
        idiosyncratic_shrinkage = _fit_shrinkage(idiosyncratic, residual, weight, cross_section, horizon)
        residual = residual - idiosyncratic_shrinkage * idiosyncratic
        market_shrinkage = _fit_shrinkage(market, residual, weight, cross_section, horizon)
        residual = residual - market_shrinkage * market

        sample_size = np.isfinite(cross_section.compute_daily_means(residual)).sum() / horizon
        lower_multiplier = _fit_width_multiplier(-residual / components.lower_width[:, index], sample_size)
        upper_multiplier = _fit_width_multiplier(residual / components.upper_width[:, index], sample_size)
        multipliers[:, index] = [market_shrinkage, idiosyncratic_shrinkage, lower_multiplier, upper_multiplier]
    return multipliers
