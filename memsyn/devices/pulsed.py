"""An array of cells that SET and RESET pulses update, for in-situ learning."""

import math

import numpy as np

from memsyn.core.seeds import create_generator
from memsyn.devices.array import DeviceArray
from memsyn.devices.device import Device
from memsyn.kernels.pulses import PulseState, pulse_cells


class PulsedArray(DeviceArray):
    """Cells programmed to `targets` (S) and then updated by pulses. Drift and reads are a `DeviceArray`'s."""

    def __init__(self, device: Device, targets: np.ndarray, seed: int) -> None:
        response = device.require_pulses("learning in place")
        super().__init__(device, targets, seed)
        self.rng = create_generator(seed, "pulses")
        knots = np.array(response.conductances)
        spread = device.spread if device.sigma is None else 0.0
        cycle_spread = spread * device.cycle_to_cycle
        cell_spread = spread * device.cell_to_cell * response.cell_spread
        # Read noise is steep near zero, so it needs more knots than the card's curves do.
        fine_knots = np.union1d(knots, knots[0] + np.ptp(knots) * np.linspace(0, 1, 17)[1:-1] ** 2)
        noise_device = device.replace(programming_noise=False, stuck_low=0, stuck_high=0)
        curves = [
            np.interp(fine_knots, knots, response.after_set),
            np.interp(fine_knots, knots, response.set_sigma) * cycle_spread,
            np.interp(fine_knots, knots, response.after_reset),
            np.interp(fine_knots, knots, response.reset_sigma) * cycle_spread,
            DeviceArray(noise_device, fine_knots, 0).compute_read_noise(),
        ]
        cell_count = self.targets.size
        deviates = create_generator(seed, "window").standard_normal(cell_count, np.float32)
        # Clipped, so that a very large spread gives finite factors.
        window = np.exp(np.clip(cell_spread * deviates, -10, 10))
        window[self.stuck.cells] = 0
        read_deviate = create_generator(seed, "read").standard_normal(cell_count, np.float32)
        self.targets = np.clip(self.targets, knots[0], knots[-1]).astype(np.float32)
        programmed = self.programmed.reshape(-1)
        self.state = PulseState(
            knots=fine_knots,
            curves=np.stack(curves, axis=1),
            early_step=float(response.early_step),
            early_sigma=float(response.early_sigma * cycle_spread),
            early_decay=math.exp(-1 / response.early_pulses),
            sigma=float((device.sigma or 0) * device.g_max * device.programming_noise),
            programmed=programmed,
            observed=np.maximum(programmed * (1 + self.compute_read_noise().ravel() * read_deviate), 0),
            level=self.targets.reshape(-1),
            window=window,
            read_deviate=read_deviate,
            early_pulse_factor=np.ones(cell_count, np.float32),
            sets=np.zeros(cell_count, np.int32),
            resets=np.zeros(cell_count, np.int32),
        )

    def pulse(self, mask: np.ndarray, *, is_set: bool) -> None:
        """Apply one SET or RESET pulse to every cell where the boolean `mask` is true."""
        pulse_cells(self.state, np.flatnonzero(mask), is_set, self.rng)

    def read(self, time: float = 0.0, *, noise: bool = True) -> np.ndarray:
        """Return the conductances (S), shaped like `targets`, after `time` seconds of retention."""
        if noise and time == 0:
            return self.state.observed.reshape(self.targets.shape).copy()
        return super().read(time, noise=noise)
