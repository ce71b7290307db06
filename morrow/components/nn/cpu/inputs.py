"""Gathers and scales a chunk's inputs directly from the feature matrix, so that no window is copied beforehand."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from morrow.components.nn.cpu.layout import SEQUENCE_COUNT, KernelArguments
from morrow.components.nn.cpu.simd import clamp_vector, get_pointer, load_vector, replace_nan_with_zero, store_vector
from morrow.components.nn.cpu.vector import (
    FLOAT_VECTOR,
    INT_VECTOR,
    LANES,
    Vector,
    build_floats,
    build_ints,
    jit_helper,
)

_HALF_VECTOR = ir.VectorType(ir.IntType(16), LANES)
# Bit patterns of float16.
_MAGNITUDE_MASK = 0x7FFF
_INFINITY_BITS = 0x7C00
_MIN_NORMAL_BITS = 0x400
# Added to the exponent field: the difference of the two formats' biases, and of their exponents of infinity and NaN.
_FINITE_EXPONENT_SHIFT = (127 - 15) << 23
_NON_FINITE_EXPONENT_SHIFT = (255 - 31) << 23
_EXTRA_MANTISSA_BITS = 13
_SIGN_MASK = -(2**31)


def _emit_float16_conversion(builder: Any, half_bits: Any) -> Any:
    """Emit float16 to float32 with integer operations.

    On a CPU without the instruction, LLVM's own conversion calls a library that numba does not link.
    """
    bits = builder.sext(half_bits, INT_VECTOR)
    magnitude = builder.and_(bits, build_ints(_MAGNITUDE_MASK))
    is_finite = builder.icmp_signed("<", magnitude, build_ints(_INFINITY_BITS))
    exponent_shift = builder.select(
        is_finite, build_ints(_FINITE_EXPONENT_SHIFT), build_ints(_NON_FINITE_EXPONENT_SHIFT)
    )
    normal_bits = builder.add(builder.shl(magnitude, build_ints(_EXTRA_MANTISSA_BITS)), exponent_shift)
    denormal_value = builder.fmul(builder.sitofp(magnitude, FLOAT_VECTOR), build_floats(2.0**-24))
    denormal_bits = builder.bitcast(denormal_value, INT_VECTOR)
    is_denormal = builder.icmp_signed("<", magnitude, build_ints(_MIN_NORMAL_BITS))
    unsigned_bits = builder.select(is_denormal, denormal_bits, normal_bits)
    return builder.bitcast(builder.or_(unsigned_bits, builder.and_(bits, build_ints(_SIGN_MASK))), FLOAT_VECTOR)


@intrinsic
def _load_features(_: Any, byte_array: Any, byte_offset: Any, is_float16: Any) -> Any:
    """Load a float32 vector from the float16 or float32 values at `byte_offset` in `byte_array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(byte_array)(context, builder, args[0]).data, [args[1]])
        result = cgutils.alloca_once(builder, FLOAT_VECTOR)
        with builder.if_else(args[2]) as (float16_branch, float32_branch):
            with float16_branch:
                half_bits = builder.load(builder.bitcast(address, _HALF_VECTOR.as_pointer()), align=2)
                builder.store(_emit_float16_conversion(builder, half_bits), result)
            with float32_branch:
                builder.store(builder.load(builder.bitcast(address, FLOAT_VECTOR.as_pointer()), align=4), result)
        return builder.load(result)

    return Vector(byte_array, types.intp, types.boolean), emit


@jit_helper
def gather_inputs(arguments: KernelArguments, destination: Any, chunk: int) -> None:
    """Write a chunk's scaled, clipped and masked inputs. A partial chunk is padded by repeating its last sequence."""
    layout = arguments.layout
    itemsize = arguments.feature_itemsize
    clip_limit = arguments.clip_limit
    input_size = arguments.matrices[0].input_size
    input_stride = arguments.matrices[0].input_stride
    center = get_pointer(arguments.buffer, layout.feature_center_offset)
    inverse_scale = get_pointer(arguments.buffer, layout.feature_scale_offset)
    tail_start = len(arguments.feature_bytes) - (len(arguments.feature_tail_bytes) - LANES * itemsize)
    for row in range(layout.chunk_size):
        sequence = min(chunk * layout.chunk_size + row, arguments.batch_state[SEQUENCE_COUNT] - 1)
        dropout_mask = get_pointer(arguments.buffer, layout.dropout_mask_offset + sequence * input_size)
        for t in range(layout.step_count):
            source = arguments.feature_bytes
            start = arguments.row_indices[sequence, t] * input_size * itemsize
            if start >= tail_start:
                source = arguments.feature_tail_bytes
                start -= tail_start
            inputs = get_pointer(destination, (t * layout.chunk_size + row) * input_stride)
            for j in range(0, input_size, LANES):
                features = _load_features(source, start + j * itemsize, itemsize == 2)
                normalized = (features - load_vector(center, j)) * load_vector(inverse_scale, j)
                clipped = clamp_vector(replace_nan_with_zero(normalized), -clip_limit, clip_limit)
                store_vector(inputs, j, clipped * load_vector(dropout_mask, j))
