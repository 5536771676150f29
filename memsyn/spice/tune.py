"""Search for the pulses that switch a cell with the largest margin to its specs.

Scans over polarity, width and amplitude first find pulses that switch the cell at all. The Nelder-Mead method
then refines amplitude, width and gate voltage on the SET-RESET cycle of the cell check.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from memsyn.core.cards import Parameters
from memsyn.errors import SpiceError
from memsyn.spice.bench import BenchError
from memsyn.spice.cell import Cell, CellLike, resolve_cell
from memsyn.spice.cell_card import Pulse
from memsyn.spice.check import CYCLE_SPECS, CellCheck, check_cell
from memsyn.spice.diagnosis import MIN_SWITCHING_RATIO
from memsyn.spice.measure import PULSE_KINDS, PulseKind, measure_cycle, measure_response
from memsyn.spice.ngspice import apply_deadline
from memsyn.spice.shmoo import Scan, scan_pulse

_AMPLITUDE_COUNT = 14
_TIGHT_RELTOL = 1e-6
_EVALUATION_COUNT = 70  # per start of the Nelder-Mead method
# The fraction of `timeout` at which each stage must end.
_STAGE_ENDS = {"scan": 0.55, "refinement": 0.7, "check": 0.92, "shmoo plot": 1.0}


class TuneLimits(Parameters):
    """The range in which `tune_cell` searches."""

    max_volts: float = Field(gt=0, le=100, description="V, largest amplitude")
    max_gate: float = Field(gt=0, le=100, description="V, largest gate voltage")
    min_seconds: float = Field(default=1e-8, ge=1e-12, description="s, shortest pulse")
    max_seconds: float = Field(default=1, le=5, description="s, longest pulse")
    timeout: float = Field(default=120, gt=0, le=1e6, description="s, wall-clock time of the whole search")

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError(f"min_seconds = {self.min_seconds:g} exceeds max_seconds = {self.max_seconds:g}")
        return self


class CellTuning(NamedTuple):
    """The result of `tune_cell`.

    Attributes:
        cell: The cell with the pulses that were found, or None if no pulse within the limits switches it.
        check: The full check of `cell`, or None if there is no `cell` or ngspice cannot finish the check.
        cause: Why the result fails, or None if it meets every spec.
        window: The ratio of the SET to the RESET conductance of `cell`, or 1 if there is none.
        scans: The shmoo data by title: around the chosen SET and RESET, or else the whole range on each pin.
        limits: The range that was searched.
        timed_out_stages: The stages that `limits.timeout` interrupted.
    """

    cell: Cell | None
    check: CellCheck | None
    cause: str | None
    window: float
    scans: dict[str, Scan]
    limits: TuneLimits
    timed_out_stages: tuple[str, ...]


class _Candidate(NamedTuple):
    """A cell with trial pulses. Each margin is the logarithm of a measurement's ratio to its limit."""

    cell: Cell
    window: float
    margins: np.ndarray

    def score_margin(self) -> float:
        """Return a smooth minimum of the margins, which lets the search improve several at once."""
        return float(-np.logaddexp.reduce(-20 * self.margins) / 20)

    def score_window(self) -> float:
        """Return the log window, up to twice its spec, less small penalties for violations and length."""
        window = min(self.window, 2 * self.cell.card.specs.min_window)
        penalty = math.log(self.cell.card.set.seconds * self.cell.card.reset.seconds)
        return math.log(window) - 0.01 * float(penalty - np.minimum(self.margins, 0).sum())


