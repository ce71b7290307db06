"""Baselines that regress on one day's features: ridge, CART, SVR and boosted trees. They are not shrunk to naive."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.machine import get_core_count
from morrow.components.domain.messages import Message
from morrow.components.features.dataset import Dataset
from morrow.components.features.scaling import Scaler, fit_standard_scaler
from morrow.components.features.spans import DateRange
from morrow.components.models.calibration import build_quantiles, estimate_interval_widths
from morrow.components.models.forecaster import Forecaster, Setup
from morrow.components.models.ranking import has_rankable_days
from morrow.components.nn.sequences import scale_features

_RANK_LABEL = "rank"
_MAX_SCALED_RETURN = 5  # in units of volatility
_MAX_THREADS = 4
_ROW_BATCH_SIZE = 20_000
_SEED_MODULUS = 2**31  # scikit-learn and LightGBM take 32-bit seeds


class LabeledSample(NamedTuple):
    """Scaled features [rows, features] with their labels [rows]."""

    features: np.ndarray
    labels: np.ndarray


def _compute_labels(dataset: Dataset, rows: np.ndarray, date_range: DateRange, label_name: str) -> np.ndarray:
    """Return the weighted ranking label, or a horizon's forward return in units of volatility."""
    if label_name == _RANK_LABEL:
        labels = dataset.get_rank_labels(date_range)
        scored_heads = np.flatnonzero(labels.head_weights)
        return labels.values[rows[:, None], scored_heads] @ labels.head_weights[scored_heads]
    horizon = int(label_name)
    scaled_returns = (
        dataset.compute_forward_returns(rows, horizon, date_range) / dataset.daily_volatility[rows] / horizon**0.5
    )
    return scaled_returns.clip(-_MAX_SCALED_RETURN, _MAX_SCALED_RETURN)


