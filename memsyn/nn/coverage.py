"""The fractions of a converted model's weights and multiplications that are on crossbars."""

from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from memsyn.crossbar.products import Product
from memsyn.crossbar.sketch import InputSketch
from memsyn.nn.batches import run_batches, to_batches
from memsyn.nn.convert import require_analog_layers
from memsyn.nn.digital_layers import get_digital_parameters, get_layers
from memsyn.nn.layers import AnalogLayer, WeightMatrix
from memsyn.nn.multiplications import MultiplicationCounter


class Coverage(NamedTuple):
    """How much of a model is on crossbars.

    Attributes:
        weight_fraction: The fraction of the weights. These are the parameters with two or more axes, so
            embeddings count and biases do not. A tied weight counts once. Once the model has run, a layer
            whose crossbar it never read counts as digital.
        multiplication_fraction: The fraction of the multiplications in all matrix products and convolutions,
            including attention's products of two activations; None if no inputs were given.
    """

    weight_fraction: float
    multiplication_fraction: float | None


def measure_coverage(analog: nn.Module, inputs: Any = None) -> Coverage:
    """Measure the fractions of a converted model's weights and multiplications that are on crossbars.

    Args:
        analog: A model returned by `convert`. Its chip, calibration and cost are not changed.
        inputs: Typical inputs, in any form that `calibrate` takes, with which multiplications are counted.

    Returns:
        The two fractions, from 0 to 1.

    Raises:
        InputError: `analog` has no analog layer, or `inputs` has no batch or does not fit.
    """
    layers = list(require_analog_layers(analog, "measure_coverage").values())
    multiplication_fraction = None if inputs is None else _measure_multiplications(analog, layers, inputs)
    return Coverage(_measure_weights(analog, layers), multiplication_fraction)


def _measure_weights(analog: nn.Module, layers: list[AnalogLayer]) -> float:
    def index_weights(weights: list[torch.Tensor]) -> dict[tuple[int, int], torch.Tensor]:
        """Tied weights share their address. Holding the tensors prevents the reuse of an address."""
        return {(item.data_ptr(), item.numel()): item for item in weights if item.ndim > 1}

    read_layers = [layer for layer in layers if layer.was_read] or layers
    on_crossbars = index_weights([layer.weight for layer in read_layers])
    weights = on_crossbars | index_weights([layer.weight for layer in layers if layer not in read_layers])
    for layer in get_layers(analog).values():
        # A parametrised weight has a new address at each access, so analog layers are not indexed again.
        is_matrix = type(layer) is WeightMatrix
        weights |= index_weights([layer.weight] if is_matrix else get_digital_parameters(layer))  # type: ignore[list-item]
    return sum(count for _, count in on_crossbars) / sum(count for _, count in weights)


class _DiscardingSketch(InputSketch):
    def add_inputs(self, inputs: torch.Tensor, product: Product) -> Self:
        return self


def _measure_multiplications(analog: nn.Module, layers: list[AnalogLayer], inputs: Any) -> float:
    """Run the model digitally, and attribute the operations within analog layers to their crossbars."""
    counter, counts = MultiplicationCounter(), []
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.record_inputs(_DiscardingSketch()))
            stack.enter_context(layer.register_forward_pre_hook(lambda *_: counts.append(-counter.total)))
            stack.enter_context(
                layer.register_forward_hook(lambda *_: counts.append(counter.total), prepend=True)
            )
        with counter:
            run_batches(analog, to_batches(analog, inputs))
    return sum(counts) / max(counter.total, 1)
