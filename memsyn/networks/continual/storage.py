"""Stores a learner in one .npz file, without pickle: weights, replay buffer, importance and cell state."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from memsyn.core.cards import Card
from memsyn.core.files import check_overwrite, write_atomically
from memsyn.core.npz import read_npz
from memsyn.crossbar.circuit import Circuit, load_circuit
from memsyn.devices.device import Device
from memsyn.devices.models.catalog import create_model
from memsyn.errors import DataError, InputError
from memsyn.networks.continual.learner import Learner
from memsyn.networks.continual.replay import ReplayBuffer
from memsyn.networks.continual.strategy import Strategy
from memsyn.networks.emstdp.programming import ProgrammingConfig, has_ideal_reads
from memsyn.neurons.card import Neuron

# Format 2 adds the circuit and neuron cards, the pairs per synapse and the ADCs' ranges. A learner that needs
# none of them is written in format 1, which release 0.1.0 can also read.
FORMATS = (1, 2)
_FORMAT_1_PROGRAMMING = {"update", "weight_range", "task_seconds"}

if TYPE_CHECKING:
    from memsyn.networks.emstdp.in_place import InSituTrainer


def save_learner(learner: Learner, path: str | Path, overwrite: bool = False) -> None:
    """Write a learner's complete state to an .npz file, atomically.

    Args:
        learner: The learner to store.
        path: The output file.
        overwrite: Whether to replace an existing file.

    Raises:
        OutputError: The file exists and `overwrite` is false, or it cannot be written.
    """
    path = Path(path).expanduser()
    check_overwrite(path, overwrite=overwrite)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **serialize_learner(learner))


def load_learner(path: str | Path, statistics: Any = None) -> Learner:
    """Read a learner that `save_learner` wrote.

    Args:
        path: The .npz file.
        statistics: The device model that the learner was saved with, if it was defined in Python.

    Returns:
        A learner whose next task gives exactly the results that the saved one would have given.

    Raises:
        DataError: The file is missing or damaged, or has an unsupported format version.
    """
    arrays = read_npz(Path(path).expanduser())
    try:
        return deserialize_learner(arrays, statistics)
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged or not a learner that this memsyn can load: {error}") from None


def serialize_learner(learner: Learner) -> dict[str, np.ndarray]:
    """Return the arrays of a learner's file, by key; `settings` holds JSON."""
    network, chip = learner.network, learner.chip
    # An experiment is a subclass of both models; the file holds only the fields that the loader accepts.
    strategy = learner.strategy.model_dump(include=set(Strategy.model_fields))
    settings: dict[str, Any] = {
        "format": 1,
        "inputs": network.inputs,
        "classes": network.classes,
        "seed": int(learner.seed),
        "strategy": strategy,
        "tasks_learned": learner.tasks_learned,
        "input_power": network.input_power,
        "chip": None,
    }
    arrays = _get_state_arrays(learner) | learner.memory._asdict()
    if chip:
        is_format_1 = _fits_format_1(chip)
        keys = _FORMAT_1_PROGRAMMING if is_format_1 else set(ProgrammingConfig.model_fields)
        # Defaults are resolved, so that a later release with other defaults rebuilds the same chip.
        programming = chip.programming.model_dump() | _resolve_defaults(chip.programming, chip.circuit)
        programming = {key: value for key, value in programming.items() if key in keys}
        settings["chip"] = [chip.device.model_dump(mode="json"), programming, chip.circuit.drift_compensation]
        if not is_format_1:
            cards = {"circuit": chip.circuit, "neuron": chip.neuron}
            settings |= {"format": 2} | {name: card.model_dump(mode="json") for name, card in cards.items()}
    return {"settings": np.array(json.dumps(settings))} | arrays


def deserialize_learner(arrays: dict[str, np.ndarray], statistics: Any = None) -> Learner:
    """Rebuild a learner from the arrays of `serialize_learner`."""
    settings = json.loads(str(arrays["settings"]))
    if settings["format"] not in FORMATS:
        raise InputError(f"it has format {settings['format']!r}, not one of {FORMATS}")
    chip, strategy = settings["chip"], Strategy(**settings["strategy"])
    if statistics is not None:
        model = create_model(statistics)
        if not (chip and model and model.model_dump(mode="json") == chip[0]["statistics"]):
            raise InputError("it was saved with other parameters or code than those of statistics")
        chip[0]["statistics"] = model
    hardware: tuple[Any, ...] = ()
    if chip:
        is_format_1 = settings["format"] == 1
        circuit = load_circuit() if is_format_1 else Circuit(**settings["circuit"])
        neuron = "ideal" if is_format_1 else Neuron(**settings["neuron"])
        hardware = Device(**chip[0]), _restore_programming(chip[1], circuit), chip[2], circuit, neuron
    learner = Learner(settings["inputs"], settings["classes"], strategy, settings["seed"], *hardware)
    if learner.chip and settings["format"] == 1:
        arrays = learner.chip.get_circuit_arrays() | arrays  # release 0.1.0 did not write these
    for name, array in _get_state_arrays(learner).items():
        if arrays[name].shape != array.shape or not np.isfinite(arrays[name]).all():
            raise InputError(f"its array {name} does not fit its settings")
        array[:] = arrays[name]
    learner.memory = ReplayBuffer(*(arrays[name] for name in ReplayBuffer._fields))
    learner.tasks_learned, learner.network.input_power = settings["tasks_learned"], settings["input_power"]
    return learner


def _resolve_defaults(config: ProgrammingConfig, circuit: Circuit) -> dict[str, Any]:
    """Return the values of the settings whose defaults depend on `update`."""
    return {
        "pairs_per_synapse": config.count_pairs(circuit),
        "rate_scale": config.get_rate_scale(),
        "weight_range": config.get_weight_range(),
    }


def _restore_programming(stored: dict[str, Any], circuit: Circuit) -> ProgrammingConfig:
    """Rebuild the settings, leaving the resolved values unset if they are this release's defaults."""
    config = ProgrammingConfig(pairs_per_synapse=1, rate_scale=1).replace(**stored)
    defaults = _resolve_defaults(ProgrammingConfig(update=config.update), circuit)
    return config.replace(**{key: None for key, value in defaults.items() if getattr(config, key) == value})


def _fits_format_1(chip: InSituTrainer) -> bool:
    """Return whether `chip` has one pair per synapse, an unscaled learning rate and ideal cards."""
    circuit_keys = set(chip.circuit.model_dump(exclude_defaults=True)) - set(Card.model_fields)
    has_ideal_cards = circuit_keys <= {"drift_compensation"} and chip.neuron.is_ideal
    is_unscaled = chip.pairs.pairs_per_synapse == chip.programming.get_rate_scale() == 1
    return has_ideal_cards and is_unscaled and has_ideal_reads(chip.device, chip.circuit)


def _get_state_arrays(learner: Learner) -> dict[str, np.ndarray]:
    """Return writable views of the arrays whose shapes the settings determine."""
    state = {f"weights_{layer}": weights for layer, weights in enumerate(learner.network.weights)}
    state |= {"important": learner.network.important, "seen": learner.seen}
    if learner.penalty:
        state |= {"anchor": learner.penalty.anchor, "importance": learner.penalty.importance}
    if learner.chip:
        state |= learner.chip.get_state_arrays() | learner.chip.get_circuit_arrays()
    return state
