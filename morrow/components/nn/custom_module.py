"""A user-supplied `torch.nn.Module`. It is built from its source code, so workers and the registry need no pickle.

The class is constructed as `Class(inputs, outputs)`, and maps [batch, steps, inputs] to [batch, steps, outputs].
"""

import inspect
import linecache
import sys
import threading
import types
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.nn.devices import get_shared_tensor
from morrow.components.nn.sequences import SequenceData, get_sequence_rows, scale_features
from morrow.components.nn.weights import Weights

# Stored weight names: that of the output scale, and the prefix of the custom module's weights.
OUTPUT_SCALE_KEY = "scale"
_MODULE_KEY = "own"

_INITIAL_OUTPUT_SCALE = 0.1
_INFERENCE_BATCH_SIZE = 512
_CAUSALITY_TOLERANCE = 1e-4
_global_generator_lock = threading.RLock()


class CustomModuleSpec(NamedTuple):
    """The source code and constructor arguments of a custom module, and the sequence length that it is trained on."""

    architecture: str  # the name of the class
    source: str
    input_size: int
    output_size: int
    sequence_length: int
    constructor_options: dict[str, Any]  # each is passed only if the constructor has a parameter of that name


@cache
def _load_module_class(source: str, class_name: str) -> type[nn.Module]:
    """Execute `source` as a Python module and return its class `class_name`."""
    module_name = f"morrow_custom_{zlib.crc32(source.encode()):x}"
    python_module = types.ModuleType(module_name)
    sys.modules[module_name] = python_module
    linecache.cache[module_name] = (len(source), None, source.splitlines(True), module_name)  # for tracebacks
    exec(compile(source, module_name, "exec"), vars(python_module))
    module_class = getattr(python_module, class_name, None)
    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise InvalidInputError(
            Message(
                "The recipe's module has no torch.nn.Module named {name}. Correct the class name in `module`.",
                name=class_name,
            )
        )
    return module_class


@contextmanager
def seed_global_generator(seed: int) -> Iterator[None]:
    """Lock and seed torch's global generator, from which custom modules draw, and restore its state afterward."""
    with _global_generator_lock, torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


class CustomNetwork(nn.Module):
    """Wraps a custom module in the interface of `networks`.

    A learned scale keeps the initial outputs small, because an output of 0 is the naive forecast.
    """

    def __init__(self, spec: CustomModuleSpec, data: SequenceData, label_steps: int, device: torch.device) -> None:
        super().__init__()
        module_class = _load_module_class(spec.source, spec.architecture)
        options = {
            name: value
            for name, value in spec.constructor_options.items()
            if name in inspect.signature(module_class).parameters
        }
        self.add_module(_MODULE_KEY, module_class(spec.input_size, spec.output_size, **options))
        self.register_parameter(OUTPUT_SCALE_KEY, nn.Parameter(torch.full([spec.output_size], _INITIAL_OUTPUT_SCALE)))
        offset, inverse_scale, clip_limit = data.scaler
        self._spec = spec
        self._label_steps = label_steps
        self._features = get_shared_tensor(data.features, device)
        self._offset = torch.as_tensor(offset, device=device)
        self._inverse_scale = torch.as_tensor(inverse_scale, device=device)
        self._clip_limit = clip_limit.item()
        self.to(device)

    def forward(self, row_indices: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        """Map `row_indices`, [batch, steps], to the outputs, [batch, label steps, outputs]."""
        inputs = scale_features(self._features[row_indices], self._offset, self._inverse_scale, self._clip_limit)
        if dropout_mask is not None:
            inputs = inputs * dropout_mask[:, None]
        return self.get_submodule(_MODULE_KEY)(inputs)[:, -self._label_steps :] * self.get_parameter(OUTPUT_SCALE_KEY)

    def get_trainable_parameters(self) -> list[Tensor]:
        """Return the parameters that require a gradient."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def export_state(self, flat_weights: np.ndarray) -> Weights:
        """Return a copy of the state dict in which `flat_weights` replaces the trainable parameters."""
        state = {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}
        start = 0
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                end = start + parameter.numel()
                state[name] = flat_weights[start:end].reshape(parameter.shape).copy()
                start = end
        return state

    @torch.no_grad()
    def validate_outputs(self) -> None:
        """Raise an error if the module's output has the wrong shape, or depends on later steps or other sequences.

        Each step is one day's forecast, so such a dependence would leak future data.
        """
        spec = self._spec
        module = self.get_submodule(_MODULE_KEY)
        unchanged_steps = spec.sequence_length // 2
        inputs = torch.randn(2, spec.sequence_length, spec.input_size, device=self._features.device)
        perturbed_inputs = torch.randn_like(inputs)
        perturbed_inputs[0, :unchanged_steps] = inputs[0, :unchanged_steps]
        self.eval()
        result = module(inputs)
        perturbed_result = module(perturbed_inputs)
        self.train()
        expected_shape = [2, spec.sequence_length, spec.output_size]
        if not isinstance(result, Tensor) or list(result.shape) != expected_shape:
            raise InvalidInputError(
                Message(
                    "{name} must map [batch, steps, inputs] to a tensor of [batch, steps, outputs]. "
                    "Expected {expected}, but it returned {received}.",
                    name=spec.architecture,
                    expected=expected_shape,
                    received=list(result.shape) if isinstance(result, Tensor) else type(result).__name__,
                )
            )
        max_change = (result - perturbed_result)[0, :unchanged_steps].abs().max()
        if max_change > _CAUSALITY_TOLERANCE * max(1, result.abs().max().item()):
            raise InvalidInputError(
                Message(
                    "{name} looks ahead: a step's output changes with later steps or other sequences. "
                    "Use only causal layers.",
                    name=spec.architecture,
                )
            )


@torch.no_grad()
def predict_outputs(
    spec: CustomModuleSpec, weights: Weights, data: SequenceData, start_rows: np.ndarray, burn_in_steps: int
) -> np.ndarray:
    """Compute `inference.predict_outputs` for a custom module, on the CPU, with the sequence length of its training."""
    torch.set_num_threads(1)
    output_steps = spec.sequence_length - burn_in_steps
    with seed_global_generator(0):
        network = CustomNetwork(spec, data, output_steps, torch.device("cpu")).eval()
    state = network.state_dict()
    network.load_state_dict({name: torch.tensor(weights[name]).reshape(state[name].shape) for name in state})
    row_indices = torch.from_numpy(
        get_sequence_rows(start_rows, np.arange(-burn_in_steps, output_steps), data.history_length)
    )
    return torch.cat([network(batch) for batch in row_indices.split(_INFERENCE_BATCH_SIZE)]).numpy()
