"""Every use of a private torch API. None has a public equivalent; test_torch_internals.py checks each."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_module
from torch.utils._python_dispatch import TorchDispatchMode

# The methods through which a Linear or a convolution uses its weight.
FORWARD_METHODS = ("forward", "_conv_forward")


class OperatorObserver(TorchDispatchMode):
    """A context that reports each primitive operator of its thread."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes over a second."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self:  # inference mode passes composite operators, such as `linear`
            result = operator.decompose(*args, **(kwargs or {}))
        if result is NotImplemented:
            result = operator(*args, **(kwargs or {}))
            self.observe_operator(operator.overloadpacket.__name__, args, result)
        return result

    def observe_operator(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Receive an operator's name, such as "addmm", its positional arguments and its result."""
        raise NotImplementedError


def convolve_without_tf32(
    inputs: torch.Tensor, filters: torch.Tensor, stride: Any, dilation: Any, groups: int
) -> torch.Tensor:
    """Run an unpadded `conv2d` in full float32. The public TF32 switch is shared by all threads."""
    flags: Any = {"benchmark": False, "deterministic": True, "cudnn_enabled": True, "allow_tf32": False}
    arguments = inputs, filters, None, stride, (0, 0), dilation, False, (0, 0), groups
    return torch._convolution(*arguments, **flags)


def get_write_token(tensor: torch.Tensor) -> object:
    """Return a value that changes whenever `tensor` may have been written, without reading its memory.

    The version counter misses writes through `.data`, but they too clear a storage's copy-on-write flag.
    That flag in turn misses CUDA's multi-tensor kernels.
    """
    storage: Any = tensor.untyped_storage()
    if not (torch._C._is_cow_tensor(tensor) and hasattr(storage, "write_token")):
        storage.write_token = object()
        with suppress(RuntimeError):  # memory that torch does not own cannot be flagged
            tensor._lazy_clone()  # the clone is dropped, so the next write copies nothing
    version = None if tensor.is_inference() else tensor._version
    return storage.write_token, version, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def get_state_metadata(state_dict: Any, prefix: str) -> dict[str, Any]:
    """Return the metadata that `load_state_dict` will pass to the module at `prefix`."""
    return getattr(state_dict, "_metadata", {}).get(prefix[:-1], {})


def get_forward_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """Return the forward pre-hooks and forward hooks that are registered on `module`."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def has_global_forward_hooks() -> bool:
    """Return whether a forward hook or pre-hook is registered for all modules."""
    return bool(torch_module._global_forward_pre_hooks or torch_module._global_forward_hooks)


def get_cached_padding(convolution: Any) -> list[int]:
    """Return the `functional.pad` sizes, fixed at construction, of a `padding_mode` other than "zeros"."""
    return convolution._reversed_padding_repeated_twice


def get_output_padding(layer: Any, inputs: torch.Tensor, output_size: Any, dimensions: int) -> list[int]:
    """Return the `output_padding` with which a transposed convolution gives `output_size`."""
    geometry = layer.stride, layer.padding, layer.kernel_size, dimensions, layer.dilation
    return layer._output_padding(inputs, output_size, *geometry)


def disable_transformer_fast_path(module: nn.Module) -> None:
    """Make a transformer encoder call its Linear layers. The public switch affects the whole process."""
    if isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer):
        vars(module).update(use_nested_tensor=False, activation_relu_or_gelu=0)
