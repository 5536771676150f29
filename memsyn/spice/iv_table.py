"""Derives a device card's `[iv]` table from a netlist, by reading programmed states at many voltages."""

import numpy as np

from memsyn.crossbar.circuit import Circuit
from memsyn.devices.iv_curves import IVCurves
from memsyn.errors import InputError, SpiceError
from memsyn.spice.bench import PulseProgram, run_program
from memsyn.spice.cell import Cell
from memsyn.spice.measure import MIN_CONDUCTANCE, CycleResult

POINTS_PER_POLARITY = 10
MAX_NONLINEARITY = 0.01  # the largest relative change of I/V in a cell that counts as linear
_MAX_DISTURB = 0.02  # the change of a state's conductance over one sweep
_MIN_STATE_RATIO = 1.001


def build_sweep_voltages(limit: float) -> np.ndarray:
    """Return equally spaced voltages from -`limit` to `limit`, without 0."""
    magnitudes = np.linspace(0, limit, POINTS_PER_POLARITY + 1)[1:]
    return np.concatenate([-magnitudes[::-1], magnitudes])


def build_iv_table(cell: Cell, voltages: np.ndarray, currents: np.ndarray, read_voltage: float) -> IVCurves:
    """Return the table of `currents`, (states, voltages), without the states that repeat a conductance."""
    curves, conductance = [], 0.0
    for curve in sorted(currents, key=lambda curve: np.interp(read_voltage, voltages, curve / voltages)):
        if (ratio := np.interp(read_voltage, voltages, curve / voltages)) > _MIN_STATE_RATIO * conductance:
            curves.append(curve)
            conductance = ratio
    try:
        return IVCurves(read_volts=read_voltage, voltages=tuple(voltages), currents=tuple(curves))
    except InputError as error:
        raise SpiceError(
            f"cell {cell.card.name} has no usable I-V curve within ±{voltages[-1]:g} V ({error}); "
            "try a lower read voltage"
        ) from None


def measure_iv_curves(cell: Cell, cycle: CycleResult) -> IVCurves | None:
    """Return the I-V curves of up to four states, selector included; None if the cell is linear.

    The range reaches the card's read voltage or the default `read_volts` of a circuit, whichever is larger.
    If that disturbs the cell, it reaches only the former.
    """
    read_voltage = cell.card.read.volts
    set_counts = sorted({*cycle.starting_states, cycle.count_set_pulses(0.6)})
    for limit in sorted(
        {abs(read_voltage), max(abs(read_voltage), Circuit.model_fields["read_volts"].default)}, reverse=True
    ):
        voltages = np.round(build_sweep_voltages(limit), 12)
        conductances, ratios, disturb = _measure_sweeps(cell, set_counts, voltages)
        if disturb <= _MAX_DISTURB:
            break
    # A state below this is dominated by ngspice's gmin and by junction leakage.
    is_measurable = conductances > 100 * MIN_CONDUCTANCE
    if (np.abs(ratios[is_measurable] - 1) <= MAX_NONLINEARITY).all():
        return None
    currents = (conductances[:, None] * ratios * voltages)[is_measurable]
    return build_iv_table(cell, voltages, currents, read_voltage)


def _measure_sweeps(
    cell: Cell, set_counts: list[int], voltages: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each state's conductance in S, its relative I/V, (states, voltages), and the largest disturb.

    Each point is relative to the ordinary reads before and after it, which cancels any decay of the state.
    """
    card, program = cell.card, PulseProgram(cell.card)
    program.select_copies()
    for set_count in set_counts:
        program.add_pulses(card.set, card.set.count)
        program.initialise_state(set_count)
        program.add_read()
        for voltage in voltages.tolist():
            program.add_read(voltage=voltage)
            program.add_read()
    conductances = run_program(cell, program).conductances.reshape(len(set_counts), -1)
    reads = np.maximum(conductances[:, ::2], MIN_CONDUCTANCE)
    ratios = conductances[:, 1::2] / np.sqrt(reads[:, 1:] * reads[:, :-1])
    return reads[:, 0], ratios, float(np.abs(reads / reads[:, :1] - 1).max())
