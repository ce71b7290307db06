"""The training loop on each device."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import torch

from morrow.components.domain.errors import MorrowError
from morrow.components.nn import inference, losses, trainer
from morrow.components.nn.networks import predict_outputs_on_device
from morrow.components.nn.sequences import SequenceData
from morrow.components.nn.weights import NetworkSpec, Weights

ARCHITECTURES = ["rnn", "lstm", "gru"]
SPEC = NetworkSpec(
    "gru", input_size=3, hidden_size=12, layer_count=2, dropout=0, head_size=8, output_size=1, zero_init_output=False
)
CONFIG = trainer.TrainerConfig(
    epochs=12,
    sequences_per_epoch=500,
    batch_size=32,
    burn_in_steps=4,
    label_steps=6,
    learning_rate=0.01,
    averaging_epochs=1,
)
FEATURES = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
SCALER = (np.zeros(3, np.float32), np.ones(3, np.float32), np.full(1, 5, np.float32))
DATA = SequenceData(FEATURES, np.arange(2000, dtype=np.int32), SCALER)
LABELS = np.roll(FEATURES[:, :1], 2, axis=0)  # a lagged feature, which only the hidden state can provide
END_ROWS = np.arange(20, 2000)
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
parametrize_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])


class Epoch(NamedTuple):
    loss: float
    weights: Weights


def train_epochs(device, spec=SPEC, config=CONFIG, labels=LABELS, seed=0) -> list[Epoch]:
    """Return the result of each epoch, without the initial weights."""
    results = trainer.train_network(spec, DATA, labels, END_ROWS, losses.compute_squared_loss, config, [seed], device)
    return [Epoch(*result) for result in results][1:]


def train_with_dropout(device, architecture, seed=0) -> list[Epoch]:
    config = CONFIG._replace(epochs=4, input_dropout=(0, 0.2, 0.5))
    return train_epochs(device, SPEC._replace(architecture=architecture, dropout=0.2), config, seed=seed)


@parametrize_devices
def test_weights_trained_on_any_device_predict_on_the_cpu(device):
    labels = np.where(FEATURES[:, 1:2] > 0.5, np.nan, LABELS)  # about a third are missing
    rows = np.arange(100, 400)
    weights = train_epochs(device, labels=labels)[-1].weights
    predictions = inference.predict_outputs("gru", weights, DATA, rows, 6, 1)
    assert np.mean((predictions.ravel() - LABELS[rows, 0]) ** 2) < 0.05


@parametrize_devices
def test_concurrent_trainings_equal_sequential_trainings(device):
    expected = [train_with_dropout(device, architecture) for architecture in ARCHITECTURES]
    with ThreadPoolExecutor(6) as pool:
        actual = list(pool.map(train_with_dropout, [device] * 6, ARCHITECTURES * 2))
    np.testing.assert_equal(actual, expected * 2)


@parametrize_devices
def test_different_seeds_give_different_losses(device):
    assert train_with_dropout(device, "rnn", seed=1)[0].loss != train_with_dropout(device, "rnn", seed=0)[0].loss


@parametrize_devices
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_torch_inference_matches_the_kernels(device, architecture):
    weights = train_with_dropout("cpu", architecture)[-1].weights
    arguments = (architecture, weights, DATA, np.arange(0, 2000, 7), 4, 9)
    tolerance = 1e-5 if device == "cpu" else 5e-3
    np.testing.assert_allclose(
        predict_outputs_on_device(device, *arguments), inference.predict_outputs(*arguments), atol=tolerance
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_epoch_reads_nothing_from_the_device_before_its_last_step(architecture, monkeypatch):
    """Tensors on torch's `meta` device have no values: reading one, or combining it with a CPU tensor, raises."""

    class MetaGenerator(torch.Generator):
        device = torch.device("meta")

        def __new__(cls, device):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", MetaGenerator)
    spec = SPEC._replace(architecture=architecture, dropout=0.2, output_size=4)
    config = CONFIG._replace(sequences_per_epoch=130, input_dropout=(0, 0.2, 0.5))  # five batches
    compute_loss = losses.build_pinball_loss(0.05, np.ones((2, 1), np.float32))
    with pytest.raises(RuntimeError, match="cannot be called on meta") as error_info:
        list(trainer.train_network(spec, DATA, LABELS, END_ROWS, compute_loss, config, [0], "meta"))
    trainer_frame = next(frame for frame in error_info.traceback if frame.name == trainer.train_network.__name__)
    assert trainer_frame.locals["step_count"] == 5


@requires_gpu
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gpu_losses_match_cpu_losses(architecture):
    spec = SPEC._replace(architecture=architecture)
    cpu_losses = [epoch.loss for epoch in train_epochs("cpu", spec)[:3]]
    gpu_losses = [epoch.loss for epoch in train_epochs("cuda", spec)[:3]]
    assert gpu_losses == pytest.approx(cpu_losses, rel=0.02)


@parametrize_devices
def test_divergence_raises_an_error(device):
    with pytest.raises(MorrowError, match="diverged"):
        train_epochs(device, labels=LABELS * 1e30)


@requires_gpu
def test_out_of_memory_error_names_a_remedy_and_leaves_the_gpu_usable():
    config = CONFIG._replace(sequences_per_epoch=65536, batch_size=65536, burn_in_steps=1000)
    with pytest.raises(MorrowError, match="Lower `batch`"):
        train_epochs("cuda", SPEC._replace(hidden_size=2048), config)
    assert np.isfinite(train_with_dropout("cuda", "gru")[-1].loss)
