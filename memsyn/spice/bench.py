"""Pulse programs, and the test bench that applies one to copies of a cell."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy as copy_object
from typing import NamedTuple

import numpy as np
from PySpice.Spice.Netlist import Circuit

from memsyn.errors import SpiceError
from memsyn.spice.cell import SUPPLY_NODE, Cell
from memsyn.spice.cell_card import CellCard, Pulse, Read
from memsyn.spice.ngspice import ConvergenceError, SpiceTimeoutError, Vectors, build_mode_options, simulate

Breakpoints = list[tuple[float, float]]  # (time in s, voltage in V)

STEP_COUNT = 50
# (minimum number of steps, options) of each retry. More steps also lower ngspice's smallest allowed step.
_RETRY_SETTINGS = (
    (2_000, "reltol=1e-6"),
    (20_000, "reltol=1e-6 trtol=1"),
    (20_000, "itl4=100"),
    (50_000, "itl4=100"),
    (20_000, "itl4=100 method=gear"),
    (50_000, "itl4=100 abstol=1e-10 vntol=1e-5"),
)
RETRY_TOLERANCE = 0.02


class BenchError(SpiceError):
    """ngspice did not finish `deck`. `reason` is its error, and `test` names the measurement, if known."""

    def __init__(self, message: str, deck: str, reason: SpiceError, test: str | None = None) -> None:
        super().__init__(message)
        self.deck, self.reason, self.test = deck, reason, test


def is_timeout(error: Exception) -> bool:
    """Return whether `error` reports a run that was stopped at its timeout."""
    return isinstance(error.reason if isinstance(error, BenchError) else error, SpiceTimeoutError)


class PulseProgram:
    """Piecewise-linear waveforms for the shared electrodes and for the gate of each copy of a cell.

    Selecting, pulsing and reading append to the waveforms and advance `time`, in seconds. A selected gate
    takes the gate voltage of each pulse. The card's forming pulse comes first, unless `is_formed`.
    """

    def __init__(self, card: CellCard, copy_count: int = 1, is_formed: bool = False) -> None:
        self.card = card
        self.copy_count = copy_count
        self.time = self.rest_time = card.read.seconds
        self.read_times: list[float] = []
        self.read_voltages: list[float] = []
        self._electrodes: dict[str, Breakpoints] = {"top": [(0, 0)], "bottom": [(0, 0)], "pace": [(0, 0)]}
        self._selections: list[Breakpoints] = [[(0, 0)] for _ in range(copy_count)]  # 1 while selected
        self._gate_level: Breakpoints = [(0, card.get_gate_voltage(card.read))]
        if card.form and not is_formed:
            self.select_copies()
            self.add_pulses(card.form, card.form.count)
            self.select_copies([])

    @property
    def waveforms(self) -> dict[str, Breakpoints]:
        """The breakpoints of each driven node: `top`, `bottom`, `pace`, `gate0`, `gate1` and so on."""
        level_times, levels = np.transpose(self._gate_level)
        waveforms = dict(self._electrodes)
        for copy, selection in enumerate(self._selections):
            selection_times, is_selected = np.transpose(selection)
            times = np.union1d(selection_times, level_times)
            weights = np.interp(times, selection_times, is_selected)
            voltages = (
                weights * np.interp(times, level_times, levels) + (1 - weights) * self.card.gate.off_volts
            )
            waveforms[f"gate{copy}"] = list(zip(times.tolist(), voltages.tolist(), strict=True))
        return waveforms

    def add_gate_edge(self, copy: int, start: float, is_on: bool) -> None:
        """Switch the gate of `copy` on or off at `start` seconds, without advancing `time`."""
        self._add_step(self._selections[copy], start, is_on)

    def select_copies(self, copies: Iterable[int] | None = None) -> None:
        """Switch on the gates of `copies` (default: all), and switch off the others."""
        selected = set(range(self.copy_count) if copies is None else copies)
        for copy in range(self.copy_count):
            self.add_gate_edge(copy, self.time, copy in selected)
        self.time += self.rest_time

    def add_pulses(self, pulse: Pulse, count: int = 1) -> tuple[float, float]:
        """Append `count` pulses, and return their start and end time in seconds."""
        start = self.time
        for _ in range(count):
            self._set_gate_level(pulse)
            self._add_trapezoid(pulse.pin, pulse.volts, pulse.edge, pulse.seconds)
        return start, self.time - self.rest_time

    def add_read(self, duration: float | None = None, voltage: float | None = None) -> int:
        """Append a read pulse of `duration` seconds, and return its row index in the conductances."""
        self.read_voltages.append(self.card.read.volts if voltage is None else voltage)
        self._set_gate_level(self.card.read)
        self._add_trapezoid("top", self.read_voltages[-1], self.rest_time / 10, duration or self.rest_time)
        self.read_times.append(self._electrodes["top"][-2][0])
        return len(self.read_times) - 1

    def add_ramps(self, pulse: Pulse, duration: float, step_count: int) -> np.ndarray:
        """Ramp to the amplitude of `pulse` and back, in `duration` seconds each way.

        Returns the times of `step_count` samples per ramp, shape (2, step_count), at the same voltages.
        """
        self._set_gate_level(pulse)
        offsets = (np.arange(2 * step_count) + 0.5) / step_count * duration
        times = self.time + offsets
        peak, end = self.time + duration, self.time + 2 * duration
        self._electrodes[pulse.pin] += [(self.time, 0), (peak, pulse.volts), (end, 0)]
        self._electrodes["pace"] += [(time, 0) for time in times.tolist()]
        self.time = end + self.rest_time
        return times.reshape(2, -1)

    def initialise_state(self, set_count: int) -> None:
        """Append a full RESET of every copy, followed by `set_count` SET pulses."""
        self.select_copies()
        self.add_pulses(self.card.reset, self.card.reset.count)
        self.add_pulses(self.card.set, set_count)

    def extract_copy(self, index: int) -> PulseProgram:
        """Return the program of the copy `index` alone."""
        program = copy_object(self)
        program.copy_count, program._selections = 1, [self._selections[index]]
        return program

    @property
    def analysis(self) -> str:
        """The ngspice command for a transient analysis of the whole program."""
        # uic, since an integrator of state has no operating point.
        return f"tran {self.time / STEP_COUNT!r} {self.time!r} uic"

    def _set_gate_level(self, pulse: Pulse | Read) -> None:
        """Move the selected gates to the gate voltage of `pulse`, in the gap before it."""
        self._add_step(self._gate_level, self.time - self.rest_time / 2, self.card.get_gate_voltage(pulse))

    def _add_step(self, breakpoints: Breakpoints, start: float, value: float) -> None:
        if value != breakpoints[-1][1]:
            breakpoints += [(start, breakpoints[-1][1]), (start + self.rest_time / 10, value)]

    def _add_trapezoid(self, pin: str, voltage: float, edge: float, duration: float) -> None:
        start, end = self.time, self.time + 2 * edge + duration
        self._electrodes[pin] += [(start, 0), (start + edge, voltage), (end - edge, voltage), (end, 0)]
        # ngspice 41 can stop a rounding error before a breakpoint, and then fails to schedule the next one.
        # An unconnected second source adds a breakpoint at the end of every edge.
        self._electrodes["pace"] += [(start + edge, 0), (end, 0)]
        self.time = end + self.rest_time


class BenchResult(NamedTuple):
    """The result of one pulse program.

    Attributes:
        vectors: ngspice's waveforms in SI units, by name, such as `time` and `v(top)`.
        conductances: The read conductances in siemens, shape (reads, copies).
        deck: A deck that repeats the run in `ngspice -b` and prints the first copy's read currents.
    """

    vectors: Vectors
    conductances: np.ndarray
    deck: str


def build_analysis(cell: Cell, program: PulseProgram, step_count: int = STEP_COUNT) -> str:
    """Return the ngspice command for a transient analysis of `program` from the netlist's initial state."""
    return f"tran {program.time / step_count!r} {program.time!r}{' uic' if cell.uses_uic else ''}"


