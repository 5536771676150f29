"""Derive a neuron card from a netlist, by timing the spikes of mismatched copies."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls
from scipy.special import fdtri

from memsyn.core.files import get_bundled_directory
from memsyn.errors import SpiceError
from memsyn.neurons.card import DEFAULT_NEURON, Neuron, load_neuron
from memsyn.spice.neuron_bench import NeuronBench, NeuronBenchConfig, NeuronTraces

# Leakage and the noise floor show at small currents, and threshold noise and dead time at large ones.
# The smallest current is the first of these fractions at which the neuron still fires.
_LOW_CURRENT_FRACTIONS = (0.01, 0.05, 0.25)
_NOISE_COPIES, _INHIBITION_COPIES = 12, 24  # only the mismatch needs every copy
_INTERVAL_COUNT = 3  # per copy and current
_STEPS_PER_PERIOD = 500
_MISMATCH_CONFIDENCE, _MIN_MISMATCH = 0.999, 1e-4
_SEARCH_DURATIONS = np.logspace(-7, -1, 7).tolist()  # s
_LEAD_RANGE = (1e-4, 0.5)  # of an inhibition before the spike, as fractions of the firing time


def characterise_neuron(netlist: str | Path | Sequence[str | Path] | None = None, **settings: Any) -> Neuron:
    """Measure an integrate-and-fire subcircuit in ngspice and describe it as a neuron card.

    The subcircuit must fire repeatedly, with a positive output pulse, on a constant current into its input.
    Mismatch comes from its `agauss` calls, noise from its `trnoise` or `trrandom` sources, and the inhibition
    delay from its active-high inhibit pin. Whichever of these it lacks keeps the default card's value, and
    the card's `sources` mark it as assumed.

    Args:
        netlist: One or more SPICE files. The default is the bundled `neuron.sub`.
        **settings: `subckt`; `pins`, the role of each pin (input, output, inhibit, supply, ground or open);
            `membrane`, a node's name; `amperes`, the input current of a perfect match; `supply_volts`;
            `parameters`, a dictionary of netlist parameters; `corner`; `temperature_c`; `copies`; `seed`;
            and `time_limit`, in seconds per ngspice run.

    Returns:
        The neuron card, without trimming.

    Raises:
        InputError: A setting is unknown or out of range.
        SpiceError: The netlist cannot be used, the neuron does not fire, or ngspice fails or times out.
        ResourceError: ngspice is missing, or it runs out of memory or disk space.
    """
    entries = [netlist] if isinstance(netlist, str | Path) else netlist
    paths = [
        Path(entry).expanduser() for entry in entries or [get_bundled_directory("netlists") / "neuron.sub"]
    ]
    bench = NeuronBench(paths, NeuronBenchConfig(**settings))
    config, name = bench.config, bench.definitions.name
    currents, estimates = _choose_currents(bench)
    counts = config.copies, _NOISE_COPIES, _NOISE_COPIES
    runs = [_measure_intervals(bench, *run) for run in zip(currents.tolist(), estimates, counts, strict=True)]
    periods = np.array([intervals[:_NOISE_COPIES].mean() for intervals, _ in runs])
    measured = {"integration_seconds": runs[0][0].mean(), "leak_amperes": _fit_leakage(currents, periods)}
    if bench.has_mismatch and _is_mismatch_significant(runs[0][0]):
        measured |= _measure_mismatch(*runs[0])
    if bench.has_noise_sources:
        measured |= _fit_noise(currents - measured["leak_amperes"], [intervals for intervals, _ in runs])
    if "inhibit" in bench.pins:
        measured["inhibition_seconds"] = _measure_inhibition(bench, float(periods[0]))
    default = load_neuron(DEFAULT_NEURON)
    values = default.model_dump(exclude={"name", "description", "sources"}, exclude_defaults=True)
    values["inhibition_seconds"] *= periods[0] / default.integration_seconds
    conditions = f"{config.copies} copies at {config.amperes:g} A and {config.temperature_c:g} °C"
    sources = dict.fromkeys(values, f"assumed: the netlist does not model it; from the card {DEFAULT_NEURON}")
    sources |= dict.fromkeys(measured, f"ngspice, on subcircuit {name}: {conditions}, seed {config.seed}")
    rounded: dict[str, Any] = {key: float(f"{value:.3g}") for key, value in (values | measured).items()}
    return Neuron(
        name=name,
        description=f"`memsyn neuron characterise` on subcircuit {name}",
        sources=sources,
        **rounded,
    )


def _choose_currents(bench: NeuronBench) -> tuple[np.ndarray, list[float]]:
    """Return three input currents (A), from `amperes` down, and the approximate firing period (s) at each."""

    def find_period(current: float, durations: list[float]) -> float | None:
        for duration in durations:
            (spike_times,) = bench.run(current, duration, duration / _STEPS_PER_PERIOD, 1).find_spike_times()
            if len(spike_times) > 2:
                return float(np.diff(spike_times).mean())
        return None

    current = bench.config.amperes
    if period := find_period(current, _SEARCH_DURATIONS):
        for low in _LOW_CURRENT_FRACTIONS:
            fractions = np.array([1, low**0.5, low])
            periods = [find_period(current * part, [5 * period / part]) for part in fractions.tolist()]
            if None not in periods:
                return current * fractions, [*filter(None, periods)]
    raise SpiceError(
        f"{bench.definitions.name} does not fire repeatedly within {_SEARCH_DURATIONS[-1]:g} s "
        f"at {current:g} A and at a quarter of that; check `pins` ({' '.join(bench.pins)}), `supply_volts` "
        "and `amperes`"
    )


def _measure_intervals(
    bench: NeuronBench, current: float, period: float, copy_count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the times between spikes (s) and the membrane's swings (V), both (copies, intervals)."""
    for margin in (1.1, 3):  # the longer run is for a large mismatch
        duration = margin * (_INTERVAL_COUNT + 1) * period
        traces = bench.run(current, duration, period / _STEPS_PER_PERIOD, copy_count)
        spike_times = [times[: _INTERVAL_COUNT + 1] for times in traces.find_spike_times()]
        if all(len(times) > _INTERVAL_COUNT for times in spike_times):
            return np.diff(spike_times), _measure_swings(traces, spike_times)
    raise SpiceError(
        f"at {current:g} A some copies of {bench.definitions.name} fire at less than a third of the first's "
        "rate; reduce the mismatch or raise `amperes`"
    )