@dataclass
class RegressionForecaster(Forecaster):
    """Fits one regressor per label, each with one hyperparameter selected from `hyperparameter_grid`.

    A `label_name` is a horizon as a string, or "rank". `regressors` holds those that cannot be stored in `arrays`.
    """

    max_rows: ClassVar[int] = 120_000
    hyperparameter_grid: ClassVar[tuple[float, ...]]
    regressors: dict[str, Any] = field(default_factory=dict)

    @property
    def max_rank_rows(self) -> int:
        """The maximum number of training rows for the ranking label."""
        return self.max_rows

    @abstractmethod
    def _fit_regressor(self, label_name: str, sample: LabeledSample, hyperparameter: float, seed: int) -> None:
        """Fit and store the regressor of `label_name`."""

    def _apply_regressor(self, label_name: str, features: np.ndarray) -> np.ndarray:
        return self.regressors[label_name].predict(features)

    def _tune_regressor(
        self, label_name: str, training_sample: LabeledSample, validation_sample: LabeledSample, seed: int
    ) -> float:
        """Return the hyperparameter with the lowest validation MSE, and leave the regressor fitted with it."""
        errors = []
        for hyperparameter in self.hyperparameter_grid:
            self._fit_regressor(label_name, training_sample, hyperparameter, seed)
            predicted = self._apply_regressor(label_name, validation_sample.features)
            errors.append(np.mean((predicted - validation_sample.labels) ** 2))
        best_hyperparameter = self.hyperparameter_grid[int(np.argmin(errors))]
        if best_hyperparameter != self.hyperparameter_grid[-1]:
            self._fit_regressor(label_name, training_sample, best_hyperparameter, seed)
        return best_hyperparameter

    def _get_scaled_features(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        scaler = Scaler.from_arrays(self.arrays)
        return scale_features(dataset.features[rows], scaler.offset, scaler.inverse_scale, scaler.clip_limit.item())

    def _build_sample(self, dataset: Dataset, date_range: DateRange, label_name: str, max_rows: int) -> LabeledSample:
        """Return at most `max_rows` evenly spaced labeled rows."""
        rows = dataset.get_labeled_rows(date_range)
        labels = _compute_labels(dataset, rows, date_range, label_name)
        indices = np.flatnonzero(~np.isnan(labels))
        indices = indices[:: len(indices) // max_rows + 1]
        return LabeledSample(self._get_scaled_features(dataset, rows[indices]), labels[indices])

    def learn(self, dataset: Dataset, train_range: DateRange, validation_range: DateRange | None, setup: Setup) -> None:
        """Fit the scaler and the regressors. Hyperparameters and interval widths come from the validation range."""
        self.arrays |= fit_standard_scaler(dataset.features, dataset.get_labeled_rows(train_range)).to_arrays()
        if validation_range:
            label_names = [str(horizon) for horizon in dataset.task_spec.horizons]
            if has_rankable_days(dataset, train_range) and has_rankable_days(dataset, validation_range):
                label_names.append(_RANK_LABEL)
            self.facts["settings"] = dict.fromkeys(label_names)
        seed = setup.seed % _SEED_MODULUS
        interval_widths = []
        for label_name, hyperparameter in self.facts["settings"].items():
            max_rows = self.max_rank_rows if label_name == _RANK_LABEL else self.max_rows
            training_sample = self._build_sample(dataset, train_range, label_name, max_rows)
            if not validation_range:
                self._fit_regressor(label_name, training_sample, hyperparameter, seed)
                continue
            validation_sample = self._build_sample(dataset, validation_range, label_name, self.max_rows // 2)
            best_hyperparameter = self._tune_regressor(label_name, training_sample, validation_sample, seed)
            self.facts["settings"][label_name] = best_hyperparameter
            if label_name != _RANK_LABEL:
                errors = validation_sample.labels - self._apply_regressor(label_name, validation_sample.features)
                interval_widths.append(estimate_interval_widths(errors[:, None]))
        if validation_range:
            self.facts["band"] = np.hstack(interval_widths).tolist()

    def _predict_label(self, label_name: str, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        def predict_batch(batch_rows: np.ndarray) -> np.ndarray:
            return self._apply_regressor(label_name, self._get_scaled_features(dataset, batch_rows))

        batches = np.array_split(rows, len(rows) // _ROW_BATCH_SIZE + 1)
        with ThreadPoolExecutor(min(get_core_count(), _MAX_THREADS)) as executor:
            return np.concatenate(list(executor.map(predict_batch, batches)))

    def quantiles(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return each horizon's regression with its validation interval, scaled by each row's volatility."""
        horizons = dataset.task_spec.horizons
        median = np.stack([self._predict_label(str(horizon), dataset, rows) for horizon in horizons], axis=1)
        lower_width, upper_width = np.array(self.facts["band"])
        return build_quantiles(median, lower_width, upper_width) * dataset.compute_horizon_volatility(rows)[..., None]

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
        """Return the prediction of the ranking label; None if it was not fitted."""
        return self._predict_label(_RANK_LABEL, dataset, rows) if _RANK_LABEL in self.facts["settings"] else None


class Ridge(RegressionForecaster):
    """Ridge regression. The hyperparameter is the penalty per training row."""

    hyperparameter_grid = (0.01, 0.3, 10)

    def _fit_regressor(self, label_name: str, sample: LabeledSample, hyperparameter: float, seed: int) -> None:
        from sklearn import linear_model

        regressor = linear_model.Ridge(alpha=hyperparameter * len(sample.features))
        regressor.fit(sample.features, sample.labels)
        self.arrays[f"ridge.{label_name}"] = np.append(regressor.coef_, regressor.intercept_).astype(float)

    def _apply_regressor(self, label_name: str, features: np.ndarray) -> np.ndarray:
        parameters = self.arrays[f"ridge.{label_name}"]  # the coefficients, then the intercept
        return features @ parameters[:-1] + parameters[-1]


class Cart(RegressionForecaster):
    """A single regression tree. The hyperparameter is its maximum depth."""

    is_servable = False
    is_serializable = False
    max_rows = 50_000
    hyperparameter_grid = (2, 4, 6)

    def _fit_regressor(self, label_name: str, sample: LabeledSample, hyperparameter: float, seed: int) -> None:
        from sklearn.tree import DecisionTreeRegressor

        regressor = DecisionTreeRegressor(max_depth=hyperparameter, min_samples_leaf=50, random_state=seed)
        self.regressors[label_name] = regressor.fit(sample.features, sample.labels)


class Svr(RegressionForecaster):
    """Support vector regression. The hyperparameter is `C`."""

    is_servable = False
    is_serializable = False
    max_rows = 2_000  # training time is quadratic in the row count
    hyperparameter_grid = (0.03, 0.3)

    def _fit_regressor(self, label_name: str, sample: LabeledSample, hyperparameter: float, seed: int) -> None:
        from sklearn.svm import SVR

        self.regressors[label_name] = SVR(C=hyperparameter).fit(sample.features, sample.labels)


def _import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise MorrowError(
            Message("LightGBM cannot be loaded. It needs OpenMP: `brew install libomp` on macOS, or Debian's libgomp1.")
        ) from error
    return lightgbm


class BoostedTrees(RegressionForecaster):
    """LightGBM. The hyperparameter is the number of boosting rounds."""

    hyperparameter_grid = (10, 30, 100, 200)
    max_rank_rows = 400_000  # trees keep improving with more rows

    def _tune_regressor(
        self, label_name: str, training_sample: LabeledSample, validation_sample: LabeledSample, seed: int
    ) -> float:
        """Fit once with the largest round count, and truncate to the best one."""
        self._fit_regressor(label_name, training_sample, max(self.hyperparameter_grid), seed)
        errors = []
        for round_count in self.hyperparameter_grid:
            predicted = self._apply_regressor(label_name, validation_sample.features, int(round_count))
            errors.append(np.mean((predicted - validation_sample.labels) ** 2))
        best_round_count = self.hyperparameter_grid[int(np.argmin(errors))]
        self._store_booster(label_name, self._load_booster(label_name), int(best_round_count))
        return best_round_count

    def _store_booster(self, label_name: str, booster: Any, round_count: int) -> None:
        """Store the first `round_count` trees as the bytes of LightGBM's text format."""
        text = booster.model_to_string(num_iteration=round_count)
        self.arrays[f"trees.{label_name}"] = np.frombuffer(text.encode(), np.uint8)

    def _load_booster(self, label_name: str) -> Any:
        return _import_lightgbm().Booster(model_str=self.arrays[f"trees.{label_name}"].tobytes().decode())

    def _fit_regressor(self, label_name: str, sample: LabeledSample, hyperparameter: float, seed: int) -> None:
        lightgbm = _import_lightgbm()
        parameters = {
            "learning_rate": 0.04,
            "min_data_in_leaf": int(np.clip(len(sample.features) // 400, 50, 500)),
            "feature_fraction": 0.3,
            "max_bin": 31,
            "num_leaves": 63 if label_name == _RANK_LABEL else 31,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,  # on macOS, its threads crash in a process that has loaded torch
            "verbose": -1,
        }
        round_count = int(hyperparameter)
        booster = lightgbm.train(parameters, lightgbm.Dataset(sample.features, sample.labels), round_count)
        self._store_booster(label_name, booster, round_count)

    def _apply_regressor(self, label_name: str, features: np.ndarray, round_count: int | None = None) -> np.ndarray:
        return self._load_booster(label_name).predict(features, num_iteration=round_count, num_threads=1)
