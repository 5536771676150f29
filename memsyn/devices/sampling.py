"""Monte Carlo statistics of a device's conductance levels."""

from typing import Any

import numpy as np

from memsyn.devices.array import DeviceArray
from memsyn.devices.device import Device

_CONTINUOUS_POINTS = 11


def select_even_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from 0 to `count` - 1 inclusive."""
    return np.unique(np.linspace(0, count - 1, max_count).round().astype(int))


def sample_levels(device: Device, max_levels: int | None = None) -> DeviceArray:
    """Return a seeded array with one row per level; a continuous device gets evenly spaced targets."""
    targets = device.level_targets
    if targets is None:
        targets = np.linspace(*device.window, _CONTINUOUS_POINTS)
    targets = targets[select_even_indices(len(targets), max_levels or len(targets))]
    cells_per_level = np.clip(2_000_000 // len(targets), 100, 40_000)
    return DeviceArray(device, np.repeat(targets[:, None], cells_per_level, axis=1), seed=0)


def describe_levels(device: Device, time: float = 0.0) -> dict[str, Any]:
    """Return per-level statistics in S at `time` (s), and the median drift exponent of all cells."""
    device.check_time(time)
    cells = sample_levels(device)
    reads = cells.read(time)
    targets = device.level_targets
    return {
        "level_targets": (cells.targets[:, 0] if targets is None else targets).tolist(),
        "level_means": reads.mean(axis=1, dtype=float).tolist(),
        "level_sigmas": reads.std(axis=1, dtype=float).tolist(),
        "programming_sigmas": cells.programmed.std(axis=1, dtype=float).tolist(),
        "drift_exponent": float(np.median(cells.sample_drift_exponents())),
    }
