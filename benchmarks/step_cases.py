"""Network shapes and unbounded training loops for morrow and the baseline libraries.

Each `next` on a loop runs `step_count` optimizer steps and blocks until they finish. Each `build_*_model` function
returns a module and a function that runs its forward pass on one fixed batch.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from morrow.components.nn.losses import build_pinball_loss, compute_squared_loss
from morrow.components.nn.sequences import SequenceData
from morrow.components.nn.trainer import TrainerConfig, train_network
from morrow.components.nn.weights import GATE_COUNTS, NetworkSpec

LIGHTNING_OPTIONS = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
LEARNING_RATE = 1e-3
ROW_COUNT = 200_000


class StepCase(NamedTuple):
    """The shapes of a network and its batch.

    With `head_size` > 0, morrow trains it like a pooled model: four outputs, float16 features, input dropout and weight
    averaging.
    """

    cell: str
    input_size: int
    hidden_size: int
    layer_count: int
    batch_size: int
    sequence_length: int
    label_steps: int = 1
    head_size: int = 0
    uses_pinball_loss: bool = False

    def __str__(self):
        head = f", head {self.head_size}" if self.head_size else ""
        return (
            f"{self.cell:4} {self.input_size} features, {self.layer_count} x {self.hidden_size}{head}, "
            f"{self.batch_size} x {self.sequence_length} days"
        )

    @property
    def output_size(self):
        return 4 if self.head_size else 1

    @property
    def flop_count(self):
        """The floating-point operations of the matrix products in one forward and backward pass."""
        gate_size = GATE_COUNTS[self.cell] * self.hidden_size
        recurrent_products = gate_size * (2 * self.input_size + 3 * self.hidden_size * (2 * self.layer_count - 1))
        head_products = self.head_size * (2 * self.input_size + 3 * self.hidden_size)
        return 2 * self.batch_size * (self.sequence_length * recurrent_products + self.label_steps * head_products)


def start_morrow_steps(case, step_count, device):
    """Return morrow's training loop on random data, already initialized. One epoch has `step_count` steps."""
    dtype = np.float16 if case.head_size else np.float32
    features = np.random.default_rng(0).normal(size=(ROW_COUNT, case.input_size)).astype(dtype)
    scaler = (np.zeros(case.input_size, np.float32), np.ones(case.input_size, np.float32), np.full(1, 5, np.float32))
    data = SequenceData(features, history_length=np.arange(ROW_COUNT), scaler=scaler)
    config = TrainerConfig(
        epochs=10**9,
        sequences_per_epoch=step_count * case.batch_size,
        batch_size=case.batch_size,
        burn_in_steps=case.sequence_length - case.label_steps,
        label_steps=case.label_steps,
        learning_rate=LEARNING_RATE,
    )
    if case.head_size:
        config = config._replace(input_dropout=(0.1,) * case.input_size, averaging_epochs=3)
    spec = NetworkSpec(
        architecture=case.cell,
        input_size=case.input_size,
        hidden_size=case.hidden_size,
        layer_count=case.layer_count,
        dropout=0,
        head_size=case.head_size,
        output_size=case.output_size,
        zero_init_output=False,
    )
    if case.uses_pinball_loss:
        label_count = 1
        compute_loss = build_pinball_loss(tail_probability=0.05, interval_widths=np.ones((2, 1), np.float32))
    else:
        label_count = case.output_size
        compute_loss = compute_squared_loss
    labels = np.roll(features[:, :label_count], 1, axis=0).astype(np.float32)
    end_rows = np.arange(case.sequence_length, ROW_COUNT)
    steps = train_network(spec, data, labels, end_rows, compute_loss, config, seed=[0], device_name=device)
    next(steps)  # the first item is the initial weights
    return steps


def build_torch_model(case, device):
    """Build the network from torch.nn modules."""
    recurrent = getattr(nn, case.cell.upper())(case.input_size, case.hidden_size, case.layer_count, batch_first=True)
    output_layer = nn.Linear(case.head_size or case.hidden_size, case.output_size)
    modules = nn.ModuleDict({"recurrent": recurrent, "output": output_layer})
    if case.head_size:
        modules["head"] = nn.Linear(case.hidden_size + case.input_size, case.head_size)
    batch = torch.randn(case.batch_size, case.sequence_length, case.input_size, device=device)

    def forward():
        states = recurrent(batch)[0][:, -case.label_steps :]
        if case.head_size:
            states = modules["head"](torch.cat([states, batch[:, -case.label_steps :]], 2)).relu()
        return output_layer(states)

    return modules.to(device), forward


def build_darts_model(case, _device):
    """Build the module of darts' `BlockRNNModel`, on the CPU."""
    from darts import TimeSeries
    from darts.models import BlockRNNModel

    model = BlockRNNModel(
        case.sequence_length,
        1,
        model=case.cell.upper(),
        hidden_dim=case.hidden_size,
        n_rnn_layers=case.layer_count,
        n_epochs=1,
        pl_trainer_kwargs=LIGHTNING_OPTIONS,
    )
    # darts creates the module in `fit`. A hook captures one of its input objects as the template of the batch.
    values = np.random.default_rng(0).normal(size=(case.sequence_length + 2, case.input_size)).astype(np.float32)
    model.fit(TimeSeries.from_values(values[:, :1]), past_covariates=TimeSeries.from_values(values[:, 1:]))
    module = model.model
    captured_inputs = []
    with module.register_forward_pre_hook(lambda _, arguments: captured_inputs.append(arguments[0])):
        model.predict(1)
    batch = dataclasses.replace(
        captured_inputs[0],
        past_target=torch.randn(case.batch_size, case.sequence_length, 1),
        past_covariates=torch.randn(case.batch_size, case.sequence_length, case.input_size - 1),
    )
    return module.train(), lambda: module(batch).prediction


def build_neuralforecast_model(case, _device):
    """Build neuralforecast's RNN, LSTM or GRU module, on the CPU."""
    from neuralforecast import models

    module = getattr(models, case.cell.upper())(
        1,
        case.sequence_length,
        encoder_n_layers=case.layer_count,
        encoder_hidden_size=case.hidden_size,
        hist_exog_list=[f"x{index}" for index in range(case.input_size - 1)],
        decoder_layers=1,
    )
    batch = {
        "insample_y": torch.randn(case.batch_size, case.sequence_length, 1),
        "hist_exog": torch.randn(case.batch_size, case.sequence_length, case.input_size - 1),
        "futr_exog": None,
        "stat_exog": None,
    }
    return module, lambda: module(batch)


def iterate_baseline_steps(step_count, module, forward):
    """Train `module` with Adam and the mean squared error, and yield the loss after every `step_count` steps."""
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE)
    target = torch.randn_like(forward())
    while True:
        for _ in range(step_count):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(forward(), target)
            loss.backward()
            optimizer.step()
        yield loss.item()
