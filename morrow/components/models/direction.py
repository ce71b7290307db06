"""Logistic calibration of `p_up`: the base rate, adjusted by a model's direction score where that is significant."""

from typing import NamedTuple, Self

import numpy as np

from morrow.components.features.panel import CrossSection
from morrow.components.models.calibration import compute_significance_weight

_NEWTON_STEPS = 6
_BASE_RATE_DAYS = 500
_SLOPE_SHRINKAGE = 0.85  # the validation data also selected the epoch, and predictive power decays
_MAX_LOG_ODDS = 30
_MIN_UP_RETURN = 1e-9


def _compute_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)))


def get_up_labels(returns: np.ndarray) -> np.ndarray:
    """Return 1 for a positive return, 0 for a zero or negative one, and NaN for an unknown one."""
    return np.where(np.isnan(returns), np.nan, returns > _MIN_UP_RETURN)


def _decompose_score(direction_score: np.ndarray, cross_section: CrossSection | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the market part (the date's mean, or 0 without a cross-section) and the idiosyncratic part."""
    market = (
        np.zeros_like(direction_score) if cross_section is None else cross_section.broadcast_daily_mean(direction_score)
    )
    return market, direction_score - market


def _fit_slope(
    regressor: np.ndarray, log_odds_offset: np.ndarray, labels: np.ndarray, cross_section: CrossSection, horizon: int
) -> float:
    """Return the logistic regression slope, floored at 0 and shrunk by the significance of its Brier improvement."""
    is_observed = ~np.isnan(labels)
    x = regressor[is_observed]
    y = labels[is_observed]
    offset = log_odds_offset[is_observed]
    slope = 0.0
    for _ in range(_NEWTON_STEPS):
        probability = _compute_sigmoid(offset + slope * x)
        gradient = x @ (y - probability)
        hessian = x**2 @ (probability * (1 - probability)) + x.var() + 1e-12
        slope += gradient / hessian
    baseline_loss = (labels - _compute_sigmoid(log_odds_offset)) ** 2
    fitted_loss = (labels - _compute_sigmoid(log_odds_offset + slope * regressor)) ** 2
    significance = compute_significance_weight(cross_section.compute_daily_means(baseline_loss - fitted_loss), horizon)
    return _SLOPE_SHRINKAGE * max(slope, 0) * significance


def _estimate_base_rate(
    validation_labels: np.ndarray, training_labels: np.ndarray, validation_day_count: int, is_cross_sectional: bool
) -> float:
    """Return the Laplace-smoothed frequency of up moves.

    The rate drifts over the years. With many symbols, the training labels are therefore down-weighted until the total
    equals 500 days. With few symbols, all labels are needed.
    """
    validation_labels = validation_labels[~np.isnan(validation_labels)]
    training_labels = training_labels[~np.isnan(training_labels)]
    effective_training_count: float = len(training_labels)
    if is_cross_sectional:
        effective_training_count = len(validation_labels) * max(0, _BASE_RATE_DAYS / validation_day_count - 1)
    training_weight = min(1, effective_training_count / max(len(training_labels), 1))
    up_count = validation_labels.sum() + training_weight * training_labels.sum()
    total_count = len(validation_labels) + training_weight * len(training_labels)
    return (up_count + 1) / (total_count + 2)


class DirectionCalibrator(NamedTuple):
    """Maps direction scores to `p_up` for one horizon.

    The market part of the score has its own slope, because it has only one observation per date.
    """

    base_log_odds: float
    market_mean: float
    market_slope: float
    idiosyncratic_mean: float
    idiosyncratic_slope: float

    @classmethod
    def fit(
        cls,
        direction_score: np.ndarray,
        validation_labels: np.ndarray,
        training_labels: np.ndarray,
        cross_section: CrossSection,
        is_cross_sectional: bool,
        horizon: int,
    ) -> Self:
        """Fit to validation rows, which `direction_score` and `cross_section` describe.

        `training_labels` only contribute to the base rate.
        """
        market, idiosyncratic = _decompose_score(direction_score, cross_section if is_cross_sectional else None)
        # Every symbol is an observation, including an index, which is not a peer.
        all_symbols = CrossSection(cross_section.date_index)
        day_count = int(np.count_nonzero(all_symbols.peer_counts))
        base_rate = _estimate_base_rate(validation_labels, training_labels, day_count, is_cross_sectional)
        base_log_odds = float(np.log(base_rate / (1 - base_rate)))
        market_mean = float(market.mean())
        idiosyncratic_mean = float(idiosyncratic.mean())
        idiosyncratic = idiosyncratic - idiosyncratic_mean

        log_odds = np.full(len(idiosyncratic), base_log_odds)
        idiosyncratic_slope = _fit_slope(idiosyncratic, log_odds, validation_labels, all_symbols, horizon)
        log_odds = log_odds + idiosyncratic_slope * idiosyncratic
        market_slope = _fit_slope(market - market_mean, log_odds, validation_labels, all_symbols, horizon)
        return cls(base_log_odds, market_mean, market_slope, idiosyncratic_mean, idiosyncratic_slope)

    def predict_probability(self, direction_score: np.ndarray, cross_section: CrossSection | None) -> np.ndarray:
        """Return `p_up` for each row. Pass `cross_section` only if the task is cross-sectional."""
        market, idiosyncratic = _decompose_score(direction_score, cross_section)
        market_term = self.market_slope * (market - self.market_mean)
        idiosyncratic_term = self.idiosyncratic_slope * (idiosyncratic - self.idiosyncratic_mean)
        return _compute_sigmoid(self.base_log_odds + (market_term + idiosyncratic_term))

    def to_json(self) -> list[float]:
        """Return the stored form. Its order is part of the model format."""
        return [
            self.base_log_odds,
            self.market_mean,
            self.market_slope,
            self.idiosyncratic_mean,
            self.idiosyncratic_slope,
        ]

    @classmethod
    def from_json(cls, values: list[float]) -> Self:
        """Invert `to_json`."""
        return cls(
            base_log_odds=values[0],
            market_mean=values[1],
            market_slope=values[2],
            idiosyncratic_mean=values[3],
            idiosyncratic_slope=values[4],
        )
