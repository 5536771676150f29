"""Elementwise functions that take NumPy arrays and tensors in Python, and SIMD vectors in kernels.

A formula built from these and from +, − and × is written once, and runs both fused on the CPU and as torch
operations on a GPU. Each function's body is its array form, and its decorator emits its vector form.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from memsyn.core.arrays import Array, cast_array, get_namespace
from memsyn.kernels.jit import inlined
from memsyn.kernels.simd import REGISTER_LANES, define_lanewise, define_lookup

FLOATS, INTS = (ir.VectorType(kind, REGISTER_LANES) for kind in (ir.FloatType(), ir.IntType(32)))


def lanewise(emit: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Decorate an array function with its vector form, `emit(builder, *registers)`."""

    def decorate(function: Callable[..., Any]) -> Any:
        define_lanewise(function, emit, function.__code__.co_argcount)
        return function

    return decorate


def fit_polynomial(function: Callable[[Any], Any], low: float, high: float, degree: int) -> list[float]:
    """Return the coefficients, highest power first, of the Chebyshev interpolant from `low` to `high`."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def emit_polynomial(builder: Any, coefficients: list[float], value: Any) -> Any:
    """Emit Horner's rule. LLVM does not vectorise library calls, so functions are polynomials here."""
    total = FLOATS(coefficients[0])
    for coefficient in coefficients[1:]:
        total = emit_intrinsic("fmuladd", builder, total, value, FLOATS(coefficient))
    return total


def emit_intrinsic(name: str, builder: Any, *registers: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name` on float registers."""
    kind = ir.FunctionType(FLOATS, [FLOATS] * len(registers))
    function = builder.module.declare_intrinsic(f"llvm.{name}.v{REGISTER_LANES}f32", fnty=kind)
    return builder.call(function, registers)


def emit_log2(builder: Any, value: Any) -> Any:
    """Emit the base-2 logarithm of positive, normal numbers."""
    bits = builder.bitcast(value, INTS)
    exponent = builder.sitofp(builder.sub(builder.lshr(bits, INTS(23)), INTS(127)), FLOATS)
    mantissa = builder.bitcast(builder.or_(builder.and_(bits, INTS(2**23 - 1)), INTS(127 << 23)), FLOATS)
    coefficients = fit_polynomial(lambda x: np.log2(1.5 + x), -0.5, 0.5, 7)
    return builder.fadd(exponent, emit_polynomial(builder, coefficients, builder.fsub(mantissa, FLOATS(1.5))))


def _emit_exp2(builder: Any, value: Any) -> Any:
    whole = emit_intrinsic("rint", builder, value)
    power = emit_polynomial(builder, fit_polynomial(np.exp2, -0.5, 0.5, 6), builder.fsub(value, whole))
    shifted = builder.shl(builder.fptosi(whole, INTS), INTS(23))
    return builder.bitcast(builder.add(builder.bitcast(power, INTS), shifted), FLOATS)


def _emit_bound(comparison: str, builder: Any, value: Any, bound: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, value, bound), bound, value)


@lanewise(partial(_emit_bound, "<"))
def clip_below(values: Array, bound: float) -> Array:
    """Return max(`values`, `bound`)."""
    return values.clip(min=bound)


@lanewise(partial(_emit_bound, ">"))
def clip_above(values: Array, bound: float) -> Array:
    """Return min(`values`, `bound`)."""
    return values.clip(max=bound)


@lanewise(partial(emit_intrinsic, "fabs"))
def compute_abs(values: Array) -> Array:
    """Return the magnitudes of `values`."""
    return abs(values)


@lanewise(partial(emit_intrinsic, "sqrt"))
def compute_sqrt(values: Array) -> Array:
    """Return the square roots of `values`."""
    return get_namespace(values).sqrt(values)


@lanewise(_emit_exp2)
def compute_exp2(values: Array) -> Array:
    """Return 2 to the power of `values`, which must lie within ±120."""
    return get_namespace(values).exp2(values)


@lanewise(partial(emit_intrinsic, "rint"))
def round_values(values: Array) -> Array:
    """Round `values` to whole numbers, with ties to even."""
    return values.round()


def look_up(table: Array, positions: Array) -> Array:
    """Return the entries of `table` at `positions`, which are non-negative floats and are rounded down."""
    return table[cast_array(positions, "int32")]


define_lookup(look_up)


@inlined
def quantize_values(values: Array, max_code: float) -> Array:
    """Return the nearest whole numbers, saturated at ±`max_code`."""
    return clip_above(clip_below(round_values(values), -max_code), max_code)
