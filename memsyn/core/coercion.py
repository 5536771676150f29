"""Conversion of NumPy, pandas and torch values to arrays or built-in types, without importing torch."""

from typing import Any

import numpy as np

from memsyn.errors import InputError


def to_array(values: Any) -> np.ndarray:
    """Return a NumPy array in native byte order. It may alias `values`, be strided or be read-only."""
    if hasattr(values, "detach"):  # a tensor, which may be on a GPU or require gradients
        is_narrow_float = values.is_floating_point() and values.element_size() < 4
        if is_narrow_float and str(values.dtype) != "torch.float16":
            values = values.float()  # exact; NumPy has no bfloat16 or float8
        return values.numpy(force=True)
    array = np.asarray(values)
    if array.dtype == object:  # such as a Series of strings, or of one array per sample
        array = np.asarray(array.tolist())
    return array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array


def to_builtin(value: Any, keep_arrays: bool = False) -> Any:
    """Recursively convert NumPy scalars to Python scalars, and arrays, tensors and Series to lists."""
    if type(value) in (list, tuple):
        return type(value)(to_builtin(item, keep_arrays) for item in value)
    if type(value) is dict:
        return {key: to_builtin(item, keep_arrays) for key, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    return to_builtin(value.tolist()) if hasattr(value, "tolist") and not keep_arrays else value


def to_real_array(values: Any, name: str) -> np.ndarray:
    """Return `to_array(values)`; raise an `InputError` that names `name` unless it holds real numbers."""
    try:
        array = to_array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array
