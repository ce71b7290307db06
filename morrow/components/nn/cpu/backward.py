"""The backward pass: from the outputs' gradient to a group's weight gradient sums. A `d` prefix marks a gradient."""

from typing import Any

from morrow.components.nn.cpu.activations import apply_relu_mask
from morrow.components.nn.cpu.cells import run_cell_backward
from morrow.components.nn.cpu.dropout import apply_dropout
from morrow.components.nn.cpu.layout import (
    GRU,
    HEAD_INPUT_MATRIX,
    HEAD_STATE_MATRIX,
    OUTPUT_MATRIX,
    SEQUENCE_COUNT,
    KernelArguments,
)
from morrow.components.nn.cpu.matmul import accumulate_weight_gradient, compute_input_gradient
from morrow.components.nn.cpu.simd import fill_zeros, get_pointer, load_vector, select_lanes, store_vector
from morrow.components.nn.cpu.tape import get_head_pointers, get_layer_pointers
from morrow.components.nn.cpu.vector import LANES, jit_helper


@jit_helper
def _run_head_backward(
    arguments: KernelArguments, tape: Any, chunk: int, gradient_sums: Any, d_states: Any, d_hidden: Any
) -> None:
    """Accumulate the head's weight gradients and write `d_states` for the last layer. `d_hidden` is scratch space."""
    layout = arguments.layout
    buffer = get_pointer(arguments.buffer, 0)
    output_matrix = arguments.matrices[OUTPUT_MATRIX]
    inputs, states, hidden, d_outputs = get_head_pointers(layout, tape, arguments.matrices[0].input_stride)
    row_count = layout.label_steps * layout.chunk_size
    fill_zeros(d_outputs, row_count * output_matrix.output_stride)
    first_sequence = chunk * layout.chunk_size
    for row in range(min(layout.chunk_size, arguments.batch_state[SEQUENCE_COUNT] - first_sequence)):
        for t in range(layout.label_steps):
            offset = ((first_sequence + row) * layout.label_steps + t) * output_matrix.output_size
            source = get_pointer(buffer, layout.outputs_offset + offset)
            for j in range(0, output_matrix.output_size, LANES):
                values = select_lanes(output_matrix.output_size - j, load_vector(source, j), 0)
                store_vector(d_outputs, (t * layout.chunk_size + row) * output_matrix.output_stride + j, values)

    burn_in_size = (layout.step_count - layout.label_steps) * layout.chunk_size * layout.hidden_stride
    fill_zeros(d_states, burn_in_size)
    d_labeled_states = get_pointer(d_states, burn_in_size)
    last_activations = hidden if layout.has_hidden_head else states
    d_last_activations = d_hidden if layout.has_hidden_head else d_labeled_states
    accumulate_weight_gradient(output_matrix, gradient_sums, last_activations, d_outputs, row_count, 0)
    compute_input_gradient(output_matrix, buffer, layout.zeros_offset, d_last_activations, d_outputs, row_count)
    if layout.has_hidden_head:
        for j in range(0, row_count * output_matrix.input_stride, LANES):
            store_vector(d_hidden, j, apply_relu_mask(load_vector(hidden, j), load_vector(d_hidden, j)))
        state_matrix = arguments.matrices[HEAD_STATE_MATRIX]
        accumulate_weight_gradient(arguments.matrices[HEAD_INPUT_MATRIX], gradient_sums, inputs, d_hidden, row_count, 0)
        accumulate_weight_gradient(state_matrix, gradient_sums, states, d_hidden, row_count, 0)
        compute_input_gradient(state_matrix, buffer, layout.zeros_offset, d_labeled_states, d_hidden, row_count)


@jit_helper
def _run_layer_backward(
    arguments: KernelArguments,
    tape: Any,
    layer: int,
    gradient_sums: Any,
    d_states: Any,
    d_recurrent: Any,
    d_input_products: Any,
) -> None:
    """Accumulate one layer's weight gradients. Block by block, the gradient of its inputs overwrites `d_states`.

    `d_recurrent` and `d_input_products` are scratch space.
    """
    layout = arguments.layout
    buffer = get_pointer(arguments.buffer, 0)
    input_matrix = arguments.matrices[2 * layer]
    state_matrix = arguments.matrices[2 * layer + 1]
    chunk_size = layout.chunk_size
    state_step_size = chunk_size * layout.hidden_stride
    gate_step_size = chunk_size * layout.gate_stride
    inputs, gates, states, cell_states = get_layer_pointers(layout, tape, layer)
    # The two products have the same gradient, except in the GRU.
    state_products_offset = layout.block_steps * gate_step_size if layout.cell_code == GRU else 0
    d_state_products = get_pointer(d_input_products, state_products_offset)
    fill_zeros(d_recurrent, 2 * state_step_size)
    for end in range(layout.step_count, 0, -layout.block_steps):
        start = max(0, end - layout.block_steps)
        for t in range(end - 1, start - 1, -1):
            d_input_product = get_pointer(d_input_products, (t - start) * gate_step_size)
            d_state_product = get_pointer(d_state_products, (t - start) * gate_step_size)
            run_cell_backward(
                layout,
                d_input_product,
                d_state_product,
                get_pointer(gates, t * gate_step_size),
                get_pointer(states, t * state_step_size),
                get_pointer(cell_states, t * state_step_size),
                get_pointer(d_states, t * state_step_size),
                d_recurrent,
            )
            if t:
                compute_input_gradient(
                    state_matrix, buffer, layout.zeros_offset, d_recurrent, d_state_product, chunk_size
                )
        row_count = (end - start) * chunk_size
        block_inputs = get_pointer(inputs, start * chunk_size * input_matrix.input_stride)
        accumulate_weight_gradient(input_matrix, gradient_sums, block_inputs, d_input_products, row_count, 0)
        block_states = get_pointer(states, start * state_step_size)
        zero_rows = 0 if start else chunk_size
        accumulate_weight_gradient(state_matrix, gradient_sums, block_states, d_state_products, row_count, zero_rows)
        if layer:
            d_inputs = get_pointer(d_states, start * state_step_size)
            compute_input_gradient(input_matrix, buffer, layout.zeros_offset, d_inputs, d_input_products, row_count)


@jit_helper
def run_group_backward(arguments: KernelArguments, group: int, chunk_count: int) -> None:
    """Run the backward pass of the chunks in `group`, and leave the result in the group's gradient sums."""
    layout = arguments.layout
    state_step_size = layout.chunk_size * layout.hidden_stride
    gradient_sums = get_pointer(arguments.buffer, layout.group_gradients_offset + group * layout.group_gradient_size)
    d_states = get_pointer(arguments.buffer, layout.scratch_offset + group * layout.group_scratch_size)
    d_recurrent = get_pointer(d_states, (layout.step_count + 1) * state_step_size)
    scratch = get_pointer(d_recurrent, 2 * state_step_size)
    fill_zeros(gradient_sums, layout.group_gradient_size)
    for chunk in range(group, chunk_count, layout.group_count):
        tape = get_pointer(arguments.buffer, layout.tapes_offset + chunk * layout.chunk_tape_size)
        _run_head_backward(arguments, tape, chunk, gradient_sums, d_states, scratch)
        for layer in range(layout.layer_count - 1, -1, -1):
            _run_layer_backward(arguments, tape, layer, gradient_sums, d_states, d_recurrent, scratch)
            if layer and layout.dropout:
                apply_dropout(arguments, d_states, d_states, chunk, layer)
