"""The price metrics against values computed by hand."""

import numpy as np
import pytest
from scipy import stats

from morrow.components.evaluation.daily_metrics import aggregate_price_errors
from morrow.components.evaluation.evaluator import ForecastOutcomes, compute_daily_errors
from morrow.components.features.panel import CrossSection


def test_price_metrics_match_hand_computed_values():
    # Last closes 10, 20, 10; actual prices 11, 19, 10.2; forecasts 10.5, 20.4, 10.1, with intervals of ±5.5% around
    # the last close. The fourth row has no outcome.
    medians = np.array([0.05, 0.02, 0.01, 0.5])
    forecasts = ForecastOutcomes(
        cross_section=CrossSection(np.array([0, 0, 1, 2])),
        last_close=np.array([10, 20, 10, 5]),
        quantiles=np.stack([np.full(4, -0.055), medians, np.full(4, 0.055)], axis=1),
        p_up=np.array([0.8, 0.4, 0.5, 0.9]),
        actual_returns=np.array([0.1, -0.05, 0.02, np.nan]),
    )
    daily_loss_differentials = [-0.015, -0.01]
    expected = {
        "mse": 2.22 / 3,
        "rmse": 0.74**0.5,
        "mae": 2 / 3,
        "mape": 100 * (0.5 / 11 + 1.4 / 19 + 0.1 / 10.2) / 3,
        "mae_vs_naive": 0.13 / 0.17,
        "direction": 2 / 3,
        "coverage": 2 / 3,
        "rows": 3,
        "days": 2,
        "brier_skill": 1 - (0.04 + 0.16 + 0.25) / (2 / 3),
        "p_value": stats.ttest_1samp(daily_loss_differentials, 0).pvalue,
    }
    actual = aggregate_price_errors(compute_daily_errors(forecasts)).to_json()
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
