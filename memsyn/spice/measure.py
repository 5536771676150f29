"""The simulations of a cell check. They measure only at the cell's terminals."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from memsyn.spice.bench import BenchResult, PulseProgram, get_node_vector_name, run_program
from memsyn.spice.cell import Cell
from memsyn.spice.cell_card import Pulse

# S. About ngspice's gmin, so a smaller conductance is a numerical artefact.
MIN_CONDUCTANCE = 1e-12
UNSELECTED_PULSES = 5
# The fractions of the read voltage through which a line discharges, down to the 1% that counts as settled.
_SETTLING_FRACTIONS = np.array([1, 0.7, 0.45, 0.25, 0.1, 0.01])

type Span = tuple[float, float]
type PulseKind = Literal["set", "reset"]
PULSE_KINDS: tuple[PulseKind, PulseKind] = ("set", "reset")


class CycleResult(NamedTuple):
    """A full SET, a full RESET and a second full SET, with a read after every pulse.

    Attributes:
        run: The waveforms and the deck.
        initial: The conductance in siemens before any pulse.
        reset_train: The conductance in siemens before the first RESET pulse and after each.
        set_train: The conductance in siemens before the first SET pulse and after each.
        g_unselected: The conductance in siemens of the SET cell with its gate off.
        leakage_current: The read current in amperes of the SET cell with its gate off.
        set_spans: The start and end time in seconds of each SET pulse.
        reset_spans: The same for each RESET pulse.
    """

    run: BenchResult
    initial: float
    reset_train: np.ndarray
    set_train: np.ndarray
    g_unselected: float
    leakage_current: float
    set_spans: list[Span]
    reset_spans: list[Span]

    @property
    def g_min(self) -> float:
        """The conductance in siemens after a full RESET."""
        return float(self.set_train[0])

    @property
    def g_max(self) -> float:
        """The conductance in siemens after a full SET."""
        return float(self.set_train[-1])

    def count_set_pulses(self, fraction: float) -> int:
        """Return the number of SET pulses, at least 1, that cover `fraction` of the conductance window."""
        return max(int(np.argmax(self.set_train >= self.g_min + fraction * (self.g_max - self.g_min))), 1)

    @property
    def starting_states(self) -> list[int]:
        """The numbers of SET pulses after a RESET that give a low, a middle and a high conductance."""
        return sorted({0, self.count_set_pulses(0.25), len(self.set_spans)})

    def compute_peak_current(self, pulse: PulseKind) -> float:
        """Return the largest current in amperes at the bottom electrode during the SET or RESET pulses."""
        spans = self.set_spans if pulse == "set" else self.reset_spans
        return max(_compute_peak_current(self.run, span) for span in spans)

    def compute_energies(self, pulse: PulseKind) -> np.ndarray:
        """Return the energy in joules that the electrode drivers deliver in each SET or RESET pulse."""
        spans = self.set_spans if pulse == "set" else self.reset_spans
        return np.array([_compute_energy(self.run, span) for span in spans])

    def get_waveform(self, span: Span, name: str) -> np.ndarray:
        """Return the samples of the vector `name` between the two times of `span`, in seconds."""
        return _get_waveform(self.run, span, name)


class DisturbResult(NamedTuple):
    """Absolute conductance changes as fractions, shape (starting states,).

    Attributes:
        run: The waveforms and the deck.
        read_disturb: The change during a read of `read.hold` seconds.
        unselected: The larger of the changes caused by SET and by RESET pulses with the gate off.
        settling_time: The seconds in which the SET cell discharges its line to 1% of the read voltage.
    """

    run: BenchResult
    read_disturb: np.ndarray
    unselected: np.ndarray
    settling_time: float


class ResponseResult(NamedTuple):
    """The response to a sequence of pulse trains.

    Attributes:
        conductances: The conductance in siemens before the first train and after each.
        currents: The peak current of each train, in amperes.
        energies: The largest energy of one pulse in each train, in joules.
    """

    conductances: np.ndarray
    currents: np.ndarray
    energies: np.ndarray


class StdpResult(NamedTuple):
    """The response to one spike pair per delay. Changes are fractions of the conductance.

    Attributes:
        run: The waveforms and the deck.
        delays: The postsynaptic minus the presynaptic spike time in seconds, shape (delays,).
        before: The conductances in siemens before the spikes, shape (starting states, delays).
        after: The conductances in siemens after the spikes, with the same shape.
        potentiation: The increases for positive delays within the gate pulse, from unsaturated states.
        depression: The decreases for negative delays within the gate pulse, from unsaturated states.
        outside_change: The absolute changes for delays longer than the gate pulse.
    """

    run: BenchResult
    delays: np.ndarray
    before: np.ndarray
    after: np.ndarray
    potentiation: np.ndarray
    depression: np.ndarray
    outside_change: np.ndarray


def build_response_program(cell: Cell, pulses: Sequence[Pulse]) -> tuple[PulseProgram, list[list[Span]]]:
    """Return a program with `count` of each of `pulses`, between reads, and each train's pulse spans."""
    program = PulseProgram(cell.card)
    program.select_copies()
    program.add_read()
    spans = []
    for pulse in pulses:
        spans.append([program.add_pulses(pulse) for _ in range(pulse.count)])
        program.add_read()
    return program, spans


def measure_response(cell: Cell, pulses: Sequence[Pulse], allow_retry: bool = True) -> ResponseResult:
    """Simulate `count` of each of `pulses` in turn, from the netlist's initial state."""
    program, spans = build_response_program(cell, pulses)
    run = run_program(cell, program, allow_retry=allow_retry)
    currents = np.array([max(_compute_peak_current(run, span) for span in train) for train in spans])
    energies = np.array([max(_compute_energy(run, span) for span in train) for train in spans])
    return ResponseResult(_clip_conductances(run)[:, 0], currents, energies)


