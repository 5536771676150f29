"""A counter-based random generator: a sample is a hash of a cell's counter and a stream's number.

It has no state, so any cell can be drawn alone, in any order and on any device. Counters are int32 arrays.
Kernels hold them in float vectors, as bit patterns.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from memsyn.core.arrays import Array, cast_array, get_namespace
from memsyn.kernels.jit import compiled_no_alloc, inlined
from memsyn.kernels.portable import (
    FLOATS,
    INTS,
    emit_intrinsic,
    emit_log2,
    emit_polynomial,
    fit_polynomial,
    lanewise,
)
from memsyn.kernels.simd import REGISTER_LANES, make_load_and_splat, store

WIDTH = 4 * REGISTER_LANES  # independent registers hide the latency of the long formulas
load_cells, _ = make_load_and_splat(WIDTH)
_MAX_LOG = 23.0  # of −log2(1 − u²), since u has 24 bits
_LOG_OFFSET, _LOG_CENTRE = 9.0, 4.25  # the normal quantile over u is smooth in sqrt(offset + that logarithm)


def _define_round(shift: int, multiplier: int) -> Any:
    """Return one xorshift-multiply round of a 32-bit hash."""
    multiplier = (multiplier + 2**31) % 2**32 - 2**31

    def emit(builder: Any, register: Any) -> Any:
        bits = builder.bitcast(register, INTS)
        mixed = builder.mul(builder.xor(bits, builder.lshr(bits, INTS(shift))), INTS(multiplier))
        return builder.bitcast(mixed, FLOATS)

    @lanewise(emit)
    def mix_bits(bits: Array) -> Array:
        return (bits ^ ((bits >> shift) & (2 ** (32 - shift) - 1))) * multiplier

    return mix_bits


# The constants of C. Wellons's public-domain "lowbias32" hash.
_mix_first, _mix_second = _define_round(16, 0x7FEB352D), _define_round(15, 0x846CA68B)


def _emit_xor(builder: Any, register: Any, stream: Any) -> Any:
    return builder.bitcast(builder.xor(builder.bitcast(register, INTS), stream), FLOATS)


@lanewise(_emit_xor)
def _xor_bits(bits: Array, stream: Any) -> Array:
    return bits ^ stream


@lanewise(lambda builder, bits: builder.sitofp(builder.ashr(builder.bitcast(bits, INTS), INTS(8)), FLOATS))
def _extract_high_bits(bits: Array) -> Array:
    return cast_array(bits >> 8, "float32")


def _compute_quantile_ratios(offsets: np.ndarray) -> np.ndarray:
    uniforms = np.sqrt(1 - np.exp2(_LOG_OFFSET - (offsets + _LOG_CENTRE) ** 2))
    return np.array([NormalDist().inv_cdf((1 + u) / 2) / u for u in uniforms])


def _emit_normal_quantile(builder: Any, uniform: Any) -> Any:
    complement = builder.fmul(builder.fsub(FLOATS(1), uniform), builder.fadd(FLOATS(1), uniform))
    root = emit_intrinsic("sqrt", builder, builder.fsub(FLOATS(_LOG_OFFSET), emit_log2(builder, complement)))
    low, high = (math.sqrt(_LOG_OFFSET + log) - _LOG_CENTRE for log in (0, _MAX_LOG))
    coefficients = fit_polynomial(_compute_quantile_ratios, low, high, 11)
    ratio = emit_polynomial(builder, coefficients, builder.fsub(root, FLOATS(_LOG_CENTRE)))
    return builder.fmul(uniform, ratio)


@lanewise(_emit_normal_quantile)
def _compute_normal_quantile(uniforms: Array) -> Array:
    return get_namespace(uniforms).erfinv(uniforms) * math.sqrt(2)  # NumPy arrays use `fill_normal`


@inlined
def hash_counters(counters: Array) -> Array:
    """Return each cell's key, from which all of its streams are drawn."""
    return _mix_second(_mix_first(counters))


@inlined
def draw_uniform(keys: Array, stream: Any) -> Array:
    """Return one of 2²⁴ equally spaced values between −1 and 1 per key, for the int32 `stream`."""
    return (_extract_high_bits(hash_counters(_xor_bits(keys, stream))) + 0.5) * 2.0**-23


@inlined
def draw_normal(keys: Array, stream: Any) -> Array:
    """Return a standard normal sample per key, which reaches ±5.4, for the int32 `stream`."""
    return _compute_normal_quantile(draw_uniform(keys, stream))


@compiled_no_alloc
def fill_normal(counters: np.ndarray, stream: np.int32, out: np.ndarray) -> None:
    """Fill `out` with the samples of `stream`. `counters` is a flat float32 view of at least WIDTH cells."""
    for offset in range(0, len(out), WIDTH):
        start = min(offset, len(out) - WIDTH)  # the last block overlaps the one before it
        store(out, start, draw_normal(hash_counters(load_cells(counters, start)), stream))


def pad_cells(values: np.ndarray) -> np.ndarray:
    """Return a flat float32 view of 32-bit `values`, padded with zeros if there are fewer than WIDTH."""
    flat = values.ravel().view(np.float32)
    return flat if len(flat) >= WIDTH else np.concatenate([flat, np.zeros(WIDTH - len(flat), np.float32)])