def build_deck(cell: Cell, program: PulseProgram, extra_lines: Sequence[str] = ()) -> str:
    """Return a deck that applies `program` to copies of `cell`, with `extra_lines` before `.end`."""
    circuit = Circuit("memsyn cell bench")
    circuit.raw_spice = cell.text
    for node, breakpoints in program.waveforms.items():
        points = "".join(f"\n+ {time!r} {voltage!r}" for time, voltage in breakpoints)
        circuit.V(f"_{node}", node, circuit.gnd, f"pwl({points}\n+ {program.time!r} {breakpoints[-1][1]!r})")
    # Without a small minbreak, ngspice merges the breakpoints of a nanosecond pulse in a run of milliseconds.
    # It must still merge those that differ only by rounding, since no time step fits between them.
    minbreak = max(1e-14, 8 * math.ulp(program.time))
    card = cell.card
    options = f".options reltol={card.reltol!r} minbreak={minbreak:.3g} seed=1 temp={card.temperature_c!r}"
    instances = [line for index in range(program.copy_count) for line in render_instance(cell, index)]
    return "\n".join([str(circuit), *instances, options, *extra_lines, ".end", ""])


def render_instance(cell: Cell, index: int, suffix: str = "") -> list[str]:
    """Return the lines of copy `index` and its ammeter, between `top{suffix}` and `bottom{suffix}`."""
    roles = {"top": f"top{suffix}", "gate": f"gate{index}", "bottom": f"sense{index}"}
    roles |= {"ground": "0", "supply": SUPPLY_NODE}
    nodes = [roles.get(role, f"open{index}_{pin}") for pin, role in enumerate(cell.card.pins)]
    return [
        f"xcell{index} {' '.join(nodes)} {cell.get_subcircuit_name(index)}",
        f"v_sense{index} sense{index} bottom{suffix} 0",
    ]


