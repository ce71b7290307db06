"""Blend weights of the ensemble's ranking score: the mean of the networks, plus baselines that improve validation."""

from dataclasses import replace

from morrow.components.features.spans import DateRange
from morrow.components.models.model import ENSEMBLE, Model
from morrow.components.models.prediction import Predictor
from morrow.components.models.ranking import RankingObjective, compute_penalized_ic

_BLENDED_BASELINES = ("lightgbm", "factors")  # the baselines that differ most from a network
_BASELINE_WEIGHT_GRID = (0.15, 0.3, 0.45)


def apply_blend_weights(models: dict[str, Model], blend_weights: dict[str, float]) -> dict[str, Model]:
    """Return `models` with an ensemble that ranks by `blend_weights`. Empty weights leave it unchanged."""
    if not blend_weights:
        return models
    baselines = {name: models[name].estimators[name] for name in blend_weights if name in _BLENDED_BASELINES}
    ensemble = models[ENSEMBLE]
    blended = replace(
        ensemble,
        estimators=ensemble.estimators | baselines,
        rank_estimators=list(blend_weights),
        blend_weights=blend_weights,
    )
    return models | {ENSEMBLE: blended}


def _add_baseline(blend_weights: dict[str, float], baseline: str, baseline_weight: float) -> dict[str, float]:
    rescaled = {name: (1 - baseline_weight) * weight for name, weight in blend_weights.items()}
    return rescaled | {baseline: baseline_weight}


def select_blend_weights(
    models: dict[str, Model], predictor: Predictor, validation_range: DateRange
) -> dict[str, float]:
    """Add each baseline greedily, with the weight that maximizes the penalized IC on `validation_range`.

    `predictor` covers that range. The result is empty if no baseline helps, if there is no ensemble that ranks, or if
    the ensemble already has blend weights.
    """
    if ENSEMBLE not in models or models[ENSEMBLE].blend_weights or predictor.predict_scores(models[ENSEMBLE]) is None:
        return {}
    network_names = models[ENSEMBLE].rank_estimators
    objective = RankingObjective(predictor.dataset, predictor.exposures, validation_range)

    def evaluate_weights(blend_weights: dict[str, float]) -> float:
        scores = predictor.predict_scores(apply_blend_weights(models, blend_weights)[ENSEMBLE])
        assert scores is not None
        return compute_penalized_ic(objective.compute_daily_ic(scores))

    best_weights: dict[str, float] = {}
    for baseline in _BLENDED_BASELINES:
        if baseline in models:
            current_weights = best_weights or dict.fromkeys(network_names, 1 / len(network_names))
            candidates = [_add_baseline(current_weights, baseline, weight) for weight in _BASELINE_WEIGHT_GRID]
            best_weights = max([best_weights, *candidates], key=evaluate_weights)
    return best_weights
