"""Measures and removes a score's exposure to volatility, size and industries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from morrow.components.domain.settings import StyleFactor
from morrow.components.features.base_features import clip_returns
from morrow.components.features.panel import CrossSection, Panel

NUMERIC_STYLES: tuple[StyleFactor, ...] = ("volatility", "size")  # computed from bars alone
_VOLATILITY_WINDOW = 60
_SIZE_WINDOW = 20
_MIN_INDUSTRY_SIZE = 3  # peers on one date; smaller industries are pooled into one group
_RIDGE_PENALTY = 1e-6  # a style that is missing for every symbol is a column of zeros


class StyleFactors(NamedTuple):
    """The raw style values of each bar. The field names are those in `NUMERIC_STYLES`."""

    volatility: np.ndarray
    size: np.ndarray  # mean log traded value, because bars have no market capitalization

    @classmethod
    def from_panel(cls, panel: Panel) -> Self:
        """Compute the values from each symbol's recent bars."""
        variance = panel.compute_rolling_variance(clip_returns(panel.log_return), _VOLATILITY_WINDOW)
        amount = panel.get_column("amount")
        size = panel.compute_rolling_mean(np.log(np.where(amount > 0, amount, np.nan)), _SIZE_WINDOW)
        return cls(np.sqrt(variance).round(7).astype(np.float32), size.round(5).astype(np.float32))


@dataclass(frozen=True)
class StyleExposures:
    """The style exposures of `rows`, which must contain complete dates. Array arguments are aligned with `rows`.

    Each regression uses the peers of a single date, so no date depends on another.
    """

    panel: Panel
    factors: StyleFactors
    rows: np.ndarray

    @cached_property
    def cross_section(self) -> CrossSection:
        """The rows grouped by date."""
        return self.panel.get_cross_section(self.rows)

    @cached_property
    def _ranks_by_style(self) -> dict[str, np.ndarray]:
        return {
            "volatility": np.nan_to_num(self.cross_section.compute_ranks(self.factors.volatility[self.rows])),
            "size": np.nan_to_num(self.cross_section.compute_ranks(self.factors.size[self.rows])),
        }

    @cached_property
    def _industry_groups(self) -> CrossSection:
        """The rows grouped by date and industry."""
        is_peer = self.panel.is_peer[self.rows]
        industry_index = np.unique(self.panel.industry[self.rows], return_inverse=True)[1] + 1  # 0 is the pooled group
        date_offset = self.cross_section.date_index.astype(np.int64) * (industry_index.max() + 1)
        industry_size = np.bincount(date_offset + industry_index, is_peer)[date_offset + industry_index]
        return CrossSection(date_offset + np.where(industry_size >= _MIN_INDUSTRY_SIZE, industry_index, 0), is_peer)

    def compute_residual(self, values: np.ndarray, styles: Sequence[StyleFactor]) -> np.ndarray:
        """Return the residual of each date's least-squares regression of `values` on `styles`. NaN stays NaN."""
        groups = self._industry_groups if "industry" in styles else self.cross_section

        def demean_groups(series: np.ndarray) -> np.ndarray:
            series = np.where(np.isnan(values), np.nan, series)
            return series - np.nan_to_num(groups.broadcast_daily_mean(series))

        residual = demean_groups(values)
        basis: list[np.ndarray] = []
        for style in styles:
            if style not in NUMERIC_STYLES:
                continue
            regressor = demean_groups(self._ranks_by_style[style])
            for basis_vector in basis:  # Gram-Schmidt, vectorized over dates
                regressor = regressor - basis_vector * self.cross_section.broadcast_daily_mean(regressor * basis_vector)
            regressor = regressor / np.sqrt(self.cross_section.broadcast_daily_mean(regressor**2) + _RIDGE_PENALTY)
            basis.append(regressor)
            residual = residual - regressor * self.cross_section.broadcast_daily_mean(residual * regressor)
        return residual

    def limit_exposure(self, values: np.ndarray, styles: Sequence[StyleFactor], max_correlation: float) -> np.ndarray:
        """Demean `values` and shrink their style component to a multiple correlation of at most `max_correlation`."""
        residual = self.compute_residual(values, styles)
        style_component = values - self.cross_section.broadcast_daily_mean(values) - residual
        max_std = (
            max_correlation
            / np.sqrt(1 - max_correlation**2)
            * np.sqrt(self.cross_section.broadcast_daily_mean(residual**2))
        )
        shrinkage = np.minimum(
            1, max_std / np.sqrt(self.cross_section.broadcast_daily_mean(style_component**2) + 1e-14)
        )
        return residual + style_component * shrinkage

    def compute_style_correlations(self, scores: np.ndarray, style: StyleFactor) -> np.ndarray:
        """Return each date's correlation of `scores` with the ranks of one of `NUMERIC_STYLES`."""
        return self.cross_section.compute_daily_correlations(scores, self._ranks_by_style[style])

    def compute_industry_r_squared(self, scores: np.ndarray) -> np.ndarray:
        """Return each date's adjusted R-squared of `scores` on industry indicators; NaN without industries."""
        if not self.panel.industry[self.rows].any():
            return np.full(len(self.cross_section.peer_counts), np.nan)
        industry_size = np.maximum(self._industry_groups.peer_counts[self._industry_groups.date_index], 1)
        groups_per_stock = self.cross_section.compute_daily_means(1 / industry_size)
        residual = self.compute_residual(self.cross_section.standardize_values(scores), ["industry"])
        residual_variance = self.cross_section.compute_daily_means(residual**2)
        with np.errstate(invalid="ignore", divide="ignore"):
            return 1 - residual_variance * (1 - 1 / self.cross_section.peer_counts) / (1 - groups_per_stock)
