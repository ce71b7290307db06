"""The RNN, LSTM, GRU and custom-module estimator, pooled over a study's symbols."""

from dataclasses import replace
from typing import Self

import numpy as np

from morrow.components.domain.bars import QUANTILES
from morrow.components.features.dataset import Dataset
from morrow.components.features.panel import CrossSection
from morrow.components.features.scaling import Scaler, fit_standard_scaler
from morrow.components.features.spans import DateRange
from morrow.components.models.calibration import QuantileComponents, estimate_interval_widths, fit_multipliers
from morrow.components.models.forecaster import Forecaster, RawPrediction, Setup, compute_pinball_loss
from morrow.components.models.naive import compute_factor_composite
from morrow.components.models.network_training import (
    Hyperparameters,
    TrainingTask,
    ValidationLoss,
    fine_tune_network,
    fit_network,
    run_network,
)
from morrow.components.models.ranking import (
    RankingObjective,
    compute_penalized_ic,
    has_rankable_days,
    neutralize_scores,
)
from morrow.components.nn.weights import Weights

# These names prefix the stored weights and seed the training.
_PRICE_NETWORK = "price"
_RANK_NETWORK = "rank"
_PRICE_OUTPUTS_PER_HORIZON = 4  # the median, two log width multipliers and the log odds of an up move

_MIN_MEDIUM_EXAMPLES = 20_000
_MIN_LARGE_EXAMPLES = 400_000
_MIN_VERY_LARGE_EXAMPLES = 2_000_000


def _choose_batch_size(example_count: int) -> int:
    if example_count < _MIN_MEDIUM_EXAMPLES:
        return 16
    if example_count < _MIN_LARGE_EXAMPLES:
        return 64
    if example_count < _MIN_VERY_LARGE_EXAMPLES:
        return 128
    return 256


def _choose_price_hyperparameters(example_count: int) -> Hyperparameters:
    is_small = example_count < _MIN_MEDIUM_EXAMPLES
    return Hyperparameters(
        hidden_size=16 if is_small else 32,
        head_size=0 if is_small else 32,
        batch_size=_choose_batch_size(example_count),
        epochs=30 if is_small else 10,
        learning_rate=3e-3 if is_small else 2e-3,
        weight_decay=0.3 if is_small else 1,
        input_dropout=0.1 if is_small else 0.3,
    )


def _choose_rank_hyperparameters(example_count: int) -> Hyperparameters:
    is_small = example_count < _MIN_MEDIUM_EXAMPLES
    return Hyperparameters(
        hidden_size=16 if is_small else 64,
        head_size=16 if is_small else 96,
        batch_size=_choose_batch_size(example_count),
        epochs=12,
        learning_rate=2e-3,
        weight_decay=1,
        input_dropout=0.15 if example_count < _MIN_LARGE_EXAMPLES else 0,
    )


def _build_price_labels(dataset: Dataset, rows: np.ndarray, date_range: DateRange) -> np.ndarray:
    """Return [bars, horizons]: forward returns in units of volatility at `rows`, and NaN elsewhere."""
    labels = np.full((len(dataset.panel), len(dataset.task_spec.horizons)), np.nan, np.float32)
    labels[rows] = dataset.compute_forward_return_matrix(rows, date_range) / dataset.compute_horizon_volatility(rows)
    return labels


def _add_prefix(network_name: str, weights: Weights) -> dict[str, np.ndarray]:
    return {f"{network_name}.{name}": tensor for name, tensor in weights.items()}


