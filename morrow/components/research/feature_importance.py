"""Diagnostics of a ranking model: IC decay over the following days, and feature importance by ablation."""

from dataclasses import dataclass, replace

import numpy as np

from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.significance import compute_ci_half_width
from morrow.components.features.feature_groups import group_features
from morrow.components.features.spans import DateRange
from morrow.components.models.model import Model
from morrow.components.models.prediction import Predictor

_IC_DECAY_DAYS = 10
_FIRST_TRADABLE_LAG = 2  # a position is entered at the next close, so its first return is that of the day after
_ABLATION_DAYS = 120
_INVERSE_SCALE_KEY = "gain"  # the stored name of the scaler's tensor


@dataclass(frozen=True)
class FeatureImportance:
    """The mean loss of tradable IC when a feature group is ablated. `margin` is its 95% half-width.

    The field names are JSON keys.
    """

    group: str
    tradable_ic_lost: float
    margin: float


def compute_ic_decay(evaluator: Evaluator, scores: np.ndarray) -> list[float]:
    """Return the mean IC of `scores` with the return of each of the 10 days after the next close.

    `scores` has one value per evaluated row. Only stocks that could be traded are included.
    """
    panel = evaluator.dataset.panel
    scores = np.where(np.isnan(evaluator.holding_returns.tradable), np.nan, scores)
    mean_ics = []
    for lag in range(_FIRST_TRADABLE_LAG, _FIRST_TRADABLE_LAG + _IC_DECAY_DAYS):
        future_rows = panel.get_future_rows(evaluator.rows, lag)
        returns = np.where(future_rows >= 0, np.expm1(panel.log_return[future_rows]), np.nan)
        daily_ic = evaluator.cross_section.compute_daily_correlations(scores, returns)
        mean_ics.append(float(np.nanmean(daily_ic)) if np.isfinite(daily_ic).any() else np.nan)
    return mean_ics


def _mask_features(model: Model, feature_indices: list[int]) -> Model:
    """Return a copy of `model` in which the features are fixed at their training means, by a zero inverse scale."""
    estimators = dict(model.estimators)
    for name, estimator in model.estimators.items():
        if _INVERSE_SCALE_KEY in estimator.arrays:
            inverse_scale = estimator.arrays[_INVERSE_SCALE_KEY].copy()
            inverse_scale[feature_indices] = 0
            estimators[name] = replace(estimator, arrays=estimator.arrays | {_INVERSE_SCALE_KEY: inverse_scale})
    return replace(model, estimators=estimators)


def compute_feature_importances(
    model: Model, evaluator: Evaluator, last_test_range: DateRange
) -> list[FeatureImportance]:
    """Ablate each feature group over at most the last 120 days of `last_test_range`, and sort by descending loss.

    The groups are correlated, so a small loss may mean only that other groups carry the same information. The result
    is empty if the model scales no features or has no IC on those days.
    """
    if not any(_INVERSE_SCALE_KEY in model.estimators[name].arrays for name in model.rank_estimators):
        return []
    dataset = evaluator.dataset
    first_date = max(last_test_range.first, dataset.panel.dates[-_ABLATION_DAYS:][0])
    recent_evaluator = Evaluator(dataset, DateRange(first_date, last_test_range.last))

    def compute_daily_ic(rank_model: Model) -> np.ndarray:
        scores = Predictor(dataset, recent_evaluator.prediction_rows).predict_scores(rank_model)
        assert scores is not None
        return recent_evaluator.cross_section.compute_daily_correlations(
            scores[recent_evaluator.is_evaluated], recent_evaluator.holding_returns.tradable
        )

    baseline_ic = compute_daily_ic(model)
    if not np.isfinite(baseline_ic).any():
        return []
    results = []
    for group, feature_indices in group_features(dataset.feature_names).items():
        daily_loss = baseline_ic - compute_daily_ic(_mask_features(model, feature_indices))
        results.append(
            FeatureImportance(
                group,
                float(np.nanmean(daily_loss)),
                compute_ci_half_width(daily_loss, dataset.task_spec.holding_period),
            )
        )
    return sorted(results, key=lambda importance: -importance.tradable_ic_lost)
