"""Passes batches of any common form (tensors, tuples, dicts, tokenizer output) to a model."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from memsyn.core.coercion import to_array
from memsyn.errors import InputError
from memsyn.nn.layers import get_analog_layers

_LABEL_KEYS = {"label", "labels"}


def to_batches(model: nn.Module, inputs: Any) -> Iterable[Any]:
    """Return `inputs`, which is one batch or an iterable of them, as batches that can be iterated again."""
    if _is_single_batch(model, inputs):
        return [inputs]
    if isinstance(inputs, str | bytes) or not (
        isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")
    ):
        raise InputError(f"calibration takes a batch or an iterable of batches, not {inputs!r:.60}")
    return list(inputs) if isinstance(inputs, Iterator) else inputs


@torch.no_grad()
def run_batches(model: nn.Module, batches: Iterable[Any]) -> None:
    """Run `model` in evaluation mode on each batch, and restore its mode."""
    batch_count = 0
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        for batch in batches:
            call_model(model, batch)
            batch_count += 0 not in getattr(batch, "shape", ())
    if not batch_count:
        raise InputError("calibration needs at least one batch of inputs")


def call_model(model: nn.Module, batch: Any) -> Any:
    """Return the outputs of `model` for a copy of `batch`, in the model's dtype and on its torch device."""
    signature = inspect.signature(model.forward)
    arguments, keywords = _copy_tensors(_split_arguments(signature, batch), next(model.parameters()))
    has_bytes = any(getattr(item, "dtype", None) is torch.uint8 for item in (*arguments, *keywords.values()))
    try:
        with ExitStack() as stack:
            for layer in get_analog_layers(model).values() if has_bytes else ():
                stack.enter_context(layer.register_forward_pre_hook(_check_input_scale))
            return model(*arguments, **keywords)
    except (TypeError, AttributeError, KeyError) as error:
        received = ", ".join([*(type(item).__name__ for item in arguments), *(f"{key}=" for key in keywords)])
        raise InputError(f"a batch does not fit the model's forward({received}): {error!r}") from error


def _check_input_scale(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
    """Ranges from uint8 images would be 255 times too large for the floats that the digital layer needs."""
    if any(item.dtype == torch.uint8 and (item > 1).any() for item in arguments[:1]):
        raise InputError(f"{layer} received uint8 inputs; pass floats, scaled as they are for inference")


def _is_single_batch(model: nn.Module, inputs: Any) -> bool:
    if hasattr(inputs, "shape") or isinstance(inputs, Mapping | PackedSequence):
        return True
    if not isinstance(inputs, tuple | list) or not inputs or not hasattr(inputs[-1], "shape"):
        return False
    if len(_list_required_names(inspect.signature(model.forward))) > 1:  # one array cannot be a batch
        return True
    # (inputs, labels) differs from a sequence of batches in the shapes of its items.
    first, last = (getattr(item, "shape", ()) for item in (inputs[0], inputs[-1]))
    # A DataLoader yields lists, but a list of sequences can also be batches with different padding.
    is_float_matrix = len(first) == 2 and "float" in str(getattr(inputs[0], "dtype", ""))
    is_pair = len(inputs) == 2 and (isinstance(inputs, tuple) or is_float_matrix)
    return len(first) != len(last) or (is_pair and first[:1] == last[:1] and first != last)


def _list_required_names(signature: inspect.Signature) -> list[str]:
    return [
        name
        for name, item in signature.parameters.items()
        if item.kind <= item.POSITIONAL_OR_KEYWORD and item.default is item.empty
    ]


def _split_arguments(signature: inspect.Signature, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the positional and keyword arguments in `batch`, without its labels."""
    required, kinds = _list_required_names(signature), [item.kind for item in signature.parameters.values()]
    if _is_sequence(batch) and batch:
        if len(required) > 1 and not _is_sequence(batch[0]) and not isinstance(batch[0], Mapping):
            return tuple(batch[: len(required)]), {}
        batch = batch[0]
        positional_count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        is_variadic, is_nested = inspect.Parameter.VAR_POSITIONAL in kinds, _is_sequence(batch)
        if is_nested and not _is_numeric_list(batch) and (is_variadic or len(batch) <= positional_count):
            return tuple(batch), {}
    if not isinstance(batch, Mapping) or (len(required) == 1 and required[0] not in batch):
        return (batch,), {}
    accepts_any = inspect.Parameter.VAR_KEYWORD in kinds
    return (), {
        key: value
        for key, value in batch.items()
        if key in signature.parameters or (accepts_any and key not in _LABEL_KEYS)
    }


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) and not isinstance(value, PackedSequence)


def _is_numeric_list(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and (isinstance(value[0], Number) or _is_numeric_list(value[0]))
    )


def _copy_tensors(value: Any, reference: torch.Tensor) -> Any:
    """Copy arrays at any depth to tensors like `reference`, because `forward` may write to its inputs."""
    if isinstance(value, PackedSequence):  # `batch_sizes` must stay on the CPU
        moved = value.to(reference.device)  # type: ignore[arg-type]
        return moved._replace(data=_copy_tensors(value.data, reference))
    if isinstance(value, Mapping):
        return {key: _copy_tensors(item, reference) for key, item in value.items()}
    if not torch.is_tensor(value) and (hasattr(value, "shape") or _is_numeric_list(value)):
        try:
            value = torch.from_numpy(np.array(to_array(value), order="C"))
        except TypeError, ValueError:
            raise InputError(f"a batch must hold rectangular numeric arrays, not {value!r:.60}") from None
    if torch.is_tensor(value):
        return value.to(reference.device, reference.dtype if value.is_floating_point() else None, copy=True)
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(_copy_tensors(item, reference) for item in value)
    return value
