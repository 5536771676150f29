"""Derive a device card from a netlist: its window, pulse response, levels, variation and `[cell]` table."""

from typing import Any, get_args

import numpy as np

from memsyn.devices.array import DeviceArray
from memsyn.devices.device import MAX_SECONDS, Device
from memsyn.errors import InputError, make_unknown_name_error
from memsyn.spice.bench import PulseProgram, run_program
from memsyn.spice.cell import Cell, CellLike, resolve_cell
from memsyn.spice.cell_response import measure_cell_response
from memsyn.spice.check import CellCheck, check_cell
from memsyn.spice.iv_table import measure_iv_curves
from memsyn.spice.levels import MAX_LEVELS, LevelControl, program_levels
from memsyn.spice.measure import MIN_CONDUCTANCE, CycleResult
from memsyn.spice.population import DRAW_COUNT, measure_population

MIN_WINDOW = 1.1
MAX_PROBES = 12
_MODEL_SAMPLES = 4096
_AIHWKIT_FIRST_READ = 20.0  # s, t_0 of its PCM models


def characterise_cell(
    cell: CellLike, levels: int = 2, *, program_by: LevelControl = "amplitude", seed: int = 0
) -> Device:
    """Measure a cell in ngspice and describe it as a device card, selector included.

    Args:
        cell: A cell from `load_cell`, or a cell card's name or path.
        levels: The number of conductance levels, from 2 to 64. Those between RESET and SET are programmed by
            program-and-verify. The card refuses more levels than these.
        program_by: What program-and-verify varies: the SET pulse's `amplitude`, or its `gate` voltage.
        seed: The seed of the draws from the netlist's statistics, if it has any.

    Returns:
        A device card with the measured window, levels, pulse response, off state, read disturb and retention,
            and the specs that the cell fails. Its `sources` say which of its variation is assumed.

    Raises:
        InputError: The SET conductance is less than 1.1 times the RESET conductance, or the pulses do not
            reach `levels` levels.
        SpiceError: The netlist cannot be used, or ngspice fails or times out.
        ResourceError: ngspice is missing, or it runs out of memory or disk space.
    """
    if not isinstance(levels, int | np.integer) or not 2 <= levels <= MAX_LEVELS:
        raise InputError(f"levels must be an integer from 2 to {MAX_LEVELS}, not {levels!r}")
    if program_by not in get_args(LevelControl.__value__):
        raise make_unknown_name_error("program_by", str(program_by), get_args(LevelControl.__value__))
    if levels == 2 and program_by != "amplitude":
        raise InputError(f"program_by = {program_by} would have no effect: it needs more than 2 levels")
    cell = resolve_cell(cell)
    check = check_cell(cell)
    cycle, card = check.cycle, cell.card
    if cycle.g_max < MIN_WINDOW * cycle.g_min:
        raise InputError(
            f"cell {card.name} does not switch ({cycle.g_min:.3g} S after RESET, {cycle.g_max:.3g} S "
            f"after SET): {check.cause}"
        )
    sources = {"pulse": f"window, mean response and energies: ngspice, on cell {card.name}"}
    population = measure_population(check, seed)
    origin = f"ngspice: {DRAW_COUNT} draws of the netlist's statistics, with seed {seed}"
    if population.stuck_low or population.stuck_high:
        sources["stuck"] = origin
    if population.draws:
        sources["cell_spread"] = origin
    assumed_keys = (
        "set_sigma and reset_sigma" if population.draws else "set_sigma, reset_sigma and cell_spread"
    )
    sources["variation"] = f"assumed: {assumed_keys}, from the cell card's [variation]"
    if card.variation.statistics:
        sources["statistics"] = (
            f"assumed: aihwkit's {card.variation.statistics} model, RESCALED to this window"
        )
    pulse = _measure_pulse_response(cell, cycle)
    pulse["cell_spread"] = population.cell_spread
    means = np.linspace(cycle.g_min, cycle.g_max, levels)
    sigmas = np.zeros(levels)
    sigmas[[0, -1]] = np.hypot(
        population.spreads * means[[0, -1]], (pulse["reset_sigma"][-1], pulse["set_sigma"][-1])
    )
    if levels > 2:
        means[1:-1], sigmas[1:-1] = program_levels(cell, population.draws, means, program_by)
        sources["levels"] = f"ngspice: program-and-verify by {program_by}"
    kind = "binary" if levels == 2 else f"{levels}-level"
    measurements = {
        "g_min": cycle.g_min,
        "g_max": cycle.g_max,
        "levels": 2 if levels == 2 else means,
        "pulse": pulse,
        "stuck_low": population.stuck_low,
        "stuck_high": population.stuck_high,
        **_build_statistics(card.variation.statistics, means, sigmas),
    }
    response = _round_significant(measure_cell_response(cell, cycle), digits=5)
    return Device(
        name=card.name,
        description=f"A {kind} 1T1R synapse: `memsyn cell characterise` on cell {card.name}",
        cell=response | {"levels": _round_significant(means)},
        iv=measure_iv_curves(cell, cycle),
        failed_checks=(*_describe_failures(check), *population.failures),
        sources=sources,
        **_round_significant(measurements),
    )


