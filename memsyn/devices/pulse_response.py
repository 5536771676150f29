"""The `[pulse]` table of a device card: the response to one SET or RESET pulse."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from memsyn.core.cards import Parameters

Curve = tuple[NonNegativeFloat, ...]


class PulseResponse(Parameters):
    """Piecewise-linear pulse response curves, with one value per entry of `conductances`.

    A constant `after_reset` models an abrupt RESET.

    Raises:
        InputError: `conductances` is not ascending, or a curve has a different length.
    """

    conductances: Curve = Field(min_length=2, description="S, ascending; also the clamp range")
    after_set: Curve = Field(description="S, mean conductance after one SET pulse")
    set_sigma: Curve = Field(description="S, cycle-to-cycle standard deviation of a SET pulse")
    after_reset: Curve = Field(description="S, mean conductance after one RESET pulse")
    reset_sigma: Curve = Field(description="S, cycle-to-cycle standard deviation of a RESET pulse")
    early_step: NonNegativeFloat = Field(default=0, description="S, added to SETs that follow a RESET")
    early_sigma: NonNegativeFloat = Field(default=0, description="S, added to set_sigma after a RESET")
    early_pulses: float = Field(default=1, gt=0, description="pulses per 1/e decay of the early terms")
    cell_spread: NonNegativeFloat = Field(default=0, description="standard deviation of log(cell window)")
    set_energy: NonNegativeFloat | None = Field(default=None, description="J per pulse")
    reset_energy: NonNegativeFloat | None = Field(default=None, description="J per pulse")

    @model_validator(mode="after")
    def _validate_curves(self) -> Self:
        if any(low >= high for low, high in pairwise(self.conductances)):
            raise ValueError("conductances must ascend")
        for name in ("after_set", "set_sigma", "after_reset", "reset_sigma"):
            if len(getattr(self, name)) != len(self.conductances):
                raise ValueError(
                    f"{name} needs one value for each of the {len(self.conductances)} conductances"
                )
        return self

    def rescale_window(self, old: tuple[float, float], new: tuple[float, float]) -> Self:
        """Map the response linearly to another conductance window.

        Args:
            old: The current (g_min, g_max) in S.
            new: The target (g_min, g_max) in S.

        Returns:
            A rescaled copy, with unchanged energies.
        """
        gain = (new[1] - new[0]) / (old[1] - old[0])
        values = self.model_dump()
        for name in ("conductances", "after_set", "after_reset"):  # states
            values[name] = np.maximum(new[0] + gain * np.subtract(values[name], old[0]), 0)
        for name in ("set_sigma", "reset_sigma", "early_step", "early_sigma"):  # differences
            values[name] = np.multiply(gain, values[name])
        return type(self)(**values)

    def iterate_mean_set_ramp(self, conductance: float) -> Iterator[tuple[int, float]]:
        """Iterate indefinitely over the mean response to SET pulses that follow a RESET.

        Args:
            conductance: The initial conductance in S.

        Yields:
            The pulse number, from 1, and the mean conductance in S after that pulse.
        """
        for pulse_number in count(1):
            early_increment = self.early_step * np.exp(-pulse_number / self.early_pulses)
            conductance = float(np.interp(conductance, self.conductances, self.after_set) + early_increment)
            yield pulse_number, conductance
