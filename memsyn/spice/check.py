"""Compare a cell's measurements with its card's specs, and diagnose a failure.

To add a spec, add a field to `Specs` in `cell_card.py` and an entry to `MEASUREMENTS` below.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from memsyn.core.files import RESULTS_FORMAT
from memsyn.spice import measure
from memsyn.spice.bench import BenchError, BenchResult
from memsyn.spice.cell import Cell, CellLike, resolve_cell
from memsyn.spice.cell_response import measure_retention_loss
from memsyn.spice.diagnosis import diagnose_failure
from memsyn.spice.measure import CycleResult, DisturbResult, StdpResult

# Spec name in the card's `Specs` -> (label, SI unit, measurement), in the order in which results are listed.
MEASUREMENTS: dict[str, tuple[str, str, Callable[[CellCheck], float]]] = {
    "max_reset_conductance": ("RESET conductance", "S", lambda check: check.cycle.g_min),
    "min_set_conductance": ("SET conductance", "S", lambda check: check.cycle.g_max),
    "min_window": ("read window", "", lambda check: check.cycle.g_max / check.cycle.g_min),
    "min_set_steps": ("SET pulses to 90%", "", lambda check: check.cycle.count_set_pulses(0.9)),
    "max_leakage": ("off-state leakage", "A", lambda check: check.cycle.leakage_current),
    "max_read_disturb": ("read disturb", "", lambda check: check.disturb.read_disturb.max()),
    "max_unselected_disturb": ("unselected disturb", "", lambda check: check.disturb.unselected.max()),
    "max_retention_loss": ("retention loss", "", lambda check: check.retention_loss),
    "max_read_settling": ("read settling", "s", lambda check: check.disturb.settling_time),
    "max_set_current": ("SET current", "A", lambda check: check.cycle.compute_peak_current("set")),
    "max_reset_current": ("RESET current", "A", lambda check: check.cycle.compute_peak_current("reset")),
    "max_set_energy": ("SET energy", "J", lambda check: check.cycle.compute_energies("set").max()),
    "max_reset_energy": ("RESET energy", "J", lambda check: check.cycle.compute_energies("reset").max()),
    "min_potentiation": ("STDP potentiation", "", lambda check: check.stdp.potentiation.min()),
    "min_depression": ("STDP depression", "", lambda check: check.stdp.depression.min()),
    "max_outside_change": ("STDP outside the window", "", lambda check: check.stdp.outside_change.max()),
    "max_selector_volts": ("selector stress", "V", lambda check: check.selector_voltage),
}

# The specs that the SET-RESET cycle alone decides, and that depend on the pulses.
CYCLE_SPECS = (
    *("min_window", "min_set_conductance", "max_reset_conductance"),
    *("max_set_current", "max_reset_current", "max_set_energy", "max_reset_energy"),
)


class SpecResult(NamedTuple):
    """One measurement and its limit.

    Attributes:
        spec: The key in the card's `[specs]` table, such as `min_window`.
        label: The measurement's name in tables and figures.
        value: The measured value, in `unit`.
        limit: The card's limit, in `unit`.
        unit: The SI unit, or an empty string for a ratio or a count.
    """

    spec: str
    label: str
    value: float
    limit: float
    unit: str

    @property
    def quantity(self) -> str:
        """The spec's name without its `min_` or `max_` prefix."""
        return self.spec.partition("_")[2]

    @property
    def is_minimum(self) -> bool:
        """Whether `limit` is a lower bound."""
        return self.spec.startswith("min_")

    @property
    def margin(self) -> float:
        """The distance from the limit as a fraction of the limit; negative if the spec fails."""
        return (self.value / self.limit - 1) * (1 if self.is_minimum else -1)

    @property
    def passed(self) -> bool:
        """Whether `value` meets `limit`."""
        return self.margin >= 0


