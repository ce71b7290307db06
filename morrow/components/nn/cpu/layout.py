"""The kernels' memory layout. It depends on the network and the batch size, never on the number of threads."""

from math import prod
from typing import NamedTuple

import numpy as np

from morrow.components.nn.cpu.vector import LANES, TILE_ROWS
from morrow.components.nn.weights import GATE_COUNTS, NetworkSpec, count_parameters, get_parameter_shapes

RNN, LSTM, GRU = range(3)
_CELL_CODES = {"rnn": RNN, "lstm": LSTM, "gru": GRU}
_MAX_GROUPS = 16
_MAX_CHUNK_SIZE = 32  # each time step reads the weights once per chunk
_BLOCK_ROWS = 128  # rows that one weight-gradient product sums over, so that its operands stay in the L1 cache
_WEIGHTS_PER_PACK_TASK = 16_000
_CACHE_ALIASING_STRIDE = 128  # floats, or 512 bytes

# `KernelArguments.matrices` has each layer's input and state matrix, and then these. The first two need a hidden head.
HEAD_INPUT_MATRIX = -3
HEAD_STATE_MATRIX = -2
OUTPUT_MATRIX = -1
# Indices into `KernelArguments.batch_state`.
SEQUENCE_COUNT = 0
DROPOUT_SEED = 1


class MatrixLayout(NamedTuple):
    """The sizes and offsets of one weight matrix. The kernels receive it as a numpy record with the same fields."""

    output_size: int
    input_size: int
    output_stride: int
    input_stride: int
    # Within the flat weights and their gradient.
    weight_offset: int
    bias_offset: int
    bias_count: int  # consecutive bias vectors. Two are summed, so that the next matrix needs none.
    # Within the buffer.
    forward_offset: int  # packed as [strips of outputs, inputs, LANES]
    backward_offset: int  # packed as [strips of inputs, outputs, LANES]
    packed_bias_offset: int
    # Within a group's gradient sums.
    gradient_offset: int  # [inputs, output_stride]
    bias_gradient_offset: int


_MATRIX_DTYPE = np.dtype([(field, np.int64) for field in MatrixLayout._fields])


class Layout(NamedTuple):
    """Sizes and offsets, in floats.

    The batch is split into chunks of `chunk_size` sequences. Each chunk has a tape: the activations that the backward
    pass needs, as [steps, chunk_size, units]. A group is the chunks of one task; it has its own scratch space and
    gradient sums.
    """

    cell_code: int
    layer_count: int
    hidden_size: int
    has_hidden_head: bool
    dropout: float
    is_training: bool  # in inference, the chunks of a group share one tape
    step_count: int
    label_steps: int  # the last steps, which have outputs
    chunk_size: int
    group_count: int
    pack_task_count: int
    block_steps: int  # steps that one matrix product covers, where they are independent
    hidden_stride: int
    gate_stride: int
    # Within a layer's tape, which starts with its hidden states.
    gates_offset: int
    cell_states_offset: int
    dropout_output_offset: int
    layer_tape_size: int
    # Within a chunk's tape, after the layers' tapes and the inputs.
    head_hidden_offset: int
    head_output_offset: int
    chunk_tape_size: int
    group_scratch_size: int
    group_gradient_size: int
    # Within the buffer.
    weights_offset: int
    gradient_offset: int
    zeros_offset: int
    feature_center_offset: int
    feature_scale_offset: int
    dropout_mask_offset: int
    outputs_offset: int  # holds the outputs' gradient during the backward pass
    tapes_offset: int
    scratch_offset: int
    group_gradients_offset: int
    buffer_size: int


class KernelArguments(NamedTuple):
    """All that the kernels read and write. The arrays are updated in place, because workers keep them between steps."""

    layout: Layout
    matrices: np.ndarray  # of `MatrixLayout` records
    buffer: np.ndarray
    feature_bytes: np.ndarray  # [rows, features] as bytes
    feature_tail_bytes: np.ndarray  # a copy of the last rows, padded so that a whole vector can be read
    feature_itemsize: int  # 2 or 4
    clip_limit: float
    row_indices: np.ndarray  # [batch, steps], into the features
    batch_state: np.ndarray  # see SEQUENCE_COUNT and DROPOUT_SEED


