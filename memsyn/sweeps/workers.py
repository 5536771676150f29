"""Executors for trials: local threads or a Dask cluster. Both give the same numbers."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from numbers import Integral
from typing import Any

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before it can be limited)

from memsyn.core.threads import limit_library_threads
from memsyn.errors import InputError, ResourceError

_RESUME_HINT = "finished trials are kept in the output directory, so run it again to resume"


def _run_single_threaded(job: Callable[..., Any], *inputs: Any) -> Any:
    """Run `job` single-threaded: parallel sums round differently, and would oversubscribe the cores."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    return job(*inputs)


@cache
def _limit_process_threads() -> None:
    import_module("torch")
    limit_library_threads()


def _run_on_cluster_worker(job: Callable[..., Any], *inputs: Any) -> Any:
    _limit_process_threads()
    return _run_single_threaded(job, *inputs)


class _ThreadWorkers:
    """The kernels release the GIL, so threads scale like processes, without copies or start-up time."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.pool = ThreadPoolExecutor(size, "memsyn")

    def submit(self, job: Callable[..., Any], *inputs: Future[Any]) -> Future[Any]:
        # Jobs start in order, so every dependency has started already and cannot deadlock.
        return self.pool.submit(lambda: _run_single_threaded(job, *(future.result() for future in inputs)))


class _DaskWorkers:
    def __init__(self, client: Any) -> None:
        self.client = client

    @property
    def size(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def submit(self, job: Callable[..., Any], *inputs: Any) -> Any:
        # The data set is sent as a task, not by scatter, so that it survives a worker's failure.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(partial(_run_on_cluster_worker, job), *inputs, pure=False)


# `submit(job, *futures)` returns a future of job(their results); `size` jobs can run concurrently.
type Workers = _ThreadWorkers | _DaskWorkers


def check_workers(workers: int | None, scheduler: str | None) -> None:
    """Raise `InputError` if `workers` is out of range or is combined with `scheduler`."""
    if workers is not None and scheduler:
        raise InputError("workers would have no effect beside a scheduler, whose cluster sets their number")
    if workers is not None and not (isinstance(workers, Integral) and 1 <= workers <= 1024):
        raise InputError(f"workers must be a whole number from 1 to 1024, not {workers!r}")


@contextmanager
def start_workers(workers: int | None, scheduler: str | None) -> Iterator[Workers]:
    """Yield the Dask cluster at `scheduler`, or else `workers` threads, by default one per core."""
    if scheduler:
        with _connect_scheduler(scheduler) as client:
            yield _DaskWorkers(client)
        return
    torch = sys.modules.get("torch")
    torch_threads = torch and torch.get_num_threads()
    threads = _ThreadWorkers(workers or os.process_cpu_count() or 1)
    try:
        with limit_library_threads():
            yield threads
    finally:
        threads.pool.shutdown(wait=False, cancel_futures=True)
        if torch:
            torch.set_num_threads(torch_threads)


@contextmanager
def _connect_scheduler(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise InputError("a scheduler needs Dask: install memsyn with its [cluster] extra") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    try:
        yield client
    except KilledWorker as error:
        raise ResourceError(
            f"every Dask worker that ran one trial died, perhaps out of memory; {_RESUME_HINT}"
        ) from error
    except Exception as error:
        # Each call of a disconnected client fails with an exception of its own type.
        if isinstance(error, CancelledError) or client.status != "running":
            raise ResourceError(f"lost the Dask scheduler at {scheduler}; {_RESUME_HINT}") from error
        raise
    finally:
        # Closing cancels the attempt to reconnect, which Dask logs with a traceback.
        with silence_logging_cmgr(logging.CRITICAL):
            client.close()