@dataclass(repr=False)
class CellCheck:
    """The result of `check_cell`.

    Attributes:
        cell: The cell that was measured.
        cycle: The conductances, currents and energies of a full SET and RESET cycle.
    """

    cell: Cell
    cycle: CycleResult

    def __repr__(self) -> str:
        return f"CellCheck({self.cell.card.name!r}, passed={self.passed}, cause={self.cause!r})"

    @cached_property
    def disturb(self) -> DisturbResult:
        """The conductance changes caused by reads and by pulses with the gate off."""
        return _run_test("disturb", measure.measure_disturb, self.cell, self.cycle)

    @cached_property
    def stdp(self) -> StdpResult:
        """The conductances before and after spike pairs, for each delay."""
        return _run_test("stdp", measure.measure_stdp, self.cell, self.cycle)

    @cached_property
    def retention_loss(self) -> float:
        """The largest fraction of the window that a RESET or a SET cell loses in `retention_seconds`."""
        return _run_test("retention", measure_retention_loss, self.cell, self.cycle)

    @property
    def selector_voltage(self) -> float:
        """The largest voltage in volts between two terminals of the selector, in any run."""
        return measure.measure_selector_stress(self.cell, self.runs.values())

    @property
    def runs(self) -> dict[str, BenchResult]:
        """The waveforms and decks of the three simulations: `cycle`, `disturb` and `stdp`."""
        return {"cycle": self.cycle.run, "disturb": self.disturb.run, "stdp": self.stdp.run}

    @cached_property
    def findings(self) -> dict[str, SpecResult]:
        """The result of each spec, by its key in the card's `[specs]` table."""
        return {spec: self.evaluate_spec(spec) for spec in MEASUREMENTS}

    def evaluate_spec(self, spec: str) -> SpecResult:
        """Compare one measurement with its limit.

        Args:
            spec: The key in the card's `[specs]` table.

        Returns:
            The measured value and the limit.
        """
        label, unit, get_value = MEASUREMENTS[spec]
        return SpecResult(spec, label, float(get_value(self)), getattr(self.cell.card.specs, spec), unit)

    @property
    def passed(self) -> bool:
        """Whether every spec passes."""
        return all(result.passed for result in self.findings.values())

    @cached_property
    def cause(self) -> str | None:
        """The most likely root cause of the failed specs, or None if all pass. Finding it can run ngspice."""
        return diagnose_failure(self.cell, self.cycle, self.findings)

    def summary(self) -> dict[str, Any]:
        """Return the results without the waveforms.

        Returns:
            A JSON-serialisable dictionary in SI units, as printed by `memsyn cell check --json`.
        """
        return {
            "format": RESULTS_FORMAT,
            "fingerprint": self.cell.fingerprint,
            "passed": self.passed,
            "cause": self.cause,
            "mode": self.cell.mode or "ngspice",
            "position": self.cell.position,
            "notes": self.cell.notes,
            "checks": [
                result._asdict() | {"margin": result.margin, "passed": result.passed}
                for result in self.findings.values()
            ],
            "set_train": self.cycle.set_train.tolist(),
            "reset_train": self.cycle.reset_train.tolist(),
            "stdp": {name: getattr(self.stdp, name).tolist() for name in ("delays", "before", "after")},
            "card": self.cell.card.model_dump(mode="json"),
        }


def check_cell(cell: CellLike) -> CellCheck:
    """Measure a cell in ngspice and compare it with its card's specs.

    Args:
        cell: A cell from `load_cell`, or a cell card's name or path.

    Returns:
        The measurements. A failed spec raises no error; see `passed`, `cause` and `findings`.

    Raises:
        InputError: The card is unknown or invalid.
        SpiceError: The netlist cannot be used, or ngspice fails or times out.
        ResourceError: ngspice is missing, or it runs out of memory or disk space.
    """
    cell = resolve_cell(cell)
    check = CellCheck(cell, _run_test("cycle", measure.measure_cycle, cell))
    _ = check.findings  # runs the other tests, so that their errors are raised here
    return check


def _run_test[T](name: str, measure_cell: Callable[..., T], *arguments: Any) -> T:
    try:
        return measure_cell(*arguments)
    except BenchError as error:
        raise BenchError(f"in the {name} test: {error}", error.deck, error.reason, name) from None
