"""Seed derivation: every random stream is determined by one root seed and the stream's name."""

import hashlib
import operator
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from memsyn.errors import InputError

_TORCH_GENERATOR_LOCK = threading.RLock()


def derive_seed(seed: int, *names: str | int) -> int:
    """Return the 63-bit seed of the stream identified by `names`."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}")
    path = "/".join(str(part) for part in (operator.index(seed), *names))
    return int.from_bytes(hashlib.blake2b(path.encode(), digest_size=8).digest()) >> 1


def create_generator(seed: int, *names: str | int) -> np.random.Generator:
    """Return a NumPy generator for the stream identified by `names`."""
    return np.random.default_rng(derive_seed(seed, *names))


@contextmanager
def seed_torch_generator(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator within the block, and restore its state afterwards.

    This is for libraries that accept no generator argument. Trials run in threads, so the block holds a lock
    and should be short.
    """
    import torch

    with _TORCH_GENERATOR_LOCK:
        state = torch.default_generator.get_state()  # fork_rng costs more than a small array's draws
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.default_generator.set_state(state)


@contextmanager
def seed_global_generators(seed: int, device: Any) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch (CPU and `device`) for users' code.

    Their states are restored afterwards. The block holds the lock of `seed_torch_generator`.
    """
    import torch

    with seed_torch_generator(seed), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        np.random.seed(divmod(seed, 2**32))  # noqa: NPY002
        if device.type != "cpu":
            backend = torch.get_device_module(device)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def sample_global_generators(device: Any) -> tuple[float, ...]:
    """Return one sample per generator that `seed_global_generators` seeds, to compare states."""
    import torch

    torch_samples = (torch.rand((), device=name).item() for name in ("cpu", device))
    return random.random(), np.random.random(), *torch_samples  # noqa: NPY002
