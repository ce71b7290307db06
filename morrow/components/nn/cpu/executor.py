"""The forward and backward pass of a network on numpy arrays."""

import numpy as np

from morrow.components.nn.cpu.layout import DROPOUT_SEED, SEQUENCE_COUNT, KernelArguments, compute_layout
from morrow.components.nn.cpu.vector import LANES
from morrow.components.nn.cpu.worker_pool import BACKWARD, FORWARD, PACK, UNPACK, WorkerPool
from morrow.components.nn.sequences import SequenceData
from morrow.components.nn.weights import NetworkSpec

_CACHE_LINE_BYTES = 64
_FLOAT_BYTES = 4


def _allocate_aligned_zeros(count: int) -> np.ndarray:
    """Return at least `count` float32 zeros that start at a cache line, so that no vector spans two lines."""
    buffer = np.zeros(count + _CACHE_LINE_BYTES // _FLOAT_BYTES, np.float32)
    return buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES // _FLOAT_BYTES :]


def _get_read_only_bytes(array: np.ndarray) -> np.ndarray:
    """Return a byte view. It is always read-only, because numba would compile again for a writable array."""
    view = array.ravel().view(np.uint8)
    view.flags.writeable = False
    return view


class KernelExecutor:
    """Runs the kernels on batches of up to `batch_size` sequences.

    All memory is allocated once, because page faults are slow. `flat_weights` may be updated in place between steps.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        flat_weights: np.ndarray,
        data: SequenceData,
        batch_size: int,
        burn_in_steps: int,
        label_steps: int,
        is_training: bool = True,
    ) -> None:
        features = np.ascontiguousarray(data.features)
        expected_shape = (len(data.history_length), spec.input_size)
        if features.dtype not in (np.float16, np.float32) or features.shape != expected_shape:
            raise ValueError(
                f"features must be float16 or float32 with shape {expected_shape}; "
                f"received {features.dtype} with shape {features.shape}."
            )
        layout, matrices = compute_layout(spec, batch_size, burn_in_steps + label_steps, label_steps, is_training)
        buffer = _allocate_aligned_zeros(layout.buffer_size)

        def get_view(offset: int, *shape: int) -> np.ndarray:
            return buffer[offset : offset + np.prod(shape)].reshape(shape)

        self.flat_weights = get_view(layout.weights_offset, len(flat_weights))
        self.flat_weights[:] = flat_weights
        self._gradient = get_view(layout.gradient_offset, len(flat_weights) if is_training else 0)
        self._dropout_mask = get_view(layout.dropout_mask_offset, batch_size, spec.input_size)
        self._dropout_mask[:] = 1
        self._outputs = get_view(layout.outputs_offset, batch_size, label_steps, spec.output_size)
        center, inverse_scale, clip_limit = data.scaler
        get_view(layout.feature_center_offset, spec.input_size)[:] = center
        get_view(layout.feature_scale_offset, spec.input_size)[:] = inverse_scale
        self._row_indices = np.zeros((batch_size, layout.step_count), np.int64)
        self._batch_state = np.zeros(2, np.int64)
        padded_tail = np.append(features[-LANES:], np.zeros(LANES, features.dtype))
        arguments = KernelArguments(
            layout=layout,
            matrices=matrices,
            buffer=buffer,
            feature_bytes=_get_read_only_bytes(features),
            feature_tail_bytes=_get_read_only_bytes(padded_tail),
            feature_itemsize=features.itemsize,
            clip_limit=clip_limit.item(),
            row_indices=self._row_indices,
            batch_state=self._batch_state,
        )
        self._pool = WorkerPool(arguments)

    def forward(self, row_indices: np.ndarray, dropout_mask: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
        """Return the outputs, [batch, label steps, outputs], for `row_indices` into the features, [batch, steps].

        `dropout_mask`, [batch, features], multiplies the inputs. `seed` determines the dropout between layers.
        """
        sequence_count = len(row_indices)
        self._row_indices[:sequence_count] = row_indices
        self._batch_state[SEQUENCE_COUNT] = sequence_count
        self._batch_state[DROPOUT_SEED] = seed
        if dropout_mask is not None:
            self._dropout_mask[:sequence_count] = dropout_mask
        self._pool.run_phases(PACK, FORWARD)
        return self._outputs[:sequence_count].copy()

    def backward(self, output_gradient: np.ndarray) -> np.ndarray:
        """Return the gradient of the flat weights for the last forward pass. The next call overwrites the array."""
        self._outputs[: len(output_gradient)] = output_gradient
        self._pool.run_phases(BACKWARD, UNPACK)
        return self._gradient
