"""The statistical tests against reference implementations, and their error rates in simulation."""

import numpy as np
import pytest
from arch.covariance.kernel import Bartlett
from scipy import signal, stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.sandwich_covariance import weights_uniform

from morrow.components.evaluation.significance import (
    compute_ci_half_width,
    compute_hac_half_width,
    evaluate_shadow_test,
    get_price_verdict,
    get_ranking_verdict,
    run_diebold_mariano_test,
)


def generate_ar1_series(ar1_coefficient, day_count):
    return 0.1 + signal.lfilter([1], [1, -ar1_coefficient], np.random.default_rng(4).normal(size=day_count))


def test_diebold_mariano_at_horizon_one_equals_the_paired_t_test():
    loss_differentials = np.random.default_rng(0).normal(0.2, 1, 40)
    actual = run_diebold_mariano_test(loss_differentials)
    expected = stats.ttest_1samp(loss_differentials, 0)
    assert actual.statistic == pytest.approx(expected.statistic)
    assert actual.p_value == pytest.approx(expected.pvalue)


def test_diebold_mariano_at_horizon_two_matches_hand_computed_values():
    # Mean 3; autocovariances 2 and 0.8; 3 / sqrt(3.6 / 5) x sqrt((5 + 1 - 4 + 2 / 5) / 5) = sqrt(6).
    result = run_diebold_mariano_test(np.arange(1.0, 6), horizon=2)
    assert result.statistic == pytest.approx(6**0.5, abs=1e-6)
    assert result.p_value == pytest.approx(0.070484, abs=1e-6)


@pytest.mark.parametrize("horizon", [1, 2, 5, 20])
def test_diebold_mariano_and_its_confidence_interval_match_statsmodels(horizon):
    n = 250
    loss_differentials = generate_ar1_series(0.5, n)
    hac_options = {"maxlags": horizon - 1, "kernel": weights_uniform, "use_correction": False}
    regression = OLS(loss_differentials, np.ones(n)).fit(cov_type="HAC", cov_kwds=hac_options)
    small_sample_correction = np.sqrt((n + 1 - 2 * horizon + horizon * (horizon - 1) / n) / n)
    expected_statistic = regression.tvalues[0] * small_sample_correction
    expected_half_width = stats.t.ppf(0.975, n - 1) * regression.bse[0] / small_sample_correction

    result = run_diebold_mariano_test(loss_differentials, horizon)
    assert result.statistic == pytest.approx(expected_statistic, rel=1e-9)
    assert result.p_value == pytest.approx(2 * stats.t.sf(abs(expected_statistic), n - 1), rel=1e-9)
    assert compute_ci_half_width(loss_differentials, horizon) == pytest.approx(expected_half_width, rel=1e-9)


@pytest.mark.parametrize(("day_count", "lag_count"), [(45, 4), (100, 10), (750, 10)])
def test_newey_west_half_width_matches_statsmodels_and_arch(day_count, lag_count):
    daily_values = generate_ar1_series(0.6, day_count)
    critical_value = stats.t.ppf(0.975, day_count - 1)
    hac_options = {"maxlags": lag_count, "use_correction": True}
    statsmodels_error = OLS(daily_values, np.ones(day_count)).fit(cov_type="HAC", cov_kwds=hac_options).bse[0]
    arch_error = np.sqrt(Bartlett(daily_values, bandwidth=lag_count).cov.long_run.item() / (day_count - 1))

    half_width = compute_hac_half_width(daily_values)
    assert half_width == pytest.approx(critical_value * statsmodels_error, rel=1e-9)
    assert half_width == pytest.approx(critical_value * arch_error, rel=1e-9)


def test_newey_west_variance_is_floored_at_the_sample_variance():
    daily_values = generate_ar1_series(-0.6, 250)
    assert compute_hac_half_width(daily_values) == pytest.approx(stats.t.ppf(0.975, 249) * stats.sem(daily_values))


def test_identical_forecasts_tie_with_a_p_value_of_one():
    p_value = run_diebold_mariano_test(np.zeros(100)).p_value
    assert p_value == 1
    assert get_price_verdict(1, p_value) == "ties-naive"


def test_diebold_mariano_false_positive_rate_is_about_five_percent():
    generator = np.random.default_rng(1)
    actual = generator.standard_t(4, (1000, 250))
    first_forecast, second_forecast = generator.normal(0, 0.3, (2, 1000, 250))
    samples = np.abs(actual - first_forecast) - np.abs(actual - second_forecast)
    rejection_rate = np.mean([run_diebold_mariano_test(sample).p_value < 0.05 for sample in samples])
    assert 0.03 <= rejection_rate <= 0.07


@pytest.mark.parametrize(("effect_size", "min_win_rate", "max_win_rate"), [(0, 0, 0.05), (0.3, 0.8, 1)])
def test_shadow_test_win_rate_with_heavy_tails_and_autocorrelation(effect_size, min_win_rate, max_win_rate):
    noise = signal.lfilter([1], [1, -0.1], np.random.default_rng(2).standard_t(3, (2000, 250)))
    noise_std = (3 / 0.99) ** 0.5
    samples = noise / noise_std + effect_size
    win_rate = np.mean([evaluate_shadow_test(sample) == "won" for sample in samples])
    assert min_win_rate <= win_rate <= max_win_rate


def test_shadow_test_ends_when_significant_after_the_minimum_duration():
    noise = np.random.default_rng(3).normal(0, 1, 250)
    assert evaluate_shadow_test(noise[:5] + 9) == "running"
    assert evaluate_shadow_test(noise[:30] + 2) == "won"
    assert evaluate_shadow_test(noise[:30] - 2) == "lost"
    assert evaluate_shadow_test(np.zeros(250)) == "drawn"


@pytest.mark.parametrize(
    ("mae_vs_naive", "p_value", "expected"),
    [
        (0.99997, 1e-6, "ties-naive"),
        (1.0005, 1e-6, "ties-naive"),
        (0.99, 0.2, "ties-naive"),
        (0.998, 0.01, "beats-naive"),
        (1.002, 0.01, "worse-than-naive"),
    ],
)
def test_price_verdict_requires_effect_size_and_significance(mae_vs_naive, p_value, expected):
    assert get_price_verdict(mae_vs_naive, p_value) == expected


@pytest.mark.parametrize(
    ("rank_ic", "tradable_ic", "p_value", "expected"),
    [
        (0.005, 0.005, 0.01, "ties-chance"),
        (0.05, 0.05, 0.2, "ties-chance"),
        (0.05, -0.01, 0.01, "ties-chance"),
        (0.05, 0.02, 0.01, "beats-chance"),
        (-0.05, -0.02, 0.01, "worse-than-chance"),
    ],
)
def test_ranking_verdict_requires_effect_size_significance_and_tradability(rank_ic, tradable_ic, p_value, expected):
    assert get_ranking_verdict(rank_ic, tradable_ic, p_value) == expected
