"""Vector arithmetic, loads and stores for the kernels. Importing this module overloads `+`, `-` and `*` for vectors.

The first parameter of an intrinsic is numba's typing context; callers omit it.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from morrow.components.nn.cpu.vector import (
    INT_VECTOR,
    LANE_INDICES,
    LANES,
    Pointer,
    Vector,
    build_floats,
    build_lanewise_codegen,
    cast_to_vectors,
    emit_broadcast,
    emit_clamp,
    emit_load,
    emit_store,
    jit_helper,
)


def _register_operator(python_operator: Any, instruction: str) -> None:
    """Overload a binary operator with an LLVM instruction. LLVM may fuse a multiplication with an addition."""
    emit = build_lanewise_codegen(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    apply_instruction = intrinsic(lambda _, a, b: (Vector(a, b), emit))

    def apply_operator(a: Any, b: Any) -> Any:
        return apply_instruction(a, b)

    @overload(python_operator)
    def select_implementation(a: Any, b: Any) -> Any:
        return apply_operator if Vector in (a, b) else None


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


@intrinsic
def clamp_vector(_: Any, x: Any, low: Any, high: Any) -> Any:
    """Limit each lane to [`low`, `high`]. NaN is preserved."""
    return Vector(x, low, high), build_lanewise_codegen(emit_clamp)


@intrinsic
def replace_nan_with_zero(_: Any, x: Any) -> Any:
    """Return the vector `x` with 0 in its NaN lanes."""

    def emit(builder: Any, vector: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", vector, vector), vector, build_floats(0.0))

    return Vector(x), build_lanewise_codegen(emit)


@intrinsic
def select_lanes(_: Any, count: Any, leading: Any, trailing: Any) -> Any:
    """Return the first `count` lanes of `leading` and the other lanes of `trailing`. Scalars are broadcast."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counts = emit_broadcast(builder, builder.trunc(args[0], ir.IntType(32)))
        is_leading = builder.icmp_signed("<", LANE_INDICES, counts)
        return builder.select(is_leading, *cast_to_vectors(context, builder, signature.args[1:], args[1:]))

    return Vector(types.intp, leading, trailing), emit


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added pairwise."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        distance = LANES // 2
        while distance:
            partner_lanes = INT_VECTOR([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partner_lanes))
            distance //= 2
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(Vector), emit


@intrinsic
def get_pointer(_: Any, base: Any, offset: Any) -> Any:
    """Return a pointer `offset` floats after the start of `base`, which is an array or a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0] if base == Pointer else context.make_array(base)(context, builder, args[0]).data
        return builder.gep(start, [args[1]])

    return Pointer(base, types.intp), emit


@intrinsic
def get_zero_vector(_: Any) -> Any:
    """Return a vector of zeros."""
    return Vector(), lambda context, builder, signature, args: build_floats(0.0)


@intrinsic
def load_vector(_: Any, pointer: Any, offset: Any) -> Any:
    """Return the `LANES` floats at `pointer + offset`."""
    return Vector(Pointer, types.intp), lambda context, builder, signature, args: emit_load(builder, *args)


@intrinsic
def store_vector(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` at `pointer + offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_store(builder, *args)
        return context.get_dummy_value()

    return types.void(Pointer, types.intp, Vector), emit


@intrinsic
def transpose_square(_: Any, destination: Any, source: Any, stride: Any) -> Any:
    """Transpose a `LANES` x `LANES` block whose rows are `stride` floats apart. `destination` may be `source`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        destination_pointer, source_pointer, row_stride = args
        half = LANES // 2
        offsets = [builder.mul(row_stride, row_stride.type(row)) for row in range(LANES)]
        rows = [emit_load(builder, source_pointer, offset) for offset in offsets]
        interleave_masks = [
            INT_VECTOR([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, half)
        ]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(a, b, mask) for a, b in zip(rows, rows[half:]) for mask in interleave_masks]
        for offset, vector in zip(offsets, rows):
            emit_store(builder, destination_pointer, offset, vector)
        return context.get_dummy_value()

    return types.void(Pointer, Pointer, types.intp), emit


@jit_helper
def fill_zeros(destination: Any, count: int) -> None:
    """Write `count` zeros, rounded up to whole vectors."""
    for j in range(0, count, LANES):
        store_vector(destination, j, get_zero_vector())


@jit_helper
def copy_floats(destination: Any, source: Any, count: int) -> None:
    """Copy exactly `count` floats. Intended for small counts."""
    for j in range(0, count - LANES + 1, LANES):
        store_vector(destination, j, load_vector(source, j))
    for j in range(LANES - 1):
        if j < count % LANES:
            destination[count - 1 - j] = source[count - 1 - j]