def extract_conductances(program: PulseProgram, vectors: Vectors) -> np.ndarray:
    """Return the read conductances in siemens, (reads, copies). A skipped pulse raises `SpiceError`."""
    time = vectors["time"]
    for pin in ("top", "bottom"):
        times, voltages = np.array(program.waveforms[pin]).T
        missed = (
            np.abs(np.interp(times, time, vectors[f"v({pin})"]) - voltages) > 0.02 * np.abs(voltages).max()
        )
        if missed[1:].any():
            missed_time = times[1:][missed[1:]][0]
            raise ConvergenceError(f"ngspice stepped over the pulse at {missed_time:g} s", missed_time)
    # The last point of each flat top, before the falling edge drives a current through any capacitance.
    points = np.searchsorted(time, np.array(program.read_times) + program.rest_time * 1e-6) - 1
    currents = [vectors[f"i(v_sense{copy})"][points] for copy in range(program.copy_count)]
    return np.transpose(currents) / np.reshape(program.read_voltages, (-1, 1))


def get_node_vector_name(cell: Cell, node: str) -> str:
    """Return the name of the vector that holds the voltage of `node` in the first copy."""
    node, pins = node.lower(), cell.definitions.pins
    return f"v(open0_{pins.index(node)})" if node in pins else f"v(xcell0.{node})"


def run_program(cell: Cell, program: PulseProgram, allow_retry: bool = True) -> BenchResult:
    """Simulate `program` on `cell` in a new ngspice process. A failed run raises `BenchError`.

    A run that does not converge is retried, one copy at a time; the waveforms are then the first copy's.
    """
    try:
        return _run_once(cell, program, STEP_COUNT, "")
    except BenchError as error:
        if not (allow_retry and isinstance(error.reason, ConvergenceError)):
            raise
        failure = error
    if program.copy_count > 1 and not (cell.sample and cell.sample.instance_count > 1):
        # The copies share their time steps, so each can otherwise stall the others.
        runs = [run_program(cell, program.extract_copy(index)) for index in range(program.copy_count)]
        return runs[0]._replace(conductances=np.hstack([run.conductances for run in runs]))
    try:
        return retry_run(
            cell,
            lambda step_count, options: _run_once(cell, program, step_count, options),
            lambda first, second: np.allclose(
                first.conductances, second.conductances, RETRY_TOLERANCE, 1e-10
            ),
        )
    except SpiceError as error:
        reason = error if isinstance(error, SpiceTimeoutError) else failure.reason
        raise BenchError(f"{failure}; {error}", failure.deck, reason) from None


def retry_run[T](cell: Cell, run: Callable[[int, str], T], is_close: Callable[[T, T], bool]) -> T:
    """Call `run(step_count, options)` with the netlist's own options, and then with `_RETRY_SETTINGS`.

    Such settings can change the answer, so a result is returned only once it `is_close` to an earlier one.
    """
    own_options = " ".join(cell.definitions.convergence_options)
    own_settings = [(STEP_COUNT, own_options), (20_000, own_options)] if own_options else []
    results: list[T] = []
    for settings in [*own_settings, *_RETRY_SETTINGS]:
        try:
            result = run(*settings)
        except SpiceError as error:
            if is_timeout(error):
                raise SpiceTimeoutError(f"on a retry, {error}") from None
            continue
        if any(is_close(result, other) for other in results):
            return result
        results.append(result)
    raise ConvergenceError(
        f"no two settings agree within {RETRY_TOLERANCE:.0%}" if results else "no other setting converges"
    )


def _run_once(cell: Cell, program: PulseProgram, step_count: int, options: str) -> BenchResult:
    card = cell.card
    nodes = [*card.state_nodes, *filter(None, [card.selector_node])]
    vector_names = [get_node_vector_name(cell, node) for node in nodes]
    saved = [f"v({node})" for node in program.waveforms] + vector_names
    saved += ["i(v_top)", *(f"i(v_sense{copy})" for copy in range(program.copy_count))]
    lines = [f".options {options}"] if options else []
    lines += [*(f".save {name}" for name in saved), f".{build_analysis(cell, program, step_count)}"]
    deck = build_deck(cell, program, lines)
    measurements = [f"* Run with: ngspice {' '.join(build_mode_options(cell.mode))} -b FILE"]
    measurements += [
        f".meas tran read{index} find i(v_sense0) at={time - program.rest_time / 100!r}"
        for index, time in enumerate(program.read_times)
    ]
    standalone_deck = "\n".join([deck.removesuffix(".end\n"), *measurements, ".end", ""])
    try:
        vectors = simulate(deck, end=program.time, mode=cell.mode, timeout=card.time_limit)
        conductances = extract_conductances(program, vectors)
    except SpiceError as error:
        message = cell.definitions.locate_error(str(error), deck)
        if isinstance(error, SpiceTimeoutError) and cell.modules:
            message += "; if a compiled model calls $bound_step, raise its step parameter"
        raise BenchError(message, standalone_deck, error) from None
    for node, name in zip(nodes, vector_names, strict=True):
        if name not in vectors:
            raise SpiceError(f"the card names node {node!r}, which {cell.definitions.name} does not have")
    return BenchResult(vectors, conductances, standalone_deck)