def _round_up(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple


def _compute_stride(size: int) -> int:
    """Round `size` up to whole vectors, avoiding multiples of 512 bytes: such rows map to the same few cache sets."""
    stride = _round_up(size)
    return stride + LANES if stride % _CACHE_ALIASING_STRIDE == 0 else stride


class _Allocator:
    """Assigns consecutive vector-aligned offsets."""

    def __init__(self) -> None:
        self.total_size = 0

    def allocate_floats(self, count: int) -> int:
        """Reserve `count` floats and return their offset."""
        offset = self.total_size
        self.total_size += _round_up(count)
        return offset


def _get_matrix_biases(spec: NetworkSpec) -> dict[str, tuple[str, int]]:
    """Return, by matrix name, the name of its first bias vector and the number of bias vectors that it adds."""
    biases = {"mix_input": ("mix_bias", 1), "out_weight": ("out_bias", 1)}
    # The GRU's reset gate multiplies the state's bias, so its two biases cannot be summed.
    is_gru = spec.architecture == "gru"
    for layer in range(spec.layer_count):
        biases[f"weight_ih_l{layer}"] = (f"bias_ih_l{layer}", 1 if is_gru else 2)
        biases[f"weight_hh_l{layer}"] = (f"bias_hh_l{layer}", 1 if is_gru else 0)
    return biases


def _allocate_matrices(
    spec: NetworkSpec, gate_stride: int, buffer: _Allocator, group_gradients: _Allocator
) -> np.ndarray:
    """Reserve each matrix's packed copies and gradient sums, and return the `MatrixLayout` records."""
    shapes = get_parameter_shapes(spec)
    offsets = dict(zip(shapes, np.cumsum([0, *map(prod, shapes.values())])))
    biases = _get_matrix_biases(spec)
    matrices = []
    for name, shape in shapes.items():
        if len(shape) != 2:
            continue
        output_size, input_size = shape
        output_stride = gate_stride if name.startswith("weight") else _compute_stride(output_size)
        bias_name, bias_count = biases.get(name, (name, 0))
        packed_size = _round_up(output_size) * _round_up(input_size)
        matrix = MatrixLayout(
            output_size=output_size,
            input_size=input_size,
            output_stride=output_stride,
            input_stride=_compute_stride(input_size),
            weight_offset=offsets[name],
            bias_offset=offsets[bias_name],
            bias_count=bias_count,
            forward_offset=buffer.allocate_floats(packed_size),
            backward_offset=buffer.allocate_floats(packed_size),
            packed_bias_offset=buffer.allocate_floats(output_size),
            gradient_offset=group_gradients.allocate_floats(_round_up(input_size) * output_stride),
            bias_gradient_offset=group_gradients.allocate_floats(output_size),
        )
        matrices.append(tuple(matrix))
    return np.array(matrices, _MATRIX_DTYPE)


def compute_layout(
    spec: NetworkSpec, batch_size: int, step_count: int, label_steps: int, is_training: bool
) -> tuple[Layout, np.ndarray]:
    """Return the layout for batches of up to `batch_size` sequences, and its `MatrixLayout` records."""
    parameter_count = count_parameters(spec)
    chunk_size = min(_MAX_CHUNK_SIZE, _round_up(-(-batch_size // 2), TILE_ROWS))
    chunk_count = -(-batch_size // chunk_size)
    group_count = min(chunk_count, _MAX_GROUPS)
    block_steps = _BLOCK_ROWS // chunk_size
    dropout = spec.dropout if is_training else 0

    hidden_stride = _compute_stride(spec.hidden_size)
    head_stride = _compute_stride(spec.head_size) if spec.head_size else 0
    # The last gate is rounded up so that its last vector fits.
    gate_stride = _compute_stride((GATE_COUNTS[spec.architecture] - 1) * spec.hidden_size + _round_up(spec.hidden_size))
    state_step_size = chunk_size * hidden_stride
    gate_step_size = chunk_size * gate_stride
    states_size = (step_count + 1) * state_step_size
    head_hidden_size = label_steps * chunk_size * head_stride

    has_gates = spec.architecture != "rnn"
    gate_steps = step_count if is_training else block_steps
    layer_tape = _Allocator()
    layer_tape.allocate_floats(states_size)
    gates_offset = layer_tape.allocate_floats(gate_steps * gate_step_size if has_gates else 0)
    cell_states_offset = layer_tape.allocate_floats(states_size if has_gates else 0)
    dropout_output_offset = layer_tape.allocate_floats(states_size if dropout else 0)

    chunk_tape = _Allocator()
    chunk_tape.allocate_floats(spec.layer_count * layer_tape.total_size)
    chunk_tape.allocate_floats(step_count * chunk_size * _compute_stride(spec.input_size))
    head_hidden_offset = chunk_tape.allocate_floats(head_hidden_size)
    head_output_offset = chunk_tape.allocate_floats(label_steps * chunk_size * _compute_stride(spec.output_size))

    scratch_size = gate_step_size
    if is_training:
        scratch_size = states_size + 2 * state_step_size + max(2 * block_steps * gate_step_size, head_hidden_size)
    tape_count = chunk_count if is_training else group_count

    buffer = _Allocator()
    group_gradients = _Allocator()
    matrices = _allocate_matrices(spec, gate_stride, buffer, group_gradients)
    layout = Layout(
        cell_code=_CELL_CODES[spec.architecture],
        layer_count=spec.layer_count,
        hidden_size=spec.hidden_size,
        has_hidden_head=spec.head_size > 0,
        dropout=float(dropout),
        is_training=is_training,
        step_count=step_count,
        label_steps=label_steps,
        chunk_size=chunk_size,
        group_count=group_count,
        pack_task_count=min(_MAX_GROUPS, max(1, parameter_count // _WEIGHTS_PER_PACK_TASK)),
        block_steps=block_steps,
        hidden_stride=hidden_stride,
        gate_stride=gate_stride,
        gates_offset=gates_offset,
        cell_states_offset=cell_states_offset,
        dropout_output_offset=dropout_output_offset,
        layer_tape_size=layer_tape.total_size,
        head_hidden_offset=head_hidden_offset,
        head_output_offset=head_output_offset,
        chunk_tape_size=chunk_tape.total_size,
        group_scratch_size=scratch_size,
        group_gradient_size=group_gradients.total_size,
        weights_offset=buffer.allocate_floats(parameter_count),
        gradient_offset=buffer.allocate_floats(parameter_count if is_training else 0),
        zeros_offset=buffer.allocate_floats(max(hidden_stride, head_stride)),
        feature_center_offset=buffer.allocate_floats(spec.input_size),
        feature_scale_offset=buffer.allocate_floats(spec.input_size),
        dropout_mask_offset=buffer.allocate_floats(batch_size * spec.input_size + LANES),
        outputs_offset=buffer.allocate_floats(batch_size * label_steps * spec.output_size + LANES),
        tapes_offset=buffer.allocate_floats(tape_count * chunk_tape.total_size),
        scratch_offset=buffer.allocate_floats(group_count * scratch_size),
        group_gradients_offset=buffer.allocate_floats(group_count * group_gradients.total_size if is_training else 0),
        buffer_size=buffer.total_size,
    )
    return layout, matrices