def tune_cell(cell: CellLike, **limits: float) -> CellTuning:
    """Search the polarity, amplitude, width and gate voltage of SET and RESET, and forming if it is needed.

    The card's pulse counts, read pulse and specs are kept.

    Args:
        cell: A cell from `load_cell`, or a cell card's name or path.
        **limits: `max_volts` and `max_gate` (default: the spec `max_selector_volts`), `min_seconds` (10 ns),
            `max_seconds` (1 s) and `timeout` (120 s), at which the best pulses so far are returned.

    Returns:
        The pulses with the largest margin to the specs or, if none meet them, with the best window.

    Raises:
        InputError: The card or a limit is invalid.
        SpiceError: The netlist cannot be used, or ngspice cannot even read the cell.
        ResourceError: ngspice is missing, or it runs out of memory or disk space.
    """
    cell = resolve_cell(cell)
    rating = cell.card.specs.max_selector_volts
    tune_limits = TuneLimits(**{"max_volts": rating, "max_gate": rating} | limits)
    return _run_search(cell, tune_limits, _Schedule(tune_limits.timeout))


class _Schedule:
    """Divides `timeout` seconds among the stages, and records those that reach their deadline."""

    def __init__(self, timeout: float) -> None:
        self._start, self._timeout = time.monotonic(), timeout
        self.timed_out_stages: tuple[str, ...] = ()

    @contextmanager
    def run_stage(self, stage: str) -> Iterator[None]:
        deadline = self._start + _STAGE_ENDS[stage] * self._timeout
        with apply_deadline(deadline):
            yield
        if time.monotonic() >= deadline:
            self.timed_out_stages += (stage,)


def _run_search(cell: Cell, limits: TuneLimits, schedule: _Schedule) -> CellTuning:
    search = _Search(cell, limits)
    with schedule.run_stage("scan"):
        measure_response(cell, [])  # a faulty netlist is an error, not a cell that never switches
        search.evaluate_card_pulses()
        initial_scans = search.scan_range(None)
        search.find_starting_points(initial_scans)
    if not any(candidate.window >= MIN_SWITCHING_RATIO for candidate in search.list_candidates()):
        cause = "no pulses within the limits switch the cell"
        if schedule.timed_out_stages:
            cause = f"the scan found no pulses that switch the cell within timeout = {limits.timeout:g} s"
        # A stiff model can fail wherever it switches, unless the tolerance is tighter.
        elif cell.card.reltol > _TIGHT_RELTOL and any(np.isnan(scan.after).any() for scan in initial_scans):
            return _run_search(cell.replace(reltol=_TIGHT_RELTOL), limits, schedule)
        scans = {f"pulse on {scan.pulse.pin}": scan for scan in initial_scans}
        return CellTuning(None, None, cause, 1.0, scans, limits, schedule.timed_out_stages)
    with schedule.run_stage("refinement"):
        search.refine_pulses(_Candidate.score_margin)
        is_feasible = search.rank_candidates(_Candidate.score_margin)[0].margins.min() >= 0
        score = _Candidate.score_margin if is_feasible else _Candidate.score_window
        search.refine_pulses(score)
    with schedule.run_stage("check"):
        best, check, check_cause = search.check_best(score)
    with schedule.run_stage("shmoo plot"):
        scans = {kind.upper(): search.scan_neighbourhood(best.cell, kind) for kind in PULSE_KINDS}
    tuned_cell = best.cell.replace(time_limit=cell.card.time_limit)
    return CellTuning(tuned_cell, check, check_cause, best.window, scans, limits, schedule.timed_out_stages)


