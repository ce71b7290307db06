"""The elementwise part of one time step, forward and backward, with torch.nn's gates (LSTM: i f g o; GRU: r z n).

The gates of a row are contiguous, so the last vector of one gate overlaps the next gate. Results computed from the
overlap are written to padding. The backward step stores vectors from last to first, which overwrites every overlap.
A `d` prefix marks a gradient.
"""

from typing import Any

from morrow.components.nn.cpu.activations import apply_activation, apply_tanh, flush_to_zero
from morrow.components.nn.cpu.layout import GRU, LSTM, Layout
from morrow.components.nn.cpu.simd import get_pointer, load_vector, select_lanes, store_vector
from morrow.components.nn.cpu.vector import LANES, jit_helper


@jit_helper
def run_cell_forward(layout: Layout, gates: Any, state_product: Any, states: Any, cell_states: Any) -> None:
    """Activate `gates` in place, and write the next step of `states` and of the LSTM's `cell_states`.

    For the GRU, `state_product` is the state's matrix product, which is not yet added to `gates`. Its n part is saved
    in `cell_states` for the backward pass. For the plain RNN, the next step of `states` holds the pre-activation.
    """
    size = layout.hidden_size
    hidden_stride = layout.hidden_stride
    gate_stride = layout.gate_stride
    step_size = layout.chunk_size * layout.hidden_stride
    if layout.cell_code == LSTM:
        for j in range(0, 4 * size, LANES):
            is_sigmoid = select_lanes(2 * size - j, 1, select_lanes(3 * size - j, 0, 1))
            for offset in range(j, layout.chunk_size * gate_stride, gate_stride):
                store_vector(gates, offset, apply_activation(load_vector(gates, offset), is_sigmoid))
        for j in range(0, size, LANES):
            for row in range(layout.chunk_size):
                gate = get_pointer(gates, row * gate_stride + j)
                offset = row * hidden_stride + j
                retained = load_vector(gate, size) * load_vector(cell_states, offset)
                c = retained + load_vector(gate, 0) * load_vector(gate, 2 * size)
                store_vector(cell_states, step_size + offset, c)
                store_vector(states, step_size + offset, load_vector(gate, 3 * size) * apply_tanh(c))
    elif layout.cell_code == GRU:
        for j in range(0, 2 * size, LANES):
            for offset in range(j, layout.chunk_size * gate_stride, gate_stride):
                input_product = load_vector(gates, offset)
                activated = apply_activation(input_product + load_vector(state_product, offset), 1)
                store_vector(gates, offset, select_lanes(2 * size - j, activated, input_product))
        for j in range(0, size, LANES):
            for row in range(layout.chunk_size):
                gate = get_pointer(gates, row * gate_stride + j)
                offset = row * hidden_stride + j
                state_n = load_vector(state_product, row * gate_stride + 2 * size + j)
                n = apply_tanh(load_vector(gate, 2 * size) + load_vector(gate, 0) * state_n)
                h = n + load_vector(gate, size) * (load_vector(states, offset) - n)
                store_vector(states, step_size + offset, h)
                store_vector(cell_states, offset, state_n)
                store_vector(gate, 2 * size, n)
    else:
        for j in range(0, size, LANES):
            for offset in range(step_size + j, 2 * step_size, hidden_stride):
                store_vector(states, offset, apply_tanh(load_vector(states, offset)))


@jit_helper
def run_cell_backward(
    layout: Layout,
    d_input_product: Any,
    d_state_product: Any,
    gates: Any,
    states: Any,
    cell_states: Any,
    d_outputs: Any,
    d_recurrent: Any,
) -> None:
    """Compute the gradients of a step's two matrix products from `d_outputs`, the gradient of its output.

    `d_recurrent` holds the state's gradient from the next step, and then a second block that is updated here: the
    gradient of the LSTM's cell state, or the part of the GRU's state gradient that bypasses the gates.
    `d_state_product` is written for the GRU only; for the other cells it equals `d_input_product`.
    """
    size = layout.hidden_size
    hidden_stride = layout.hidden_stride
    step_size = layout.chunk_size * layout.hidden_stride
    last_offset = (size - 1) // LANES * LANES
    for row in range(layout.chunk_size):
        d_input = get_pointer(d_input_product, row * layout.gate_stride)
        d_state = get_pointer(d_state_product, row * layout.gate_stride)
        gate = get_pointer(gates, row * layout.gate_stride)
        h = get_pointer(states, row * hidden_stride)
        c = get_pointer(cell_states, row * hidden_stride)
        d_output = get_pointer(d_outputs, row * hidden_stride)
        d_next = get_pointer(d_recurrent, row * hidden_stride)
        if layout.cell_code == LSTM:
            for j in range(last_offset, -1, -LANES):
                dh = flush_to_zero(load_vector(d_output, j) + load_vector(d_next, j))
                i = load_vector(gate, j)
                f = load_vector(gate, size + j)
                g = load_vector(gate, 2 * size + j)
                o = load_vector(gate, 3 * size + j)
                tanh_c = apply_tanh(load_vector(c, step_size + j))
                dc = flush_to_zero(load_vector(d_next, step_size + j) + dh * o * (1 - tanh_c * tanh_c))
                store_vector(d_next, step_size + j, dc * f)
                store_vector(d_input, j, dc * g * (i * (1 - i)))
                store_vector(d_input, size + j, dc * load_vector(c, j) * (f * (1 - f)))
                store_vector(d_input, 2 * size + j, dc * i * (1 - g * g))
                store_vector(d_input, 3 * size + j, dh * tanh_c * (o * (1 - o)))
        elif layout.cell_code == GRU:
            for j in range(last_offset, -1, -LANES):
                dh = load_vector(d_output, j) + load_vector(d_next, j) + load_vector(d_next, step_size + j)
                dh = flush_to_zero(dh)
                r = load_vector(gate, j)
                z = load_vector(gate, size + j)
                n = load_vector(gate, 2 * size + j)
                dn = dh * (1 - z) * (1 - n * n)
                dr = dn * load_vector(c, j) * (r * (1 - r))
                dz = dh * (load_vector(h, j) - n) * (z * (1 - z))
                store_vector(d_next, step_size + j, dh * z)
                store_vector(d_input, j, dr)
                store_vector(d_input, size + j, dz)
                store_vector(d_input, 2 * size + j, dn)
                store_vector(d_state, j, dr)
                store_vector(d_state, size + j, dz)
                store_vector(d_state, 2 * size + j, dn * r)
        else:
            for j in range(last_offset, -1, -LANES):
                output = load_vector(h, step_size + j)
                dh = flush_to_zero(load_vector(d_output, j) + load_vector(d_next, j))
                store_vector(d_input, j, dh * (1 - output * output))
