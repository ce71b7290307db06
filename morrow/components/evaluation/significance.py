"""Statistical tests and confidence intervals for comparing forecasts.

All of them take one value per day, because the errors of different stocks on the same day are correlated.
"""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import scipy  # imports its submodules lazily; `morrow forecast` needs none of them

SIGNIFICANCE_LEVEL = 0.05
EPSILON = 1e-300  # prevents division by zero without changing any other result
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_MIN_ERROR_CHANGE = 0.001  # as a share of naive's error
_MIN_IC = 0.01
_MIN_LOSS_DIFFERENTIAL = 1e-12
_MAX_HAC_LAGS = 10
_MIN_SHADOW_TEST_DAYS = 20
_MAX_SHADOW_TEST_DAYS = 250
_PRIOR_EFFECT_SIZE = 0.3  # in daily standard deviations: the mean that the sequential test detects soonest
_MAX_LOG_RATIO = 700  # prevents overflow in exp


class ShadowTestOutcome(StrEnum):
    """The state of a challenger's shadow test against the champion."""

    RUNNING = "running"
    WON = "won"
    LOST = "lost"
    DRAWN = "drawn"


class DieboldMarianoResult(NamedTuple):
    """`difference` is the mean of the first forecast's loss minus the second's: a negative value favors the first."""

    difference: float
    statistic: float
    p_value: float
    day_count: int


def get_price_verdict(mae_vs_naive: float, p_value: float) -> str:
    """Classify a price forecast. A minimum effect size is required, since with many days any change is significant."""
    if p_value >= SIGNIFICANCE_LEVEL or abs(mae_vs_naive - 1) <= _MIN_ERROR_CHANGE:
        return "ties-naive"
    return "beats-naive" if mae_vs_naive < 1 else "worse-than-naive"


def get_ranking_verdict(rank_ic: float, tradable_ic: float, p_value: float) -> str:
    """Classify a ranking score. To beat chance, its IC among tradable stocks must be positive as well."""
    is_untradable = rank_ic > 0 and not tradable_ic > 0  # also true for NaN
    if p_value >= SIGNIFICANCE_LEVEL or abs(rank_ic) <= _MIN_IC or is_untradable:
        return "ties-chance"
    return "beats-chance" if rank_ic > 0 else "worse-than-chance"


def _compute_standard_error(daily_values: np.ndarray, horizon: int) -> float:
    """Return the standard error of the mean of values that overlap for `horizon` days.

    Uses `horizon` - 1 unweighted autocovariances and the small-sample correction of Harvey, Leybourne and Newbold.
    """
    n = len(daily_values)
    centered = daily_values - daily_values.mean()
    autocovariances = [centered[lag:] @ centered[: n - lag] / n for lag in range(horizon)]
    variance = autocovariances[0] + 2 * sum(autocovariances[1:])
    if not variance > 0:
        variance = max(autocovariances[0], EPSILON)
    return float(np.sqrt(variance / (n + 1 - 2 * horizon + horizon * (horizon - 1) / n)))


def run_diebold_mariano_test(loss_differentials: np.ndarray, horizon: int = 1) -> DieboldMarianoResult:
    """Test, two-sided, whether the mean of the daily `loss_differentials` is 0. NaN values are dropped.

    The p-value is 1 if all values are 0, or if there are at most `horizon` of them.
    """
    observed = loss_differentials[~np.isnan(loss_differentials)]
    day_count = len(observed)
    if day_count <= horizon or np.abs(observed).max() < _MIN_LOSS_DIFFERENTIAL:
        return DieboldMarianoResult(0.0, 0.0, 1.0, day_count)
    statistic = observed.mean() / _compute_standard_error(observed, horizon)
    p_value = 2 * scipy.special.stdtr(day_count - 1, -abs(statistic))
    return DieboldMarianoResult(float(observed.mean()), float(statistic), float(p_value), day_count)


def compute_ci_half_width(daily_values: np.ndarray, horizon: int = 1) -> float:
    """Return the half-width of the 95% confidence interval of the mean of values that overlap for `horizon` days.

    NaN values are dropped. The result is NaN if at most `horizon` values remain.
    """
    observed = daily_values[~np.isnan(daily_values)]
    if len(observed) <= horizon:
        return np.nan
    critical_value = scipy.special.stdtrit(len(observed) - 1, _UPPER_QUANTILE)
    return float(critical_value * _compute_standard_error(observed, horizon))


