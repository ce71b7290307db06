"""A float32 vector type for numba, as wide as this CPU's registers, and helpers that emit LLVM IR for it.

LLVM does not vectorize the gates well by itself, because of odd sizes, possible aliasing and calls to libm's tanh.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_jitable, register_model

_TARGET_TRIPLE, _, _CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()


def _count_lanes() -> int:
    if "+avx512f" in _CPU_FEATURES:
        return 16
    return 8 if "+avx" in _CPU_FEATURES else 4


LANES = _count_lanes()
# A tile of TILE_ROWS x 3 vectors and its operands fill the registers: 32 with AVX-512 and on Arm, otherwise 16.
TILE_ROWS = 8 if LANES == 16 or not _TARGET_TRIPLE.startswith("x86") else 4

# Decorates a function that is compiled into its caller, with no Python wrapper and no reference counting.
jit_helper = register_jitable(error_model="numpy", _nrt=False)

FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
LANE_INDICES = INT_VECTOR(list(range(LANES)))
Pointer = types.CPointer(types.float32)


class _VectorType(types.Type):
    pass


Vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


def build_floats(value: float) -> Any:
    """Return an IR constant with `value` in each float32 lane."""
    return FLOAT_VECTOR([value] * LANES)


def build_ints(value: int) -> Any:
    """Return an IR constant with `value` in each int32 lane."""
    return INT_VECTOR([value] * LANES)


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with the IR value `scalar` in each lane."""
    vector_type = ir.VectorType(scalar.type, LANES)
    first_lane = builder.insert_element(vector_type(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, INT_VECTOR(None))


def emit_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of the LLVM intrinsic `llvm.<name>` on float vectors."""
    signature = ir.FunctionType(FLOAT_VECTOR, [FLOAT_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, vectors)


def emit_load(builder: Any, pointer: Any, offset: Any) -> Any:
    """Emit an unaligned load of the vector at `pointer + offset`."""
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), FLOAT_VECTOR.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    """Emit an unaligned store of `vector` at `pointer + offset`."""
    builder.store(vector, builder.bitcast(builder.gep(pointer, [offset]), FLOAT_VECTOR.as_pointer()), align=4)


def emit_clamp(builder: Any, x: Any, low: Any, high: Any) -> Any:
    """Emit `x` limited to [`low`, `high`]. NaN is preserved, because ordered comparisons are false for it."""
    x = builder.select(builder.fcmp_ordered(">", x, high), high, x)
    return builder.select(builder.fcmp_ordered("<", x, low), low, x)


def cast_to_vectors(context: Any, builder: Any, numba_types: Any, values: Any) -> list[Any]:
    """Return `values` as IR vectors. Scalars are cast to float32 and broadcast."""
    vectors = []
    for value, numba_type in zip(values, numba_types):
        if numba_type != Vector:
            value = emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))
        vectors.append(value)
    return vectors


def build_lanewise_codegen(emit_operation: Callable[..., Any]) -> Any:
    """Return a numba code generator that calls `emit_operation(builder, *vectors)` with scalars broadcast."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_operation(builder, *cast_to_vectors(context, builder, signature.args, args))

    return emit
