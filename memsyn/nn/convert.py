"""Converts a torch model to a copy whose layers read crossbars."""

import copy
import operator
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from memsyn.core.seeds import derive_seed, seed_global_generators
from memsyn.crossbar.circuit import Circuit, load_circuit
from memsyn.crossbar.cost import Cost
from memsyn.crossbar.crossbar import Crossbar, draw_cells
from memsyn.crossbar.sketch import InputSketch
from memsyn.crossbar.torch_internals import disable_transformer_fast_path
from memsyn.devices.device import Device, load_device
from memsyn.errors import InputError
from memsyn.nn.batches import run_batches, to_batches
from memsyn.nn.digital_layers import get_digital_parameters, get_layers, report_digital_layers
from memsyn.nn.layers import (
    AnalogLayer,
    AnalogModule,
    HardwareConfig,
    WeightMatrix,
    get_analog_layers,
    get_weight_sources,
)
from memsyn.nn.pooling import PoolingSequential
from memsyn.nn.registry import convert_module, restore_module
from memsyn.nn.settings import LayerPlan, LayerSettings


def convert(
    model: nn.Module,
    device: Device | str | Path,
    circuit: Circuit | str | Path | None = None,
    seed: int = 0,
    time: float = 0.0,
    *,
    calibration: np.ndarray | torch.Tensor | Iterable[Any] | None = None,
    trainable: bool = False,
    layers: LayerSettings | None = None,
) -> nn.Module:
    """Return a copy of `model` with its linear, convolutional, recurrent and attention layers on crossbars.

    Args:
        model: The model to convert. It is not modified.
        device: A device card, or its name or path.
        circuit: A circuit card, or its name or path; None is the ideal circuit.
        seed: Selects the chip: the same seed reproduces each cell's random samples.
        time: Retention time since the first read, in s.
        calibration: Training inputs that set the clipping limits and converter ranges, as for `calibrate`.
        trainable: Whether the copy keeps its gradients for fine-tuning. Each optimiser step then programs a
            new chip.
        layers: Settings by glob pattern on layer names. Each is "digital", "analog", or a dict of device and
            circuit keys, in which "device" and "circuit" select other cards. A pattern also applies to the
            layers inside the modules that it matches, and overrides patterns that match more layers.

    Returns:
        The converted copy. Its `digital_layers` attribute names the layers with weights that stay digital.

    Raises:
        InputError: `model` is not a module, has no convertible layer, or has uninitialised or non-finite
            weights; or a card, `seed`, `time` or `calibration` is invalid; or an entry of `layers` has
            no effect.

    Warns:
        DigitalLayerWarning: A layer with weights stays digital, although `layers` did not request it.
    """
    hardware = HardwareConfig(load_device(device), load_circuit(circuit or "ideal"), seed, time)
    analog = create_analog_copy(model, layers)
    if not get_analog_layers(analog):
        raise InputError("layers keeps every layer digital, so nothing would be converted")
    configs = resolve_hardware(analog, hardware)
    report_digital_layers(analog, vars(analog)["_layer_plan"].digital_names)
    if not trainable:
        analog.requires_grad_(False)
    batches = None if calibration is None else to_batches(analog, calibration)
    is_clipped = any(config.device.clip for config in configs.values())
    with _seed_loader(batches):
        sketches = sketch_inputs(analog, batches) if batches is not None and is_clipped else {}
    programmed = program_layers(analog, hardware, sketches)
    if batches is not None:
        with _seed_loader(batches):
            record_ranges(analog, batches)
    draw_cells(programmed)
    return analog


def reprogram(analog: nn.Module, seed: int, time: float = 0.0) -> nn.Module:
    """Move a converted model, in place, to the chip that `convert` creates for `seed`. Calibration is kept.

    Args:
        analog: A model returned by `convert`.
        seed: Selects the chip.
        time: Retention time since the first read, in s.

    Returns:
        The same model.

    Raises:
        InputError: `analog` has no analog layer, or `seed` or `time` is invalid.
    """
    layers = require_analog_layers(analog, "reprogram")
    draw_cells(layer.reprogram(derive_seed(seed, name), time) for name, layer in layers.items())
    return analog


def prepare_chips(analog: nn.Module, seeds: list[int], time: float) -> None:
    """Draw the small layers' cells for later calls of `reprogram` with `seeds` and `time`."""
    for name, layer in get_analog_layers(analog).items():
        layer.crossbar.prepare_chips([derive_seed(derive_seed(seed, name), 0) for seed in seeds], time)


def crossbars(analog: nn.Module) -> dict[str, Crossbar]:
    """Return the crossbars of a converted model.

    Args:
        analog: A model returned by `convert`.

    Returns:
        Each analog layer's crossbar by layer name; empty if the model is not converted.
    """
    return {name: layer.crossbar for name, layer in get_analog_layers(analog).items()}


def get_layer_settings(analog: nn.Module) -> dict[str, Any]:
    """Return the configuration of a converted model, in the form of `convert`'s `layers`.

    Args:
        analog: A model returned by `convert`, or one that contains such models.

    Returns:
        By layer name, `{"device": Device, "circuit": Circuit}` for each layer on a crossbar and "digital" for
        each other layer with weights; empty if no layer is converted. Converting with these `layers`
        reproduces the configuration, whatever `device` and `circuit` are.
    """
    layers = get_analog_layers(analog)
    digital = [name for name, module in get_layers(analog).items() if get_digital_parameters(module)]
    return {name: "digital" for name in digital if layers} | {
        name: {"device": layer.hardware.device, "circuit": layer.hardware.circuit}
        for name, layer in layers.items()
    }