class _Search:
    def __init__(self, cell: Cell, limits: TuneLimits) -> None:
        card = cell.card
        self.limits, self._time_limit = limits, card.time_limit
        # Extreme pulses can stall a model, and are not worth the full timeout.
        self._cell = cell.replace(time_limit=card.time_limit / 3)
        self._candidates: dict[tuple[Pulse | None, ...], _Candidate | None] = {}
        # A p-channel selector keeps its gate voltage.
        self._tunes_gate = "gate" in card.pins and card.gate.off_volts < min(card.gate.volts, limits.max_gate)

    def list_candidates(self) -> list[_Candidate]:
        return [candidate for candidate in self._candidates.values() if candidate]

    def rank_candidates(self, score: Callable[[_Candidate], float]) -> list[_Candidate]:
        # A candidate that meets every spec comes first, whatever the smooth score says.
        return sorted(self.list_candidates(), key=lambda item: (item.margins.min() < 0, -score(item)))

    def evaluate_card_pulses(self) -> None:
        """Evaluate the card's own pulses, clipped to the limits, so that the result is no worse."""
        card = self._cell.card
        set_pulse, reset_pulse = (
            pulse.replace(gate=card.get_gate_voltage(pulse)) if self._tunes_gate else pulse
            for pulse in (card.set, card.reset)
        )
        if min(set_pulse.volts, reset_pulse.volts) > 0:  # the search uses the other pin instead
            self._evaluate_pulses(set_pulse, reset_pulse, card.form)

    def scan_range(self, opposite: Pulse | None, prefix: Sequence[Pulse] = ()) -> list[Scan]:
        """Scan single pulses over the whole range, on each pin, at a low and a high gate voltage."""
        limits, card = self.limits, self._cell.card
        decade_count = math.ceil(math.log10(limits.max_seconds / limits.min_seconds) - 1e-9)
        widths = np.geomspace(limits.min_seconds, limits.max_seconds, decade_count + 1)
        amplitudes = np.geomspace(limits.max_volts / 14, limits.max_volts, _AMPLITUDE_COUNT)
        gates = [card.gate.off_volts + f * (limits.max_gate - card.gate.off_volts) for f in (0.5, 1)]
        pulses = [
            Pulse(volts=1, seconds=1, edge=min(card.set.edge, card.reset.edge), pin=pin, gate=gate)
            for gate in (gates if self._tunes_gate else [None])
            for pin in ("top", "bottom")
        ]
        return [scan_pulse(self._cell, pulse, widths, amplitudes, opposite, prefix) for pulse in pulses]

    def find_starting_points(self, initial_scans: list[Scan]) -> None:
        """Evaluate pairs of a pulse that moves the initial state and a pulse that moves it back."""
        card = self._cell.card
        kind, opposite_kind = sorted(PULSE_KINDS, key=lambda kind: -_find_best_ratio(initial_scans, kind))
        if _find_best_ratio(initial_scans, kind) < 1.01:
            return
        saturating = self._select_pulse(initial_scans, kind, 0.98, math.inf)
        enough = 2 * card.specs.min_window
        # A first pulse that drives the cell to its limit can make the way back impossible.
        for fraction in (0.9, 0.5):
            first = self._select_pulse(initial_scans, kind, fraction, enough)
            scans = self.scan_range(first)
            if _find_best_ratio(scans, opposite_kind) < 1.01:
                continue
            second = self._select_pulse(scans, opposite_kind, 0.9, enough)
            self._evaluate_pair({kind: first, opposite_kind: second}, card.form)
            if _find_best_ratio(scans, opposite_kind) ** 2 < _find_best_ratio(initial_scans, kind):
                continue
            scans = self.scan_range(second, [saturating])
            if _find_best_ratio(scans, kind) >= MIN_SWITCHING_RATIO:
                pair = {kind: self._select_pulse(scans, kind, 0.9, enough), opposite_kind: second}
                unformed = self._evaluate_pair(pair, card.form)
                if (
                    kind == "set"
                    and not card.form
                    and (not unformed or unformed.window < MIN_SWITCHING_RATIO)
                ):
                    self._evaluate_pair(pair, self._round_pulse(saturating))
            return

    def refine_pulses(self, score: Callable[[_Candidate], float]) -> None:
        """Run the Nelder-Mead method from the best switching candidate so far."""
        from scipy.optimize import minimize

        ranked = self.rank_candidates(score)
        card = next(item for item in ranked if item.window >= MIN_SWITCHING_RATIO).cell.card
        limits, pulses = self.limits, (card.set, card.reset)
        # One row per variable: lower bound, upper bound and first step.
        ranges = [
            (math.log(limits.max_volts / 100), math.log(limits.max_volts), 0.15),
            (math.log(limits.min_seconds), math.log(limits.max_seconds) + 1e-9, 1.2),
            (card.gate.off_volts, limits.max_gate, 0.12 * limits.max_gate),
        ][: 2 + self._tunes_gate]
        lower, upper, steps = np.transpose(ranges * 2)
        start = np.ravel([[math.log(p.volts), math.log(p.seconds), p.gate][: len(ranges)] for p in pulses])
        start = start.clip(lower, upper)

        def compute_loss(point: np.ndarray) -> float:
            set_pulse, reset_pulse = [
                pulse.replace(
                    volts=math.exp(row[0]), seconds=math.exp(row[1]), gate=(*row[2:], pulse.gate)[0]
                )
                for pulse, row in zip(pulses, point.reshape(2, -1), strict=True)
            ]
            candidate = self._evaluate_pulses(set_pulse, reset_pulse, card.form)
            return -score(candidate) if candidate and candidate.window >= MIN_SWITCHING_RATIO else 1e3

        simplex = np.vstack([start, start + np.diag(np.where(start + steps > upper, -steps, steps))])
        options = {"initial_simplex": simplex, "maxfev": _EVALUATION_COUNT, "xatol": 0.01, "fatol": 0.005}
        minimize(compute_loss, start, method="Nelder-Mead", bounds=np.c_[lower, upper], options=options)

    def check_best(
        self, score: Callable[[_Candidate], float]
    ) -> tuple[_Candidate, CellCheck | None, str | None]:
        """Return the best candidate, or a runner-up if only that passes, with its check and failure cause."""
        results: list[tuple[_Candidate, CellCheck | None, str | None]] = []
        ranked = [item for item in self.rank_candidates(score) if item.window >= MIN_SWITCHING_RATIO]
        for candidate in [ranked[0], *(item for item in ranked[5:30:10] if item.margins.min() >= 0)]:
            try:
                check = check_cell(candidate.cell.replace(time_limit=self._time_limit))
                cause = None if results else check.cause  # the diagnosis runs ngspice too
            except SpiceError as error:
                results.append((candidate, None, f"not simulated: {error}"))
                continue
            if check.passed:
                return candidate, check, None
            results.append((candidate, check, cause))
        return results[0]

    def scan_neighbourhood(self, cell: Cell, kind: PulseKind) -> Scan:
        """Scan one of the pulse trains of `cell` around its values, with the other one fixed."""
        limits, card = self.limits, cell.card
        pulse, opposite = (card.set, card.reset) if kind == "set" else (card.reset, card.set)
        widths, amplitudes = pulse.seconds * np.logspace(-1.5, 1.5, 7), pulse.volts * np.arange(6, 15) / 10
        widths = widths[(limits.min_seconds <= widths) & (widths <= limits.max_seconds)]
        amplitudes = amplitudes[amplitudes <= limits.max_volts * (1 + 1e-9)]
        return scan_pulse(
            cell,
            pulse.replace(edge=getattr(self._cell.card, kind).edge),
            widths,
            amplitudes,
            opposite,
            [pulse],
        )

    def _select_pulse(self, scans: list[Scan], kind: PulseKind, fraction: float, enough: float) -> Pulse:
        """Return the weakest pulse whose ratio is `enough`, or in log terms `fraction` of the best."""
        card = self._cell.card
        threshold = min(_find_best_ratio(scans, kind) ** fraction, enough)
        loads = np.array(
            [
                np.where(
                    scan.compute_ratios(kind) >= threshold,
                    (scan.currents / getattr(card.specs, f"max_{kind}_current")) ** 3
                    + scan.energies / getattr(card, kind).count / getattr(card.specs, f"max_{kind}_energy")
                    + (scan.amplitudes / card.specs.max_selector_volts) ** 3,
                    np.inf,
                )
                for scan in scans
            ]
        )
        index, row, column = map(int, np.unravel_index(loads.argmin(), loads.shape))
        return scans[index].get_pulse(row, column)

    def _evaluate_pair(self, pair: dict[PulseKind, Pulse], form: Pulse | None) -> _Candidate | None:
        """Evaluate single pulses as the card's trains, both at full width and split; return the better."""
        counts = {kind: getattr(self._cell.card, kind).count for kind in PULSE_KINDS}
        candidates = []
        for power in (1, 0):
            set_pulse, reset_pulse = (
                pair[kind].replace(count=count, seconds=pair[kind].seconds / count**power)
                for kind, count in counts.items()
            )
            candidates.append(self._evaluate_pulses(set_pulse, reset_pulse, form))
        return max(filter(None, candidates), key=lambda candidate: candidate.window, default=None)

    def _round_pulse(self, pulse: Pulse) -> Pulse:
        """Round to three digits within the limits, so that the card is exactly what was simulated."""
        limits = self.limits
        values: dict[str, Any] = {
            "volts": min(float(f"{pulse.volts:.3g}"), limits.max_volts),
            "seconds": min(max(float(f"{pulse.seconds:.3g}"), limits.min_seconds), limits.max_seconds),
            "gate": pulse.gate and min(round(pulse.gate, 2), limits.max_gate),
        }
        return pulse.replace(**values)

    def _evaluate_pulses(self, set_pulse: Pulse, reset_pulse: Pulse, form: Pulse | None) -> _Candidate | None:
        card = self._cell.card
        set_pulse, reset_pulse = (
            self._round_pulse(pulse.replace(edge=own.edge))
            for pulse, own in ((set_pulse, card.set), (reset_pulse, card.reset))
        )
        set_pulse, reset_pulse = (pulse.with_width(pulse.seconds) for pulse in (set_pulse, reset_pulse))
        key = (set_pulse, reset_pulse, form)
        if key not in self._candidates:
            # The gate pulse must contain both pulses, and the gaps must stay resolvable beside it.
            longest = float(f"{max(set_pulse.duration, reset_pulse.duration):.1e}")
            timing = {
                "gate.seconds": max(card.gate.seconds, float(f"{12 * longest:.2g}")),
                "read.seconds": max(card.read.seconds, float(f"{longest / 1000:.2g}")),
            }
            cell = self._cell.replace(set=set_pulse, reset=reset_pulse, form=form, **timing)
            self._candidates[key] = None
            with suppress(BenchError):
                self._candidates[key] = _measure_candidate(cell)
        return self._candidates[key]


