"""The base class of all estimators."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np

from morrow.components.domain.bars import QUANTILES, Json
from morrow.components.domain.settings import Recipe
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DataSplit, DateRange
from morrow.components.models.direction import DirectionCalibrator, get_up_labels


@dataclass(frozen=True)
class Setup:
    """The options of a fit that are not part of its recipe."""

    seed: int = 0
    device: str = "auto"
    report_progress: Callable[[str, int, int], None] = lambda description, completed_epochs, total_epochs: None


class RawPrediction(NamedTuple):
    """An estimator's output before `p_up` is calibrated."""

    quantiles: np.ndarray  # [rows, horizons, 3] log returns
    direction_score: np.ndarray  # [rows, horizons], in any unit; higher where an up move is more likely


class ReturnPrediction(NamedTuple):
    """An estimator's calibrated output."""

    quantiles: np.ndarray  # [rows, horizons, 3] log returns
    p_up: np.ndarray  # [rows, horizons]


@dataclass
class Forecaster(ABC):
    """A fitted estimator. A subclass implements `learn`, `quantiles` and, optionally, `scores`.

    Every `rows` argument holds panel rows of complete dates.

    Attributes:
        is_servable: Whether it may be registered.
        is_serializable: Whether `facts` and `arrays` hold all of its fitted state.
        facts: JSON state, including the choices made on validation data. A refit starts from it.
        arrays: Fitted tensors, by name.
    """

    is_servable: ClassVar[bool] = True
    is_serializable: ClassVar[bool] = True
    recipe: Recipe
    facts: Json = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(cls, recipe: Recipe, dataset: Dataset, data_split: DataSplit, setup: Setup) -> Self:
        """Fit on the training range, and select hyperparameters and calibrate on the validation range."""
        estimator = cls(recipe)
        estimator.learn(dataset, data_split.train, data_split.valid, setup)
        estimator._fit_direction_calibrators(dataset, data_split)
        return estimator

    def _fit_direction_calibrators(self, dataset: Dataset, data_split: DataSplit) -> None:
        validation_rows = dataset.rows(data_split.valid)
        direction_score = self.predict_raw(dataset, validation_rows).direction_score
        cross_section = dataset.panel.get_cross_section(validation_rows)
        validation_labels = get_up_labels(dataset.compute_forward_return_matrix(validation_rows, data_split.valid))
        training_labels = get_up_labels(
            dataset.compute_forward_return_matrix(dataset.get_labeled_rows(data_split.train), data_split.train)
        )
        calibrators = [
            DirectionCalibrator.fit(
                direction_score[:, index],
                validation_labels[:, index],
                training_labels[:, index],
                cross_section,
                dataset.task_spec.is_cross_sectional,
                horizon,
            )
            for index, horizon in enumerate(dataset.task_spec.horizons)
        ]
        self.facts["odds"] = [calibrator.to_json() for calibrator in calibrators]

    def refit(self, dataset: Dataset, train_range: DateRange, setup: Setup) -> Self:
        """Return a new estimator fitted from scratch on `train_range`, with the choices in `facts`."""
        estimator = type(self)(self.recipe, dict(self.facts))
        estimator.learn(dataset, train_range, None, setup)
        return estimator

    def fine_tune(self, dataset: Dataset, date_range: DateRange, setup: Setup) -> Self | None:
        """Return a copy trained further on a few new dates; None if the estimator does not support a warm start."""
        return None

    @abstractmethod
    def learn(self, dataset: Dataset, train_range: DateRange, validation_range: DateRange | None, setup: Setup) -> None:
        """Fit `arrays`, and record choices in `facts`. In a refit, `validation_range` is None: reuse the choices."""

    @abstractmethod
    def quantiles(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return [rows, horizons, 3]: the 5%, 50% and 95% quantiles of the log return."""

    def predict_raw(self, dataset: Dataset, rows: np.ndarray) -> RawPrediction:
        """Return the quantiles and a direction score, by default the median in units of volatility."""
        quantiles = self.quantiles(dataset, rows)
        return RawPrediction(quantiles, quantiles[..., 1] / dataset.compute_horizon_volatility(rows))

    def predict_returns(self, dataset: Dataset, rows: np.ndarray) -> ReturnPrediction:
        """Return the quantiles and `p_up`, which is NaN for an estimator without direction calibrators."""
        quantiles, direction_score = self.predict_raw(dataset, rows)
        cross_section = dataset.panel.get_cross_section(rows) if dataset.task_spec.is_cross_sectional else None
        p_up = np.full(direction_score.shape, np.nan)
        for index, parameters in enumerate(self.facts.get("odds", [])):
            calibrator = DirectionCalibrator.from_json(parameters)
            p_up[:, index] = calibrator.predict_probability(direction_score[:, index], cross_section)
        return ReturnPrediction(quantiles, p_up)

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
        """Return a score per row, higher for a higher expected holding-period return; None if it does not rank."""
        return None


def compute_pinball_loss(quantiles: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the pinball loss of `quantiles` [..., 3] against `actual` [...], averaged over the three levels."""
    error = actual[..., None] - quantiles
    levels = np.array(QUANTILES)
    return np.maximum(levels * error, (levels - 1) * error).mean(axis=-1)
