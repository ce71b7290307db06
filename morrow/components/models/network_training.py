"""Trains and runs a recurrent network on a dataset's sequences. Training and inference use the same burn-in."""

import math
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from morrow.components.domain.bars import Json
from morrow.components.domain.settings import Recipe
from morrow.components.features.dataset import Dataset
from morrow.components.features.scaling import Scaler
from morrow.components.models.forecaster import Setup
from morrow.components.nn import inference
from morrow.components.nn.sequences import BURN_IN_STEPS, STATE_RESET_DAYS, SequenceData
from morrow.components.nn.weights import NetworkSpec, Weights

if TYPE_CHECKING:  # inference must not import torch
    from morrow.components.nn.custom_module import CustomModuleSpec
    from morrow.components.nn.losses import LossFunction

_LABELED_STEPS = 16  # per training sequence, after the burn-in
_CUSTOM_MODULE_RESTART_DAYS = 14  # a module with positional encodings must not get more steps than in training
_EARLY_STOPPING_PATIENCE = 4  # epochs
_WEIGHT_AVERAGING_EPOCHS = 3
_MIN_STEPS_PER_EPOCH = 24  # the loss of a shorter epoch is noise
_MAX_SEQUENCES_PER_EPOCH = 100_000  # a longer epoch could skip past the best stopping point
_FINE_TUNING_RATE_FACTOR = 0.02
_MAX_FINE_TUNING_STEPS = 8
# Market features are the same for all rows of a date, so a network could use them to memorize dates.
_MIN_MARKET_FEATURE_DROPOUT = 0.3

ValidationLoss = Callable[[Weights], float]


class Hyperparameters(NamedTuple):
    """A network's sizes and optimizer settings. A `head_size` of 0 selects a linear head."""

    hidden_size: int
    head_size: int
    batch_size: int
    epochs: int
    learning_rate: float
    weight_decay: float
    input_dropout: float

    def apply_recipe(self, recipe: Recipe) -> Self:
        """Return a copy in which the settings that `recipe` specifies override the current values."""
        return self._replace(
            hidden_size=self.hidden_size if recipe.hidden is None else recipe.hidden,
            batch_size=self.batch_size if recipe.batch is None else recipe.batch,
            epochs=self.epochs if recipe.epochs is None else recipe.epochs,
            learning_rate=self.learning_rate if recipe.learning_rate is None else recipe.learning_rate,
            weight_decay=self.weight_decay if recipe.weight_decay is None else recipe.weight_decay,
            input_dropout=self.input_dropout if recipe.input_dropout is None else recipe.input_dropout,
        )

    def to_json(self) -> Json:
        """Return the stored form. Its keys are also MLflow parameter names."""
        return {
            "hidden": self.hidden_size,
            "mix": self.head_size,
            "batch": self.batch_size,
            "epochs": self.epochs,
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "input_dropout": self.input_dropout,
        }


class TrainingTask(NamedTuple):
    """The data and the loss of one network."""

    network_name: str  # also seeds the training
    dataset: Dataset
    scaler: Scaler
    rows: np.ndarray  # at which a training sequence may end
    labels: np.ndarray  # [bars, labels], NaN where there is none
    loss: "LossFunction"


class NetworkFit(NamedTuple):
    """The weights of `best_epoch`, counted from 1, and the losses of every epoch that ran."""

    weights: Weights
    best_epoch: int
    training_losses: list[float]
    validation_losses: list[float]


def derive_seed(setup: Setup, *names: str) -> list[int]:
    """Return a NumPy seed that depends on `setup.seed` and on `names`."""
    return [setup.seed, zlib.crc32(" ".join(names).encode())]


def build_custom_module_spec(
    recipe: Recipe, input_size: int, output_size: int, sequence_length: int = BURN_IN_STEPS + _LABELED_STEPS
) -> "CustomModuleSpec":
    """Return the specification of the user-supplied module of `recipe`. This imports torch."""
    from morrow.components.nn.custom_module import CustomModuleSpec

    assert recipe.module
    assert recipe.source
    class_name = recipe.module.rpartition(":")[2]
    settings = recipe.model_dump(include={"hidden", "layers", "dropout"}, exclude_defaults=True)
    return CustomModuleSpec(class_name, recipe.source, input_size, output_size, sequence_length, settings)


def run_network(
    recipe: Recipe, weights: Weights, scaler: Scaler, dataset: Dataset, rows: np.ndarray, device: str
) -> np.ndarray:
    """Return the network's outputs [rows, outputs].

    The state restarts on fixed calendar dates, so that a row's output does not depend on which rows are requested.
    """
    panel = dataset.panel
    period_index = panel.date.astype(np.int64) // (_CUSTOM_MODULE_RESTART_DAYS if recipe.module else STATE_RESET_DAYS)
    restart_rows = np.flatnonzero((np.diff(period_index, prepend=-1) != 0) | (panel.history_length == 0))
    start_rows, sequence_index = np.unique(
        restart_rows[np.searchsorted(restart_rows, rows, "right") - 1], return_inverse=True
    )
    step_index = rows - start_rows[sequence_index]
    step_count = int(step_index.max()) + 1
    sequences = SequenceData(dataset.features, panel.history_length, scaler)
    if recipe.module:
        from morrow.components.nn import custom_module

        module_spec = build_custom_module_spec(
            recipe, len(dataset.feature_names), len(weights[custom_module.OUTPUT_SCALE_KEY])
        )
        outputs = custom_module.predict_outputs(module_spec, weights, sequences, start_rows, BURN_IN_STEPS)
    elif device == "cpu":
        outputs = inference.predict_outputs(recipe.model, weights, sequences, start_rows, BURN_IN_STEPS, step_count)
    else:
        from morrow.components.nn.networks import predict_outputs_on_device

        outputs = predict_outputs_on_device(
            device, recipe.model, weights, sequences, start_rows, BURN_IN_STEPS, step_count
        )
    return outputs[sequence_index, step_index]


