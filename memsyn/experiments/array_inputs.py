"""The conductances and input voltages of an array check: read from files, programmed or sampled."""

from pathlib import Path
from typing import Any

import numpy as np

from memsyn.core.matrices import read_matrix
from memsyn.core.seeds import create_generator
from memsyn.crossbar.circuit import Circuit, load_circuit
from memsyn.devices.device import Device, load_device
from memsyn.errors import InputError, make_unknown_name_error
from memsyn.spice.array_deck import check_deck_size, resolve_deck_inputs
from memsyn.spice.cell import Cell

MAX_VECTORS = 100


def load_circuit_settings(card: str, settings: dict[str, Any]) -> tuple[Circuit, dict[str, Any]]:
    """Load the circuit `card` with its keys from `settings`, and return it with the remaining settings."""
    circuit = load_circuit(card, **{key: settings[key] for key in settings if key in Circuit.model_fields})
    return circuit, {key: settings[key] for key in settings if key not in Circuit.model_fields}


def load_device_settings(card: str, settings: dict[str, Any], time: float) -> Device:
    """Load the device `card` with `settings`, and check that it can be read after `time` seconds."""
    if unknown := [key for key in settings if key.partition(".")[0] not in Device.model_fields]:
        raise make_unknown_name_error("key", unknown[0], {*Circuit.model_fields, *Device.model_fields})
    device = load_device(card, **settings)
    device.check_time(time)
    return device


def read_conductances(path: Path) -> np.ndarray:
    """Read conductances in siemens, shape (rows, columns)."""
    g = read_matrix(path)
    if g.max() > 1:
        raise InputError(f"{path} reaches {g.max():g}; it must be in siemens, not µS or ohms")
    return g


def program_tile(
    path: Path, index: int, device: Device, circuit: Circuit, seed: int, time: float
) -> np.ndarray:
    """Program the weights in `path`, and return tile `index` in siemens after `time` seconds."""
    weights = read_matrix(path)
    from memsyn.crossbar.crossbar import Crossbar  # imports torch

    tiles = Crossbar(weights, device, circuit, seed, time).tiles
    if index >= len(tiles):
        raise InputError(f"these weights fill tiles 0 to {len(tiles) - 1}, so there is no tile {index}")
    return tiles[index].conductances


def program_random_array(
    shape: tuple[int, int], device: Device, circuit: Circuit, seed: int, time: float
) -> np.ndarray:
    """Program cells to random levels, and return their conductances in siemens after `time` seconds."""
    check_deck_size(*shape)
    from memsyn.devices.array import DeviceArray

    targets = device.round_to_levels(create_generator(seed, "targets").uniform(*device.window, shape))
    return DeviceArray(device, targets, seed, circuit.write_verify).read(time)


def prepare_inputs(
    g: np.ndarray, path: Path | None, circuit: Circuit, cell: Cell | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated `g` and voltages, (vectors, rows), from `path` or else one random vector."""
    rows, columns = g.shape
    if rows > (circuit.rows or rows) or columns > (circuit.columns or columns):
        raise InputError(f"{rows}×{columns} cells do not fit a tile of circuit {circuit.name}")
    v = read_matrix(path) if path else _sample_voltages(rows, circuit, seed)
    g, v, *_ = resolve_deck_inputs(g, v, circuit, cell)
    if len(v) > MAX_VECTORS:
        raise InputError(f"{len(v)} input vectors exceed the limit of {MAX_VECTORS}, one per ngspice run")
    return g, v


def _sample_voltages(rows: int, circuit: Circuit, seed: int) -> np.ndarray:
    """Sample voltages uniformly up to `read_volts`; in a gated array, switch half of the rows on."""
    rng = create_generator(seed, "inputs")
    fractions = rng.permutation(rows) < rows / 2 if circuit.topology == "gated" else rng.random(rows)
    return circuit.read_volts * fractions