def _find_best_ratio(scans: list[Scan], kind: PulseKind) -> float:
    return float(np.fmax.reduce([scan.compute_ratios(kind) for scan in scans], axis=None, initial=1))


def _measure_candidate(cell: Cell) -> _Candidate:
    """Simulate the cycle alone, and estimate from it the other specs that depend on the pulses."""
    card, specs, cycle = cell.card, cell.card.specs, measure_cycle(cell, allow_retry=False)
    check = CellCheck(cell, cycle)
    results = [check.evaluate_spec(spec) for spec in CYCLE_SPECS]
    ratios = [r.value / r.limit if r.is_minimum else r.limit / max(r.value, 1e-30) for r in results]
    if specs.min_set_steps > 1:
        ratios.append((check.evaluate_spec("min_set_steps").value + 0.5) / specs.min_set_steps)
    rises = cycle.set_train[1:] / cycle.set_train[:-1] - 1
    states = [
        count for count in cycle.starting_states[:-1] if not count or cycle.set_train[count] < cycle.g_max / 2
    ]
    ratios.append(rises[states].min() / specs.min_potentiation)
    ratios.append((1 - cycle.reset_train[1] / cycle.reset_train[0]) / specs.min_depression)
    voltages = [voltage for p in (card.set, card.reset) for voltage in (p.volts, card.get_gate_voltage(p))]
    ratios.append(specs.max_selector_volts / max(voltages))
    window = min(cycle.g_max, cycle.reset_train[0]) / cycle.g_min
    return _Candidate(cell, float(window), np.log(np.maximum(ratios, 1e-30)))
