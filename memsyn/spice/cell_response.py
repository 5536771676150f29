"""Measure the `[cell]` table of a device card: loaded pulses, the off state, read disturb and retention."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from memsyn.devices.cell_response import BOTTOM_FRACTIONS
from memsyn.errors import SpiceError
from memsyn.spice.bench import PulseProgram, run_program
from memsyn.spice.cell import Cell
from memsyn.spice.cell_card import Pulse
from memsyn.spice.measure import MIN_CONDUCTANCE, CycleResult
from memsyn.spice.ngspice import SpiceTimeoutError
from memsyn.spice.relaxation import MIN_CHANGE, extrapolate_relaxation
from memsyn.spice.simulator import OPEN_OHMS, Resistor, Simulator, State, is_restorable

MAX_STATES = 6
# Series loads, as multiples of the lowest ratio of a pulse's amplitude to its peak current.
LOAD_RATIOS = (0, 0.03, 0.06, 0.11, 0.2, 0.35, 0.7, 2, 10, 300)
_ADDED_LOADS = 5
MAX_RETENTION_SECONDS = 1e10
MAX_READ_SECONDS = 1e4
_SIMULATED_READ_SECONDS = 1.0
# A paused transient takes steps of at most 0.1 s, so it cannot cover years.
_PAUSED_MAX_STEP, _PAUSED_STEP_COUNT = 0.1, 30_000
_TIME_RATIO = 10**0.5
_MIN_UNSELECTED_CURRENT = 1e-4  # relative to a selected cell's
_HOLD_TOLERANCE = 0.02
_CYCLED_TOLERANCE = 0.05

type Hold = tuple[float, np.ndarray]  # a time in s, and each state's conductance in S at that time


class Recipe(NamedTuple):
    """The pulses that lead from a full RESET to one state."""

    set_count: int
    reset_count: int


def measure_cell_response(cell: Cell, cycle: CycleResult) -> dict[str, Any]:
    """Return the keys of a `CellResponse`, except `levels`."""
    card, can_restore = cell.card, is_restorable(cell)
    states, recipes = _select_states(cycle)
    resistance = min(
        abs(card.set.volts) / cycle.compute_peak_current("set"),
        abs(card.reset.volts) / cycle.compute_peak_current("reset"),
    )
    with _StateBench(cell, can_restore, states, recipes) as bench:
        table = bench.measure_writes([resistance * ratio for ratio in LOAD_RATIOS])
        prepared = bench.prepared
    durations = {"retention": MAX_RETENTION_SECONDS, "read_disturb": MAX_READ_SECONDS}
    table |= _measure_relaxations(cell, can_restore, states, recipes, durations, prepared)
    return table | {
        "temperature_c": card.temperature_c,
        "corner": card.corner,
        "first_read": card.gate.seconds,
        "off_ohms": max(1 / cycle.g_unselected - 1 / cycle.g_max, 0.0),
        "states": states,
    }


def measure_retention_loss(cell: Cell, cycle: CycleResult) -> float:
    """Return the largest fraction of the window that a RESET or SET cell loses in `retention_seconds`."""
    card, states = cell.card, np.array([cycle.g_min, cycle.g_max])
    if cycle.g_max < 1.01 * cycle.g_min:
        return 0.0
    duration = card.retention_seconds
    try:
        can_restore, recipes = is_restorable(cell), [Recipe(0, 0), Recipe(card.set.count, 0)]
        table = _measure_relaxations(cell, can_restore, states, recipes, {"retention": duration})["retention"]
        after = [np.interp(duration, table["times"], column) for column in np.transpose(table["after"])]
    except SpiceTimeoutError:
        raise
    except SpiceError:
        after = _extrapolate_hold(cell, states)
    return float(np.clip((after - states) * [1, -1] / np.ptp(states), 0, 1).max()) + 0.0  # not -0.0


def _measure_relaxations(
    cell: Cell,
    can_restore: bool,
    states: np.ndarray,
    recipes: list[Recipe],
    durations: dict[str, float],
    prepared: tuple[State, np.ndarray] | None = None,
    max_step: float = _PAUSED_MAX_STEP,
) -> dict[str, Any]:
    """Return the `Relaxation` of each of `durations` (s), whose keys are `retention` and `read_disturb`."""
    limits = {"retention": math.inf if can_restore else max_step * _PAUSED_STEP_COUNT}
    limits["read_disturb"] = _SIMULATED_READ_SECONDS
    try:
        with _StateBench(cell, can_restore, states, recipes, max_step) as bench:
            bench.prepared = prepared
            holds = {
                name: list(bench.iterate_holds(name == "read_disturb", min(limits[name], duration)))
                for name, duration in durations.items()
            }
    except SpiceError as error:
        if can_restore or max_step < _PAUSED_MAX_STEP or isinstance(error, SpiceTimeoutError):
            raise
        # A stiff model needs a lower minimum step, which is proportional to the maximum step.
        return _measure_relaxations(cell, can_restore, states, recipes, durations, max_step=max_step / 100)
    if "read_disturb" in holds:
        holds["read_disturb"] = _subtract_retention(states, holds["read_disturb"], holds["retention"])
    return {name: _build_relaxation(states, holds[name], duration) for name, duration in durations.items()}


def _subtract_retention(states: np.ndarray, reads: list[Hold], rests: list[Hold]) -> list[Hold]:
    """Return `reads` without the change that also occurs at rest, which a read does not repeat."""
    rest_times, rest_rows = zip((0.0, states), *rests, strict=True)
    holds = []
    for time, row in reads:
        excess = row - [np.interp(time, rest_times, column) for column in np.transpose(rest_rows)]
        # A difference of two transients is uncertain in proportion to their common change.
        excess[np.abs(excess) < MIN_CHANGE * states + _HOLD_TOLERANCE * np.abs(row - states)] = 0
        holds.append((time, np.maximum(states + excess, MIN_CONDUCTANCE)))
    return holds


def _build_relaxation(states: np.ndarray, holds: list[Hold], max_seconds: float) -> dict[str, Any]:
    """Return the keys of a `Relaxation`, extrapolated from the last of `holds` to `max_seconds`."""
    times, rows = [time for time, _ in holds], [row for _, row in holds]
    doubling_count = math.ceil(math.log2(max_seconds / times[-1]))
    later_times = [times[-1] * 2 ** (index + 1) for index in range(doubling_count)]
    rows += list(extrapolate_relaxation(states, times, rows, later_times))
    times += later_times
    # States that have converged must not keep their order, which a noise-free read would resolve.
    rows = [row[np.isclose(row[:, None], row, rtol=MIN_CHANGE, atol=0).argmax(axis=1)] for row in rows]
    # Only the times during which the states change need an entry.
    is_changing = [not np.allclose(row, states, rtol=MIN_CHANGE, atol=0) for row in rows]
    first = is_changing.index(True) if any(is_changing) else len(rows) - 1
    end = len(rows)
    while end - 1 > first and np.allclose(rows[end - 2], rows[-1], rtol=MIN_CHANGE, atol=0):
        end -= 1
    return {"times": times[first:end], "after": rows[first:end]}


def _extrapolate_hold(cell: Cell, states: np.ndarray) -> list[float]:
    """Extrapolate a short hold, for a cell that converges only with `run_program`'s retries."""
    card, program = cell.card, PulseProgram(cell.card)
    for set_count in (0, card.set.count):
        program.initialise_state(set_count)
        program.add_read()
        for fraction in (0.1, 0.2, 0.7):
            program.time += fraction * card.read.hold
            program.add_read()
    reads = np.maximum(run_program(cell, program).conductances.reshape(2, -1).T, MIN_CONDUCTANCE)
    times = np.subtract(program.read_times[1 : len(reads)], program.read_times[0]).tolist()
    rows = list(states * reads[1:] / reads[0])
    if card.retention_seconds <= times[-1]:
        return [np.interp(card.retention_seconds, [0, *times], g) for g in np.transpose([states, *rows])]
    return extrapolate_relaxation(states, times, rows, [card.retention_seconds])[0].tolist()