def total_cost(analog: nn.Module) -> Cost:
    """Return the cost of programming a converted model, and of its reads since then.

    Args:
        analog: A model returned by `convert`.

    Returns:
        The sum over its crossbars, with energies in J and durations in s.

    Raises:
        InputError: `analog` has no analog layer.
    """
    layers = require_analog_layers(analog, "total_cost").values()
    return reduce(operator.add, (layer.crossbar.cost for layer in layers))


def calibrate(analog: nn.Module, inputs: np.ndarray | torch.Tensor | Iterable[Any]) -> None:
    """Set a converted model's clipping limits and converter ranges, in place, from training inputs.

    Args:
        analog: A model returned by `convert`.
        inputs: One batch, or an iterable of batches such as a DataLoader. A batch is an array, a tensor, a
            mapping of keyword arguments such as a tokenizer's output, or a tuple or list that starts with
            the required arguments of the model's `forward`.

    Raises:
        InputError: `analog` has no analog layer, or `inputs` has no batch, does not fit or is not finite.
    """
    layers, batches = require_analog_layers(analog, "calibrate"), to_batches(analog, inputs)
    if any(layer.crossbar.device.clip for layer in layers.values()):
        with _seed_loader(batches):
            for name, sketch in sketch_inputs(analog, batches).items():
                layers[name].remap(sketch)
    with _seed_loader(batches):
        record_ranges(analog, batches)


def _seed_loader(batches: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Fix a DataLoader's shuffling and augmentation. Stored batches do not take the generators' lock."""
    is_stored = isinstance(batches, list | tuple | None)
    return nullcontext() if is_stored else seed_global_generators(0, torch.device("cpu"))


def create_analog_copy(model: nn.Module, layers: LayerSettings | None = None) -> nn.Module:
    """Return a copy of `model` with analog layers, which `program_layers` must then program."""
    if not isinstance(model, nn.Module):
        raise InputError(f"convert takes a torch.nn.Module, not {type(model).__name__}")
    analog = copy_model(model)
    for module in list(analog.modules()):
        convert_module(module)
        disable_transformer_fast_path(module)
        if type(module) is nn.Sequential:
            module.__class__ = PoolingSequential
    for module in analog.modules():
        # Digital attention reads its projection's weight without calling the layer.
        if isinstance(module, nn.MultiheadAttention) and not isinstance(module, AnalogModule):
            restore_module(module.out_proj)
    if not get_analog_layers(analog):
        raise InputError("the model has no Linear, convolution, recurrent or attention layer to convert")
    vars(analog)["_layer_plan"] = plan = LayerPlan(analog, layers)
    for name, module in reversed(list(analog.named_modules())):
        if isinstance(module, AnalogModule) and not isinstance(module, AnalogLayer):
            if not get_analog_layers(module):
                if any(isinstance(child, WeightMatrix) for child in module.children()):  # all were requested
                    plan.digital_names.add(name)
                restore_module(module)
        elif name in plan.digital_names:
            restore_module(module)
    for name, layer in get_analog_layers(analog).items():
        if any(map(nn.parameter.is_lazy, get_weight_sources(layer))):
            raise InputError(f"layer {name} has no weights yet; run the model once before converting it")
    return analog


def resolve_hardware(analog: nn.Module, hardware: HardwareConfig) -> dict[str, HardwareConfig]:
    """Return each layer's cards and seed for a result of `create_analog_copy`, validating its `layers`."""
    return vars(analog)["_layer_plan"].resolve_hardware(hardware)


def program_layers(
    analog: nn.Module, hardware: HardwareConfig, sketches: Mapping[str, InputSketch]
) -> list[Crossbar]:
    """Program every analog layer, with a seed derived from its name and its sketch if there is one."""
    configs = resolve_hardware(analog, hardware)
    return [
        layer.program(configs[name], sketches.get(name)) for name, layer in get_analog_layers(analog).items()
    ]


def sketch_inputs(analog: nn.Module, batches: Iterable[Any]) -> dict[str, InputSketch]:
    """Return a sketch of each layer's inputs, computed with digital weights so that it suits every chip."""
    with ExitStack() as stack:
        layers = get_analog_layers(analog)
        sketches = {name: stack.enter_context(layer.record_inputs()) for name, layer in layers.items()}
        run_batches(analog, batches)
    return sketches


def record_ranges(analog: nn.Module, batches: Iterable[Any]) -> None:
    """Set the converter ranges of every crossbar by running `batches` at time 0."""
    with ExitStack() as stack:
        for crossbar in crossbars(analog).values():
            stack.enter_context(crossbar.record_ranges())
        run_batches(analog, batches)


def copy_model(model: nn.Module) -> nn.Module:
    """Return a deep copy of `model`, with non-leaf tensors detached."""
    with _DetachingCopy():
        return copy.deepcopy(model)


class _DetachingCopy(TorchFunctionMode):
    """Lets deepcopy accept non-leaf tensors, such as pruned weights and stored activations."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def require_analog_layers(analog: nn.Module, function_name: str) -> dict[str, AnalogLayer]:
    """Return the analog layers by name, or raise `InputError` for `function_name` if there is none."""
    if isinstance(analog, nn.Module) and (layers := get_analog_layers(analog)):
        return layers
    received = f"this {type(analog).__name__} has no analog layer"
    raise InputError(f"{function_name} takes the model that memsyn.convert returns; {received}")
