"""A recurrent network trained as in the reproduced papers: one label per window, min-max scaling, no early stopping."""

from typing import TYPE_CHECKING, Self

import numpy as np

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe, WindowConfig
from morrow.components.features.dataset import Dataset
from morrow.components.features.scaling import Scaler, fit_min_max_scaler
from morrow.components.features.spans import DataSplit, DateRange
from morrow.components.models.calibration import build_quantiles, estimate_interval_widths
from morrow.components.models.forecaster import Forecaster, Setup
from morrow.components.models.network_training import build_custom_module_spec, derive_seed
from morrow.components.nn import inference
from morrow.components.nn.sequences import SequenceData
from morrow.components.nn.weights import NetworkSpec, Weights

if TYPE_CHECKING:  # these modules import torch
    from morrow.components.nn.custom_module import CustomModuleSpec
    from morrow.components.nn.trainer import TrainerConfig

_DEFAULT_EPOCHS = 100
_DEFAULT_HIDDEN_SIZE = 50
_DEFAULT_BATCH_SIZE = 64
_DEFAULT_LEARNING_RATE = 1e-3
_MIN_LABELED_HISTORY_BARS = 20
_MIN_PRICE_RATIO = 1e-6  # the network can predict a negative price, which has no logarithm


class Windowed(Forecaster):
    """Predicts the next bar's target price from a fixed window of bar columns."""

    is_servable = False  # its inputs are price levels, which the next dividend adjustment changes

    @property
    def _window_config(self) -> WindowConfig:
        return self.recipe.windows or WindowConfig()

    @classmethod
    def fit(cls, recipe: Recipe, dataset: Dataset, data_split: DataSplit, setup: Setup) -> Self:
        """Fit on the training and validation ranges, since nothing is selected. The test loss is only recorded."""
        estimator = cls(recipe)
        estimator.learn(dataset, DateRange(data_split.train.first, data_split.valid.last), data_split.test, setup)
        return estimator

    def _build_matrix(self, dataset: Dataset) -> np.ndarray:
        """Return [bars, inputs + 1]: the input columns followed by the target, differenced if the recipe says so."""
        input_names = self._window_config.columns
        columns = [dataset.panel.get_column(name) for name in (*input_names, dataset.task_spec.target)]
        missing_names = [name for name, column in zip(input_names, columns) if np.isnan(column).all()]
        if missing_names:
            raise InvalidInputError(
                Message(
                    "The recipe needs the columns {missing}, which the bars lack. Provide a file that has them.",
                    missing=", ".join(missing_names),
                )
            )
        if self._window_config.differences:
            columns = [column - dataset.panel.shift_values(column) for column in columns]
        return np.nan_to_num(np.stack(columns, axis=1)).astype(np.float32)

    def _build_sequences(self, dataset: Dataset, matrix: np.ndarray) -> SequenceData:
        scaler = Scaler.from_arrays(self.arrays)
        input_scaler = Scaler(scaler.offset[:-1], scaler.inverse_scale[:-1], scaler.clip_limit)
        return SequenceData(np.ascontiguousarray(matrix[:, :-1]), dataset.panel.history_length, input_scaler)

    def _build_module_spec(self) -> "CustomModuleSpec":
        return build_custom_module_spec(self.recipe, len(self._window_config.columns), 1, self._window_config.length)

    def _build_network_spec(self) -> "NetworkSpec | CustomModuleSpec":
        recipe = self.recipe
        if recipe.module:
            return self._build_module_spec()
        input_size = len(self._window_config.columns)
        hidden_size = recipe.hidden or _DEFAULT_HIDDEN_SIZE
        return NetworkSpec(
            recipe.model,
            input_size,
            hidden_size,
            recipe.layers,
            recipe.dropout,
            head_size=0,
            output_size=1,
            zero_init_output=False,
        )

    def _build_trainer_config(self, window_count: int) -> "TrainerConfig":
        from morrow.components.nn import trainer

        recipe = self.recipe
        return trainer.TrainerConfig(
            epochs=recipe.epochs or _DEFAULT_EPOCHS,
            sequences_per_epoch=window_count,
            batch_size=recipe.batch or _DEFAULT_BATCH_SIZE,
            burn_in_steps=self._window_config.length - 1,
            label_steps=1,
            learning_rate=recipe.learning_rate or _DEFAULT_LEARNING_RATE,
            weight_decay=recipe.weight_decay or 0,
            input_dropout=(recipe.input_dropout,) * len(self._window_config.columns) if recipe.input_dropout else (),
        )

    def _select_window_ends(self, dataset: Dataset, train_range: DateRange) -> np.ndarray:
        """Return the training rows that end a complete window, except the last, whose label is outside the range."""
        rows = dataset.rows(train_range, _MIN_LABELED_HISTORY_BARS)[:-1]
        min_history_length = self._window_config.length - 1
        if self._window_config.differences:
            min_history_length += 1
        return rows[dataset.panel.history_length[rows] >= min_history_length]

    def _compute_outputs(self, weights: Weights, sequences: SequenceData, rows: np.ndarray) -> np.ndarray:
        burn_in = self._window_config.length - 1
        if self.recipe.module:
            from morrow.components.nn import custom_module

            return custom_module.predict_outputs(self._build_module_spec(), weights, sequences, rows, burn_in).ravel()
        return inference.predict_outputs(self.recipe.model, weights, sequences, rows, burn_in, 1).ravel()

    def learn(self, dataset: Dataset, train_range: DateRange, validation_range: DateRange | None, setup: Setup) -> None:
        """Train for all epochs. The loss on `validation_range` is recorded as "test_loss" and selects nothing."""
        from morrow.components.nn import losses, trainer

        matrix = self._build_matrix(dataset)
        scaler = fit_min_max_scaler(matrix, dataset.rows(train_range, 1))
        self.arrays |= scaler.to_arrays()
        # The papers count rows, not trading days, so the label before a halt is the bar after it.
        labels = (np.roll(matrix[:, -1:], -1, axis=0) - scaler.offset[-1]) * scaler.inverse_scale[-1]
        sequences = self._build_sequences(dataset, matrix)
        window_ends = self._select_window_ends(dataset, train_range)
        monitored_rows = dataset.get_labeled_rows(validation_range or train_range)

        network_spec = self._build_network_spec()
        trainer_config = self._build_trainer_config(len(window_ends))
        seed = derive_seed(setup, self.recipe.model)
        epoch_results = trainer.train_network(
            network_spec,
            sequences,
            labels,
            window_ends,
            losses.compute_squared_loss,
            trainer_config,
            seed,
            setup.device,
        )
        training_losses = []
        monitored_losses = []
        for epoch, (training_loss, weights) in enumerate(epoch_results):
            setup.report_progress(self.recipe.model, epoch, trainer_config.epochs)
            if epoch == 0:  # the initial weights
                continue
            errors = self._compute_outputs(weights, sequences, monitored_rows) - labels[monitored_rows, 0]
            training_losses.append(training_loss)
            monitored_losses.append(float(np.mean(errors**2)))

        self.arrays |= weights
        self.facts["curves"] = {"train_loss": training_losses, "test_loss": monitored_losses}
        self.facts["epochs"] = {"price": trainer_config.epochs}
        actual = dataset.compute_forward_returns(window_ends, 1, train_range)[:, None]
        self.arrays["band"] = estimate_interval_widths(actual - self._predict_median(dataset, window_ends))

    def _predict_median(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return [rows, 1]: the predicted price as a log return from each row's close."""
        outputs = self._compute_outputs(self.arrays, self._build_sequences(dataset, self._build_matrix(dataset)), rows)
        scaler = Scaler.from_arrays(self.arrays)
        price = outputs.astype(float) / scaler.inverse_scale[-1] + scaler.offset[-1]
        if self._window_config.differences:
            price += dataset.panel.get_column(dataset.task_spec.target)[rows]
        return np.log(np.maximum(price / dataset.panel.close[rows], _MIN_PRICE_RATIO))[:, None]

    def quantiles(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return the predicted return with a constant interval, estimated from the training errors."""
        lower_width, upper_width = self.arrays["band"]
        return build_quantiles(self._predict_median(dataset, rows), lower_width, upper_width)
