"""The forward pass. Each chunk of the batch runs through all steps, all layers and the head before the next chunk."""

from typing import Any

from morrow.components.nn.cpu.activations import apply_relu_mask
from morrow.components.nn.cpu.cells import run_cell_forward
from morrow.components.nn.cpu.dropout import apply_dropout
from morrow.components.nn.cpu.inputs import gather_inputs
from morrow.components.nn.cpu.layout import (
    GRU,
    HEAD_INPUT_MATRIX,
    HEAD_STATE_MATRIX,
    OUTPUT_MATRIX,
    RNN,
    SEQUENCE_COUNT,
    KernelArguments,
)
from morrow.components.nn.cpu.matmul import apply_linear
from morrow.components.nn.cpu.simd import copy_floats, get_pointer, load_vector, store_vector
from morrow.components.nn.cpu.tape import get_head_pointers, get_layer_pointers
from morrow.components.nn.cpu.vector import LANES, jit_helper


@jit_helper
def _run_layer_forward(arguments: KernelArguments, tape: Any, layer: int, state_product: Any) -> None:
    """Run one recurrent layer over all steps. `state_product` is scratch space for the GRU."""
    layout = arguments.layout
    buffer = get_pointer(arguments.buffer, 0)
    input_matrix = arguments.matrices[2 * layer]
    state_matrix = arguments.matrices[2 * layer + 1]
    state_step_size = layout.chunk_size * layout.hidden_stride
    gate_step_size = layout.chunk_size * layout.gate_stride
    is_gru = layout.cell_code == GRU
    inputs, gates, states, cell_states = get_layer_pointers(layout, tape, layer)
    for start in range(0, layout.step_count, layout.block_steps):
        end = min(start + layout.block_steps, layout.step_count)
        if layout.cell_code == RNN:  # it has no gates, so the products are written to the states
            block_gates = get_pointer(states, (start + 1) * state_step_size)
        else:  # inference reuses one block
            block_gates = get_pointer(gates, start * gate_step_size if layout.is_training else 0)
        block_inputs = get_pointer(inputs, start * layout.chunk_size * input_matrix.input_stride)
        apply_linear(input_matrix, buffer, block_gates, block_inputs, (end - start) * layout.chunk_size)
        for t in range(start, end):
            step_gates = get_pointer(block_gates, (t - start) * gate_step_size)
            state = get_pointer(states, t * state_step_size)
            if t or is_gru:  # the initial state is zero, so its product is zero except for the GRU's bias
                apply_linear(state_matrix, buffer, state_product if is_gru else step_gates, state, layout.chunk_size)
            run_cell_forward(layout, step_gates, state_product, state, get_pointer(cell_states, t * state_step_size))


@jit_helper
def _run_head_forward(arguments: KernelArguments, tape: Any, chunk: int) -> None:
    """Compute a chunk's outputs and copy them to the batch's [sequences, label steps, outputs] array."""
    layout = arguments.layout
    buffer = get_pointer(arguments.buffer, 0)
    output_matrix = arguments.matrices[OUTPUT_MATRIX]
    inputs, states, hidden, outputs = get_head_pointers(layout, tape, arguments.matrices[0].input_stride)
    row_count = layout.label_steps * layout.chunk_size
    if layout.has_hidden_head:
        apply_linear(arguments.matrices[HEAD_INPUT_MATRIX], buffer, hidden, inputs, row_count)
        apply_linear(arguments.matrices[HEAD_STATE_MATRIX], buffer, hidden, states, row_count)
        for j in range(0, row_count * output_matrix.input_stride, LANES):
            store_vector(hidden, j, apply_relu_mask(load_vector(hidden, j), load_vector(hidden, j)))
    apply_linear(output_matrix, buffer, outputs, hidden if layout.has_hidden_head else states, row_count)
    first_sequence = chunk * layout.chunk_size
    for row in range(min(layout.chunk_size, arguments.batch_state[SEQUENCE_COUNT] - first_sequence)):
        for t in range(layout.label_steps):
            offset = ((first_sequence + row) * layout.label_steps + t) * output_matrix.output_size
            source = get_pointer(outputs, (t * layout.chunk_size + row) * output_matrix.output_stride)
            copy_floats(get_pointer(buffer, layout.outputs_offset + offset), source, output_matrix.output_size)


@jit_helper
def run_group_forward(arguments: KernelArguments, group: int, chunk_count: int) -> None:
    """Run the forward pass of the chunks in `group`."""
    layout = arguments.layout
    scratch = get_pointer(arguments.buffer, layout.scratch_offset + group * layout.group_scratch_size)
    for chunk in range(group, chunk_count, layout.group_count):
        tape_index = chunk if layout.is_training else group
        tape = get_pointer(arguments.buffer, layout.tapes_offset + tape_index * layout.chunk_tape_size)
        for layer in range(layout.layer_count):
            inputs = get_layer_pointers(layout, tape, layer)[0]
            if layer == 0:
                gather_inputs(arguments, inputs, chunk)
            elif layout.dropout:
                source_offset = (layer - 1) * layout.layer_tape_size + layout.chunk_size * layout.hidden_stride
                apply_dropout(arguments, inputs, get_pointer(tape, source_offset), chunk, layer)
            _run_layer_forward(arguments, tape, layer, scratch)
        _run_head_forward(arguments, tape, chunk)