def _iterate_epochs(
    recipe: Recipe,
    network_spec: "NetworkSpec | CustomModuleSpec",
    hyperparameters: Hyperparameters,
    steps_per_epoch: int,
    task: TrainingTask,
    setup: Setup,
    initial_weights: Weights | None = None,
) -> Generator[tuple[float, Weights], None, None]:
    """Yield the mean training loss and the weights, first before training and then after each epoch."""
    from morrow.components.nn import trainer

    dataset = task.dataset
    market_dropout = max(hyperparameters.input_dropout, _MIN_MARKET_FEATURE_DROPOUT)
    dropout_rates = tuple(
        market_dropout if name.startswith("market") else hyperparameters.input_dropout for name in dataset.feature_names
    )
    trainer_config = trainer.TrainerConfig(
        epochs=hyperparameters.epochs,
        sequences_per_epoch=steps_per_epoch * hyperparameters.batch_size,
        batch_size=hyperparameters.batch_size,
        burn_in_steps=BURN_IN_STEPS,
        label_steps=_LABELED_STEPS,
        learning_rate=hyperparameters.learning_rate,
        weight_decay=hyperparameters.weight_decay,
        input_dropout=dropout_rates,
        averaging_epochs=0 if initial_weights else _WEIGHT_AVERAGING_EPOCHS,
        initial_weights=initial_weights,
    )
    sequences = SequenceData(dataset.features, dataset.panel.history_length, task.scaler)
    seed = derive_seed(setup, recipe.model, task.network_name)
    return trainer.train_network(
        network_spec, sequences, task.labels, task.rows, task.loss, trainer_config, seed, setup.device
    )


def fine_tune_network(
    recipe: Recipe, weights: Weights, hyperparameters: Hyperparameters, task: TrainingTask, setup: Setup
) -> Weights:
    """Train from `weights` for one pass of at most eight steps over a few new dates.

    The learning rate is low, so that those dates have no more influence than they would have in a full refit.
    """
    labels_per_step = _LABELED_STEPS * hyperparameters.batch_size
    step_count = min(math.ceil(len(task.rows) / labels_per_step), _MAX_FINE_TUNING_STEPS)
    learning_rate = hyperparameters.learning_rate * _FINE_TUNING_RATE_FACTOR
    hyperparameters = hyperparameters._replace(epochs=1, learning_rate=learning_rate)
    network_spec = NetworkSpec.from_weights(recipe.model, weights)._replace(dropout=recipe.dropout)
    epoch_results = list(_iterate_epochs(recipe, network_spec, hyperparameters, step_count, task, setup, weights))
    _, final_weights = epoch_results[-1]
    return final_weights


def _compute_steps_per_epoch(label_count: int, batch_size: int) -> int:
    """Return the number of steps that uses each label about once, within the bounds on an epoch's length."""
    max_steps = max(_MIN_STEPS_PER_EPOCH, _MAX_SEQUENCES_PER_EPOCH // batch_size)
    return int(np.clip(label_count // (_LABELED_STEPS * batch_size), _MIN_STEPS_PER_EPOCH, max_steps))


def _build_network_spec(
    recipe: Recipe, hyperparameters: Hyperparameters, input_size: int, output_size: int
) -> "NetworkSpec | CustomModuleSpec":
    if recipe.module:
        return build_custom_module_spec(recipe, input_size, output_size)
    return NetworkSpec(
        recipe.model,
        input_size,
        hyperparameters.hidden_size,
        recipe.layers,
        recipe.dropout,
        hyperparameters.head_size,
        output_size,
    )


def fit_network(
    recipe: Recipe,
    output_size: int,
    hyperparameters: Hyperparameters,
    task: TrainingTask,
    compute_validation_loss: ValidationLoss | None,
    setup: Setup,
) -> NetworkFit:
    """Train with early stopping on `compute_validation_loss`. If it is None, run all epochs and keep the last."""
    steps_per_epoch = _compute_steps_per_epoch(len(task.rows), hyperparameters.batch_size)
    network_spec = _build_network_spec(recipe, hyperparameters, len(task.dataset.feature_names), output_size)
    description = f"{network_spec.architecture} {task.network_name}"
    training_losses: list[float] = []
    validation_losses: list[float] = []
    best_fit = NetworkFit({}, 0, [], [])
    with closing(_iterate_epochs(recipe, network_spec, hyperparameters, steps_per_epoch, task, setup)) as epoch_results:
        for epoch, (training_loss, weights) in enumerate(epoch_results):
            setup.report_progress(description, epoch, hyperparameters.epochs)
            if epoch == 0:  # the initial weights
                continue
            # Without validation, a decreasing placeholder makes every epoch an improvement.
            validation_loss = compute_validation_loss(weights) if compute_validation_loss else -epoch
            has_improved = validation_loss < min(validation_losses, default=np.inf)
            training_losses.append(training_loss)
            validation_losses.append(validation_loss)
            if has_improved:
                best_fit = NetworkFit(weights, epoch, training_losses, validation_losses)
            elif epoch - best_fit.best_epoch >= _EARLY_STOPPING_PATIENCE:
                break
    setup.report_progress(description, hyperparameters.epochs, hyperparameters.epochs)
    return best_fit
