"""Rolling and cross-sectional operations against reference implementations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from morrow.components.features.panel import CrossSection, Panel
from morrow.components.market.industries import IndustryClassification
from tests.support import synthetic

# The first symbol has a halt, and the second is listed late.
PANEL = Panel(synthetic.to_bars_table(synthetic.generate_rows(22, 320).drop(range(100, 130)).drop(range(320, 400))))
VALUES = np.random.default_rng(0).normal(size=len(PANEL)).round(1)  # rounding creates ties
SINGLE_DATE = CrossSection(np.zeros(50, int))


def test_rolling_mean_and_max_match_pandas():
    windows = pd.Series(VALUES).groupby(PANEL.symbol_index).rolling(7, min_periods=1)
    np.testing.assert_allclose(PANEL.compute_rolling_mean(VALUES, 7), windows.mean(), atol=1e-12)
    np.testing.assert_array_equal(PANEL.compute_rolling_max(VALUES, 7), windows.max())


def test_ewm_mean_is_truncated_at_the_window():
    expected = np.average(VALUES[5:10], weights=[1, 2, 4, 8, 16])
    np.testing.assert_allclose(PANEL.compute_ewm_mean(VALUES, 5, 0.5)[9], expected)


def test_rank_correlation_matches_scipy():
    left = VALUES[:50]
    right = np.where(np.arange(50) == 3, np.nan, VALUES[50:100])
    expected = stats.spearmanr(left, right, nan_policy="omit")[0]
    assert SINGLE_DATE.compute_daily_correlations(left, right, ranked=True)[0] == pytest.approx(expected, abs=1e-6)


def test_correlation_with_a_constant_is_zero():
    values = np.where(np.arange(50) == 3, np.nan, VALUES[50:100])
    assert SINGLE_DATE.compute_daily_correlations(np.ones(50), values)[0] == 0


def test_industry_is_unknown_before_its_effective_date():
    industries = IndustryClassification({"600000.SH": {"2024-06-03": "banks", "2024-06-17": "steel"}})
    panel = Panel(industries.add_industry_column(synthetic.to_bars_table(synthetic.generate_rows(1, 90))))
    assert panel.industry[[-20, -19, -10]].astype(bool).tolist() == [False, True, True]
    assert len(set(panel.industry)) == 3
