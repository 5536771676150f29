"""Content hashes, and the disk cache of trained networks, keyed by their inputs and the source code."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from memsyn.core import files
from memsyn.core.npz import Arrays, read_npz
from memsyn.errors import DataError

NUMERICAL_LIBRARIES = ("aihwkit", "numba", "numpy", "scipy", "torch")


@cache
def get_library_version(name: str) -> str:
    """Return the installed version of the distribution `name`."""
    return version(name)


def compute_fingerprint(*parts: Any) -> str:
    """Return a process-independent hash of arrays, bytes and JSON-serialisable values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:24]


def _hash_source() -> str:
    # Editors' lock files, such as `.#cache.py`, are not modules.
    modules = files.PACKAGE_DIRECTORY.rglob("[!.]*.py")
    paths = {path.relative_to(files.PACKAGE_DIRECTORY).as_posix(): path for path in modules}
    return compute_fingerprint(*(part for name in sorted(paths) for part in (name, paths[name].read_bytes())))


# Hashed on import: a later edit on disk does not change the code that this process has loaded.
SOURCE_FINGERPRINT = _hash_source()


@cache
def compute_code_fingerprint() -> str:
    """Return a hash of memsyn's source and of the versions of `NUMERICAL_LIBRARIES`."""
    return compute_fingerprint(SOURCE_FINGERPRINT, list(map(get_library_version, NUMERICAL_LIBRARIES)))


def load_or_build_arrays(kind: str, key: str, build: Callable[[], Arrays]) -> Arrays:
    """Return the arrays cached under `key`; if missing or corrupt, call `build` and cache its result."""
    fingerprint = compute_fingerprint(key, compute_code_fingerprint())
    path = files.get_cache_directory() / "networks" / f"{kind}-{fingerprint}.npz"
    with suppress(DataError):
        return read_npz(path)
    files.ensure_writable_directory(path.parent)
    arrays = build()
    with files.write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)
    return arrays
