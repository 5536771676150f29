"""Map a cell's response over pulse amplitude and width, with one ngspice run for each width."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import NamedTuple

import numpy as np

from memsyn.spice.bench import BenchError, is_timeout
from memsyn.spice.cell import Cell
from memsyn.spice.cell_card import Pulse
from memsyn.spice.measure import PulseKind, build_response_program, measure_response
from memsyn.spice.ngspice import ConvergenceError


class Scan(NamedTuple):
    """The effect of a pulse train at each width and amplitude. NaN marks what ngspice could not simulate.

    Attributes:
        pulse: The pulse that was scaled.
        widths: The widths in seconds, shape (widths,).
        amplitudes: The amplitudes in volts, shape (amplitudes,).
        before: The conductances in siemens from which each train starts, shape (widths, amplitudes).
        after: The conductances in siemens after each train, with the same shape.
        currents: The peak currents in amperes, with the same shape.
        energies: The largest energies of one pulse in joules, with the same shape.
    """

    pulse: Pulse
    widths: np.ndarray
    amplitudes: np.ndarray
    before: np.ndarray
    after: np.ndarray
    currents: np.ndarray
    energies: np.ndarray

    def get_pulse(self, row: int, column: int) -> Pulse:
        """Return the pulse at the given indices of width and amplitude."""
        return self.pulse.with_width(self.widths[row]).replace(volts=self.amplitudes[column])

    def compute_ratios(self, kind: PulseKind) -> np.ndarray:
        """Return the factors by which the conductance rose, for SET, or fell, for RESET."""
        return self.after / self.before if kind == "set" else self.before / self.after

    def find_passing(self, cell: Cell, kind: PulseKind) -> np.ndarray:
        """Return which pulses meet the specs on window, conductance, current and energy."""
        specs = cell.card.specs
        passed = self.compute_ratios(kind) >= specs.min_window
        passed &= self.currents <= getattr(specs, f"max_{kind}_current")
        passed &= self.energies <= getattr(specs, f"max_{kind}_energy")
        if kind == "set":
            return passed & (self.after >= specs.min_set_conductance)
        return passed & (self.after <= specs.max_reset_conductance)


def scan_pulse(
    cell: Cell,
    pulse: Pulse,
    widths: np.ndarray,
    amplitudes: np.ndarray,
    opposite: Pulse | None = None,
    prefix: Sequence[Pulse] = (),
) -> Scan:
    """Apply `pulse` at each width and ascending amplitude, after the trains in `prefix`.

    The train `opposite` restores the state before each amplitude. Without it, the amplitudes accumulate and
    are compared with the initial state.
    """
    values = np.full((4, len(widths), len(amplitudes)), np.nan)
    scan, restore = Scan(pulse, widths, amplitudes, *values), [opposite] if opposite else []

    def scan_row(row: int) -> None:
        count = len(amplitudes)
        while count:
            pulses = [
                *prefix,
                *(p for column in range(count) for p in (*restore, scan.get_pulse(row, column))),
            ]
            indices = len(prefix) + len(restore) + np.arange(count) * (len(restore) + 1)
            try:
                reads, currents, energies = measure_response(cell, pulses, allow_retry=False)
            except BenchError as error:
                if not isinstance(error.reason, ConvergenceError):
                    if is_timeout(error):
                        return
                    raise
                # The weaker pulses before the failure are still valid.
                read_times = np.array(build_response_program(cell, pulses)[0].read_times)
                count = min(count - 1, int((read_times[indices + 1] < error.reason.time).sum()))
            else:
                before = reads[indices if opposite else np.zeros_like(indices)]
                values[:, row, :count] = before, reads[indices + 1], currents[indices], energies[indices]
                return

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        # The copied context carries the deadline into each thread.
        for future in [pool.submit(copy_context().run, scan_row, row) for row in range(len(widths))]:
            future.result()
    return scan
