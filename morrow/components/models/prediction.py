"""Combines the outputs of a model's estimators into the model's prediction."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from morrow.components.domain.settings import EXTERNAL_SCORES
from morrow.components.features.dataset import Dataset
from morrow.components.features.styles import StyleExposures
from morrow.components.models.forecaster import ReturnPrediction
from morrow.components.models.model import Model
from morrow.components.models.ranking import neutralize_scores


class Prediction(NamedTuple):
    """A model's output for a set of rows."""

    quantiles: np.ndarray  # [rows, horizons, 3] log returns
    p_up: np.ndarray  # [rows, horizons]
    scores: np.ndarray | None  # [rows]; None if the model does not rank

    def select_rows(self, selection: np.ndarray) -> "Prediction":
        """Return the prediction for `selection`, a boolean mask or an array of indices."""
        scores = None if self.scores is None else self.scores[selection]
        return Prediction(self.quantiles[selection], self.p_up[selection], scores)


@dataclass
class Predictor:
    """Predicts `rows`, which must contain complete dates. Outputs are cached by estimator name, across models."""

    dataset: Dataset
    rows: np.ndarray
    _return_cache: dict[str, ReturnPrediction] = field(default_factory=dict)
    _score_cache: dict[str, np.ndarray | None] = field(default_factory=dict)

    @cached_property
    def exposures(self) -> StyleExposures:
        """The style exposures of the rows."""
        return self.dataset.get_style_exposures(self.rows)

    def _get_estimator_returns(self, model: Model, name: str) -> ReturnPrediction:
        if name not in self._return_cache:
            quantiles, p_up = model.estimators[name].predict_returns(self.dataset, self.rows)
            self._return_cache[name] = ReturnPrediction(quantiles.astype(np.float32), p_up.astype(np.float32))
        return self._return_cache[name]

    def _get_estimator_scores(self, model: Model, name: str) -> np.ndarray | None:
        if name not in self._score_cache:
            self._score_cache[name] = model.estimators[name].scores(self.dataset, self.rows)
        return self._score_cache[name]

    def predict_scores(self, model: Model) -> np.ndarray | None:
        """Return the blend of the rank estimators with its style exposure constrained; None if none of them ranks."""
        components = []
        weights = []
        for name in model.rank_estimators:
            scores = self._get_estimator_scores(model, name)
            if scores is not None:
                components.append(
                    self.exposures.cross_section.standardize_values(scores) if model.blend_weights else scores
                )
                weights.append(model.blend_weights.get(name, 1))
        if not components:
            return None
        blended_scores = np.average(components, axis=0, weights=weights)
        if model.name == EXTERNAL_SCORES and not model.task_spec.neutral_styles:
            return blended_scores  # user-supplied scores are evaluated unchanged, unless --neutral names a style
        return neutralize_scores(blended_scores, self.exposures, model.task_spec)

    def predict(self, model: Model) -> Prediction:
        """Return the mean of the price estimators' outputs, with the blended scores."""
        outputs = [self._get_estimator_returns(model, name) for name in model.price_estimators]
        quantiles = np.mean([output.quantiles for output in outputs], axis=0)
        p_up = np.mean([output.p_up for output in outputs], axis=0)
        return Prediction(quantiles, p_up, self.predict_scores(model))


def predict_models(models: dict[str, Model], dataset: Dataset, rows: np.ndarray) -> dict[str, Prediction]:
    """Return each model's prediction. An estimator that several models share runs once."""
    predictor = Predictor(dataset, rows)
    return {name: predictor.predict(model) for name, model in models.items()}
