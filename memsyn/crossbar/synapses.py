"""The array interface of a learning layer, and its fast engine: 1T1R cells whose gates the spikes drive."""

from typing import NamedTuple, Protocol

import numpy as np

from memsyn.core.seeds import create_generator
from memsyn.crossbar.circuit import Circuit, load_circuit
from memsyn.crossbar.cost import Cost, compute_write_cost
from memsyn.crossbar.write_path import build_write_path, compute_write_seconds
from memsyn.devices.array import DeviceArray
from memsyn.devices.device import Device
from memsyn.devices.pulsed import PulsedArray
from memsyn.devices.relaxation_clock import RelaxationClock
from memsyn.ir_drop.gated import solve_gated_vector
from memsyn.ir_drop.resistances import ParasiticResistances
from memsyn.kernels.jit import allocate_aligned, compiled, compiled_no_alloc, subroutine, subroutine_no_alloc
from memsyn.kernels.pulses import PulseState, find_segment, shift_level
from memsyn.kernels.sums import ROW_STRIP, sum_rows
from memsyn.kernels.writes import WritePath, write_column

# Effects below these fractions of g_max are skipped, so that they cost a good cell no time.
_MIN_COLUMN_LEAKAGE = 1e-3
_MIN_RELAXATION = 1e-6  # per read or epoch; a float32 conductance cannot resolve much less


class SynapseArray(Protocol):
    """The interface that the fast and the ngspice arrays implement. Rows are selected by boolean masks."""

    def read_currents(self, spikes: np.ndarray) -> np.ndarray:
        """Return each column's current per volt of read bias (S), with the gates of `spikes` on."""

    def pulse(self, column: int, set_rows: np.ndarray, reset_rows: np.ndarray) -> None:
        """Apply an output spike to `column`: a SET pulse on `set_rows`, then a RESET on `reset_rows`."""


class ReadPath(NamedTuple):
    """The lines and the selectors through which a column is read."""

    wires: ParasiticResistances
    has_ir_drop: bool
    tile_rows: int
    off_ohms: float  # added in series by a gate that is off; infinite if the leakage is negligible


class ArrayState(NamedTuple):
    """The state of a `FastArray`, in the form that compiled loops take."""

    cells: PulseState  # flat over (columns, rows)
    row_major: np.ndarray  # S, (rows, columns padded to ROW_STRIP): a row-major copy of the read values
    read_path: ReadPath
    write_path: WritePath
    read_disturb: np.ndarray  # S per read, for each of `write_path.states`; empty if negligible


