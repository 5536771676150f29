"""Terminal text for cell checks, cell sweeps, characterised cells and co-simulations."""

from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter

from memsyn.devices.device import Device
from memsyn.spice.cell_card import CellCard
from memsyn.spice.check import CellCheck
from memsyn.spice.iv_sweep import IvSweep
from memsyn.spice.tune import CellTuning

_NETLIST_HINTS = (
    "If the pins above are wrong, give the subcircuit's order, as in --set pins=top,bottom,gate.",
    "If the pulses are unsuitable, `memsyn cell tune` finds others; or set them, as in --set reset.volts=2.",
)


def format_cell_check(check: CellCheck, has_user_netlist: bool) -> str:
    """Return one line per spec and the verdict, with hints if a user's netlist fails."""
    cell = check.cell
    pins = " ".join(f"{pin}={role}" for pin, role in zip(cell.definitions.pins, cell.card.pins, strict=True))
    lines = [f"cell {cell.card.name}; pins {pins}; compatibility mode {cell.mode or 'ngspice'}"]
    lines += filter(None, [cell.position, _format_pulses(cell.card)])
    for result in check.findings.values():
        limit = f"{'>=' if result.is_minimum else '<='} {_format_quantity(result.limit, result.unit)}"
        value = _format_quantity(result.value, result.unit)
        lines.append(f"  {'pass' if result.passed else 'FAIL'}  {result.label:<24} {value:>11}   {limit}")
    hints = _NETLIST_HINTS if has_user_netlist and not check.passed else ()
    return "\n".join([*lines, "PASS" if check.passed else f"FAIL: {check.cause}", *hints])


def format_tuning(tuning: CellTuning, card_path: Path, figure_path: Path) -> str:
    """Return the limits of the search, the check of its pulses, and the files that it wrote."""
    limits = tuning.limits
    widths = " to ".join(_format_quantity(width, "s") for width in (limits.min_seconds, limits.max_seconds))
    lines = [f"searched both pins, up to {limits.max_volts:g} V, gate up to {limits.max_gate:g} V, {widths}"]
    if tuning.timed_out_stages:
        lines.append(
            f"timeout = {limits.timeout:g} s interrupted these stages: {', '.join(tuning.timed_out_stages)}. "
            f"To search for longer, add --limit timeout={5 * limits.timeout:g}"
        )
    if not tuning.cell:
        lines.append(f"FAIL: {tuning.cause}; check `pins`, or widen the range with --limit")
        return "\n".join([*lines, f"The response is in {figure_path}"])
    if tuning.check:
        lines.append(format_cell_check(tuning.check, has_user_netlist=False))
    else:
        lines += [_format_pulses(tuning.cell.card), f"FAIL: {tuning.cause}"]
    if tuning.cause:
        lines.append(
            f"No pulses were found that pass the check. These reach a window of {tuning.window:.3g}."
        )
    return "\n".join([*lines, f"The card is {card_path}, and the shmoo plot is {figure_path}"])


def format_iv_sweep(sweep: IvSweep) -> str:
    """Return the thresholds and the read nonlinearity."""
    lines = [f"ramps of {_format_quantity(sweep.ramp_seconds, 's')}"]
    for name, voltage in (("SET", sweep.set_threshold), ("RESET", sweep.reset_threshold)):
        lines.append(f"{name} threshold: {'none on this ramp' if voltage is None else f'{voltage:.3g} V'}")
    ratios = ", ".join(f"{ratio:.4g} after {kind.upper()}" for kind, ratio in sweep.nonlinearity.items())
    return "\n".join([*lines, f"read nonlinearity, I(V) / (2 I(V/2)): {ratios}"])


def format_cell_sweep(summary: dict[str, Any]) -> str:
    """Return one line per grid point and the verdict, from `CellSweep.summary()` with `passed` added."""
    lines = [summary["position"]] if summary["position"] else []
    for point in summary["points"]:
        name = " ".join(f"{key}={value}" for key, value in point["settings"].items()) or "as given"
        verdict = "pass" if point["yield"] == 1 else "FAIL"
        if interval := point["interval"]:
            bounds = " to ".join(f"{bound:.0%}" for bound in interval)
            verdict = f"yield {point['yield']:.0%} of {point['cells']} (95% interval {bounds})"
        margin = f"least margin {point['margin']:+.3g}, {point['tightest']}" if point["tightest"] else ""
        lines.append("  ".join(filter(None, [f"{name:<16}", verdict, margin, point["cause"]])))
    lines.append(f"{'PASS' if summary['passed'] else 'FAIL'}: {summary['yield']:.1%} of cells pass")
    return "\n".join(lines)


def format_characterisation(path: Path, device: Device, failure_cause: str | None) -> str:
    """Return the conductance window of the card at `path`, its assumptions and any failed check."""
    lines = [f"{path}: {device.g_min * 1e6:.3g} to {device.g_max * 1e6:.3g} µS"]
    for part in filter(device.sources.__contains__, ("variation", "statistics")):
        lines.append(f"Not from the netlist, {part}: {device.sources[part]}")
    if failure_cause:
        lines.append(
            f"This cell FAILS `memsyn cell check` ({failure_cause}). A network may still learn on it."
        )
    return "\n".join(lines)


def format_cosim(summary: dict[str, Any]) -> str:
    """Return one line per pattern, from `CosimResult.summary()`."""
    lines = []
    columns = (summary[key] for key in ("learned", "pattern_conductance", "background_conductance"))
    for index, (neuron, *conductances) in enumerate(zip(*columns, strict=True)):
        pattern, background = (conductance * 1e6 for conductance in conductances)
        status = "not learned" if neuron is None else f"neuron {neuron}"
        lines.append(f"pattern {index}: {status}; synapses {pattern:.3g} µS, background {background:.3g} µS")
    if summary["intact"] is not None:
        lines.append(f"early patterns learned first and left intact: {'yes' if summary['intact'] else 'no'}")
    return "\n".join(lines)


def _format_pulses(card: CellCard) -> str:
    pulses = [
        f"{name} {pulse.count} × {pulse.volts:g} V on {pulse.pin} for {_format_quantity(pulse.seconds, 's')}"
        + ("" if pulse.gate is None else f" with gate {pulse.gate:g} V")
        for name, pulse in (("forming", card.form), ("SET", card.set), ("RESET", card.reset))
        if pulse
    ]
    is_shared = all(pulse.gate is None for pulse in (card.set, card.reset, card.read))
    pulses.append(f"{'gate' if is_shared else 'read gate'} {card.get_gate_voltage(card.read):g} V")
    return f"pulses: {'; '.join(pulses)}"


def _format_quantity(value: float, unit: str) -> str:
    return EngFormatter(unit)(float(f"{value:.3g}")) if unit else f"{value:.4g}"