def _measure_pulse_response(cell: Cell, cycle: CycleResult) -> dict[str, Any]:
    """Return the keys of a `PulseResponse`, except `cell_spread`."""
    knots = _select_knots(np.concatenate([cycle.set_train, cycle.reset_train]), cycle.g_min, cycle.g_max)
    after_set, after_reset = (
        np.clip(np.interp(knots, *steps[np.argsort(steps[:, 0])].T), cycle.g_min, cycle.g_max)
        for steps in _measure_steps(cell, cycle)
    )
    cycle_spread = cell.card.variation.cycle
    return {
        "conductances": knots,
        "after_set": after_set,
        "set_sigma": cycle_spread * np.abs(after_set - knots),
        "after_reset": after_reset,
        # A one-shot RESET varies in proportion to its final conductance, not to its step size.
        "reset_sigma": cycle_spread * np.minimum(np.abs(knots - after_reset), after_reset),
        "set_energy": cycle.compute_energies("set").mean(),
        "reset_energy": cycle.compute_energies("reset").mean(),
    }


def _build_statistics(model_name: str | None, means: np.ndarray, sigmas: np.ndarray) -> dict[str, Any]:
    """Return the card's keys for levels of `means` and `sigmas` (S), with the named aihwkit model, if any."""
    measured = {"model": "measured", "means": means, "sigmas": sigmas}
    if not model_name:
        return {"statistics": measured, "drift": False}
    if len(means) == 2:
        return {"statistics": {"model": model_name}}
    # Verification replaces the model's programming error, but its read noise and drift remain.
    device = Device(name="", g_max=means[-1], programming_noise=False).replace(
        statistics={"model": model_name}
    )
    cells = DeviceArray(device, np.repeat(means[:, None], _MODEL_SAMPLES, axis=1), seed=0)
    exponents = cells.sample_drift_exponents()
    measured["read_sigmas"] = means * cells.compute_read_noise().mean(axis=1)
    if not exponents.any():
        return {"statistics": measured, "drift": False}
    measured |= {"exponent_means": exponents.mean(axis=1), "exponent_sigmas": exponents.std(axis=1)}
    return {"statistics": measured | {"first_read": _AIHWKIT_FIRST_READ, "max_time": MAX_SECONDS}}


def _describe_failures(check: CellCheck) -> tuple[str, ...]:
    """Return one sentence per failed spec. The first also gives the most likely cause."""
    sentences = [
        f"{result.label} is {f'{result.value:.3g} {result.unit}'.strip()}, "
        f"{'below' if result.is_minimum else 'above'} {result.spec} = {result.limit:.3g}"
        for result in check.findings.values()
        if not result.passed
    ]
    return (f"{sentences[0]} ({check.cause})", *sentences[1:]) if sentences else ()


def _measure_steps(cell: Cell, cycle: CycleResult) -> list[np.ndarray]:
    """Return (before, after) conductances in siemens, shape (steps, 2), for one SET and for one RESET.

    Each pulse train supplies its own steps. The opposite pulse is applied at intermediate states of the
    train.
    """
    card = cell.card
    program = PulseProgram(card)
    program.select_copies()
    program.add_pulses(card.set, card.set.count)
    probes = []
    for probe, train in ((card.set, card.reset), (card.reset, card.set)):
        counts = np.unique(np.geomspace(1, train.count + 1, MAX_PROBES).round().astype(int) - 1)
        pairs = []
        for count in counts.tolist():
            program.add_pulses(probe, probe.count)
            program.add_pulses(train, count)
            before = program.add_read()
            program.add_pulses(probe)
            pairs.append((before, program.add_read()))
        probes.append(pairs)
    reads = np.maximum(run_program(cell, program).conductances[:, 0], MIN_CONDUCTANCE)
    return [
        np.concatenate([np.column_stack([train[:-1], train[1:]]), reads[np.array(pairs)]])
        for train, pairs in zip((cycle.set_train, cycle.reset_train), probes, strict=True)
    ]


def _select_knots(values: np.ndarray, g_min: float, g_max: float) -> np.ndarray:
    """Return ascending knots from `g_min` to `g_max`, omitting values within 1% of a neighbour."""
    knots = [g_min]
    for value in np.sort(values):
        if 1.01 * knots[-1] < value < g_max / 1.01:
            knots.append(value)
    return np.array([*knots, g_max])


def _round_significant(value: Any, digits: int = 4) -> Any:
    """Round every float in nested dictionaries and sequences."""
    if isinstance(value, dict):
        return {key: _round_significant(item, digits) for key, item in value.items()}
    if isinstance(value, list | np.ndarray):
        return [_round_significant(item, digits) for item in value]
    return float(f"{value:.{digits}g}") if isinstance(value, float | np.floating) else value
