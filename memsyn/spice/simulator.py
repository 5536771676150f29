"""Copies of a cell in a persistent ngspice process, whose state carries over from one program to the next.

State in capacitors and inductors is read after each run and restored as initial conditions, so it can be
copied and runs can be of any length. ngspice cannot initialise other state, such as the internal nodes of a
Verilog-A module, so such a cell runs as one transient that is paused between programs.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from memsyn.spice.bench import (
    RETRY_TOLERANCE,
    STEP_COUNT,
    PulseProgram,
    build_analysis,
    build_deck,
    extract_conductances,
    render_instance,
    retry_run,
    run_program,
)
from memsyn.spice.cell import Cell
from memsyn.spice.cell_card import Pulse
from memsyn.spice.measure import MIN_CONDUCTANCE
from memsyn.spice.ngspice import ConvergenceError, Vectors
from memsyn.spice.session import Session

SHORT_OHMS, OPEN_OHMS = 1e-3, 1e11
COPIES_PER_TIME_LIMIT = 16
# ngspice keeps about 1 kB from every run, so the process is restarted periodically.
MAX_RUNS_PER_PROCESS = 200
# ngspice's `alter` command accepts a limited number of values.
MAX_PULSES_PER_RUN = 20
_DEFAULT_TRTOL = 7.0
_STATE_FLOOR = 1e-4  # V or A; stored values that differ by less count as equal
_PAUSED_STOP_TIME = 1e6  # s, never reached
_TIME_DEPENDENCE = re.compile(r"\btime\b(?! *[<>=])")  # a comparison, as in `time > 0`, only initialises
_STORAGE_ELEMENT = re.compile(r"^\s*\d+ : ([cl]\.xcell\S+) (\S+) (\S+)", re.MULTILINE)
_PLAIN_NAME = re.compile(r"[a-z0-9_.]+")

# Capacitor voltages and inductor currents, (copies, elements); or the time in s at which the run is paused.
type State = np.ndarray | float


class Resistor(NamedTuple):
    """A resistor between two of the nodes `top`, `bottom`, `top{copy}` and `bottom{copy}`."""

    first_node: str
    second_node: str
    ohms: float


def is_restorable(cell: Cell) -> bool:
    """Return whether capacitors and inductors hold all of the state that a read of `cell` shows."""
    # In batch mode a faulty netlist gives a more specific error message.
    probe = PulseProgram(cell.card)
    probe.add_read()
    run_program(cell, probe)
    # A restored run restarts at time 0, which would undo a drift that the netlist writes in terms of `time`.
    if cell.modules or not cell.uses_uic or _TIME_DEPENDENCE.search(cell.text):
        return False
    with Simulator(cell, 1, can_restore=True) as simulator:
        if not all(_PLAIN_NAME.fullmatch(name) for name, *_ in simulator.storage_elements):
            return False
        state = None
        for pulse in (cell.card.reset, cell.card.set):
            state, expected = simulator.apply_pulses(state, pulse, pulse.count)
            restored = simulator.apply_pulses(state, pulse, 0)[1]
            if not np.allclose(restored, expected, rtol=0.02, atol=100 * MIN_CONDUCTANCE):
                return False
    return True


class Simulator:
    """`copy_count` copies of `cell`, on shared electrodes or connected to them by `resistors`.

    If `can_restore` is false, only the latest state can be continued, and `max_step` limits the time step,
    in s. ngspice's smallest step is 1e-11 times that.
    """

    def __init__(
        self,
        cell: Cell,
        copy_count: int,
        can_restore: bool,
        resistors: Sequence[Resistor] = (),
        max_step: float = 1e-3,
    ) -> None:
        self.cell, self.copy_count, self.can_restore = cell, copy_count, can_restore
        self._resistors, self._max_step = resistors, max_step
        self._resistances: list[float] = []
        self._start_session()
        listing = self._session.run_commands(["listing expand"]) if can_restore else ""
        self.storage_elements = _STORAGE_ELEMENT.findall(listing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def create_program(self, state: State | None) -> PulseProgram:
        """Return an empty program to run from `state`. For None it starts with the card's forming pulse."""
        return PulseProgram(self.cell.card, self.copy_count, is_formed=state is not None)

    def apply_pulses(
        self,
        state: State | None,
        pulse: Pulse,
        count: int,
        copies: Sequence[int] | None = None,
        ohms: Mapping[int, float] = {},
    ) -> tuple[State, np.ndarray]:
        """Apply `count` pulses with the gates of `copies` on; return the state and each conductance in S."""
        while True:
            program = self.create_program(state)
            program.select_copies(copies)
            program.add_pulses(pulse, min(count, MAX_PULSES_PER_RUN))
            program.select_copies()
            program.add_read()
            state, vectors = self.run(state, program, ohms)
            if (count := count - MAX_PULSES_PER_RUN) <= 0:
                return state, self.extract_cell_conductances(program, vectors)[0]

    def run(
        self,
        state: State | None,
        program: PulseProgram,
        ohms: Mapping[int, float] = {},
        allow_retry: bool = True,
    ) -> tuple[State, Vectors]:
        """Run `program` from `state`, or for None from the netlist's initial state.

        `ohms` replaces resistances for this run, by index in `resistors`. A run from a restorable state that
        does not converge is retried as `retry_run` describes.
        """
        try:
            return self._run_once(state, program, ohms, STEP_COUNT, "")
        except ConvergenceError as failure:
            if not (allow_retry and self.can_restore):
                raise
            try:
                return retry_run(self.cell, partial(self._run_once, state, program, ohms), _is_same_state)
            except ConvergenceError as error:
                raise ConvergenceError(f"{failure}; {error}", failure.time) from None

    def extract_cell_conductances(self, program: PulseProgram, vectors: Vectors) -> np.ndarray:
        """Return the conductances in S between each copy's own electrodes, (reads, copies)."""
        conductances = extract_conductances(program, vectors)
        if self._resistors:
            times = np.array(program.read_times) + program.rest_time * 1e-6
            points = np.searchsorted(vectors["time"], times) - 1
            voltages = np.transpose(
                [
                    vectors[f"v(top{index})"][points] - vectors[f"v(bottom{index})"][points]
                    for index in range(self.copy_count)
                ]
            )
            fractions = voltages / program.card.read.volts
            conductances = conductances / np.maximum(fractions, 1e-12)
        return conductances

    def _run_once(
        self,
        state: State | None,
        program: PulseProgram,
        ohms: Mapping[int, float],
        step_count: int,
        options: str,
    ) -> tuple[State, Vectors]:
        is_due = self._run_count >= MAX_RUNS_PER_PROCESS and (self.can_restore or state is None)
        # Restoring a state overwrites the netlist's own initial conditions.
        if is_due or options != self._options or (self.can_restore and self._run_count and state is None):
            self._session.close()
            self._start_session(options)
        self._run_count += 1
        resistances = [ohms.get(index, resistor.ohms) for index, resistor in enumerate(self._resistors)]
        setup = [
            f"alter r_line{index} = {max(float(resistance), SHORT_OHMS)!r}"
            for index, resistance in enumerate(resistances)
            if resistance != self._resistances[index]
        ]
        self._resistances = resistances
        if self.can_restore:
            return self._run_restored(state, program, setup, step_count)
        return self._run_paused(state, program, setup)

    def _start_session(self, options: str = "") -> None:
        cell, lines = self.cell, [f".options {options}"] if options else []
        for index in range(self.copy_count):
            lines += render_instance(cell, index, str(index) if self._resistors else "")
        for index, (first_node, second_node, ohms) in enumerate(self._resistors):
            lines.append(f"r_line{index} {first_node} {second_node} {max(float(ohms), SHORT_OHMS)!r}")
        if not self.can_restore:
            # In the deck, since a resumed `tran` command loses the deck's `minbreak`. The first value sets
            # only the memory that ngspice reserves.
            times = f"{_PAUSED_STOP_TIME / 1000!r} {_PAUSED_STOP_TIME!r} 0 {self._max_step!r}"
            lines.append(f".tran {times}{' uic' * cell.uses_uic}")
        sources = PulseProgram(cell.card, self.copy_count, is_formed=True)
        sources.copy_count = 0  # the deck keeps every source, and `lines` has the cells
        timeout = cell.card.time_limit * max(self.copy_count / COPIES_PER_TIME_LIMIT, 1)
        self._session = Session(build_deck(cell, sources, lines), cell.mode, timeout)
        self._resistances = [resistor.ohms for resistor in self._resistors]
        self._run_count: int = 0
        self._options: str = options

    def _run_restored(
        self, state: State | None, program: PulseProgram, setup: list[str], step_count: int
    ) -> tuple[State, Vectors]:
        setup += _build_waveform_commands(program, 0.0, [program.time])
        # Even when nothing changes, ngspice's error control keeps a step below sqrt(trtol) seconds.
        if "trtol" not in self._options:
            setup.append(f"set trtol={max(_DEFAULT_TRTOL, (program.time / STEP_COUNT) ** 2)!r}")
        if state is not None:
            stored = zip(self.storage_elements, np.ravel(state).tolist(), strict=True)
            setup += [f"alter @{name}[ic] = {value!r}" for (name, *_), value in stored]
        analysis = build_analysis(self.cell, program, step_count)
        vectors = self._session.run_transient(setup, analysis, program.time)
        values = [_get_stored_value(vectors, *element) for element in self.storage_elements]
        return np.reshape(values, (self.copy_count, -1)), vectors

    def _run_paused(
        self, state: State | None, program: PulseProgram, setup: list[str]
    ) -> tuple[State, Vectors]:
        start = 0.0 if state is None else float(state)
        # The run pauses at the first breakpoint. The second keeps the next step short of the next program.
        setup += _build_waveform_commands(
            program, start, [program.time, program.time + program.rest_time / 4]
        )
        nodes = ["", *(range(self.copy_count) if self._resistors else ())]
        names = [f"v({pin}{suffix})" for pin in ("top", "bottom") for suffix in nodes]
        names += [f"i(v_sense{index})" for index in range(self.copy_count)]
        end = start + program.time
        vectors = self._session.advance_transient(setup, state is None, end - program.rest_time / 100, names)
        return end, vectors | {"time": vectors["time"] - start}


def _is_same_state(first: tuple[State, Vectors], second: tuple[State, Vectors]) -> bool:
    tolerance = RETRY_TOLERANCE * np.abs(first[0]).max(axis=0, initial=0) + _STATE_FLOOR
    return bool((np.abs(np.subtract(first[0], second[0])) <= tolerance).all())


def _build_waveform_commands(program: PulseProgram, start: float, end_times: list[float]) -> list[str]:
    """Return the commands that load `program`, delayed by `start` seconds and held until `end_times`."""
    commands = []
    for node, points in program.waveforms.items():
        points = [*points, *((time, points[-1][1]) for time in end_times)]
        values = " ".join(f"{start + time!r} {voltage!r}" for time, voltage in points)
        commands.append(f"alter @v_{node}[pwl] = [ {values} ]")
    return commands


def _get_stored_value(vectors: Vectors, name: str, positive: str, negative: str) -> float:
    """Return an inductor's final current or a capacitor's final voltage."""
    if name.startswith("l"):
        return float(vectors[f"i({name})"][-1])
    first, second = (0.0 if node == "0" else vectors[f"v({node})"][-1] for node in (positive, negative))
    return float(first - second)
