"""The registry of layer converters: the analog class that replaces each class of torch layer."""

from typing import Any

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from memsyn.crossbar.torch_internals import FORWARD_METHODS
from memsyn.errors import InputError
from memsyn.nn import attention, convolutions, layers, recurrent
from memsyn.nn.layers import AnalogLayer, AnalogModule, WeightMatrix

LAYER_CONVERTERS: dict[type | str, type[AnalogModule]] = {}


def register_layer(layer_class: type[nn.Module] | str, converter: type[AnalogModule]) -> None:
    """Make `convert` put layers of a class on crossbars, replacing any earlier converter for that class.

    Args:
        layer_class: The digital class, or its module and name, such as "transformers.pytorch_utils.Conv1D",
            which is not imported. Subclasses are converted too, unless they override `forward`.
        converter: A subclass of `AnalogModule`.

    Raises:
        InputError: `layer_class` is not a module class or a dotted name, or `converter` is not a subclass of
            `AnalogModule`.
    """
    is_module_class = isinstance(layer_class, type) and issubclass(layer_class, nn.Module)
    if not (is_module_class or (isinstance(layer_class, str) and "." in layer_class)):
        raise InputError(f"layer_class must be a torch.nn.Module class or 'module.Name', not {layer_class!r}")
    if not (isinstance(converter, type) and issubclass(converter, AnalogModule)):
        raise InputError(f"converter must be a subclass of memsyn.AnalogModule, not {converter!r}")
    LAYER_CONVERTERS[layer_class] = converter


def convert_module(module: nn.Module) -> None:
    """Convert `module` in place, if it has a converter. This keeps its hooks and every reference to it."""
    if not isinstance(module, AnalogModule):
        if not (converter := find_converter(type(module))):
            return
        module.__class__ = _create_analog_class(converter, type(module))
        assert isinstance(module, AnalogModule)
        for name, matrix in module.create_matrices().items():
            if hasattr(module, name) or not isinstance(matrix, WeightMatrix) or matrix.weight.ndim != 2:
                raise InputError(
                    f"{converter.__name__}.create_matrices must map unused attribute names to WeightMatrix "
                    f"objects with 2-D weights, and {name!r} does not"
                )
            module.add_module(name, matrix.train(module.training))
            convert_module(matrix)


def restore_module(module: nn.Module) -> None:
    """Undo `convert_module`, in place."""
    if not isinstance(module, AnalogModule):
        return
    for name, child in list(module.named_children()):
        if isinstance(child, WeightMatrix):
            delattr(module, name)
    if isinstance(module, AnalogLayer):
        module.discard_crossbar()
    analog_class, digital_class = type(module), _get_digital_class(type(module))
    # A parametrisation that was registered after conversion is defined in a subclass of the analog class.
    if is_parametrized(module) and "converter_class" not in vars(analog_class):
        digital_class = type(analog_class.__name__, (digital_class,), dict(vars(analog_class)))
    module.__class__ = digital_class


def find_converter(layer_class: type) -> type[AnalogModule] | None:
    """Return the registered converter that applies to `layer_class`, if there is one."""
    for base in layer_class.__mro__:
        if converter := LAYER_CONVERTERS.get(base) or LAYER_CONVERTERS.get(
            f"{base.__module__}.{base.__qualname__}"
        ):
            # A subclass that overrides these methods may use its weight in any way.
            methods = ((getattr(layer_class, n, None), getattr(base, n, None)) for n in FORWARD_METHODS)
            return converter if all(own is inherited for own, inherited in methods) else None
    return None


def _create_analog_class(converter: type[AnalogModule], layer_class: type) -> type[AnalogModule]:
    if issubclass(converter, layer_class):
        return converter
    members = {"__reduce__": _reduce_layer, "converter_class": converter}
    return type(f"Analog{layer_class.__name__}", (converter, layer_class), members)


def _get_digital_class(analog_class: type) -> type:
    return next(base for base in analog_class.__mro__ if not issubclass(base, AnalogModule))


def _reduce_layer(layer: Any) -> tuple[Any, ...]:
    """pickle cannot import a class that `_create_analog_class` created, so it stores the two bases."""
    bases = layer.converter_class, _get_digital_class(type(layer))
    return _create_empty_layer, bases, layer.__getstate__()


def _create_empty_layer(converter: type[AnalogModule], layer_class: type) -> AnalogModule:
    return object.__new__(_create_analog_class(converter, layer_class))


register_layer(nn.Linear, layers.AnalogLinear)
register_layer(WeightMatrix, layers.AnalogWeightMatrix)
register_layer("transformers.pytorch_utils.Conv1D", layers.AnalogTransposedLinear)
register_layer(nn.Conv1d, convolutions.AnalogConv1d)
register_layer(nn.Conv2d, convolutions.AnalogConv2d)
register_layer(nn.Conv3d, convolutions.AnalogConv3d)
register_layer(nn.ConvTranspose1d, convolutions.AnalogConvTranspose1d)
register_layer(nn.ConvTranspose2d, convolutions.AnalogConvTranspose2d)
register_layer(nn.ConvTranspose3d, convolutions.AnalogConvTranspose3d)
register_layer(nn.MultiheadAttention, attention.AnalogAttention)
register_layer(nn.RNN, recurrent.AnalogRecurrent)
register_layer(nn.LSTM, recurrent.AnalogRecurrent)
register_layer(nn.GRU, recurrent.AnalogRecurrent)
register_layer(nn.RNNCell, recurrent.AnalogRecurrentCell)
register_layer(nn.LSTMCell, recurrent.AnalogRecurrentCell)
register_layer(nn.GRUCell, recurrent.AnalogRecurrentCell)
