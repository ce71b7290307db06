"""The three matrix products of a linear layer, on register tiles.

The overhead of one BLAS call exceeds the cost of one time step's product. `matrix` is a `MatrixLayout` record.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from morrow.components.nn.cpu.simd import get_pointer, get_zero_vector, load_vector, store_vector, sum_lanes
from morrow.components.nn.cpu.vector import (
    LANES,
    TILE_ROWS,
    Pointer,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_store,
    jit_helper,
)

_SHORT_TILE_ROWS = 2


def _build_tile_kernel(height: int, width: int) -> Any:
    """Return an intrinsic for out[i] = initial[i] + sum over k of a[i, k] * b[k], on `height` rows of `width` vectors.

    The sums stay in registers. The arguments are those of `_multiply_matrices`.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out, initial, a, b, strides, depth = args
        out_stride, initial_stride, a_stride, a_step, b_step, b_strip_stride = cgutils.unpack_tuple(builder, strides)
        index_type = depth.type
        positions = [(i, j) for i in range(height) for j in range(width)]

        def emit_offset(stride: Any, i: int, j: int = 0) -> Any:
            return builder.add(builder.mul(stride, index_type(i)), index_type(j * LANES))

        sums = {}
        for i, j in positions:
            initial_value = emit_load(builder, initial, emit_offset(initial_stride, i, j))
            sums[i, j] = cgutils.alloca_once_value(builder, initial_value)
        with cgutils.for_range(builder, depth) as loop:
            a_column = builder.gep(a, [builder.mul(loop.index, a_step)])
            b_row = builder.gep(b, [builder.mul(loop.index, b_step)])
            b_vectors = [emit_load(builder, b_row, emit_offset(b_strip_stride, j)) for j in range(width)]
            for i in range(height):
                a_vector = emit_broadcast(builder, builder.load(builder.gep(a_column, [emit_offset(a_stride, i)])))
                for j in range(width):
                    total = emit_call(builder, "fmuladd", a_vector, b_vectors[j], builder.load(sums[i, j]))
                    builder.store(total, sums[i, j])
        for i, j in positions:
            emit_store(builder, out, emit_offset(out_stride, i, j), builder.load(sums[i, j]))
        return context.get_dummy_value()

    signature = types.void(Pointer, Pointer, Pointer, Pointer, types.UniTuple(types.intp, 6), types.intp)
    return intrinsic(lambda _, out, initial, a, b, strides, depth: (signature, emit))


_multiply_full_tile_1 = _build_tile_kernel(TILE_ROWS, 1)
_multiply_full_tile_2 = _build_tile_kernel(TILE_ROWS, 2)
_multiply_full_tile_3 = _build_tile_kernel(TILE_ROWS, 3)
_multiply_short_tile_1 = _build_tile_kernel(_SHORT_TILE_ROWS, 1)
_multiply_short_tile_2 = _build_tile_kernel(_SHORT_TILE_ROWS, 2)
_multiply_short_tile_3 = _build_tile_kernel(_SHORT_TILE_ROWS, 3)