def _measure_swings(traces: NeuronTraces, spike_times: list[np.ndarray]) -> np.ndarray | None:
    if traces.membranes is None:
        return None
    bounds = np.searchsorted(traces.time, spike_times)
    swings = [
        [np.ptp(voltages[start:end]) for start, end in pairwise(indices)]
        for voltages, indices in zip(traces.membranes, bounds, strict=True)
    ]
    if np.min(swings) <= 0:
        raise SpiceError("the membrane node's voltage is constant; set `membrane` to the integrating node")
    return np.array(swings)


def _is_mismatch_significant(intervals: np.ndarray) -> bool:
    """Return whether copies differ by more than their jitter, by an F test.

    A design kit's `agauss` calls have no effect while its mismatch switch is off.
    """
    logarithms, (copy_count, interval_count) = np.log(intervals), intervals.shape
    ratio = fdtri(copy_count - 1, copy_count * (interval_count - 1), _MISMATCH_CONFIDENCE)
    jitter_variance = logarithms.var(axis=1, ddof=1).mean() / interval_count
    return bool(logarithms.mean(axis=1).var(ddof=1) > max(ratio * jitter_variance, _MIN_MISMATCH**2))


def _measure_mismatch(intervals: np.ndarray, swings: np.ndarray | None) -> dict[str, float]:
    """The threshold is the membrane's swing, and the gain its slope. Without that node, all of it is gain."""

    def compute_deviation(values: np.ndarray) -> float:
        logarithms = np.log(values)
        noise_variance = logarithms.var(axis=1, ddof=1).mean() / values.shape[1]
        return float(np.sqrt(max(logarithms.mean(axis=1).var(ddof=1) - noise_variance, 0)))

    if swings is None:
        return {"gain_mismatch": compute_deviation(intervals), "threshold_mismatch": 0.0}
    return {
        "gain_mismatch": compute_deviation(swings / intervals),
        "threshold_mismatch": compute_deviation(swings),
    }


def _fit_leakage(currents: np.ndarray, periods: np.ndarray) -> float:
    """Solve period = charge / (current − leakage) + dead time, which is linear once multiplied out."""
    times, inputs = periods / periods[0], currents / currents[0]
    _, leakage, _ = np.linalg.solve(np.column_stack([np.ones(3), times, inputs]), times * inputs)
    return float(max(leakage, 0) * currents[0])


def _fit_noise(net_currents: np.ndarray, intervals: list[np.ndarray]) -> dict[str, float]:
    """Split the relative jitter into a constant and white current noise, averaged over a period."""
    variances = np.array([np.log(values).var(axis=1, ddof=1).mean() for values in intervals])
    periods = np.array([values.mean() for values in intervals])
    terms = np.column_stack([np.ones(3), periods[0] / periods * (net_currents[0] / net_currents) ** 2])
    scale = np.maximum(variances, 1e-18)  # every variance has the same relative error
    relative, floor = np.sqrt(nnls(terms / scale[:, None], variances / scale)[0])
    return {"threshold_noise": relative, "noise_amperes": floor * net_currents[0]}


def _measure_inhibition(bench: NeuronBench, period: float) -> float:
    """Inhibit each copy at another lead before its first spike, and count those that still fire."""
    arguments = bench.config.amperes, 1.5 * period, period / _STEPS_PER_PERIOD / 4, _INHIBITION_COPIES
    free = bench.run(*arguments)
    low, high = float(free.outputs.min()), float(free.outputs.max())
    leads, edge = period * np.geomspace(*_LEAD_RANGE, _INHIBITION_COPIES), period * _LEAD_RANGE[0]
    # A neuron may fire as it starts up, before it has integrated anything.
    earliest = period * _LEAD_RANGE[1] + edge
    free_times = [times[times > earliest] for times in free.find_spike_times()]
    starts = [
        float(times[0] - lead) if len(times) else earliest
        for times, lead in zip(free_times, leads, strict=True)
    ]
    sources = {copy: f"pwl(0 0 {start!r} 0 {start + edge!r} {high!r})" for copy, start in enumerate(starts)}
    inhibited = bench.run(*arguments, sources).find_spike_times((low + high) / 2)
    fired_count = sum(bool((times > start).any()) for times, start in zip(inhibited, starts, strict=True))
    if fired_count == _INHIBITION_COPIES:
        raise SpiceError(
            f"{high:.3g} V on the inhibit pin does not stop {bench.definitions.name}; check `pins`"
        )
    return float(leads[fired_count])
