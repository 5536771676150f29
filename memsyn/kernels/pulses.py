"""One SET or RESET pulse on one cell, for use inside compiled loops."""

from typing import NamedTuple

import numpy as np

from memsyn.kernels.jit import compiled, inlined

_AFTER_SET, _SET_SIGMA, _AFTER_RESET, _RESET_SIGMA, _READ_NOISE = range(5)


class PulseState(NamedTuple):
    """The pulse response and the state of every cell. Per-cell arrays are flat, in C order."""

    knots: np.ndarray  # S, ascending
    curves: np.ndarray  # (knots, 5), scaled by the `spread` parameter
    early_step: float
    early_sigma: float
    early_decay: float
    sigma: float  # S; from the `sigma` parameter, resampled at every pulse
    programmed: np.ndarray  # S, after each cell's last pulse
    observed: np.ndarray  # S, `programmed` with the cell's sample of read noise
    level: np.ndarray  # S, the state on the card's curves, before scaling by `window`
    window: np.ndarray  # cell-to-cell factor; 0 marks a stuck cell
    read_deviate: np.ndarray
    early_pulse_factor: np.ndarray  # 1 after a RESET; multiplied by `early_decay` at each SET
    sets: np.ndarray
    resets: np.ndarray


@inlined
def find_segment(knots: np.ndarray, level: float) -> tuple[int, float]:
    """Return the index of the segment of `knots` nearest to `level`, and the fractional position along it."""
    low, count = 0, len(knots) - 1
    while count > 1:  # without a branch on `level`, which would be mispredicted half of the time
        half = count >> 1
        low += half * (knots[np.uintp(low + half)] <= level)
        count -= half
    return low, (level - knots[low]) / (knots[low + 1] - knots[low])


@inlined
def _interpolate(curves: np.ndarray, curve: int, knot: int, fraction: float) -> float:
    return curves[knot, curve] + fraction * (curves[knot + 1, curve] - curves[knot, curve])


@inlined
def apply_pulse(state: PulseState, cell: int, is_set: bool, rng: np.random.Generator) -> None:
    """Apply one SET or RESET pulse to the cell with the flat index `cell`."""
    count_pulse(state, cell, is_set)
    apply_partial_pulse(state, cell, is_set, 1.0, 0.0, rng)


@inlined
def count_pulse(state: PulseState, cell: int, is_set: bool) -> None:
    """Add one SET or RESET pulse to the write count of `cell`."""
    if is_set:
        state.sets[cell] += 1
    else:
        state.resets[cell] += 1


@inlined
def apply_partial_pulse(
    state: PulseState, cell: int, is_set: bool, strength: float, offset: float, rng: np.random.Generator
) -> None:
    """Move `cell` by `strength` (0 to 1) times the card's random step, plus `offset` in S."""
    if state.window[cell] == 0:
        return
    knot, fraction = find_segment(state.knots, state.level[cell])
    if is_set:
        # Flushed to zero, since denormal numbers would slow every later pulse.
        previous = state.early_pulse_factor[cell]
        early = previous * state.early_decay if previous > 1e-9 else 0.0
        mean = _interpolate(state.curves, _AFTER_SET, knot, fraction) + state.early_step * early
        deviation = _interpolate(state.curves, _SET_SIGMA, knot, fraction) + state.early_sigma * early
    else:
        early = 1.0
        mean = _interpolate(state.curves, _AFTER_RESET, knot, fraction)
        deviation = _interpolate(state.curves, _RESET_SIGMA, knot, fraction)
    level = mean + deviation * rng.standard_normal()
    if strength != 1 or offset != 0:
        level = state.level[cell] + strength * (level - state.level[cell]) + offset
    level = min(max(level, state.knots[0]), state.knots[-1])
    programmed = level * state.window[cell]
    if state.sigma > 0:
        programmed = max(programmed + state.sigma * rng.standard_normal(), 0.0)
    state.early_pulse_factor[cell] = early
    _store_state(state, cell, level, programmed)


@inlined
def shift_level(state: PulseState, cell: int, change: float) -> None:
    """Move `cell` by `change` in S, without a pulse and without new variation."""
    if state.window[cell] != 0:
        level = min(max(state.level[cell] + change, state.knots[0]), state.knots[-1])
        programmed = state.programmed[cell] + (level - state.level[cell]) * state.window[cell]
        _store_state(state, cell, level, max(programmed, 0.0))


@inlined
def _store_state(state: PulseState, cell: int, level: float, programmed: float) -> None:
    knot, fraction = find_segment(state.knots, level)
    noise = _interpolate(state.curves, _READ_NOISE, knot, fraction) * state.read_deviate[cell]
    state.level[cell] = level
    state.programmed[cell] = programmed
    state.observed[cell] = max(programmed * (1 + noise), 0.0)


@compiled
def pulse_cells(state: PulseState, cells: np.ndarray, is_set: bool, rng: np.random.Generator) -> None:
    """Apply one SET or RESET pulse to each flat index in `cells`."""
    for cell in cells:
        apply_pulse(state, cell, is_set, rng)
