"""The numba set-up: kernels release the GIL, so trials run in threads, and are cached on disk.

This is the only module that uses numba's private API: the options `_nrt` and `no_cfunc_wrapper`,
assignment to `config.CACHE_DIR` and `context.make_array`. None has a public equivalent;
tests/kernels/test_jit.py fails if one changes.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.extending import register_jitable

from memsyn.core.cache import compute_fingerprint
from memsyn.core.files import PACKAGE_DIRECTORY, ensure_writable_directory, get_cache_directory
from memsyn.errors import OutputError, ResourceError

_config: Any = numba.config
_CPU_NAME = _config.CPU_NAME or llvm.get_host_cpu_name()
# NUMBA_CPU_NAME=generic sets CPU_FEATURES to "", which is not the same as unset.
_FEATURES = llvm.get_host_cpu_features().flatten() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
HAS_AVX512 = bool(_config.ENABLE_AVX) and "+avx512f" in _FEATURES
_CACHE_LINE_FLOATS = 16
_DECORATOR = re.compile(rb"@(compiled|subroutine|inlined)")
_IMPORT = re.compile(r"^from memsyn\.([\w.]+) import (.*)", re.MULTILINE)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector load straddles two lines."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + _CACHE_LINE_FLOATS, np.float32)
    start = -(buffer.ctypes.data // 4) % _CACHE_LINE_FLOATS
    return buffer[start : start + size].reshape(shape)


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the LLVM pointer to the first element of `array`, inside an intrinsic."""
    return context.make_array(array_type)(context, builder, array).data


def compute_kernel_fingerprint(path: Path) -> str:
    """Hash the source file `path`, and the files that it imports which are in this directory or have kernels.

    numba invalidates a cached function only when its own file changes, not when a callee's file does.
    """
    sources: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        current = pending.pop()
        if current in sources or not current.is_file():
            continue
        source = current.read_bytes()
        if current == path or current.parent.name == "kernels" or _DECORATOR.search(source):
            sources[current] = source
            for package, names in _IMPORT.findall(source.decode()):
                module = PACKAGE_DIRECTORY.joinpath(*package.split("."))
                pending += [
                    module.with_suffix(".py"),
                    *(module / f"{name}.py" for name in re.findall(r"\w+", names)),
                ]
    return compute_fingerprint(*sources.values())


@cache
def _ensure_cache_directory(path: Path) -> str:
    root = Path(_config.CACHE_DIR or get_cache_directory() / "compiled")
    # Hosts that compile at the same time would otherwise give different machine code the same file name.
    target = compute_fingerprint(_CPU_NAME, _FEATURES, bool(_config.ENABLE_AVX), HAS_AVX512)[:8]
    try:
        return str(ensure_writable_directory(root / f"{compute_kernel_fingerprint(path)}-{target}"))
    except OutputError as error:
        variable = "NUMBA_CACHE_DIR" if _config.CACHE_DIR else "MEMSYN_CACHE"
        raise ResourceError(f"{error}; set {variable} to a writable directory") from None


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate like `numba.njit`, with the GIL released and the machine code cached on disk."""
    if function is None:
        return partial(compiled, **options)
    options["no_cfunc_wrapper"] = True
    previous_directory, _config.CACHE_DIR = (
        _config.CACHE_DIR,
        _ensure_cache_directory(Path(function.__code__.co_filename)),
    )
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    finally:
        _config.CACHE_DIR = previous_directory


def subroutine(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate a function that kernels call. Called from Python, it runs uncompiled.

    It gets no code that converts Python arguments, which for large tuples takes most of the time to compile.
    """
    if function is None:
        return partial(subroutine, **options)
    return register_jitable(**{"_nrt": True} | options)(function)


# Decorators for functions that allocate no array, and so need none of numba's atomic reference counting.
compiled_no_alloc = compiled(_nrt=False)
subroutine_no_alloc = subroutine(_nrt=False)
inlined: Callable[[Callable[..., Any]], Any] = subroutine(_nrt=False, forceinline=True)