@compiled
def compute_column_currents(array: ArrayState, active_rows: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with each column's current per volt (S), with the gates of `active_rows` (ascending) on.

    The read disturbs the cells of those rows.
    """
    _sum_currents(array.row_major, array.read_path, active_rows, out)
    if len(array.read_disturb):
        _shift_rows(array, active_rows, array.read_disturb)


@subroutine
def _sum_currents(conductances: np.ndarray, path: ReadPath, active_rows: np.ndarray, out: np.ndarray) -> None:
    row_count = len(conductances)
    if path.off_ohms < np.inf:
        gated, all_rows = np.empty(conductances.shape, np.float32), np.empty(row_count, np.int64)
        entry = 0
        for row in range(row_count):
            is_active = entry < len(active_rows) and active_rows[entry] == row
            series_ohms, entry, all_rows[row] = (
                np.float32(0 if is_active else path.off_ohms),
                entry + is_active,
                row,
            )
            for column in range(len(out)):
                gated[row, column] = conductances[row, column] / (
                    np.float32(1) + series_ohms * conductances[row, column]
                )
        conductances, active_rows = gated, all_rows
    if not path.has_ir_drop:
        sum_rows(conductances, active_rows, out)
        return
    tile_currents, rows, entry = np.empty(len(out)), np.empty(len(active_rows), np.int64), 0
    for first in range(0, row_count, path.tile_rows):
        end, count = first + path.tile_rows, 0
        while entry < len(active_rows) and active_rows[entry] < end:
            rows[count], count, entry = active_rows[entry] - first, count + 1, entry + 1
        solve_gated_vector(conductances[first:end], rows[:count], path.wires, tile_currents)
        for column in range(len(out)):
            out[column] = tile_currents[column] + (out[column] if first else 0)


@compiled
def _read_batch(conductances: np.ndarray, path: ReadPath, lines: np.ndarray) -> np.ndarray:
    currents = np.empty((len(lines), conductances.shape[1]), np.float32)
    active_rows = np.empty(len(conductances), np.int64)
    for index in range(len(lines)):
        count = 0
        for first in range(0, len(conductances), lines.shape[1]):
            for line in range(lines.shape[1]):
                active_rows[count] = first + line
                count += lines[index, line]
        _sum_currents(conductances, path, active_rows[:count], currents[index])
    return currents


@subroutine_no_alloc
def _shift_rows(array: ArrayState, rows: np.ndarray, changes: np.ndarray) -> None:
    """Move every cell of `rows` by `changes` (S), which is given for each of `write_path.states`."""
    cells, row_count = array.cells, len(array.row_major)
    for column in range(len(cells.level) // row_count):
        for row in rows:
            cell = column * row_count + row
            state, fraction = find_segment(array.write_path.states, cells.level[cell])
            shift_level(cells, cell, changes[state] + fraction * (changes[state + 1] - changes[state]))
            array.row_major[row, column] = cells.observed[cell]


@compiled_no_alloc
def _shift_cells(array: ArrayState, changes: np.ndarray) -> None:
    """Move each cell by its entry in `changes` (S), which is flat over (columns, rows)."""
    row_count = len(array.row_major)
    for cell in range(len(changes)):
        shift_level(array.cells, cell, changes[cell])
        array.row_major[cell % row_count, cell // row_count] = array.cells.observed[cell]


@compiled_no_alloc
def pulse_rows(
    array: ArrayState, column: int, rows: np.ndarray, is_set: bool, rng: np.random.Generator
) -> None:
    """Send one SET or RESET pulse through the lines of `column`, with the gates of `rows` (ascending) on."""
    cells, row_count = array.cells, len(array.row_major)
    first = column * row_count
    write_column(array.write_path, cells, first, row_count, rows, is_set, rng)
    if array.write_path.reaches_unselected and len(rows):
        for row in range(row_count):
            array.row_major[row, column] = cells.observed[first + row]
    else:
        for row in rows:
            array.row_major[row, column] = cells.observed[first + row]


def remove_selector_resistance(circuit: Circuit) -> Circuit:
    """Return `circuit` without `selector_ohms`, which a 1T1R card's conductance already includes."""
    return circuit.replace(selector_ohms=0)


def read_cells(
    cells: DeviceArray, circuit: Circuit, time: float, read_count: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the conductances (S) at `time` (s), midway through `read_count` reads of each cell.

    The second value is the relative standard deviation of the noise that is drawn for each read, if any.
    """
    if circuit.read_noise_per == "vector":
        conductances, noise = cells.read_slow_part(time, circuit.inference_seconds)
    else:
        conductances, noise = cells.read(time), None
    if cell := cells.device.cell:
        exposure = circuit.read_seconds * read_count / 2
        conductances = cell.apply_relaxation(conductances, cells.targets, time, exposure)
    return conductances, noise


class FastArray:
    """A `SynapseArray` on the device card's measured response. `initial` is (rows, columns), in siemens."""

    def __init__(
        self, device: Device, initial: np.ndarray, seed: int, circuit: Circuit | None = None
    ) -> None:
        self._circuit = circuit = remove_selector_resistance(circuit or load_circuit())
        self._row_count, self._column_count = initial.shape
        self._noise_rng = create_generator(seed, "vector noise")
        self.cells = PulsedArray(device, initial.T, seed)
        self._relaxes: dict[float, bool] = {}
        self._clock: RelaxationClock | None = None
        off_ohms = float(device.cell.off_ohms) if device.cell else np.inf
        if self._row_count / (1 + off_ohms * device.g_max) < _MIN_COLUMN_LEAKAGE:
            off_ohms = np.inf
        wires = circuit.resistances
        self.state = ArrayState(
            self.cells.state,
            _pad_columns(self.conductances),
            ReadPath(wires, any(wires), circuit.rows or self._row_count, off_ohms),
            build_write_path(device, circuit, self._row_count),
            _compute_changes(device, circuit.read_seconds, is_read=True),
        )

    @property
    def conductances(self) -> np.ndarray:
        """The current read values (S), (rows, columns)."""
        return np.ascontiguousarray(self.cells.read().T)

    @property
    def write_seconds(self) -> float | None:
        """The total duration in s of the pulses so far; None if the card does not give their widths."""
        return compute_write_seconds(self.cells.device, self.state.write_path)

    def read_currents(self, spikes: np.ndarray) -> np.ndarray:
        """Return each column's current per volt of read bias (S), with the gates of `spikes` on."""
        out = np.empty_like(self.state.row_major[0])
        compute_column_currents(self.state, np.flatnonzero(spikes), out)
        return out[: self._column_count].astype(float)

    def pulse(self, column: int, set_rows: np.ndarray, reset_rows: np.ndarray) -> None:
        """Apply an output spike to `column`: a SET pulse on `set_rows`, then a RESET on `reset_rows`."""
        for is_set, rows in ((True, set_rows), (False, reset_rows)):
            pulse_rows(self.state, column, np.flatnonzero(rows), is_set, self.cells.rng)

    def advance_time(self, seconds: float, spikes: np.ndarray) -> None:
        """Let `seconds` pass under read bias, with the gates of `spikes` on."""
        device = self.cells.device
        if seconds not in self._relaxes:
            self._relaxes[seconds] = any(
                len(_compute_changes(device, seconds, flag)) for flag in (True, False)
            )
        if device.cell and self._relaxes[seconds]:
            self._clock = self._clock or RelaxationClock(device.cell, self.cells.state)
            _shift_cells(self.state, self._clock.advance_time(seconds, np.tile(spikes, self._column_count)))

    def read_lines(self, lines: np.ndarray, time: float = 0.0) -> tuple[np.ndarray, Cost]:
        """Return the currents per volt (S), (batch, columns), and the cost, `time` seconds after learning.

        `lines` is boolean, (batch, lines). Each line gates one row in every block of parallel cells. The
        batch sees the read disturb at its midpoint, and leaves the stored state unchanged.
        """
        circuit, path, cell = self._circuit, self.state.read_path, self.cells.device.cell
        conductances, noise = read_cells(self.cells, circuit, time, np.count_nonzero(lines) / lines.shape[1])
        conductances = conductances.T

        def sum_active_rows(values: np.ndarray) -> np.ndarray:
            return lines.astype(np.float32) @ values.reshape(-1, lines.shape[1], self._column_count).sum(0)

        if path.has_ir_drop:
            currents = _read_batch(_pad_columns(conductances), path, np.ascontiguousarray(lines))
            currents = currents[:, : self._column_count]
        elif cell and path.off_ohms < np.inf:
            leakage = cell.compute_leakage(conductances)
            currents = sum_active_rows(conductances - leakage) + leakage.sum(axis=0)
        else:
            currents = sum_active_rows(conductances)
        energy = float(currents.sum(dtype=np.float64)) * circuit.read_volts**2 * circuit.read_seconds
        if noise is not None:
            # Independent noise on the cells of a column is exactly one Gaussian on its current.
            variances = sum_active_rows(np.square(conductances * noise.T))
            currents += np.sqrt(variances) * self._noise_rng.standard_normal(currents.shape, np.float32)
        read_cost = Cost(
            read_joules=energy,
            read_seconds=len(lines) * circuit.read_seconds,
            operations=2 * lines.size * self._column_count,
            cell_area_m2=conductances.size * circuit.cell_area_m2,
        )
        return currents, compute_write_cost(self.cells) + read_cost


def _compute_changes(device: Device, seconds: float, is_read: bool) -> np.ndarray:
    """Return each state's change (S) in `seconds` of reading or of rest; empty if that is negligible."""
    if cell := device.cell:
        changes = (cell.read_disturb if is_read else cell.retention).compute_changes(cell.states, seconds)
        if np.abs(changes).max() > _MIN_RELAXATION * device.g_max:
            return changes
    return np.zeros(0)


def _pad_columns(conductances: np.ndarray) -> np.ndarray:
    """Return an aligned copy of `conductances`, (rows, columns), with a multiple of `ROW_STRIP` columns."""
    row_count, column_count = conductances.shape
    padded = allocate_aligned(row_count, -(-column_count // ROW_STRIP) * ROW_STRIP)
    padded[:, :column_count] = conductances
    return padded