def measure_cycle(cell: Cell, allow_retry: bool = True) -> CycleResult:
    """Simulate a full SET, RESET and SET, and a final read with the gate off."""
    card = cell.card
    program = PulseProgram(card)
    program.select_copies()
    program.add_read()
    program.add_pulses(card.set, card.set.count)
    program.add_read()
    spans = []
    for pulse in [card.reset] * card.reset.count + [card.set] * card.set.count:
        spans.append(program.add_pulses(pulse))
        program.add_read()
    program.select_copies([])
    program.add_read()
    run = run_program(cell, program, allow_retry=allow_retry)
    reads, reset_count = _clip_conductances(run)[:, 0], card.reset.count
    trains = reads[1 : reset_count + 2], reads[reset_count + 1 : -1]
    # A gate or a supply can drive the leakage against the read voltage.
    leakage = max(abs(run.conductances[-1, 0]), MIN_CONDUCTANCE) * abs(card.read.volts)
    return CycleResult(run, reads[0], *trains, reads[-1], leakage, spans[reset_count:], spans[:reset_count])


def measure_disturb(cell: Cell, cycle: CycleResult) -> DisturbResult:
    """Simulate unselected pulses and a long read from each of `cycle.starting_states`."""
    card = cell.card
    program = PulseProgram(card)
    for set_count in cycle.starting_states:
        program.initialise_state(set_count)
        program.add_read()
        for pulse in (card.set, card.reset):
            program.select_copies([])
            program.add_pulses(pulse, UNSELECTED_PULSES)
            program.select_copies()
            program.add_read()
        program.add_read(card.read.hold)
    program.initialise_state(card.set.count)
    for fraction in _SETTLING_FRACTIONS.tolist():
        program.add_read(voltage=fraction * card.read.volts)
    run = run_program(cell, program)
    reads, line_reads = np.split(_clip_conductances(run)[:, 0], [-len(_SETTLING_FRACTIONS)])
    reads = reads.reshape(-1, 4)
    changes = np.abs(reads[:, 1:] / reads[:, :-1] - 1)
    # C dV/dt = -G(V) V, so the time is the integral of C / G over log V.
    settling_time = -np.trapezoid(card.read.line_farads / line_reads, np.log(_SETTLING_FRACTIONS))
    return DisturbResult(run, changes[:, 2], changes[:, :2].max(axis=1), float(settling_time))


def measure_stdp(cell: Cell, cycle: CycleResult) -> StdpResult:
    """Simulate spike pairs from each of `cycle.starting_states`, with one copy of the cell per delay."""
    card, width = cell.card, cell.card.gate.seconds
    min_delay = max(0.02 * width, 2 * card.set.duration, 2 * card.reset.duration)
    positive = np.array([min_delay, width / 2, width - min_delay, width + min_delay, 1.5 * width])
    delays = np.concatenate([-positive[::-1], positive])
    program = PulseProgram(card, len(delays))
    for set_count in cycle.starting_states:
        program.initialise_state(set_count)
        program.add_read()
        program.select_copies([])
        spike_time = program.time + 1.5 * width
        for copy, delay in enumerate(delays.tolist()):
            program.add_gate_edge(copy, spike_time - delay, is_on=True)
            program.add_gate_edge(copy, spike_time - delay + width, is_on=False)
        program.time = spike_time
        program.add_pulses(card.set)
        program.time = spike_time + width
        program.add_pulses(card.reset)
        program.time = spike_time + 2.5 * width + program.rest_time
        program.select_copies()
        program.add_read()
    run = run_program(cell, program)
    reads = _clip_conductances(run)
    before, after = reads[::2], reads[1::2]
    change, inside = after / before - 1, np.abs(delays) < width
    # A cell at one end of its window cannot move further in that direction.
    can_rise, can_fall = before[:, 0] < cycle.g_max / 2, before[:, 0] > 2 * cycle.g_min
    can_rise[0] = can_fall[-1] = True
    increase = change[can_rise][:, inside & (delays > 0)]
    decrease = -change[can_fall][:, inside & (delays < 0)]
    return StdpResult(run, delays, before, after, increase, decrease, np.abs(change[:, ~inside]))


def measure_selector_stress(cell: Cell, runs: Iterable[BenchResult]) -> float:
    """Return the peak voltage between selector terminals; without `selector_node`, between the cell's."""
    node = cell.card.selector_node
    names = ["v(gate0)", "v(bottom)", get_node_vector_name(cell, node) if node else "v(top)"]
    return max(float(np.ptp([run.vectors[name] for name in names], axis=0).max()) for run in runs)


def _get_waveform(run: BenchResult, span: Span, name: str) -> np.ndarray:
    first, last = np.searchsorted(run.vectors["time"], span)
    return run.vectors[name][first : last + 1]


def _compute_peak_current(run: BenchResult, span: Span) -> float:
    return float(np.abs(_get_waveform(run, span, "i(v_sense0)")).max())


def _compute_energy(run: BenchResult, span: Span) -> float:
    time, top, top_current, bottom, bottom_current = (
        _get_waveform(run, span, name) for name in ("time", "v(top)", "i(v_top)", "v(bottom)", "i(v_sense0)")
    )
    return abs(float(np.trapezoid(top * top_current + bottom * bottom_current, time)))


def _clip_conductances(run: BenchResult) -> np.ndarray:
    return np.maximum(run.conductances, MIN_CONDUCTANCE)
