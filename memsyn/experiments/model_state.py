"""Fingerprints of a torch model's code, attributes, tensors and random generators."""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from memsyn.core.cache import compute_fingerprint
from memsyn.core.coercion import to_array
from memsyn.core.seeds import seed_global_generators
from memsyn.core.threads import limit_library_threads
from memsyn.core.user_code import fingerprint_user_code, is_constant
from memsyn.crossbar.products import disable_autocast
from memsyn.crossbar.torch_internals import get_forward_hooks
from memsyn.nn.registry import find_converter


def fingerprint_structure(model: nn.Module) -> str:
    """Return a hash of the module tree, the code of its classes, converters and hooks, and its attributes."""
    attributes = list(_list_attributes(model))
    hooks = [hook for module in model.modules() for hook in get_forward_hooks(module)]
    callables = [value for _, value in attributes if callable(value)]
    classes = list(dict.fromkeys(map(type, model.modules())))
    return compute_fingerprint(
        re.sub(r" at 0x[0-9a-fA-F]+", "", repr(model)),  # addresses differ between processes
        [(name, repr(value)) for name, value in attributes if is_constant(value)],
        fingerprint_user_code(*classes, *map(find_converter, classes), *hooks, *callables),
    )


def fingerprint_state(model: nn.Module) -> str:
    """Return a hash of parameters, buffers (persistent or not), tensor attributes and generator states."""
    parts: list[Any] = []
    for name, value in (*model.named_parameters(), *model.named_buffers(), *_list_attributes(model)):
        if isinstance(value, torch.Tensor):
            parts += [name, fingerprint_tensor(value)]
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            parts += [name, value]
        elif isinstance(value, torch.Generator):
            parts += [name, fingerprint_tensor(value.get_state())]
        elif isinstance(value, np.random.Generator):
            parts += [name, repr(value.bit_generator.state)]
        elif isinstance(value, np.random.RandomState):
            parts += [name, *value.get_state()]
        elif type(value) is random.Random:
            parts += [name, value.getstate()]
    return compute_fingerprint(*parts)


def fingerprint_callable_object(function: Callable[..., Any] | None) -> str:
    """Return a hash of the class, constants and arrays of a callable object or of a method's owner."""
    owner = getattr(function, "__self__", function)
    attributes = {} if isinstance(owner, FunctionType) else getattr(owner, "__dict__", {})
    values = {
        name: value
        for name, value in attributes.items()
        if is_constant(value) or isinstance(value, torch.Tensor | np.ndarray)
    }
    return compute_fingerprint(fingerprint_user_code(type(owner)), fingerprint_batch(values))


@contextmanager
def run_reproducibly(device: torch.device) -> Iterator[None]:
    """Fix the seed, thread count and precision, so that outputs have the same bits in every process."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with limit_library_threads(), seed_global_generators(0, device), disable_autocast(device):
            yield
    finally:
        torch.set_num_threads(thread_count)


def fingerprint_tensor(tensor: torch.Tensor) -> str:
    """Return a hash of the exact bytes, for any dtype."""
    if nn.parameter.is_lazy(tensor):
        return "uninitialized"
    dense = tensor.detach().to_dense().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return compute_fingerprint(str(tensor.dtype), list(tensor.shape), dense.view(torch.uint8).numpy())


def fingerprint_batch(batch: Any) -> str:
    """Return a hash of the arrays and constants in nested containers."""
    if isinstance(batch, torch.Tensor):
        return fingerprint_tensor(batch)
    if isinstance(batch, Mapping | list | tuple):
        items = list(batch.items()) if isinstance(batch, Mapping) else batch
        return compute_fingerprint(*map(fingerprint_batch, items))
    if hasattr(batch, "shape"):
        return compute_fingerprint(to_array(batch))
    return repr(batch) if is_constant(batch) else type(batch).__name__


def iterate_arrays(batch: Any) -> Iterator[Any]:
    """Yield the tensors, arrays and packed sequences in nested containers."""
    if hasattr(batch, "shape") or isinstance(batch, PackedSequence):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from iterate_arrays(item)


def _list_attributes(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield all attributes except the mode, which a study sets, and the flags of analog layers."""
    for prefix, module in model.named_modules():
        for name, value in sorted(vars(module).items()):
            if name not in ("training", "was_read", "is_reading", "input_recorder", "_write_token"):
                yield f"{prefix}.{name}", value
