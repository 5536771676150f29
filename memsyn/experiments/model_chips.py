"""Prepares the chip of each trial of a user's torch model: its layers, cells, ranges and hook."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from memsyn.core.seeds import seed_global_generators
from memsyn.crossbar.ranges import ConverterRanges
from memsyn.crossbar.sketch import InputSketch
from memsyn.errors import make_unknown_name_error
from memsyn.experiments.model_evaluation import CalibrationBatches
from memsyn.nn.convert import crossbars, prepare_chips, program_layers, record_ranges, reprogram
from memsyn.nn.layers import HardwareConfig, get_analog_layers
from memsyn.nn.registry import restore_module
from memsyn.sweeps.experiment import TrialConfig

_THREAD_CACHE = threading.local()  # caches the last converted model; reprogramming is faster than converting


class DigitalBaseline(NamedTuple):
    """What all trials share: the model's metrics and calibration on an ideal device."""

    metrics: dict[str, float]
    columns: dict[str, Any]  # those that are the same in every trial
    calibration: CalibrationBatches | None
    input_ranges: dict[str, float]  # the largest input of each layer during calibration
    sketches: dict[str, InputSketch]  # of each layer's inputs, which set its clipping
    sample_axis: int  # of the model's first input
    is_stateful: bool  # a trial changes the model, so a converted copy cannot be reused
    is_stochastic: bool  # a trial draws from a global random generator


def isolate_layer(analog: nn.Module, name: str | None) -> nn.Module:
    """Make every layer of `analog` except `name` digital, in place. None keeps all layers analog."""
    if name is not None:
        layers = get_analog_layers(analog)
        if layers.pop(name, None) is None:
            raise make_unknown_name_error("isolated_layer", name, layers)
        for layer in layers.values():
            restore_module(layer)
    return analog


def program_model(
    create_copy: Callable[[], nn.Module], baseline: DigitalBaseline, chip: TrialConfig
) -> nn.Module:
    """Return the model on `chip`: this thread's last copy if it can be reused, or else a new one."""
    assert chip.device
    cards = chip.device, chip.circuit
    is_cached = getattr(_THREAD_CACHE, "owner", None) is baseline and _THREAD_CACHE.cards == cards
    if is_cached and not baseline.is_stateful:
        return reprogram(_THREAD_CACHE.analog, chip.seed, chip.time)
    vars(_THREAD_CACHE).clear()  # frees the last chip before the next is built
    analog = create_copy()
    program_layers(analog, HardwareConfig(*cards, chip.seed, chip.time), baseline.sketches)
    vars(_THREAD_CACHE).update(analog=analog, owner=baseline, cards=cards)
    return analog


def prepare_next_chips(chips: list[TrialConfig]) -> None:
    """Draw the small layers' cells of `chips` in one pass, for this thread's last model."""
    prepare_chips(_THREAD_CACHE.analog, [chip.seed for chip in chips], chips[0].time)


def set_ranges(analog: nn.Module, baseline: DigitalBaseline) -> None:
    """Calibrate the converters of `analog`, or use the ranges from software if it has no converter."""
    if baseline.calibration is None:
        return
    arrays = {name: layer.programmed_crossbar for name, layer in get_analog_layers(analog).items()}
    if any(crossbar.circuit.dac_bits or crossbar.circuit.adc_bits for crossbar in arrays.values()):
        record_ranges(analog, baseline.calibration)
    else:  # the ranges only scale the read energy
        for name, crossbar in arrays.items():
            crossbar.ranges = ConverterRanges(baseline.input_ranges[name])


def run_after_drift(hook: Callable[[Any], Any], analog: nn.Module, seed: int) -> None:
    """Call `hook` with seeded global generators, then restore evaluation mode and reset the read cost."""
    with seed_global_generators(seed, next(analog.parameters()).device):
        hook(analog)
    for crossbar in crossbars(analog.eval()).values():
        crossbar.age(crossbar.time)
