"""The equations of a cell with Gaussian errors and power-law drift, and a kernel that fuses them."""

from typing import NamedTuple

import numpy as np

from memsyn.core.arrays import Array
from memsyn.kernels.jit import compiled_no_alloc, inlined
from memsyn.kernels.portable import (
    clip_above,
    clip_below,
    compute_abs,
    compute_exp2,
    compute_sqrt,
    look_up,
)
from memsyn.kernels.random import WIDTH, draw_normal, hash_counters, load_cells
from memsyn.kernels.simd import store

KNOT_COUNT = 4096


class PowerLawTables(NamedTuple):
    """Coefficients at KNOT_COUNT conductances, spaced quadratically, as they are steepest near 0."""

    knot_scale: float  # 1/S; a conductance's knot is sqrt(conductance × knot_scale)
    programming_sigmas: Array  # S, by target
    exponent_means: Array  # by drift state
    exponent_sigmas: Array
    read_sigmas: Array  # relative, at time 0, by programmed conductance


class ReadSchedule(NamedTuple):
    """The card's settings for a read at time 0 and a read at a later time."""

    state_weight: float  # see `compute_drift_states`
    log_age: float  # drift_scale × log2((time + t0) / t0)
    first_noise: float  # multiplies `read_sigmas`
    later_noise: float


@inlined
def _look_up_coefficient(tables: PowerLawTables, table: Array, conductances: Array) -> Array:
    return look_up(table, clip_above(compute_sqrt(conductances * tables.knot_scale), KNOT_COUNT - 1.0) + 0.5)


@inlined
def compute_drift_states(targets: Array, programmed: Array, weight: float) -> Array:
    """Return the conductances (S) that set the drift: the targets, plus `weight` × the programming error."""
    return clip_below(targets + (programmed - targets) * weight, 0.0)


@inlined
def add_programming_error(tables: PowerLawTables, targets: Array, normal: Array) -> Array:
    """Return programmed conductances in S, before they are clamped at 0."""
    return targets + _look_up_coefficient(tables, tables.programming_sigmas, targets) * normal


@inlined
def compute_exponents(tables: PowerLawTables, states: Array, normal: Array) -> Array:
    """Return drift exponents, which are non-negative."""
    deviations = _look_up_coefficient(tables, tables.exponent_sigmas, states) * normal
    return compute_abs(_look_up_coefficient(tables, tables.exponent_means, states) + deviations)


@inlined
def apply_power_law(programmed: Array, exponents: Array, log_age: float) -> Array:
    """Return `programmed` × 2^(−exponents × log_age). The factor is bounded, so that it stays finite."""
    return programmed * compute_exp2(clip_above(clip_below(exponents * -log_age, -60.0), 30.0))


@inlined
def look_up_read_sigmas(tables: PowerLawTables, programmed: Array) -> Array:
    """Return the relative read noise at time 0."""
    return _look_up_coefficient(tables, tables.read_sigmas, programmed)


@inlined
def add_read_noise(conductances: Array, sigmas: Array, normal: Array) -> Array:
    """Return reads in S, before they are clamped at 0, for relative standard deviations `sigmas`."""
    return conductances * (sigmas * normal + 1.0)


@inlined
def read_twice(
    tables: PowerLawTables, schedule: ReadSchedule, targets: Array, normals: Array
) -> tuple[Array, Array]:
    """Program and read cells. `normals` are those of the write, the drift, the first and the later read."""
    programmed = clip_below(add_programming_error(tables, targets, normals[0]), 0.0)
    states = compute_drift_states(targets, programmed, schedule.state_weight)
    drifted = apply_power_law(programmed, compute_exponents(tables, states, normals[1]), schedule.log_age)
    sigmas = look_up_read_sigmas(tables, programmed)
    first = add_read_noise(programmed, sigmas * schedule.first_noise, normals[2])
    later = add_read_noise(drifted, sigmas * schedule.later_noise, normals[3])
    return clip_below(first, 0.0), clip_below(later, 0.0)


@compiled_no_alloc
def fill_reads(
    tables: PowerLawTables,
    schedule: ReadSchedule,
    targets: np.ndarray,
    counters: np.ndarray,
    streams: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, (2, cells), with `read_twice`. `targets` and `counters` come from `pad_cells`."""
    cell_count = len(targets)
    for offset in range(0, cell_count, WIDTH):
        start = min(offset, cell_count - WIDTH)
        keys = hash_counters(load_cells(counters, start))
        normals = (
            draw_normal(keys, streams[0]),
            draw_normal(keys, streams[1]),
            draw_normal(keys, streams[2]),
            draw_normal(keys, streams[3]),
        )
        first, later = read_twice(tables, schedule, load_cells(targets, start), normals)
        store(out, start, first)
        store(out, cell_count + start, later)
