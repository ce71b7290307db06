"""Measurement and neutralization of style exposures."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.features.panel import Panel
from morrow.components.features.styles import NUMERIC_STYLES, StyleExposures, StyleFactors
from morrow.components.market.industries import UNDATED_START_DATE, IndustryClassification
from tests.support import synthetic

FIRST_DATE_INDEX = 80
BARS = synthetic.generate_rows(40, 90)
INDUSTRIES = IndustryClassification(
    {symbol: {UNDATED_START_DATE: f"industry {index % 4}"} for index, symbol in enumerate(BARS["symbol"].unique())}
)
PANEL = Panel(INDUSTRIES.add_industry_column(synthetic.to_bars_table(BARS)))
ROWS = np.flatnonzero(PANEL.date_index >= FIRST_DATE_INDEX)
EXPOSURES = StyleExposures(PANEL, StyleFactors.from_panel(PANEL), ROWS)
RANDOM_SCORES = np.random.default_rng(0).normal(size=len(ROWS))
LOW_VOLATILITY_SCORES = RANDOM_SCORES - 2 * EXPOSURES.cross_section.compute_ranks(EXPOSURES.factors.volatility[ROWS])


def test_residual_matches_least_squares():
    is_on_date = PANEL.date_index[ROWS] == 85
    ranks = [EXPOSURES.cross_section.compute_ranks(factor[ROWS])[is_on_date] for factor in EXPOSURES.factors]
    design_matrix = np.column_stack([*ranks, pd.get_dummies(PANEL.industry[ROWS][is_on_date])]).astype(float)
    scores = LOW_VOLATILITY_SCORES[is_on_date]
    expected = scores - design_matrix @ np.linalg.lstsq(design_matrix, scores)[0]
    residual = EXPOSURES.compute_residual(LOW_VOLATILITY_SCORES, ["volatility", "size", "industry"])
    np.testing.assert_allclose(residual[is_on_date], expected, atol=1e-4)


@pytest.mark.parametrize("max_correlation", [0, 0.3])
def test_exposure_is_reduced_to_the_cap_on_every_date(max_correlation):
    assert (EXPOSURES.compute_style_correlations(LOW_VOLATILITY_SCORES, "volatility")[FIRST_DATE_INDEX:] < -0.8).all()
    scores = EXPOSURES.limit_exposure(LOW_VOLATILITY_SCORES, ["volatility"], max_correlation)
    correlations = EXPOSURES.compute_style_correlations(scores, "volatility")[FIRST_DATE_INDEX:]
    np.testing.assert_allclose(correlations, -max_correlation, atol=1e-4)


def test_scores_within_the_cap_are_only_demeaned():
    expected = RANDOM_SCORES - EXPOSURES.cross_section.broadcast_daily_mean(RANDOM_SCORES)
    np.testing.assert_allclose(EXPOSURES.limit_exposure(RANDOM_SCORES, NUMERIC_STYLES, 0.9), expected, atol=1e-9)


def test_industry_r_squared_is_high_for_an_industry_exposure():
    scores = 0.1 * RANDOM_SCORES + (PANEL.symbol_index[ROWS] % 4 == 0)
    assert np.nanmean(EXPOSURES.compute_industry_r_squared(scores)) > 0.9


def test_industry_r_squared_is_zero_for_random_scores():
    assert np.nanmean(EXPOSURES.compute_industry_r_squared(RANDOM_SCORES)) == pytest.approx(0, abs=0.05)
