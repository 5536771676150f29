"""torch layers whose products are computed by a crossbar. Biases are added digitally."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

from memsyn.core.seeds import derive_seed
from memsyn.crossbar.backend import uses_kernels
from memsyn.crossbar.circuit import Circuit
from memsyn.crossbar.crossbar import Crossbar
from memsyn.crossbar.products import Product, VectorProduct, disable_autocast
from memsyn.crossbar.sketch import InputSketch
from memsyn.crossbar.torch_internals import get_state_metadata, get_write_token
from memsyn.devices.device import Device
from memsyn.errors import InputError
from memsyn.nn import chip_state


class HardwareConfig(NamedTuple):
    """The cards, chip seed and retention time (s) with which a layer is programmed."""

    device: Device
    circuit: Circuit
    seed: int
    time: float


class AnalogModule(nn.Module):
    """Base class of layer converters, which `register_layer` associates with a class of digital layer.

    `convert` mixes the subclass into its copy of each such layer. The copy keeps its parameters and
    attributes, and `__init__` is not called. A subclass implements `create_matrices` and `forward`.
    """

    def create_matrices(self) -> dict[str, WeightMatrix]:
        """Declare the matrices that are programmed on crossbars.

        Returns:
            The matrices by name. Each becomes a submodule of that name, for `forward` to call.
        """
        return {}

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        for child in self.children():
            if isinstance(child, AnalogWeightMatrix):  # torch passes it no keys, since it has no parameters
                child.is_owner_loaded = any(key.startswith(prefix) for key in state_dict)
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class WeightMatrix(nn.Module):
    """A matrix in the parameters of another layer. Calling it computes `inputs @ weight.T + bias`.

    It has no parameters of its own, and so adds no key to `state_dict`.

    Args:
        owner: The layer that holds the parameters.
        weight: The name of the owner's weight, of shape (outputs, inputs).
        bias: The name of the owner's bias, if there is one.
        outputs: The range of the weight's outputs that this matrix computes; all of them by default.
        transposed: Whether the weight has the shape (inputs, outputs).
    """

    owner: nn.Module

    def __init__(
        self,
        owner: nn.Module,
        weight: str = "weight",
        bias: str | None = None,
        *,
        outputs: slice = slice(None),
        transposed: bool = False,
    ) -> None:
        super().__init__()
        vars(self)["owner"] = owner  # not registered as a submodule
        self.weight_name, self.bias_name = weight, bias
        self._outputs, self._transposed = outputs, transposed

    @property
    def weight(self) -> torch.Tensor:
        """A view of the owner's weight, (outputs, inputs)."""
        weight = getattr(self.owner, self.weight_name)
        return (weight.T if self._transposed else weight)[self._outputs]

    @property
    def bias(self) -> torch.Tensor | None:
        """A view of the owner's bias, (outputs,), or None."""
        bias = getattr(self.owner, self.bias_name) if self.bias_name else None
        return None if bias is None else bias[self._outputs]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Multiply `input`, (..., inputs), by the matrix and add the bias."""
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        """Return the name of the weight, for `repr`."""
        return self.weight_name


class AnalogLayer(AnalogModule):
    """Base class of converted layers that have one crossbar.

    `weight` keeps the digital values. Whenever it changes, the next read programs it on a new chip.
    """

    weight: torch.Tensor
    bias: Any
    was_read = is_reading = False
    is_transposed = False  # whether `_to_matrix` reorders the weights
    input_recorder: InputSketch | None = None
    _loaded_chip: dict[str, Any] | None  # from `load_state_dict`; restored once the weight has loaded too
    _write_token: object

    def program(self, hardware: HardwareConfig, sketch: InputSketch | None, chip_index: int = 0) -> Crossbar:
        """Program `weight` on a new crossbar.

        Args:
            hardware: The cards, seed and retention time.
            sketch: Statistics of the layer's inputs, which set the clipping limits; None if unknown.
            chip_index: Selects the chip among those of `hardware.seed`; each weight update increments it.

        Returns:
            The new crossbar.

        Raises:
            InputError: `weight` is not finite or is too large, or `hardware` is invalid.
        """
        weight = self._get_weight()
        device, circuit, seed, time = hardware
        matrix, product = self._to_matrix(weight), self._build_product(weight.shape)
        seed = derive_seed(seed, chip_index)
        self._crossbar = Crossbar(matrix, device, circuit, seed, time, product=product, input_sketch=sketch)
        # Assigned last, so that a rejected weight is not recorded as programmed.
        self._hardware, self._chip_index, self._loaded_chip = hardware, chip_index, None
        is_shared = weight.is_cpu and weight.dtype == torch.float32 and not self.is_transposed
        self._programmed_weight = (
            torch.from_numpy(self._crossbar.weights).view(weight.shape) if is_shared else weight.clone()
        )
        self._write_token = None if uses_kernels(weight) else get_write_token(weight)
        return self._crossbar

    def reprogram(self, seed: int, time: float) -> Crossbar:
        """Move the layer to the first chip of `seed`, at `time` in s, keeping its calibration."""
        self.crossbar.reprogram(derive_seed(seed, 0), time)
        vars(self).update(_hardware=self._hardware._replace(seed=seed), _chip_index=0)
        return self._crossbar

    def discard_crossbar(self) -> None:
        """Free the crossbar, if there is one, before the layer becomes digital again."""
        for name in ("_crossbar", "_programmed_weight", "_hardware", "_loaded_chip", "_write_token"):
            vars(self).pop(name, None)

    def remap(self, sketch: InputSketch) -> None:
        """Choose the clipping limits for the inputs in `sketch`, and reprogram the same chip."""
        self.crossbar.remap(sketch)

    @contextmanager
    def record_inputs(self, sketch: InputSketch | None = None) -> Iterator[InputSketch]:
        """Return a context in which the layer computes digitally and adds its inputs to `sketch`."""
        self.input_recorder = sketch or InputSketch()
        try:
            yield self.input_recorder
        finally:
            self.input_recorder = None

    @property
    def crossbar(self) -> Crossbar:
        """The crossbar that stores the current `weight`. A change of dtype or torch device keeps the chip."""
        weight = self._get_weight()
        if self._loaded_chip:
            self._restore_chip(self._loaded_chip, weight)
        # Comparing values waits for a GPU. But the token can miss a NumPy view's or an optimiser's writes.
        must_compare = uses_kernels(weight) or any(item.requires_grad for item in get_weight_sources(self))
        token = None if must_compare else get_write_token(weight)
        if token is None or token != self._write_token:
            self._follow_weight(weight)
            vars(self)["_write_token"] = token and get_write_token(weight)
        self._crossbar.product, self._crossbar.torch_device = self._build_product(weight.shape), weight.device
        return self._crossbar

    def forward(self, input: torch.Tensor, pooled: bool = False) -> torch.Tensor:
        """Read the crossbar and add the bias.

        Args:
            input: A tensor in the shape that the digital layer accepts.
            pooled: Whether a Conv2d returns only the maximum of each feature map.

        Returns:
            The chip's outputs, with the gradient of the digital layer (a straight-through estimator).

        Raises:
            InputError: `input` has the wrong shape or is not finite.
        """
        return self._compute_outputs(input, pooled)

    def needs_gradient(self, inputs: torch.Tensor) -> bool:
        """Return whether autograd tracks `inputs` or the weight."""
        return torch.is_grad_enabled() and any(
            tensor.requires_grad for tensor in (inputs, *get_weight_sources(self))
        )

    @property
    def programmed_crossbar(self) -> Crossbar:
        """The crossbar as last programmed, without the comparison of weights that `crossbar` makes."""
        return self._crossbar

    @property
    def hardware(self) -> HardwareConfig:
        """The cards, the layer's seed and the current retention time."""
        crossbar = self.crossbar if self._loaded_chip else self._crossbar  # restores a loaded chip
        return self._hardware._replace(time=crossbar.time)

    def _compute_outputs(self, inputs: torch.Tensor, option: Any) -> torch.Tensor:
        """`option` is the second argument of `_read_crossbar` and `_compute_digital`."""
        vars(self).update(was_read=True, is_reading=True)
        try:
            outputs = self._read_crossbar(inputs, option)
            if self.needs_gradient(inputs):
                digital = self._compute_digital(inputs, option)
                outputs = outputs + (digital - digital.detach())
            return outputs if self.bias is None else outputs.add_(self._get_broadcast_bias())
        finally:
            vars(self)["is_reading"] = False

    def _follow_weight(self, weight: torch.Tensor) -> None:
        """Program the next chip, unless `weight` is the programmed one or a cast of it."""
        programmed = self._programmed_weight.to(weight.device)
        if programmed.dtype == weight.dtype and _are_equal(programmed, weight):
            vars(self)["_programmed_weight"] = programmed
        elif _differs_by_casting(programmed, weight):
            self._programmed_weight = weight.clone()
        else:
            self._program_next_chip(has_same_shape=programmed.shape == weight.shape)

    def _program_next_chip(self, has_same_shape: bool) -> None:
        previous = self._crossbar
        sketch = previous.input_sketch if has_same_shape else None
        self.program(self.hardware, sketch, self._chip_index + 1)
        self._crossbar.ranges = previous.ranges

    def _restore_chip(self, chip: dict[str, Any], weight: torch.Tensor) -> None:
        self.program(self._hardware._replace(seed=chip["layer_seed"]), None, chip["chip_index"])
        self._crossbar.set_chip_state(chip["crossbar"])
        if not chip_state.holds_weight(chip, weight):  # saved between an optimiser step and the next read
            self._program_next_chip(has_same_shape=True)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        get_state_metadata(destination, prefix)[chip_state.METADATA_KEY] = self._loaded_chip or (
            chip_state.describe_chip(
                self._crossbar, self._programmed_weight, self._hardware.seed, self._chip_index
            )
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, metadata: Any, *arguments: Any) -> None:
        chip = metadata.get(chip_state.METADATA_KEY)
        if chip and self._is_in_state_dict(state_dict, prefix):
            self._loaded_chip = chip if chip_state.is_compatible(chip, self._crossbar) else None
        super()._load_from_state_dict(state_dict, prefix, metadata, *arguments)

    def _is_in_state_dict(self, state_dict: Any, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in state_dict)

    def _get_weight_shape(self) -> torch.Size:
        """Prefer the programmed copy: computing a parametrised weight is slow and can update its state."""
        return (self.weight if self.input_recorder else self._programmed_weight).shape

    def _to_matrix(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.flatten(1)

    def _get_weight(self) -> torch.Tensor:
        if not hasattr(type(self), "weight"):
            return self.weight.detach()
        with disable_autocast(get_weight_sources(self)[0].device):  # a parametrised weight is computed here
            return self.weight.detach()

    def _build_product(self, weight_shape: torch.Size) -> Product:
        raise NotImplementedError

    def _read_crossbar(self, inputs: torch.Tensor, option: Any, /) -> torch.Tensor:
        raise NotImplementedError

    def _compute_digital(self, inputs: torch.Tensor, option: Any = None, /) -> torch.Tensor:
        raise NotImplementedError

    def _get_broadcast_bias(self) -> torch.Tensor:
        return self.bias


class AnalogProjection(AnalogLayer):
    """A matrix-vector product on a crossbar. Each input vector is one read."""

    def _build_product(self, weight_shape: torch.Size) -> Product:
        return VectorProduct()

    def _read_crossbar(self, inputs: torch.Tensor, pooled: bool) -> torch.Tensor:
        if self.input_recorder is None:
            return self.crossbar(inputs)
        weight = self._to_matrix(self._get_weight())
        if inputs.shape[-1:] != weight.shape[1:]:
            raise InputError(f"inputs of shape {tuple(inputs.shape)} do not fit {self}")
        self.input_recorder.add_inputs(inputs.reshape(-1, weight.shape[1]), VectorProduct())
        return self._compute_digital(inputs.to(weight.dtype))

    def _compute_digital(self, inputs: torch.Tensor, pooled: bool = False) -> torch.Tensor:
        return functional.linear(inputs, self._to_matrix(self.weight))


class AnalogLinear(AnalogProjection, nn.Linear):
    """A Linear layer on a crossbar."""


class AnalogTransposedLinear(AnalogProjection):
    """A linear layer whose weight has the shape (inputs, outputs), such as Hugging Face's Conv1D."""

    is_transposed = True

    def _to_matrix(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.T


class AnalogWeightMatrix(AnalogProjection, WeightMatrix):
    """A `WeightMatrix` on a crossbar."""

    is_owner_loaded = False

    def _is_in_state_dict(self, state_dict: Any, prefix: str) -> bool:
        return self.is_owner_loaded


def get_analog_layers(model: nn.Module) -> dict[str, AnalogLayer]:
    """Return the analog layers of `model` by name. A shared layer appears once."""
    return {name: module for name, module in model.named_modules() if isinstance(module, AnalogLayer)}


def get_weight_sources(layer: nn.Module) -> list[torch.Tensor]:
    """Return the tensors that define `layer.weight`. A parametrised weight is recomputed at each access."""
    owner, name = (layer.owner, layer.weight_name) if isinstance(layer, WeightMatrix) else (layer, "weight")
    if parametrize.is_parametrized(owner, name):
        return list(owner.get_submodule(f"parametrizations.{name}").parameters())
    return [getattr(owner, name)]


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Every read compares its weights, and NumPy compares large ones several times as fast as torch."""
    if (
        first.numel() > 10_000
        and first.is_cpu
        and first.dtype == torch.float32
        and first.shape == second.shape
    ):
        return bool((first.numpy() == second.numpy()).all())
    return torch.equal(first, second)


def _differs_by_casting(before: torch.Tensor, after: torch.Tensor) -> bool:
    """Return whether `after` is `before` in another precision, as after `half()`."""
    if before.shape != after.shape:
        return False
    if before.dtype == after.dtype:
        round_trips = (before.to(dtype).to(after.dtype) for dtype in (torch.half, torch.bfloat16))
        return any(torch.equal(rounded, after) for rounded in round_trips)
    # A parametrised weight is recomputed in the new precision, so it is close but not equal.
    tolerance = 4 * max(torch.finfo(tensor.dtype).eps for tensor in (before, after))
    return bool((before - after).abs().max() <= tolerance * before.abs().max())
