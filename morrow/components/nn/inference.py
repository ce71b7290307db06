"""Inference from stored weights with the CPU kernels. It does not import torch."""

import numpy as np

from morrow.components.nn.cpu.executor import KernelExecutor
from morrow.components.nn.sequences import SequenceData, get_sequence_rows
from morrow.components.nn.weights import NetworkSpec, Weights, flatten_weights

_MAX_BATCH_SIZE = 2048


def predict_outputs(
    architecture: str,
    weights: Weights,
    data: SequenceData,
    start_rows: np.ndarray,
    burn_in_steps: int,
    output_steps: int,
) -> np.ndarray:
    """Return the network's outputs, [start rows, output_steps, outputs].

    Each sequence reads `burn_in_steps` rows before its start row, and has one output for each row from there on.
    """
    spec = NetworkSpec.from_weights(architecture, weights)
    batch_size = max(1, min(len(start_rows), _MAX_BATCH_SIZE))
    executor = KernelExecutor(
        spec, flatten_weights(spec, weights), data, batch_size, burn_in_steps, output_steps, is_training=False
    )
    offsets = np.arange(-burn_in_steps, output_steps)
    result = np.empty((len(start_rows), output_steps, spec.output_size), np.float32)
    for start in range(0, len(start_rows), batch_size):
        batch = slice(start, start + batch_size)
        result[batch] = executor.forward(get_sequence_rows(start_rows[batch], offsets, data.history_length))
    return result