def _select_states(cycle: CycleResult) -> tuple[np.ndarray, list[Recipe]]:
    """Return up to `MAX_STATES` ascending conductances (S) that the pulse trains reach, and their recipes."""
    full_set = len(cycle.set_train) - 1
    candidates = {g: Recipe(full_set, count) for count, g in enumerate(cycle.reset_train.tolist())}
    candidates |= {g: Recipe(count, 0) for count, g in enumerate(cycle.set_train.tolist())}
    conductances = np.array([g for g in candidates if cycle.g_min <= g <= cycle.g_max])
    # The square root spaces the states more densely where a step changes the conductance by a large factor.
    roots = np.sqrt(conductances)
    chosen = [int(roots.argmin()), int(roots.argmax())]
    while len(chosen) < MAX_STATES:
        distances = np.abs(roots[:, None] - roots[chosen]).min(axis=1)
        if distances.max() < 0.03 * np.ptp(roots):
            break
        chosen.append(int(distances.argmax()))
    states = np.sort(conductances[chosen])
    return states, [candidates[g] for g in states.tolist()]


class _StateBench(Simulator):
    """One copy of the cell per state, each with its own resistor to the top and to the bottom electrode."""

    def __init__(
        self, cell: Cell, can_restore: bool, states: np.ndarray, recipes: list[Recipe], max_step: float = 1e-3
    ) -> None:
        pins = ("top", "bottom")
        resistors = [Resistor(f"{pin}{index}", pin, 0.0) for index in range(len(states)) for pin in pins]
        super().__init__(cell, len(states), can_restore, resistors, max_step)
        self._states, self._recipes = states, recipes
        self._probe = cache(self._apply_loaded_pulse)
        self.prepared: tuple[State, np.ndarray] | None = None

    def measure_writes(self, loads: list[float]) -> dict[str, Any]:
        """Return `load_ohms`, `set` and `reset`. `loads` (Ω) are bisected at the largest steps."""
        pulses = {"set": self.cell.card.set, "reset": self.cell.card.reset}
        for _ in range(_ADDED_LOADS):
            after = np.array([self._tabulate_loads(pulse, loads, True)["after"] for pulse in pulses.values()])
            index = int(np.abs(np.diff(np.sqrt(after), axis=2)).max(axis=(0, 1, 3)).argmax())
            low, high = loads[index : index + 2]
            loads = sorted([*loads, math.sqrt(low * high) or high / 2])
        return {"load_ohms": loads} | {
            name: self._measure_write(item, loads) for name, item in pulses.items()
        }

    def _measure_write(self, pulse: Pulse, loads: list[float]) -> dict[str, Any]:
        table = {"seconds": pulse.duration, "count": pulse.count}
        selected = self._tabulate_loads(pulse, loads, is_selected=True)
        after, currents = self._probe(pulse, 0.0, 0.0, False)
        is_inert = currents.max() < _MIN_UNSELECTED_CURRENT * selected["currents"].max()
        is_inert &= np.array_equal(after, self._states)
        unselected = None if is_inert else self._tabulate_loads(pulse, loads, is_selected=False)
        return table | {"selected": selected, "unselected": unselected}

    def iterate_holds(self, is_read: bool, max_seconds: float) -> Iterator[Hold]:
        """Yield increasing times in s, and the conductances after that long under read bias or at rest."""
        (state, before), card = self._prepare_states(), self.cell.card
        elapsed, time = 0.0, 10 * card.read.seconds
        while elapsed < 0.99 * max_seconds and time > elapsed:
            program = self.create_program(state)
            # Both holds have the same timing, so that they can be subtracted.
            program.select_copies(None if is_read else ())
            program.add_read(time - elapsed, None if is_read else 0.0)
            try:
                state, _ = self.run(state, program, allow_retry=elapsed < card.gate.seconds)
                state, after = self.apply_pulses(state, card.set, 0)
            except SpiceError as error:
                # ngspice's smallest step grows with the run's length, until it cannot follow a fast node.
                if isinstance(error, SpiceTimeoutError) or elapsed < card.gate.seconds:
                    raise
                return
            conductances = self._scale_states(after, before)
            yield time, conductances
            is_unchanged = np.array_equal(conductances, self._states)
            elapsed, time = time, min(time * (10 if is_unchanged else _TIME_RATIO), max_seconds)

    def _tabulate_loads(self, pulse: Pulse, loads: list[float], is_selected: bool) -> dict[str, np.ndarray]:
        table = np.array(
            [
                [self._probe(pulse, (1 - fraction) * load, fraction * load, is_selected) for load in loads]
                for fraction in BOTTOM_FRACTIONS
            ]
        )
        return {"after": table[:, :, 0], "currents": table[:, :, 1]}

    def _apply_loaded_pulse(
        self, pulse: Pulse, top_ohms: float, bottom_ohms: float, is_selected: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's conductance (S) after one pulse, and its mean current (A) during the pulse."""
        state, before = self._prepare_states()
        program = self.create_program(state)
        program.select_copies(None if is_selected else ())
        start, end = program.add_pulses(pulse)
        program.select_copies(())
        state, vectors = self.run(state, program, dict(enumerate([top_ohms, bottom_ohms] * self.copy_count)))
        times = np.linspace(start + pulse.edge, end - pulse.edge, 101)[1:]
        currents = [
            np.abs(np.interp(times, vectors["time"], vectors[f"i(v_sense{index})"])).mean()
            for index in range(self.copy_count)
        ]
        return self._scale_states(self.apply_pulses(state, pulse, 0)[1], before), np.array(currents)

    def _prepare_states(self) -> tuple[State, np.ndarray]:
        """Put each copy in its state, and return the conductances (S) too."""
        if self.prepared and self.can_restore:
            return self.prepared
        card = self.cell.card
        state, conductances = self.apply_pulses(None, card.reset, card.reset.count)
        # A new cell can lie below the RESET state of a cycled one, and then responds differently.
        if not np.allclose(conductances, self._states[0], rtol=_CYCLED_TOLERANCE, atol=MIN_CONDUCTANCE):
            for pulse in (card.set, card.reset):
                state, _ = self.apply_pulses(state, pulse, pulse.count)
        for pulse, counts in zip((card.set, card.reset), np.transpose(self._recipes), strict=True):
            applied_count = 0
            for count in np.unique(counts[counts > 0]).tolist():
                # A finished copy is disconnected, since a faulty selector would not protect it.
                is_finished = np.repeat(counts < count, 2)
                ohms = dict.fromkeys(np.flatnonzero(is_finished).tolist(), OPEN_OHMS)
                state, _ = self.apply_pulses(state, pulse, count - applied_count, ohms=ohms)
                applied_count = count
        self.prepared = self.apply_pulses(state, card.set, 0)
        return self.prepared

    def _scale_states(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Apply the measured ratios to the nominal states, so that no change is exactly none."""
        ratios = np.maximum(after, MIN_CONDUCTANCE) / np.maximum(before, MIN_CONDUCTANCE)
        return self._states * np.where(np.abs(ratios - 1) < MIN_CHANGE, 1, ratios)
