"""Pointers into a chunk's tape: the activations that the forward pass saves for the backward pass."""

from typing import Any

from morrow.components.nn.cpu.layout import Layout
from morrow.components.nn.cpu.simd import get_pointer
from morrow.components.nn.cpu.vector import jit_helper


@jit_helper
def get_layer_pointers(layout: Layout, tape: Any, layer: int) -> Any:
    """Return a layer's inputs, gates, hidden states and cell states. The states start with one step of zeros."""
    states = get_pointer(tape, layer * layout.layer_tape_size)
    if layer == 0:
        inputs = get_pointer(tape, layout.layer_count * layout.layer_tape_size)
    elif layout.dropout:
        inputs = get_pointer(states, layout.dropout_output_offset)
    else:  # the previous layer's states, after their step of zeros
        inputs = get_pointer(states, layout.chunk_size * layout.hidden_stride - layout.layer_tape_size)
    return inputs, get_pointer(states, layout.gates_offset), states, get_pointer(states, layout.cell_states_offset)


@jit_helper
def get_head_pointers(layout: Layout, tape: Any, input_stride: int) -> Any:
    """Return the inputs, last layer's states, head's hidden units and outputs of the labeled steps."""
    burn_in_rows = (layout.step_count - layout.label_steps) * layout.chunk_size
    inputs = get_pointer(tape, layout.layer_count * layout.layer_tape_size + burn_in_rows * input_stride)
    last_layer_offset = (layout.layer_count - 1) * layout.layer_tape_size
    states = get_pointer(tape, last_layer_offset + (burn_in_rows + layout.chunk_size) * layout.hidden_stride)
    return inputs, states, get_pointer(tape, layout.head_hidden_offset), get_pointer(tape, layout.head_output_offset)
