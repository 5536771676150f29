"""The `[cell]` table of a device card: what a netlist does beyond its response to an ideal pulse."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from memsyn.core.cards import Parameters
from memsyn.devices.pulse_response import Curve

# The fraction of a series load that lies in the bottom electrode's line, where it also lowers the gate drive.
BOTTOM_FRACTIONS = (0.0, 0.5, 1.0)

LoadTable = tuple[tuple[Curve, ...], ...]  # (bottom fractions, loads, states)


class LoadedResponse(Parameters):
    """The response to one pulse whose amplitude is reduced by a series resistance."""

    after: LoadTable = Field(description="S, conductance after the pulse")
    currents: LoadTable = Field(description="A, mean current during the pulse")


class WritePulse(Parameters):
    """A SET or RESET pulse, and its effect on a selected and on an unselected cell."""

    seconds: PositiveFloat = Field(description="s, duration with both edges")
    count: int = Field(ge=1, le=1000, description="pulses that switch the cell fully")
    selected: LoadedResponse = Field(description="with the gate on")
    unselected: LoadedResponse | None = Field(default=None, description="with the gate off; none if inert")


class Relaxation(Parameters):
    """The conductance of each state after a time without pulses."""

    times: tuple[PositiveFloat, ...] = Field(min_length=1, description="s, ascending")
    after: tuple[Curve, ...] = Field(description="S, (times, states)")

    def compute_changes(self, states: Curve, time: float) -> np.ndarray:
        """Return the change in S of each of `states` after `time` seconds; constant past the last time."""
        changes = np.subtract(self.after, states)
        if time < self.times[0]:
            return changes[0] * (time / self.times[0])
        return np.array([np.interp(np.log(time), np.log(self.times), change) for change in changes.T])


class CellResponse(Parameters):
    """A netlist's off state, loaded pulse response, read disturb and retention, for each of `states`.

    Raises:
        InputError: An axis is not ascending, or a table's shape does not match its axes.
    """

    temperature_c: float = Field(description="°C, of the simulations")
    corner: str | None = Field(default=None, description="the .lib section of the simulations")
    first_read: NonNegativeFloat = Field(description="s from the last pulse to the read at time 0")
    off_ohms: NonNegativeFloat = Field(description="Ω that a gate at its off voltage adds in series")
    levels: Curve = Field(min_length=2, description="S, ascending; the levels that were programmed")
    states: Curve = Field(min_length=2, description="S, ascending; the initial states of every table")
    load_ohms: Curve = Field(min_length=2, description="Ω in series with the cell, ascending from 0")
    set: WritePulse = Field(description="the SET pulse")
    reset: WritePulse = Field(description="the RESET pulse")
    read_disturb: Relaxation = Field(description="what read bias adds to retention")
    retention: Relaxation = Field(description="without bias, with the gate off")

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        relaxations = {"read_disturb": self.read_disturb, "retention": self.retention}
        axes = {"levels": self.levels, "states": self.states, "load_ohms": self.load_ohms}
        for name, axis in (axes | {f"{key}.times": item.times for key, item in relaxations.items()}).items():
            if any(low >= high for low, high in pairwise(axis)):
                raise ValueError(f"{name} must ascend")
        if self.load_ohms[0]:
            raise ValueError(f"load_ohms must start at 0, not {self.load_ohms[0]:g}")
        for name, relaxation in relaxations.items():
            _check_shape(f"{name}.after", relaxation.after, (len(relaxation.times), len(self.states)))
        shape = len(BOTTOM_FRACTIONS), len(self.load_ohms), len(self.states)
        for name, pulse in (("set", self.set), ("reset", self.reset)):
            for response in filter(None, (pulse.selected, pulse.unselected)):
                for key, table in response:
                    _check_shape(f"{key} of {name}", table, shape)
        return self

    def rescale_window(self, old: tuple[float, float], new: tuple[float, float]) -> Self:
        """Map every conductance linearly from the window `old` to `new`, both (g_min, g_max) in S."""
        gain = (new[1] - new[0]) / (old[1] - old[0])

        def rescale_entry(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {name: rescale_entry(name, item) for name, item in value.items()}
            is_conductance = key in ("levels", "states", "after")
            return np.maximum(new[0] + gain * np.subtract(value, old[0]), 0) if is_conductance else value

        return type(self)(**rescale_entry("", self.model_dump()))

    def select_levels(self, requested: int | tuple[float, ...] | None) -> int | tuple[float, ...]:
        """Resolve a device card's `levels` to programmed ones. Others raise `ValueError`."""
        count = len(self.levels)
        if requested == 2:
            return 2
        if isinstance(requested, int) and requested <= count:
            return tuple(self.levels[round(index)] for index in np.linspace(0, count - 1, requested))
        if isinstance(requested, tuple) and all(np.isclose(self.levels, g, 1e-3, 0).any() for g in requested):
            return requested
        description = "other conductances" if isinstance(requested, tuple) else requested or "continuous"
        raise ValueError(
            f"this cell was programmed to {count} levels in ngspice, so levels cannot be {description}; "
            "`memsyn cell characterise --levels N` programs more"
        )

    def compute_leakage(self, conductances: np.ndarray) -> np.ndarray:
        """Return the conductances in S, with the gate off, of cells that read `conductances` with it on."""
        return conductances / (1 + self.off_ohms * conductances)

    def apply_relaxation(
        self, conductances: np.ndarray, levels: np.ndarray, time: float, read_seconds: float = 0.0
    ) -> np.ndarray:
        """Return `conductances` (S) after `time` seconds of retention and `read_seconds` of read bias.

        `levels` are the cells' states in S, without variation or drift. A cell's deviation from its state
        shrinks with the window, so that a cell which has lost its state keeps no trace of it.
        """
        states = np.array(self.states)
        steps = (self.retention, self.first_read + time), (self.read_disturb, read_seconds)
        for relaxation, seconds in steps:
            changes = relaxation.compute_changes(self.states, seconds)
            if changes.any():
                window_fraction = 1 + (changes[-1] - changes[0]) / (states[-1] - states[0])
                levels = np.clip(levels, states[0], states[-1])  # any excess is a deviation too
                deviations = max(window_fraction, 0) * (conductances - levels)
                levels = levels + np.interp(levels, states, changes)
                conductances = np.maximum(levels + deviations, 0).astype(np.float32)
        return conductances


def _check_shape(name: str, table: Any, shape: tuple[int, ...]) -> None:
    if np.array(table, dtype=object).shape != shape:
        raise ValueError(f"{name} must have the shape {shape}")