def compute_hac_half_width(daily_values: np.ndarray) -> float:
    """Return the half-width of the 95% confidence interval of the mean; NaN for fewer than 3 values.

    It is for autocorrelated values, such as a portfolio's returns. Uses the Newey-West variance with min(10, n // 10)
    lags, floored at the sample variance.
    """
    n = len(daily_values)
    if n < 3:
        return np.nan
    lag_count = min(_MAX_HAC_LAGS, n // 10)
    centered = daily_values - daily_values.mean()
    autocovariances = np.array([centered[lag:] @ centered[: n - lag] / (n - 1) for lag in range(lag_count + 1)])
    bartlett_weights = 1 - np.arange(1, lag_count + 1) / (lag_count + 1)
    long_run_variance = autocovariances[0] + 2 * bartlett_weights @ autocovariances[1:]
    critical_value = scipy.special.stdtrit(n - 1, _UPPER_QUANTILE)
    return float(critical_value * np.sqrt(max(long_run_variance, autocovariances[0]) / n))


def compute_likelihood_ratio(loss_differentials: np.ndarray) -> np.ndarray:
    """Return, after each day, the likelihood ratio of a positive mean of `loss_differentials` against a mean of 0.

    The ratio is mixed over a half-normal prior on the effect size. With a mean of 0 it is asymptotically a
    supermartingale, so the probability that it ever reaches 1 / alpha is at most alpha, however often it is checked.
    Normalizing by the sum of squares handles heavy tails, and the lag-one term handles autocorrelation. The ratio is
    capped at 1 before `_MIN_SHADOW_TEST_DAYS`.
    """
    day_counts = np.arange(1, len(loss_differentials) + 1)
    sums = np.cumsum(loss_differentials)
    sums_of_squares = np.cumsum(loss_differentials**2)
    lagged_products = np.cumsum(loss_differentials * np.append(0, loss_differentials[:-1]))
    centered_lagged_products = lagged_products - (day_counts - 1) * (sums / day_counts) ** 2
    z_scores = sums / np.sqrt(sums_of_squares + 2 * np.maximum(centered_lagged_products, 0) + EPSILON)
    prior_variance = day_counts * _PRIOR_EFFECT_SIZE**2
    shrunk_z = z_scores * np.sqrt(prior_variance / (1 + prior_variance))
    log_ratio = np.log(2) - 0.5 * np.log1p(prior_variance) + shrunk_z**2 / 2 + scipy.special.log_ndtr(shrunk_z)
    ratio = np.exp(np.minimum(log_ratio, _MAX_LOG_RATIO))
    return np.where(day_counts >= _MIN_SHADOW_TEST_DAYS, ratio, np.minimum(ratio, 1))


def _find_first_significant_day(loss_differentials: np.ndarray) -> int:
    """Return the index of the first day with a significantly positive mean, or `_MAX_SHADOW_TEST_DAYS` if none."""
    significant_days = np.flatnonzero(compute_likelihood_ratio(loss_differentials) >= 1 / SIGNIFICANCE_LEVEL)
    return int(significant_days[0]) if len(significant_days) else _MAX_SHADOW_TEST_DAYS


def evaluate_shadow_test(loss_differentials: np.ndarray) -> ShadowTestOutcome:
    """Run the sequential test, in both directions, on the champion's daily losses minus the challenger's.

    The first significant result decides. Without one, the test is drawn after `_MAX_SHADOW_TEST_DAYS`.
    """
    loss_differentials = loss_differentials[:_MAX_SHADOW_TEST_DAYS]
    win_day = _find_first_significant_day(loss_differentials)
    loss_day = _find_first_significant_day(-loss_differentials)
    if min(win_day, loss_day) < _MAX_SHADOW_TEST_DAYS:
        return ShadowTestOutcome.WON if win_day < loss_day else ShadowTestOutcome.LOST
    return ShadowTestOutcome.DRAWN if len(loss_differentials) == _MAX_SHADOW_TEST_DAYS else ShadowTestOutcome.RUNNING