@jit_helper
def _multiply_matrices(
    out: Any, initial: Any, a: Any, b: Any, row_count: int, depth: int, column_count: int, strides: Any
) -> None:
    """Compute out = initial + a @ b, rounded up to two rows and to whole vectors.

    `strides` are the row strides of `out`, `initial` and `a`; the steps of `a` and `b` along `depth`; and the distance
    between the strips of `b`, which are `LANES` columns wide. An `initial` with a row stride of 0 is a bias.
    """
    out_stride, initial_stride, a_stride, _, _, b_strip_stride = strides
    strip_count = -(-column_count // LANES)
    strip = 0
    while strip < strip_count:
        width = 2 if strip_count - strip == 4 else min(strip_count - strip, 3)
        b_tile = get_pointer(b, strip * b_strip_stride)
        i = 0
        while i < row_count:
            out_tile = get_pointer(out, i * out_stride + strip * LANES)
            initial_tile = get_pointer(initial, i * initial_stride + strip * LANES)
            a_tile = get_pointer(a, i * a_stride)
            is_full = row_count - i >= TILE_ROWS
            if is_full and width == 3:
                _multiply_full_tile_3(out_tile, initial_tile, a_tile, b_tile, strides, depth)
            elif is_full and width == 2:
                _multiply_full_tile_2(out_tile, initial_tile, a_tile, b_tile, strides, depth)
            elif is_full:
                _multiply_full_tile_1(out_tile, initial_tile, a_tile, b_tile, strides, depth)
            elif width == 3:
                _multiply_short_tile_3(out_tile, initial_tile, a_tile, b_tile, strides, depth)
            elif width == 2:
                _multiply_short_tile_2(out_tile, initial_tile, a_tile, b_tile, strides, depth)
            else:
                _multiply_short_tile_1(out_tile, initial_tile, a_tile, b_tile, strides, depth)
            i += TILE_ROWS if is_full else _SHORT_TILE_ROWS
        strip += width


@jit_helper
def get_strip_size(depth: int) -> int:
    """Return the number of floats in a packed strip of `LANES` columns and `depth` rows, rounded up to `LANES`."""
    return -(-depth // LANES) * LANES * LANES


@jit_helper
def apply_linear(matrix: Any, buffer: Any, out: Any, x: Any, row_count: int) -> None:
    """Compute out = x @ W.T + bias. For a matrix without a bias, add the product to `out`."""
    initial = get_pointer(buffer, matrix.packed_bias_offset) if matrix.bias_count else out
    initial_stride = 0 if matrix.bias_count else matrix.output_stride
    strides = (matrix.output_stride, initial_stride, matrix.input_stride, 1, LANES, get_strip_size(matrix.input_size))
    weights = get_pointer(buffer, matrix.forward_offset)
    _multiply_matrices(out, initial, x, weights, row_count, matrix.input_size, matrix.output_size, strides)


@jit_helper
def compute_input_gradient(
    matrix: Any, buffer: Any, zeros_offset: int, out: Any, output_gradient: Any, row_count: int
) -> None:
    """Compute out = output_gradient @ W."""
    input_size = matrix.input_size
    output_size = matrix.output_size
    input_stride = matrix.input_stride
    output_stride = matrix.output_stride
    # A few columns after the last whole vector cost less as dot products than as another strip.
    remainder = input_size % LANES
    tiled_columns = input_size - remainder if remainder <= LANES // 4 and output_size > 4 * LANES else input_size
    strides = (input_stride, 0, output_stride, 1, LANES, get_strip_size(output_size))
    zeros = get_pointer(buffer, zeros_offset)
    weights = get_pointer(buffer, matrix.backward_offset)
    _multiply_matrices(out, zeros, output_gradient, weights, row_count, output_size, tiled_columns, strides)

    padded_input_size = get_strip_size(input_size) // LANES
    for column in range(tiled_columns, input_size):
        column_weights = get_pointer(buffer, matrix.forward_offset + column * LANES)
        for i in range(0, row_count, 4):
            sum0 = sum1 = sum2 = sum3 = get_zero_vector()
            rows = get_pointer(output_gradient, i * output_stride)
            for j in range(0, output_size, LANES):
                w = load_vector(column_weights, j * padded_input_size)
                sum0 = sum0 + w * load_vector(rows, j)
                sum1 = sum1 + w * load_vector(rows, output_stride + j)
                sum2 = sum2 + w * load_vector(rows, 2 * output_stride + j)
                sum3 = sum3 + w * load_vector(rows, 3 * output_stride + j)
            out_column = get_pointer(out, i * input_stride + column)
            out_column[0] = sum_lanes(sum0)
            out_column[input_stride] = sum_lanes(sum1)
            out_column[2 * input_stride] = sum_lanes(sum2)
            out_column[3 * input_stride] = sum_lanes(sum3)


@jit_helper
def accumulate_weight_gradient(
    matrix: Any, gradient_sums: Any, x: Any, output_gradient: Any, row_count: int, zero_rows: int
) -> None:
    """Add x.T @ output_gradient, and the bias's gradient, to `gradient_sums`.

    The first `zero_rows` rows of `x` are known to be zero, so the product skips them.
    """
    stride = matrix.output_stride
    total = get_pointer(gradient_sums, matrix.gradient_offset)
    a = get_pointer(x, zero_rows * matrix.input_stride)
    b = get_pointer(output_gradient, zero_rows * stride)
    strides = (stride, stride, 1, matrix.input_stride, stride, LANES)
    _multiply_matrices(total, total, a, b, matrix.input_size, row_count - zero_rows, matrix.output_size, strides)

    bias_gradient = get_pointer(gradient_sums, matrix.bias_gradient_offset)
    for i in range(0, row_count if matrix.bias_count else 0, 4):
        rows = get_pointer(output_gradient, i * stride)
        for j in range(0, matrix.output_size, LANES):
            first_pair = load_vector(rows, j) + load_vector(rows, stride + j)
            second_pair = load_vector(rows, 2 * stride + j) + load_vector(rows, 3 * stride + j)
            row_sum = first_pair + second_pair
            store_vector(bias_gradient, j, load_vector(bias_gradient, j) + row_sum)
