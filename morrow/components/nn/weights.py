"""A network's architecture, and its weights in two forms: by name for storage, and as one flat array for training.

The weight names are part of the stored model format. `mix_*` is the head's hidden layer and `out_*` its output layer.
"""

from math import prod
from typing import NamedTuple

import numpy as np

Weights = dict[str, np.ndarray]
GATE_COUNTS = {"rnn": 1, "lstm": 4, "gru": 3}


class NetworkSpec(NamedTuple):
    """Recurrent layers and a head. The head is linear, or has a hidden layer that also receives each step's inputs."""

    architecture: str  # rnn, lstm or gru
    input_size: int
    hidden_size: int
    layer_count: int
    dropout: float  # between recurrent layers
    head_size: int  # hidden units of the head; 0 for a linear head
    output_size: int
    zero_init_output: bool = True  # an output of 0 is the naive forecast

    @classmethod
    def from_weights(cls, architecture: str, weights: Weights) -> "NetworkSpec":
        """Infer the sizes from stored weights. The dropout rate is not stored, and is set to 0."""
        return NetworkSpec(
            architecture=architecture,
            input_size=weights["weight_ih_l0"].shape[1],
            hidden_size=weights["weight_hh_l0"].shape[1],
            layer_count=sum(name.startswith("weight_ih") for name in weights),
            dropout=0,
            head_size=len(weights.get("mix_bias", ())),
            output_size=len(weights["out_bias"]),
        )


def get_parameter_shapes(spec: NetworkSpec) -> dict[str, tuple[int, ...]]:
    """Return the shapes by name, in the order and orientation of torch.nn's parameters: a matrix is [out, in]."""
    gate_size = GATE_COUNTS[spec.architecture] * spec.hidden_size
    shapes: dict[str, tuple[int, ...]] = {}
    for layer in range(spec.layer_count):
        shapes[f"weight_ih_l{layer}"] = (gate_size, spec.hidden_size if layer else spec.input_size)
        shapes[f"weight_hh_l{layer}"] = (gate_size, spec.hidden_size)
        shapes[f"bias_ih_l{layer}"] = (gate_size,)
        shapes[f"bias_hh_l{layer}"] = (gate_size,)
    if spec.head_size:
        shapes["mix_input"] = (spec.head_size, spec.input_size)
        shapes["mix_bias"] = (spec.head_size,)
        shapes["mix_state"] = (spec.head_size, spec.hidden_size)
    shapes["out_weight"] = (spec.output_size, spec.head_size or spec.hidden_size)
    shapes["out_bias"] = (spec.output_size,)
    return shapes


def count_parameters(spec: NetworkSpec) -> int:
    """Return the length of the flat weights."""
    return sum(map(prod, get_parameter_shapes(spec).values()))


def initialize_weights(spec: NetworkSpec, generator: np.random.Generator) -> np.ndarray:
    """Draw flat weights from torch's default uniform ranges.

    torch's global generator is not used, because models train concurrently in threads.
    """
    parts = []
    for name, shape in get_parameter_shapes(spec).items():
        fan_in = spec.hidden_size + spec.input_size if name.startswith("mix") else spec.hidden_size
        limit = 0.0 if spec.zero_init_output and name.startswith("out") else fan_in**-0.5
        parts.append(generator.uniform(-limit, limit, prod(shape)))
    return np.concatenate(parts, dtype=np.float32)


def _transpose_head_weight(name: str, weight: np.ndarray) -> np.ndarray:
    """Convert between torch's [out, in] and the stored [in, out] of the head's matrices. Others are unchanged."""
    return weight.T if name.startswith(("mix", "out")) else weight


def unflatten_weights(spec: NetworkSpec, flat_weights: np.ndarray) -> Weights:
    """Return copies of the weights by name, in the stored orientation."""
    weights = {}
    start = 0
    for name, shape in get_parameter_shapes(spec).items():
        end = start + prod(shape)
        weights[name] = _transpose_head_weight(name, flat_weights[start:end].reshape(shape)).copy()
        start = end
    return weights


def flatten_weights(spec: NetworkSpec, weights: Weights) -> np.ndarray:
    """Invert `unflatten_weights`."""
    parts = [_transpose_head_weight(name, weights[name]) for name in get_parameter_shapes(spec)]
    return np.concatenate(parts, axis=None)
