"""Find the root cause of a failed cell check, by probing the cell with other pulses."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.ticker import EngFormatter

from memsyn.errors import SpiceError
from memsyn.spice.cell import Cell
from memsyn.spice.cell_card import Pulse
from memsyn.spice.measure import MIN_CONDUCTANCE, CycleResult, PulseKind, measure_response

if TYPE_CHECKING:
    from memsyn.spice.check import SpecResult

# A conductance ratio below this is not switching.
MIN_SWITCHING_RATIO = 1.1
_MAX_PROBE_SECONDS = 1.0
_TUNE_HINT = "`memsyn cell tune` searches for pulses"


def diagnose_failure(cell: Cell, cycle: CycleResult, findings: Mapping[str, SpecResult]) -> str | None:
    """Return the most likely cause of the failed specs in `findings`, or None if all pass."""
    failed = {spec: result for spec, result in findings.items() if not result.passed}
    if not failed:
        return None
    reads = np.concatenate([[cycle.initial], cycle.reset_train, cycle.set_train])
    is_open = reads.max() < 1000 * MIN_CONDUCTANCE
    is_static = reads.max() < MIN_SWITCHING_RATIO * reads.min()
    # A selector's saturation can only lower the current; an element that switches on raises it.
    is_ohmic = cycle.compute_peak_current("set") < 1.1 * cycle.g_max * abs(cell.card.set.volts)
    is_shorted = cycle.g_unselected > cycle.g_max / 2
    if is_open or (is_static and (is_ohmic or not is_shorted)):
        if cause := _probe_widths(cell):
            kind = "SET" if "min_set_conductance" in failed else "RESET"
            return cause if is_ohmic else f"{kind} fails: {cause}"
        if (is_ohmic or is_open) and (cause := _probe_amplitudes(cell, cycle)):
            return cause
    if is_open:
        return "open cell: no read current flows with the gate on"
    if np.ptp(reads) < 0.01 * reads.max():
        if lost_state := next(filter(None, (module.describe_lost_state() for module in cell.modules)), None):
            return f"no switching: {lost_state}"
        if is_ohmic:
            return f"no switching: the cell stays at {1 / cycle.g_max:.3g} ohms, like a plain resistor"
    if "gate" not in cell.card.pins:
        return "no selector: the cell has no gate pin, so every pulse on its column reaches it"
    if is_shorted:
        return "shorted selector: the cell conducts with its gate off, so unselected cells are not protected"
    if cycle.g_min > MIN_SWITCHING_RATIO * cycle.g_max:
        return "reversed polarity: SET lowers the conductance and RESET raises it; swap set.pin and reset.pin"
    if failed.keys() & {"max_reset_conductance", "min_set_conductance", "min_window"}:
        return _diagnose_window(cell, cycle, failed)
    if leakage := failed.get("max_leakage"):
        return f"leaky selector: {EngFormatter('A')(float(f'{leakage.value:.3g}'))} flow with the gate off"
    if loss := failed.get("max_retention_loss"):
        duration = _format_seconds(cell.card.retention_seconds)
        return f"volatile cell: a stored state loses {loss.value:.0%} of the window within {duration}"
    return f"out of spec: {', '.join(result.label for result in failed.values())}"


def _probe_widths(cell: Cell) -> str | None:
    """Return the widths at which the card's amplitudes switch the cell, if longer pulses do."""
    card, windows = cell.card, {}
    for factor in (1e2, 1e4, 1e6):
        pulses = tuple(_lengthen_pulse(pulse, factor) for pulse in (card.set, card.reset, card.set))
        if _is_switching(reads := _probe_cell(cell, pulses)):
            windows[pulses] = max(reads) / min(reads)
    if not windows:
        return None
    pulses = next(pulses for pulses, window in windows.items() if window > max(windows.values()) ** 0.8)
    set_width, reset_width = (_format_seconds(pulse.seconds) for pulse in pulses[:2])
    return f"the pulses are too short; the cell switches with {set_width} for SET and {reset_width} for RESET"


