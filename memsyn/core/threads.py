"""Limits the thread pools of the BLAS and OpenMP libraries."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


def limit_library_threads() -> AbstractContextManager[Any]:
    """Limit every loaded library to one thread, at once; the returned context restores the limits."""
    return _find_libraries(len(sys.modules)).limit(limits=1)


@lru_cache(1)
def _find_libraries(module_count: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only after an import, which may load a library."""
    return ThreadpoolController()
