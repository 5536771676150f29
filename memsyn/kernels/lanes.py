"""Vectors of 64 neurons, so that one comparison gives the 64-bit mask of those that fire."""

from typing import Any

from memsyn.kernels.jit import inlined
from memsyn.kernels.simd import compare_greater, make_load_and_splat

LANES = 64
load, splat = make_load_and_splat(LANES)


@inlined
def find_nonzero(block: Any) -> int:
    """Return the mask of the lanes of `block` that are not zero."""
    return compare_greater(block, splat(0)) | compare_greater(splat(0), block)
