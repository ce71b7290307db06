"""Converts weights from torch.nn's layout to the strips that `matmul` reads, and gradients back.

Each task converts its share of every matrix's output units.
"""

from typing import Any

from morrow.components.nn.cpu.layout import KernelArguments
from morrow.components.nn.cpu.matmul import get_strip_size
from morrow.components.nn.cpu.simd import (
    copy_floats,
    get_pointer,
    get_zero_vector,
    load_vector,
    select_lanes,
    store_vector,
    transpose_square,
)
from morrow.components.nn.cpu.vector import LANES, jit_helper


@jit_helper
def _get_task_units(matrix: Any, task: int, task_count: int) -> range:
    """Return the first output unit of each strip that belongs to `task`."""
    strip_count = -(-matrix.output_size // LANES)
    return range(strip_count * task // task_count * LANES, strip_count * (task + 1) // task_count * LANES, LANES)


@jit_helper
def pack_weights(arguments: KernelArguments, task: int) -> None:
    """Write the task's share of the packed biases and of both packed copies of each matrix."""
    buffer = get_pointer(arguments.buffer, 0)
    weights = get_pointer(arguments.buffer, arguments.layout.weights_offset)
    for matrix in arguments.matrices:
        input_size = matrix.input_size
        source = get_pointer(weights, matrix.weight_offset)
        for unit in _get_task_units(matrix, task, arguments.layout.pack_task_count):
            unit_count = min(LANES, matrix.output_size - unit)
            bias = get_zero_vector()
            for bias_index in range(matrix.bias_count):
                bias = bias + load_vector(weights, matrix.bias_offset + bias_index * matrix.output_size + unit)
            store_vector(buffer, matrix.packed_bias_offset + unit, select_lanes(unit_count, bias, 0))
            for k in range(0, input_size, LANES):
                backward_strip = matrix.backward_offset + k // LANES * get_strip_size(matrix.output_size)
                square = get_pointer(buffer, backward_strip + unit * LANES)
                for i in range(unit_count):
                    row = load_vector(source, (unit + i) * input_size + k)
                    store_vector(square, i * LANES, select_lanes(input_size - k, row, 0))
                forward_strip = matrix.forward_offset + unit // LANES * get_strip_size(input_size)
                transpose_square(get_pointer(buffer, forward_strip + k * LANES), square, LANES)


@jit_helper
def _sum_groups(total: Any, stride: int, row_count: int, group_count: int, group_stride: int) -> None:
    """Add the other groups' vectors to the first group's, which start at `total` and are `stride` apart."""
    for group in range(1, group_count):
        for i in range(row_count):
            offset = i * stride
            store_vector(total, offset, load_vector(total, offset) + load_vector(total, group * group_stride + offset))


@jit_helper
def unpack_gradients(arguments: KernelArguments, task: int, group_count: int) -> None:
    """Sum the groups' gradients into the task's share of the flat gradient. The order of summation is fixed."""
    layout = arguments.layout
    gradient_sums = get_pointer(arguments.buffer, layout.group_gradients_offset)
    gradient = get_pointer(arguments.buffer, layout.gradient_offset)
    for matrix in arguments.matrices:
        input_size = matrix.input_size
        stride = matrix.output_stride
        destination = get_pointer(gradient, matrix.weight_offset)
        for unit in _get_task_units(matrix, task, layout.pack_task_count):
            unit_count = min(LANES, matrix.output_size - unit)
            bias_gradient = get_pointer(gradient_sums, matrix.bias_gradient_offset + unit)
            _sum_groups(bias_gradient, 0, 1, group_count, layout.group_gradient_size)
            for bias_index in range(matrix.bias_count):
                bias_offset = matrix.bias_offset + bias_index * matrix.output_size + unit
                copy_floats(get_pointer(gradient, bias_offset), bias_gradient, unit_count)
        for k in range(0, input_size, LANES):
            for unit in _get_task_units(matrix, task, layout.pack_task_count):
                square = get_pointer(gradient_sums, matrix.gradient_offset + k * stride + unit)
                width = min(LANES, input_size - k)
                _sum_groups(square, stride, width, group_count, layout.group_gradient_size)
                transpose_square(square, square, stride)
                for i in range(min(LANES, matrix.output_size - unit)):
                    row = get_pointer(square, i * stride)
                    copy_floats(get_pointer(destination, (unit + i) * input_size + k), row, width)
