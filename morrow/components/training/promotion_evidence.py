"""The measurements that promotion depends on: the policy's evidence, and the sanity check of a refitted model."""

import numpy as np

from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe
from morrow.components.evaluation.model_selection import ModelSelector
from morrow.components.evaluation.significance import evaluate_shadow_test
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DateRange
from morrow.components.models.model import Model
from morrow.components.models.prediction import Predictor
from morrow.components.training.promotion_policy import PromotionEvidence

# Bounds of the sanity check, relative to the naive model.
_MAX_LOSS_RATIO = 1.1
_MIN_WIDTH_RATIO = 0.01
_MAX_WIDTH_RATIO = 4.0
_SANITY_CHECK_DAYS = 20


def collect_promotion_evidence(
    selector: ModelSelector,
    requested_recipes: dict[str, Recipe],
    failed_models: set[str],
    loss_differentials: np.ndarray,
    pending_challenger: str | None,
) -> PromotionEvidence:
    """Summarize validation and the shadow test for the promotion policy.

    `loss_differentials` has a value for each day of the shadow test, which is positive if the challenger was better.
    """
    selected_model, selection_reason = selector.select_price_model()
    task_spec = selector.models["naive"].task_spec
    return PromotionEvidence(
        target=task_spec.target,
        requested_recipes=frozenset(recipe.identity for recipe in requested_recipes.values()),
        trained_recipes={name: model.recipe for name, model in selector.models.items()},
        failed_models=frozenset(failed_models),
        models_by_loss=selector.rank_price_models(),
        selected_model=selected_model,
        selection_reason=selection_reason,
        selected_ranker=selector.select_rank_model(),
        shadow_test_outcome=evaluate_shadow_test(loss_differentials),
        shadow_test_days=len(loss_differentials),
        pending_challenger=pending_challenger,
        peer_group=task_spec.peer_group,
    )


def _get_interval_widths(quantiles: np.ndarray) -> np.ndarray:
    """The last axis of `quantiles` has the 5% quantile, the median and the 95% quantile."""
    return quantiles[..., 2] - quantiles[..., 0]


def check_model_sanity(refitted_model: Model, selector: ModelSelector, dataset: Dataset) -> str | None:
    """Return why `refitted_model` must not be deployed, or None.

    It is compared with the naive model: by validation loss, and by its forecasts on the last 20 days of `dataset`.
    """
    if selector.pinball_losses[refitted_model.name] > _MAX_LOSS_RATIO * selector.pinball_losses["naive"]:
        return Message("its pinball loss on validation is over {ratio} times the naive model's", ratio=_MAX_LOSS_RATIO)
    dates = dataset.panel.dates
    rows = dataset.rows(DateRange(dates[-_SANITY_CHECK_DAYS], dates[-1]))
    quantiles, _, scores = Predictor(dataset, rows).predict(refitted_model)
    naive_widths = _get_interval_widths(Predictor(dataset, rows).predict(selector.models["naive"]).quantiles)
    has_finite_scores = scores is None or np.isfinite(scores).all()
    if not (np.isfinite(quantiles).all() and has_finite_scores):
        return Message("its forecasts are not finite")
    width_ratio = np.median(_get_interval_widths(quantiles) / naive_widths)
    if not _MIN_WIDTH_RATIO < width_ratio < _MAX_WIDTH_RATIO:
        return Message(
            "its prediction interval is {ratio:.3g} times as wide as the naive model's, outside {minimum:g} to "
            "{maximum:g}",
            ratio=width_ratio,
            minimum=_MIN_WIDTH_RATIO,
            maximum=_MAX_WIDTH_RATIO,
        )
    median_returns = quantiles[..., 1]
    if np.median(np.abs(median_returns) / naive_widths) > 1:
        return Message("its typical predicted return exceeds the width of the naive model's prediction interval")
    return None