def _probe_amplitudes(cell: Cell, cycle: CycleResult) -> str | None:
    """Return whether the cell needs forming or larger pulses, if a larger SET moves it."""
    card = cell.card
    for factor in (1.5, 2.5, 4):
        strong = _strengthen_pulse(cell, _lengthen_pulse(card.set, 10), factor)
        reads = _probe_cell(cell, [strong, card.reset, card.set, card.reset])
        if _is_switching(reads[1:]):
            return (
                f"the cell is not formed: it switches after {strong.count} × {strong.volts:g} V for "
                f"{_format_seconds(strong.seconds)}; give a forming pulse with form.volts and form.seconds"
            )
        if _is_switching([cycle.g_max, *reads[:1]]):
            return f"the pulses are too weak: the cell first responds to {strong.volts:g} V; {_TUNE_HINT}"
    return None


def _diagnose_window(cell: Cell, cycle: CycleResult, failed: Mapping[str, SpecResult]) -> str:
    """Tell an incomplete SET or RESET from an element whose two limits are too close together."""
    limit_specs: dict[PulseKind, str] = {"reset": "max_reset_conductance", "set": "min_set_conductance"}
    suspects = [kind for kind, spec in limit_specs.items() if spec in failed] or list(limit_specs)
    window = cycle.g_max / cycle.g_min
    for kind in suspects:
        conductance = cycle.g_max if kind == "set" else cycle.g_min
        if (remedy := _find_remedy(cell, cycle, kind)) is not None or window < 1.02:
            current = cycle.compute_peak_current(kind)
            return (
                f"{kind.upper()} fails: its {current * 1e6:.0f} µA leave the cell at "
                f"{conductance * 1e6:.3g} µS{remedy or ''}"
            )
    disturb = failed.get("max_read_disturb")
    return (
        f"window below the spec: {' and '.join(kind.upper() for kind in suspects)} "
        f"complete{'s' * (len(suspects) == 1)}, but the cell spans only {cycle.g_min * 1e6:.3g} to "
        f"{cycle.g_max * 1e6:.3g} µS, a ratio of {window:.3g}"
        + (f"; reading changes it too, by {disturb.value:.0%}" if disturb else "")
    )


def _find_remedy(cell: Cell, cycle: CycleResult, kind: PulseKind) -> str | None:
    """Return None if no other pulse takes the cell further than its `kind` pulse, else a hint or ""."""
    card = cell.card
    pulse, opposite = (card.set, card.reset) if kind == "set" else (card.reset, card.set)
    reached, sign = (cycle.g_max, 1) if kind == "set" else (cycle.g_min, -1)
    probes = {
        "; the pulses are too short": _lengthen_pulse(pulse, 30),
        "": _strengthen_pulse(cell, pulse, 1.5),
    }
    for hint, probe in probes.items():
        if any((read / reached) ** sign > 1.2 for read in _probe_cell(cell, [opposite, probe])[1:]):
            return hint
    is_too_strong = any(
        (read / reached) ** sign > 1.2
        for read in _probe_cell(cell, [opposite, pulse.replace(volts=0.9 * pulse.volts)])[1:]
    )
    return "" if is_too_strong or (cycle.initial / reached) ** sign > 1.2 else None


def _probe_cell(cell: Cell, pulses: Sequence[Pulse]) -> list[float]:
    """Return the conductance after each pulse train. A probe that ngspice cannot finish is no evidence."""
    try:
        return measure_response(cell, pulses).conductances[1:].tolist()
    except SpiceError:
        return []


def _is_switching(reads: Sequence[float]) -> bool:
    return bool(reads) and max(reads) > max(MIN_SWITCHING_RATIO * min(reads), 1000 * MIN_CONDUCTANCE)


def _lengthen_pulse(pulse: Pulse, factor: float) -> Pulse:
    return pulse.with_width(max(min(factor * pulse.seconds, _MAX_PROBE_SECONDS), pulse.seconds))


def _strengthen_pulse(cell: Cell, pulse: Pulse, factor: float) -> Pulse:
    voltages = np.clip(
        [factor * pulse.volts, min(factor, 1.5) * cell.card.get_gate_voltage(pulse)], -100, 100
    )
    return pulse.replace(volts=voltages[0], gate=voltages[1])


def _format_seconds(duration: float) -> str:
    return (
        f"{duration / 86_400:.3g} days" if duration > 86_400 else EngFormatter("s")(float(f"{duration:.3g}"))
    )