class Recurrent(Forecaster):
    """A price network and a rank network, trained separately because the price overfits long before the ranking."""

    def learn(self, dataset: Dataset, train_range: DateRange, validation_range: DateRange | None, setup: Setup) -> None:
        """Fit the scaler, the price network and, if enough dates have several symbols, the rank network."""
        from morrow.components.nn import devices

        # The device is resolved once, so that validation runs on the training device.
        setup = replace(setup, device=str(devices.select_device(setup.device)))
        rows = dataset.get_labeled_rows(train_range)
        self.arrays |= fit_standard_scaler(dataset.features, rows).to_arrays()
        if validation_range:  # a refit keeps the validated sizes, although it has more examples
            self.facts |= {"examples": len(rows), "curves": {}, "epochs": {}}
            needs_rank_network = all(has_rankable_days(dataset, dates) for dates in (train_range, validation_range))
        else:
            needs_rank_network = _RANK_NETWORK in self.facts["epochs"]
        self._fit_price_network(dataset, rows, train_range, validation_range, setup)
        if needs_rank_network:
            self._fit_rank_network(dataset, rows, train_range, validation_range, setup)

    def fine_tune(self, dataset: Dataset, date_range: DateRange, setup: Setup) -> Self | None:
        """Return a copy with both networks fine-tuned; None for a custom module or a range without labels."""
        from morrow.components.nn import losses

        rows = dataset.get_labeled_rows(date_range)
        if self.recipe.module or not len(rows):
            return None
        price_labels = _build_price_labels(dataset, rows, date_range)
        price_loss = losses.build_pinball_loss(QUANTILES[0], self.arrays["band"])
        tasks = [TrainingTask(_PRICE_NETWORK, dataset, self._scaler, rows, price_labels, price_loss)]
        if _RANK_NETWORK in self.facts["epochs"]:
            labels = dataset.get_rank_labels(date_range).values
            tasks.append(TrainingTask(_RANK_NETWORK, dataset, self._scaler, rows, labels, losses.compute_squared_loss))
        arrays = dict(self.arrays)
        for task in tasks:
            hyperparameters = self._get_hyperparameters(task.network_name, is_refit=True)
            weights = fine_tune_network(self.recipe, self._get_weights(task.network_name), hyperparameters, task, setup)
            arrays |= _add_prefix(task.network_name, weights)
        return replace(self, arrays=arrays)

    def _get_hyperparameters(self, network_name: str, is_refit: bool) -> Hyperparameters:
        """Return the defaults with the recipe applied. A refit runs for the epoch count that validation selected."""
        if network_name == _PRICE_NETWORK:
            defaults = _choose_price_hyperparameters(self.facts["examples"])
        else:
            defaults = _choose_rank_hyperparameters(self.facts["examples"])
        hyperparameters = defaults.apply_recipe(self.recipe)
        return hyperparameters._replace(epochs=self.facts["epochs"][network_name]) if is_refit else hyperparameters

    def _build_price_validation_loss(
        self, dataset: Dataset, validation_range: DateRange, device: str, multipliers_by_epoch: list[np.ndarray]
    ) -> ValidationLoss:
        """Return the calibrated pinball loss as a function. Each call appends to `multipliers_by_epoch`."""
        rows = dataset.rows(validation_range)
        volatility = dataset.compute_horizon_volatility(rows)
        cross_section = CrossSection(dataset.panel.date_index[rows])
        actual = dataset.compute_forward_return_matrix(rows, validation_range) / volatility

        def compute_loss(weights: Weights) -> float:
            components = self._decode_outputs(self._compute_outputs(weights, dataset, rows, device), dataset, rows)
            multipliers = fit_multipliers(components, actual, volatility, cross_section, dataset.task_spec.horizons)
            multipliers_by_epoch.append(multipliers)
            # Weighted by volatility as in model selection, and summed over the quantiles as in training.
            weighted_losses = compute_pinball_loss(components.apply_multipliers(multipliers), actual) * volatility
            return len(QUANTILES) * float(np.nanmean(weighted_losses) / volatility.mean())

        return compute_loss

    def _fit_price_network(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        train_range: DateRange,
        validation_range: DateRange | None,
        setup: Setup,
    ) -> None:
        from morrow.components.nn import losses

        labels = _build_price_labels(dataset, rows, train_range)
        self.arrays["band"] = estimate_interval_widths(labels[rows])
        multipliers_by_epoch: list[np.ndarray] = []
        validation_loss = None
        if validation_range:
            validation_loss = self._build_price_validation_loss(
                dataset, validation_range, setup.device, multipliers_by_epoch
            )

        hyperparameters = self._get_hyperparameters(_PRICE_NETWORK, is_refit=validation_range is None)
        loss = losses.build_pinball_loss(QUANTILES[0], self.arrays["band"])
        task = TrainingTask(_PRICE_NETWORK, dataset, self._scaler, rows, labels, loss)
        output_size = _PRICE_OUTPUTS_PER_HORIZON * labels.shape[1]
        result = fit_network(self.recipe, output_size, hyperparameters, task, validation_loss, setup)
        self.arrays |= _add_prefix(_PRICE_NETWORK, result.weights)
        if validation_range:
            self.facts["budget"] = hyperparameters.to_json()
            self.facts["factors"] = multipliers_by_epoch[result.best_epoch - 1].tolist()
            self.facts["epochs"][_PRICE_NETWORK] = result.best_epoch
            self.facts["curves"] |= {"train_loss": result.training_losses, "valid_loss": result.validation_losses}

    def _build_rank_validation_loss(self, dataset: Dataset, validation_range: DateRange, device: str) -> ValidationLoss:
        """Return the negated penalized IC of the neutralized scores as a function."""
        exposures = dataset.get_style_exposures(dataset.rows(validation_range))
        objective = RankingObjective(dataset, exposures, validation_range)

        def compute_loss(weights: Weights) -> float:
            scores = self._compute_scores(weights, dataset, exposures.rows, device)
            return -compute_penalized_ic(
                objective.compute_daily_ic(neutralize_scores(scores, exposures, dataset.task_spec))
            )

        return compute_loss

    def _fit_rank_network(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        train_range: DateRange,
        validation_range: DateRange | None,
        setup: Setup,
    ) -> None:
        from morrow.components.nn import losses

        labels = dataset.get_rank_labels(train_range)
        self.facts["heads"] = labels.head_weights.tolist()
        validation_loss = None
        if validation_range:
            validation_loss = self._build_rank_validation_loss(dataset, validation_range, setup.device)

        hyperparameters = self._get_hyperparameters(_RANK_NETWORK, is_refit=validation_range is None)
        task = TrainingTask(_RANK_NETWORK, dataset, self._scaler, rows, labels.values, losses.compute_squared_loss)
        result = fit_network(self.recipe, len(labels.head_weights), hyperparameters, task, validation_loss, setup)
        self.arrays |= _add_prefix(_RANK_NETWORK, result.weights)
        if validation_range:
            self.facts["epochs"][_RANK_NETWORK] = result.best_epoch
            self.facts["curves"]["rank_loss"] = result.training_losses
            self.facts["curves"]["valid_ranking"] = [-loss for loss in result.validation_losses]

    @property
    def _scaler(self) -> Scaler:
        return Scaler.from_arrays(self.arrays)

    def _get_weights(self, network_name: str) -> Weights:
        prefix = f"{network_name}."
        return {key.removeprefix(prefix): tensor for key, tensor in self.arrays.items() if key.startswith(prefix)}

    def _compute_outputs(self, weights: Weights, dataset: Dataset, rows: np.ndarray, device: str = "cpu") -> np.ndarray:
        return run_network(self.recipe, weights, self._scaler, dataset, rows, device)

    def _decode_outputs(self, outputs: np.ndarray, dataset: Dataset, rows: np.ndarray) -> QuantileComponents:
        cross_section = dataset.panel.get_cross_section(rows) if dataset.task_spec.is_cross_sectional else None
        return QuantileComponents.from_outputs(outputs, self.arrays["band"], cross_section)

    def _compute_scores(self, weights: Weights, dataset: Dataset, rows: np.ndarray, device: str = "cpu") -> np.ndarray:
        head_weights = np.array(self.facts["heads"], np.float32)
        network_scores = (self._compute_outputs(weights, dataset, rows, device) @ head_weights).astype(float)
        # Earlier versions blended the factor composite into the network's score. Their models still need it.
        composite_weight = self.facts.get("prior_share")
        if not composite_weight:
            return network_scores
        cross_section = dataset.panel.get_cross_section(rows)
        network_z_scores = cross_section.standardize_values(network_scores)
        composite_z_scores = cross_section.standardize_values(compute_factor_composite(dataset, rows))
        return (1 - composite_weight) * network_z_scores + composite_weight * composite_z_scores

    def predict_raw(self, dataset: Dataset, rows: np.ndarray) -> RawPrediction:
        """Return the price network's calibrated quantiles, and its log odds of an up move as the direction score."""
        outputs = self._compute_outputs(self._get_weights(_PRICE_NETWORK), dataset, rows)
        multipliers = np.array(self.facts["factors"])
        scaled_quantiles = self._decode_outputs(outputs, dataset, rows).apply_multipliers(multipliers)
        log_odds = outputs[:, -len(dataset.task_spec.horizons) :].astype(float)
        return RawPrediction(scaled_quantiles * dataset.compute_horizon_volatility(rows)[..., None], log_odds)

    def quantiles(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the price network's calibrated quantiles."""
        return self.predict_raw(dataset, rows).quantiles

    def scores(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
        """Return the weighted sum of the rank network's heads; None without a rank network."""
        weights = self._get_weights(_RANK_NETWORK)
        return self._compute_scores(weights, dataset, rows) if weights else None
