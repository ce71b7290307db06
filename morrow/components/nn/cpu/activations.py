"""tanh, sigmoid and ReLU on vectors. All of them propagate NaN."""

import math
from typing import Any

from numba.extending import intrinsic

from morrow.components.nn.cpu.vector import (
    FLOAT_VECTOR,
    INT_VECTOR,
    Vector,
    build_floats,
    build_ints,
    build_lanewise_codegen,
    emit_call,
    emit_clamp,
)

# (2^f - 1) / f on [-1/2, 1/2]: a Chebyshev fit with a relative error of 1e-8, highest power first.
_EXP2_COEFFICIENTS = (0.000154531629, 0.00133908634, 0.00961808256, 0.0555035711, 0.240226508, 0.693147188)
_MANTISSA_BITS = 23
# Adding this rounds a float32 to an integer n, and leaves the biased exponent of 2^n in the low bits.
_ROUNDING_CONSTANT = 1.5 * 2**_MANTISSA_BITS + 127
_MAX_EXPONENT = 30.0
_MIN_GRADIENT = 1e-24


def _emit_activation(builder: Any, x: Any, is_sigmoid: Any) -> Any:
    """Emit (g + s) / (g + 2), where s is `is_sigmoid` and g = e^((2 - s) x) - 1.

    Small values of tanh keep their precision, and a saturated gate equals its limit, so its derivative is exactly 0.
    """
    exponent_scale = builder.fmul(builder.fsub(build_floats(2.0), is_sigmoid), build_floats(1 / math.log(2)))
    exponent = builder.fmul(x, exponent_scale)
    exponent = emit_clamp(builder, exponent, build_floats(-_MAX_EXPONENT), build_floats(_MAX_EXPONENT))
    rounded = builder.fadd(exponent, build_floats(_ROUNDING_CONSTANT))
    fraction = builder.fsub(exponent, builder.fsub(rounded, build_floats(_ROUNDING_CONSTANT)))
    power_bits = builder.shl(builder.bitcast(rounded, INT_VECTOR), build_ints(_MANTISSA_BITS))
    power_of_two = builder.bitcast(power_bits, FLOAT_VECTOR)
    polynomial = build_floats(_EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        polynomial = emit_call(builder, "fmuladd", polynomial, fraction, build_floats(coefficient))
    scaled_fraction = builder.fmul(fraction, power_of_two)
    g = emit_call(builder, "fmuladd", polynomial, scaled_fraction, builder.fsub(power_of_two, build_floats(1.0)))
    return builder.fdiv(builder.fadd(g, is_sigmoid), builder.fadd(g, build_floats(2.0)))


@intrinsic
def apply_activation(_: Any, x: Any, is_sigmoid: Any) -> Any:
    """Return sigmoid(x) in the lanes where `is_sigmoid` is 1, and tanh(x) where it is 0."""
    return Vector(x, is_sigmoid), build_lanewise_codegen(_emit_activation)


@intrinsic
def apply_tanh(_: Any, x: Any) -> Any:
    """Return tanh of each lane."""

    def emit(builder: Any, vector: Any) -> Any:
        return _emit_activation(builder, vector, build_floats(-0.0))

    return Vector(x), build_lanewise_codegen(emit)


@intrinsic
def flush_to_zero(_: Any, x: Any) -> Any:
    """Return `x` with 0 in the lanes whose magnitude is below `_MIN_GRADIENT`.

    Over a long window gradients decay into denormal numbers, on which many CPUs are a hundred times slower.
    """

    def emit(builder: Any, vector: Any) -> Any:
        is_tiny = builder.fcmp_ordered("<", emit_call(builder, "fabs", vector), build_floats(_MIN_GRADIENT))
        return builder.select(is_tiny, build_floats(0.0), vector)

    return Vector(x), build_lanewise_codegen(emit)


@intrinsic
def apply_relu_mask(_: Any, activation: Any, x: Any) -> Any:
    """Return `x` in the lanes where `activation` is positive or NaN, and 0 in the others."""

    def emit(builder: Any, activations: Any, values: Any) -> Any:
        is_active = builder.fcmp_unordered(">", activations, build_floats(0.0))
        return builder.select(is_active, values, build_floats(0.0))

    return Vector(activation, x), build_lanewise_codegen(emit)
