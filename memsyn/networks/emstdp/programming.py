"""The settings of learning in place, and what it requires of the device and circuit cards."""

from itertools import islice
from typing import Literal

from pydantic import Field

from memsyn.core.cards import Parameters
from memsyn.crossbar.circuit import Circuit
from memsyn.devices.device import Device
from memsyn.errors import InputError

# The defaults of stochastic updates, chosen on held-out MNIST training images.
_STOCHASTIC_PAIRS, _STOCHASTIC_RATE_SCALE, _STOCHASTIC_WEIGHT_RANGE = 16, 0.05, 2.4


class ProgrammingConfig(Parameters):
    """How weight updates are converted to pulses."""

    update: Literal["mixed-precision", "stochastic", "verified"] = Field(
        default="mixed-precision", description="how weight updates become SET pulses"
    )
    weight_range: float | None = Field(
        default=None, gt=0, le=100, description="scales a full window's weight; default depends on update"
    )
    task_seconds: float = Field(default=3600, ge=0, le=1e9, description="drift time between tasks, in s")
    pairs_per_synapse: int | None = Field(
        default=None, ge=1, le=64, description="pairs that take pulses in turn; default depends on update"
    )
    rate_scale: float | None = Field(
        default=None, gt=0, le=100, description="scales the learning rate; default depends on update"
    )
    solve_interval: int = Field(
        default=8192, ge=1, description="most samples between two solves of the wires"
    )

    def count_pairs(self, circuit: Circuit) -> int:
        """Return `pairs_per_synapse`, or else the circuit's `parallel` times the default of `update`."""
        default = _STOCHASTIC_PAIRS if self.update == "stochastic" else 1
        return self.pairs_per_synapse or default * circuit.parallel

    def get_weight_range(self) -> float:
        """Return `weight_range`, or else the default of `update`."""
        return self.weight_range or (_STOCHASTIC_WEIGHT_RANGE if self.update == "stochastic" else 1.0)

    def get_rate_scale(self) -> float:
        """Return `rate_scale`, or else the default of `update`."""
        return self.rate_scale or (_STOCHASTIC_RATE_SCALE if self.update == "stochastic" else 1.0)


def build_array_circuit(circuit: Circuit, programming: ProgrammingConfig) -> Circuit:
    """Return `circuit` with one `parallel` cell per pair; raise `InputError` if pulses cannot train it."""
    if circuit.mapping != "differential" or circuit.slices != 1:
        raise InputError(
            "learning in place changes a weight by SET pulses on a differential pair, so it needs "
            f"mapping = differential and slices = 1, not {circuit.mapping} and {circuit.slices}"
        )
    # A DAC reproduces spikes exactly, and without wires the topologies are equal. Omitting both is faster.
    topology = circuit.topology if any(circuit.resistances._replace(selector_ohms=0)) else "connected"
    return circuit.replace(parallel=programming.count_pairs(circuit), dac_bits=None, topology=topology)


def has_noise_per_read(device: Device, circuit: Circuit) -> bool:
    """Return whether part of the read noise is drawn for each input vector."""
    return circuit.read_noise_per == "vector" and device.read_noise_strength > 0


def has_ideal_reads(device: Device, circuit: Circuit) -> bool:
    """Return whether a column's current is exactly the sum of the conductances in the rows that spike."""
    is_nonlinear = circuit.adc_bits or device.iv_characteristic
    is_noisy = circuit.has_readout_noise or has_noise_per_read(device, circuit)
    return not (any(circuit.resistances) or is_nonlinear or is_noisy)


def check_ageing(device: Device, seconds: float) -> None:
    """Raise `InputError` unless pulsed cells of `device` can age for `seconds`."""
    advice = "to learn in place without ageing, set drift=false"
    try:
        device.check_time(seconds)
    except InputError as error:
        raise InputError(f"{error} (pauses between tasks count; {advice})") from None
    if seconds and device.drift_strength and device.statistics and device.statistics.has_tabulated_spread:
        raise InputError(f"device {device.name} does not age by a power law; {advice}")


def compute_mean_set_step(device: Device) -> float:
    """Return the mean increment (S) of the SET pulses that take a cell from RESET to mid-window."""
    response = device.require_pulses("learning in place")
    start = response.after_reset[0]
    for pulse_count, level in islice(response.iterate_mean_set_ramp(start), 99_999):
        if level >= max(sum(device.window) / 2, start * 1.001):
            return (level - start) / pulse_count
    raise InputError(f"the SET pulses of device {device.name} never reach the middle of its window")
