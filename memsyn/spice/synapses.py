"""An array of 1T1R synapses in ngspice.

Rows drive gates, columns drive top electrodes, and separate drivers keep the columns from loading each other.
So ngspice holds one column with its two lines at a time. It applies the pulses to all of that column's cells,
selected or not, and reads them.
"""

from contextlib import ExitStack
from typing import NamedTuple, Self

import numpy as np

from memsyn.crossbar.circuit import Circuit, load_circuit
from memsyn.crossbar.tiles import split_range
from memsyn.errors import InputError
from memsyn.spice.bench import PulseProgram, extract_conductances
from memsyn.spice.cell import Cell
from memsyn.spice.cell_card import Pulse
from memsyn.spice.measure import MIN_CONDUCTANCE
from memsyn.spice.simulator import MAX_PULSES_PER_RUN, OPEN_OHMS, Resistor, Simulator, State, is_restorable

MAX_ROWS = 256
MAX_PAUSED_COLUMNS = 32  # a cell whose state cannot be restored needs one process per column
_MIN_RELAXATION = 1e-4  # relative change below which time between pulses is not simulated


class Column(NamedTuple):
    """The state of one column between ngspice runs."""

    simulator: Simulator
    state: State
    g_on: np.ndarray  # S, as read with the gates on
    g_off: np.ndarray  # S, as read with the gates off


