"""Expands sweep axes to grid points: an experiment with its cards and retention time."""

import inspect
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from memsyn.core.cards import Card
from memsyn.core.coercion import to_builtin
from memsyn.core.seeds import derive_seed
from memsyn.crossbar.circuit import Circuit
from memsyn.devices.device import Device, load_device
from memsyn.errors import InputError
from memsyn.neurons.card import Neuron
from memsyn.sweeps.experiment import Experiment, TrialConfig
from memsyn.sweeps.parameters import CARDS, resolve_keys, resolve_value

MAX_POINTS = 100_000


class GridPoint(NamedTuple):
    """One combination of axis values. `time` is in seconds."""

    labels: dict[str, Any]  # its columns in results.csv
    experiment: Experiment
    device: Device | None
    synapse: Device | None
    neuron: Neuron | None
    circuit: Circuit
    time: float

    def get_trial_config(self, seed: int, trial: int) -> TrialConfig:
        """Return the configuration of trial number `trial` in the study with `seed`."""
        trial_seed = derive_seed(seed, "chip", trial)
        return TrialConfig(self.device, self.synapse, self.circuit, self.time, trial_seed, self.neuron)

    def describe(self) -> dict[str, Any]:
        """Return every parameter as JSON values, grouped by experiment and card."""
        models = {name: getattr(self, name) for name in ("experiment", *CARDS)}
        dumps = {name: model and model.model_dump(mode="json") for name, model in models.items()}
        return dumps | {"time": self.time}


def list_axis_values(name: str, values: Any) -> list[Any]:
    """Convert a sequence, array, Series or tensor to a list. A scalar becomes a list of one."""
    values = to_builtin(values)
    axis_values = list(values) if isinstance(values, list | tuple | range) else [values]
    if not axis_values:
        raise InputError(f"the axis {name} has no values")
    return axis_values


def build_grid_points(
    experiment: Experiment, axes: Mapping[str, Any], fixed: Mapping[str, Any]
) -> list[GridPoint]:
    """Return the Cartesian product of `axes`, the last varying fastest. `fixed` settings get no column."""
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"a study takes an experiment, such as ModelExperiment(model=...), not {experiment!r:.40}"
        )
    resolved = {
        name: [resolve_value(name, value, experiment) for value in list_axis_values(name, values)]
        for name, values in axes.items()
    }
    fixed = {name: resolve_value(name, value, experiment) for name, value in fixed.items()}
    if math.prod(map(len, resolved.values())) > MAX_POINTS:
        raise InputError(f"the axes make more than the limit of {MAX_POINTS:,} grid points")
    choices = []  # per axis, a (name, value, label) tuple for each of its values
    for name, values in resolved.items():
        labels = [_format_label(value) for value in values]
        if len(set(labels)) < len(labels):
            raise InputError(f"the axis {name} has a value or card name twice: {labels}")
        # Read each card once, however many points use it.
        choices.append([(name, _load_card(name, value), _format_label(value)) for value in values])
    defaults = _get_default_cards(experiment) | experiment.get_default_settings()
    base = {name: _load_card(name, value) for name, value in (defaults | fixed).items()}
    points = []
    for combination in itertools.product(*choices):
        settings = base | {name: value for name, value, _ in combination}
        points.append(_build_point(experiment, settings, {name: label for name, _, label in combination}))
    return points


def _get_default_cards(experiment: Experiment) -> dict[str, str | None]:
    return {
        "device": experiment.default_device,
        "synapse": experiment.default_synapse,
        "neuron": experiment.default_neuron,
        "circuit": "ideal",
    }


def _load_card(name: str, value: Any) -> Any:
    if name not in CARDS or value is None:
        return value
    return CARDS[name].load(value)


def _format_label(value: Any) -> Any:
    if isinstance(value, Card):
        return value.name
    if isinstance(value, Mapping):  # per-layer settings
        labels = {key: _format_label(item) for key, item in value.items()}
        texts = (f"{key} {'none' if label is None else label}" for key, label in labels.items())
        return f"({', '.join(texts)})" if value else "none"
    if isinstance(value, list | tuple):
        return " ".join(map(str, value)) or "none"
    if inspect.isfunction(value) and value.__qualname__.isidentifier():  # `str` includes its address
        return value.__name__
    if value in ("own", "continuous"):
        return None
    return value if value is None or isinstance(value, bool | int | float) else str(value)


def _build_point(experiment: Experiment, settings: dict[str, Any], labels: dict[str, Any]) -> GridPoint:
    models: dict[str, Any] = {name: settings.pop(name) for name in CARDS} | {"experiment": experiment}
    time = settings.pop("time", 0.0)
    required = _get_default_cards(experiment)
    if missing := [name for name in CARDS if required[name] and models[name] is None]:
        raise InputError(f"{missing[0]} cannot be none: {experiment.network} needs a {missing[0]} card")
    if models["synapse"] and experiment.default_synapse is None:
        raise InputError(f"{experiment.network} has no 1T1R synapses, so synapse would have no effect")
    sets_neuron = models["neuron"] or any(name.startswith("neuron.") for name in settings)
    if sets_neuron and experiment.default_neuron is None:
        raise InputError(f"{experiment.network} takes no neuron card, so neuron would have no effect")
    changes: dict[str, dict[str, Any]] = {name: {} for name in models}
    for name, value in settings.items():
        for qualified_key in resolve_keys(name, experiment, settings):
            owner, _, key = qualified_key.partition(".")
            if models[owner] is None:
                raise InputError(f"{name} has no effect without a {owner} card; pass --{owner}")
            if key in changes[owner]:
                raise InputError(f"{key} is given twice, with and without the prefix {owner}")
            changes[owner][key] = None if isinstance(value, str) and value == "own" else value
    if "window" in changes["synapse"]:
        changes["synapse"] = _resolve_window(models["synapse"], changes["synapse"])
    models |= {name: models[name].replace(**overrides) for name, overrides in changes.items() if overrides}
    for card in (models["device"] or load_device("ideal"), models["synapse"]):
        if card:
            card.check_time(time)
    return GridPoint(labels, time=float(time), **models)


def _resolve_window(synapse: Device, changes: dict[str, Any]) -> dict[str, Any]:
    """Replace `window`, the ratio of g_max to g_min, by the g_min that gives it."""
    others = dict(changes)
    window = others.pop("window")
    if "g_min" in others:
        raise InputError("synapse.window sets synapse.g_min, so give only one of them")
    if not isinstance(window, int | float) or not window > 1:
        raise InputError(f"synapse.window is g_max / g_min, so it must be above 1, not {window!r}")
    g_max = synapse.replace(g_max=others["g_max"]).g_max if "g_max" in others else synapse.g_max
    return others | {"g_min": g_max / window}
