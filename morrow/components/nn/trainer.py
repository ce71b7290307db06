"""The training loop of all networks. It yields after each epoch, so that its caller validates and stops early."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.nn import devices
from morrow.components.nn.backends import Backend, BackendOptions, create_backend
from morrow.components.nn.cpu.worker_pool import register_training
from morrow.components.nn.custom_module import CustomModuleSpec, seed_global_generator
from morrow.components.nn.losses import LossFunction
from morrow.components.nn.sequences import SequenceData, get_sequence_rows
from morrow.components.nn.weights import NetworkSpec, Weights

_AVERAGING_INTERVAL_STEPS = 4
_MAX_ROWS_PER_GATHER = 2**17  # many batches are gathered together, because a small torch call costs as much as a large


class TrainerConfig(NamedTuple):
    """The settings of the training loop."""

    epochs: int
    sequences_per_epoch: int
    batch_size: int
    burn_in_steps: int
    label_steps: int  # steps of each sequence after the burn-in
    learning_rate: float
    weight_decay: float = 0.0
    input_dropout: tuple[float, ...] = ()  # one rate for each feature
    averaging_epochs: float = 0.0  # time constant of the yielded moving average of the weights; 0 disables it
    initial_weights: Weights | None = None  # None for random initialization


class _Batch(NamedTuple):
    labels: Tensor  # [batch, label steps, labels], with 0 for a missing label
    label_mask: Tensor  # 1 where the label is observed
    row_indices: Tensor  # [batch, steps]
    dropout_mask: Tensor | None = None  # [batch, features]; a feature is dropped for the whole sequence


class _BatchLoader:
    """Builds batches on the device of `generator`."""

    def __init__(
        self, history_length: np.ndarray, labels: np.ndarray, config: TrainerConfig, generator: torch.Generator
    ) -> None:
        device = generator.device
        self._config = config
        self._generator = generator
        self._history_length = torch.as_tensor(history_length, device=device)
        self._labels = torch.as_tensor(labels, device=device)
        self._offsets = torch.arange(1 - config.burn_in_steps - config.label_steps, 1, device=device)
        self._dropout_rates = torch.tensor(config.input_dropout, device=device)

    def iterate_batches(self, end_rows: np.ndarray) -> Iterator[_Batch]:
        """Yield, in order, the batches of the sequences that end at `end_rows`."""
        config = self._config
        device = self._generator.device
        batches_per_gather = max(1, _MAX_ROWS_PER_GATHER // (config.batch_size * len(self._offsets)))
        for gather_rows in torch.from_numpy(end_rows).to(device).split(config.batch_size * batches_per_gather):
            sequence_count = len(gather_rows)
            row_indices = get_sequence_rows(gather_rows, self._offsets, self._history_length)
            labels = self._labels.index_select(0, row_indices[:, config.burn_in_steps :].flatten())
            labels = labels.view(sequence_count, config.label_steps, -1)
            tensors = [labels.nan_to_num(), (labels == labels).float(), row_indices]  # NaN differs from itself
            if any(config.input_dropout):
                uniform = torch.rand(sequence_count, len(self._dropout_rates), generator=self._generator, device=device)
                tensors.append(uniform.ge_(self._dropout_rates).div_(1 - self._dropout_rates))
            for batch_tensors in zip(*(tensor.split(config.batch_size) for tensor in tensors)):
                yield _Batch(*batch_tensors)


def _run_step(backend: Backend, compute_loss: LossFunction, batch: _Batch) -> Tensor:
    """Update the weights on one batch and return its loss, detached."""
    outputs = backend.network.forward(batch.row_indices, batch.dropout_mask)
    loss = compute_loss(outputs, batch.labels, batch.label_mask)
    backend.optimizer.step(loss)
    return loss.detach()


def train_network(
    spec: NetworkSpec | CustomModuleSpec,
    data: SequenceData,
    labels: np.ndarray,
    end_rows: np.ndarray,
    compute_loss: LossFunction,
    config: TrainerConfig,
    seed: list[int],
    device_name: str,
) -> Generator[tuple[float, Weights], None, None]:
    """Yield NaN with the initial weights, and then the mean training loss and the weights after each epoch.

    `labels` is [rows, labels], with NaN for a missing label. Each epoch samples its sequences' last rows from
    `end_rows`.
    """
    device = devices.select_device(device_name)
    generator = np.random.default_rng(seed)
    global_seed: AbstractContextManager[None] = nullcontext()
    if isinstance(spec, CustomModuleSpec):
        global_seed = seed_global_generator(int(generator.integers(2**63)))
    options = BackendOptions(
        device=device,
        max_batch_size=min(config.batch_size, config.sequences_per_epoch),
        burn_in_steps=config.burn_in_steps,
        label_steps=config.label_steps,
        learning_rate=config.learning_rate,
        weight_decay=config.weight_decay,
        initial_weights=config.initial_weights,
    )
    with global_seed, devices.use_device(device), register_training():
        backend = create_backend(spec, data, options, generator)
        loader = _BatchLoader(data.history_length, labels, config, backend.torch_generator)
        loss_sum = torch.zeros((), device=device)
        averaged_weights = backend.optimizer.get_flat_weights().clone()
        steps_per_epoch = -(-config.sequences_per_epoch // config.batch_size)
        step_count = 0

        yield float("nan"), backend.export_weights(backend.initial_flat_weights)
        for _ in range(config.epochs):
            loss_sum.zero_()
            sampled_rows = generator.choice(
                end_rows, config.sequences_per_epoch, replace=config.sequences_per_epoch > len(end_rows)
            )
            for batch in loader.iterate_batches(sampled_rows):
                loss_sum.add_(_run_step(backend, compute_loss, batch))
                step_count += 1
                if config.averaging_epochs and step_count % _AVERAGING_INTERVAL_STEPS == 0:
                    window_steps = min(step_count / 2, config.averaging_epochs * steps_per_epoch)
                    update_rate = min(1, _AVERAGING_INTERVAL_STEPS / window_steps)
                    averaged_weights.lerp_(backend.optimizer.get_flat_weights(), update_rate)
            mean_loss = loss_sum.item() / steps_per_epoch
            if not np.isfinite(mean_loss):
                raise MorrowError(
                    Message(
                        "Training the {name} diverged with learning_rate={learning_rate}. "
                        "Lower the recipe's learning_rate.",
                        name=spec.architecture,
                        learning_rate=config.learning_rate,
                    )
                )
            flat_weights = averaged_weights if config.averaging_epochs else backend.optimizer.get_flat_weights()
            yield mean_loss, backend.export_weights(flat_weights.cpu().numpy())