class SpiceArray:
    """A `SynapseArray` in ngspice. Cells start fully RESET, or SET where `initially_set` (rows, columns).

    Attributes:
        g_max: The mean conductance in S of a SET cell.
        write_seconds: The total duration in s of the pulses so far.
    """

    def __init__(self, cell: Cell, initially_set: np.ndarray, circuit: Circuit | None = None) -> None:
        self.cell, self._circuit = cell, circuit or load_circuit()
        self._row_count, column_count = initially_set.shape
        if self._row_count > MAX_ROWS:
            raise InputError(f"an array in ngspice has at most {MAX_ROWS} rows, not {self._row_count}")
        self._can_restore = is_restorable(cell)
        if not self._can_restore and column_count > MAX_PAUSED_COLUMNS:
            raise InputError(
                f"cell {cell.card.name} holds state outside capacitors and inductors, which limits an array "
                f"in ngspice to {MAX_PAUSED_COLUMNS} columns, not {column_count}"
            )
        self._resistors, far_drivers = _build_lines(self._row_count, self._circuit)
        self._read_ohms = dict.fromkeys(far_drivers, OPEN_OHMS)
        self._relaxes: dict[float, bool] = {}
        self.write_seconds = 0.0
        with ExitStack() as resources:
            self._resources = resources
            self._columns = self._initialise_columns(initially_set)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def conductances(self) -> np.ndarray:
        """The conductances in siemens, shape (rows, columns)."""
        return np.column_stack([column.g_on for column in self._columns])

    def read_currents(self, spikes: np.ndarray) -> np.ndarray:
        """Return the column currents per volt, (columns,), with the gates on where `spikes` (rows,)."""
        if not self._resistors:
            return np.array([np.where(spikes, column.g_on, column.g_off).sum() for column in self._columns])
        currents = []
        for index, column in enumerate(self._columns):
            program = column.simulator.create_program(column.state)
            program.select_copies(np.flatnonzero(spikes))
            program.add_read()
            state, vectors = column.simulator.run(column.state, program, self._read_ohms)
            self._columns[index] = column._replace(state=state)
            currents.append(extract_conductances(program, vectors).sum())
        return np.array(currents)

    def pulse(self, column: int, set_rows: np.ndarray, reset_rows: np.ndarray) -> None:
        """Apply one SET and then one RESET pulse to `column`, with the gates of each row mask on."""
        card = self.cell.card
        writes = [*self._split_write(set_rows, card.set), *self._split_write(reset_rows, card.reset)]
        self.write_seconds += sum(pulse.duration for _, pulse in writes)
        for start in range(0, len(writes), MAX_PULSES_PER_RUN):
            simulator, state, *_ = self._columns[column]
            program = simulator.create_program(state)
            for rows, pulse in writes[start : start + MAX_PULSES_PER_RUN]:
                program.select_copies(rows)
                program.add_pulses(pulse)
            self._columns[column] = _run_and_read(simulator, state, program)

    def advance_time(self, seconds: float, spikes: np.ndarray) -> None:
        """Let `seconds` pass under read bias, with the gates of `spikes` on."""
        if seconds not in self._relaxes:
            self._relaxes[seconds] = (
                _measure_relaxation(self.cell, self._can_restore, seconds) > _MIN_RELAXATION
            )
        for index, (simulator, state, *_) in enumerate(self._columns if self._relaxes[seconds] else ()):
            program = simulator.create_program(state)
            program.select_copies(np.flatnonzero(spikes))
            program.add_read(seconds)
            self._columns[index] = _run_and_read(simulator, state, program, self._read_ohms)

    def _split_write(self, rows: np.ndarray, pulse: Pulse) -> list[tuple[list[int], Pulse]]:
        """Return the rows of each successive pulse, with at most `write_rows` of each tile."""
        groups: dict[int, list[int]] = {}
        for tile in split_range(self._row_count, self._circuit.rows):
            for rank, row in enumerate((tile.start + np.flatnonzero(rows[tile])).tolist()):
                groups.setdefault(rank // (self._circuit.write_rows or self._row_count), []).append(row)
        return [(group, pulse) for group in groups.values()]

    def _initialise_columns(self, initially_set: np.ndarray) -> list[Column]:
        """Program the initial states with the lines shorted, and set `g_max`."""
        card, shorts = self.cell.card, dict.fromkeys(range(len(self._resistors)), 0.0)
        columns: list[Column] = []
        for rows in initially_set.T:
            if not (columns and self._can_restore):
                simulator = Simulator(self.cell, self._row_count, self._can_restore, self._resistors)
                self._resources.enter_context(simulator)
                state, _ = simulator.apply_pulses(None, card.reset, card.reset.count, ohms=shorts)
                set_state, g_set = simulator.apply_pulses(state, card.set, card.set.count, ohms=shorts)
                self.g_max = max(float(g_set.mean()), MIN_CONDUCTANCE)
                # A new cell can lie below the RESET state of a cycled one, so that state follows a SET.
                reset_rows = None if self._can_restore else np.flatnonzero(~rows).tolist()
                reset_state, _ = simulator.apply_pulses(
                    set_state, card.reset, card.reset.count, reset_rows, shorts
                )
            state = np.where(rows[:, None], set_state, reset_state) if self._can_restore else reset_state
            columns.append(_run_and_read(simulator, state, simulator.create_program(state)))
        return columns


def _build_lines(row_count: int, circuit: Circuit) -> tuple[list[Resistor], list[int]]:
    """Return the resistors of a column's lines, and the indices of those that only a write connects."""
    lines = {
        "top": (circuit.row_ohms, circuit.driver_ohms),
        "bottom": (circuit.column_ohms, circuit.sense_ohms),
    }
    resistors: list[Resistor] = []
    far_drivers = []
    for tile in split_range(row_count, circuit.rows) if np.any(list(lines.values())) else ():
        first, *_, last = [*range(row_count)[tile]] * 2
        for pin, (segment, terminal) in lines.items():
            resistors += [Resistor(f"{pin}{row}", f"{pin}{row + 1}", segment) for row in range(first, last)]
            resistors.append(Resistor(f"{pin}{last}", pin, segment + terminal))
            if circuit.write_drivers == 2:
                far_drivers.append(len(resistors))
                resistors.append(Resistor(f"{pin}{first}", pin, segment + terminal))
    return resistors, far_drivers


def _run_and_read(
    simulator: Simulator, state: State, program: PulseProgram, ohms: dict[int, float] | None = None
) -> Column:
    # One pulse per read: within a single pulse, a real transistor's off current would not settle.
    for gates in (None, ()):
        program.select_copies(gates)
        program.add_read()
    state, vectors = simulator.run(state, program, ohms or {})
    return Column(simulator, state, *simulator.extract_cell_conductances(program, vectors)[-2:])


def _measure_relaxation(cell: Cell, can_restore: bool, seconds: float) -> float:
    """Return the largest relative change of a RESET or SET cell in `seconds`, with its gate on or off."""
    state, changes = None, []
    with Simulator(cell, 2, can_restore) as simulator:
        for pulse in (cell.card.reset, cell.card.set):
            state, before = simulator.apply_pulses(state, pulse, pulse.count)
            program = simulator.create_program(state)
            program.select_copies([0])
            program.add_read(seconds)
            _, state, after, _ = _run_and_read(simulator, state, program)
            changes.append(np.abs(after - before) / np.maximum(before, MIN_CONDUCTANCE))
    return float(np.max(changes))
