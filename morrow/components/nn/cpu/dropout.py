"""Dropout between recurrent layers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from morrow.components.nn.cpu.layout import DROPOUT_SEED, KernelArguments
from morrow.components.nn.cpu.simd import load_vector, store_vector
from morrow.components.nn.cpu.vector import (
    FLOAT_VECTOR,
    LANE_INDICES,
    LANES,
    Vector,
    build_floats,
    build_ints,
    emit_broadcast,
    jit_helper,
)

_HASH_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))  # shifts and multipliers of Chris Wellons's public-domain lowbias32


@intrinsic
def _generate_mask(_: Any, counter: Any, rate: Any) -> Any:
    """Return, in each lane, 0 with probability `rate` and otherwise 1 / (1 - rate).

    The random number is a hash of `counter` plus the lane index, so that the backward pass can regenerate it.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter_value, rate_value = args
        bits = builder.add(emit_broadcast(builder, builder.trunc(counter_value, ir.IntType(32))), LANE_INDICES)
        for shift, multiplier in _HASH_ROUNDS:
            bits = builder.xor(bits, builder.lshr(bits, build_ints(shift)))
            bits = builder.mul(bits, build_ints(multiplier))
        top_24_bits = builder.lshr(bits, build_ints(8))
        uniform = builder.fmul(builder.sitofp(top_24_bits, FLOAT_VECTOR), build_floats(2.0**-24))
        one = ir.FloatType()(1.0)
        scale = emit_broadcast(builder, builder.fdiv(one, builder.fsub(one, rate_value)))
        is_dropped = builder.fcmp_ordered("<", uniform, emit_broadcast(builder, rate_value))
        return builder.select(is_dropped, build_floats(0.0), scale)

    return Vector(types.intp, types.float32), emit


@jit_helper
def apply_dropout(arguments: KernelArguments, destination: Any, source: Any, chunk: int, layer: int) -> None:
    """Multiply a layer's inputs, or their gradient, by the dropout mask of this batch, chunk and layer."""
    layout = arguments.layout
    count = layout.step_count * layout.chunk_size * layout.hidden_stride
    counter = arguments.batch_state[DROPOUT_SEED] + (chunk * layout.layer_count + layer) * count
    for j in range(0, count, LANES):
        store_vector(destination, j, load_vector(source, j) * _generate_mask(counter + j, layout.dropout))
