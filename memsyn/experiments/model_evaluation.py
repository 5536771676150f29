"""Calls a user's `evaluate` function, and holds the calibration batches that go with it."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Real
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from memsyn.core.coercion import to_builtin
from memsyn.core.seeds import seed_global_generators
from memsyn.errors import InputError
from memsyn.experiments.model_state import iterate_arrays
from memsyn.nn.batches import to_batches


class CalibrationBatches:
    """Batches that are read once, so that a shuffled DataLoader gives every trial the same inputs."""

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        with seed_global_generators(0, torch.device("cpu")):
            self._batches = list(to_batches(model, inputs))
        if not self._batches:
            raise InputError("calibration needs at least one batch of inputs")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)

    def __repr__(self) -> str:
        return f"<{len(self._batches)} calibration batches>"


@contextmanager
def observe_calls(module: nn.Module, callback: Callable[[Any], Any]) -> Iterator[None]:
    """Pass the arguments of each call of `module` to `callback`, as a batch that `call_model` accepts."""

    def report_call(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = inspect.signature(module.forward).parameters if keywords else ()
        callback(dict(zip(names, arguments, strict=False)) | keywords if keywords else (arguments,))

    with module.register_forward_pre_hook(report_call, with_kwargs=True):
        yield


def count_samples(batch: Any, axis: int = 0) -> int:
    """Return the number of samples along `axis` of the first input in `batch`; 0 if it has no array."""
    inputs = next(iterate_arrays(batch), None)
    if isinstance(inputs, PackedSequence):
        return int(inputs.batch_sizes[0])
    if inputs is None or inputs.ndim > 1:
        return 0 if inputs is None else inputs.shape[axis]
    is_index_batch = inputs.ndim and str(inputs.dtype).endswith(("int32", "int64"))  # as for an embedding
    return len(inputs) if is_index_batch else 1


@contextmanager
def detect_time_major_calls(model: nn.Module) -> Iterator[list[bool]]:
    """Yield a list that tells, for each call of `model`, whether its first input is (time, batch, ...).

    That is so if a layer without `batch_first` receives as many sequences as the input's second axis has.
    """
    verdicts: list[bool] = []
    sizes: list[int] = []

    def start_call(batch: Any) -> None:
        sizes[:] = count_samples(batch, 0), count_samples(batch, 1)
        verdicts.append(False)

    def compare_sizes(batch: Any) -> None:
        if verdicts and getattr(next(iterate_arrays(batch), None), "ndim", 3) == 3:
            verdicts[-1] |= sizes[0] != sizes[1] == count_samples(batch, 1)

    with ExitStack() as stack:
        stack.enter_context(observe_calls(model, start_call))
        for module in model.modules():
            if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first:
                stack.enter_context(observe_calls(module, compare_sizes))
        yield verdicts


def compute_metrics(evaluate: Callable[[nn.Module], Any], model: nn.Module) -> dict[str, float]:
    """Return the validated result of `evaluate(model)`, which runs without gradients."""
    with torch.no_grad():
        result = evaluate(model)
    if not isinstance(result, Mapping) or not result or not all(isinstance(name, str) for name in result):
        raise InputError(f"evaluate must return named numbers, such as {{'mse': 0.1}}, not {result!r:.60}")
    metrics = {name: to_builtin(value) for name, value in result.items()}
    for name, value in metrics.items():
        if not isinstance(value, Real) or math.isnan(value):
            raise InputError(f"evaluate must return one real number for {name!r}, not {value!r:.60}")
    return {name: float(value) for name, value in metrics.items()}
