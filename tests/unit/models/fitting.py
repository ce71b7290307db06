"""Fits a model to synthetic bars, for the tests of this package."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from morrow.components.domain.settings import CELL_TYPES, Recipe
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.model_selection import wrap_estimator
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DataSplit
from morrow.components.models.catalogue import MODELS
from morrow.components.models.forecaster import Setup
from morrow.components.models.model import Model
from morrow.components.models.prediction import Prediction, Predictor
from tests.support import synthetic


@dataclass(frozen=True)
class FittedCase:
    """A fitted model, and the evaluator of its test range."""

    model: Model
    evaluator: Evaluator

    def predict_test_range(self) -> Prediction:
        """Return the model's prediction for the evaluator's rows."""
        return Predictor(self.evaluator.dataset, self.evaluator.rows).predict(self.model)

    def build_output_matrix(self) -> np.ndarray:
        """Return [test rows, outputs]: the quantiles, `p_up` and, if the model ranks, the score."""
        quantiles, p_up, scores = self.predict_test_range()
        columns = [quantiles.reshape(len(quantiles), -1), p_up]
        if scores is not None:
            columns.append(scores)
        return np.column_stack(columns)


def fit_case(name: str, bars: pd.DataFrame, seed: int = 0, epochs: int | None = 2, **options: Any) -> FittedCase:
    """Fit the model `name`. `epochs` applies only to networks; `options` set the horizons and the split dates."""
    dataset: Dataset
    data_split: DataSplit
    dataset, data_split = synthetic.build_dataset(bars, **options)
    recipe = Recipe(model=name, epochs=epochs if name in CELL_TYPES else None)
    estimator = MODELS[name].fit(recipe, dataset, data_split, Setup(seed))
    return FittedCase(
        wrap_estimator(name, estimator, dataset, data_split.train, [1]), Evaluator(dataset, data_split.test)
    )
