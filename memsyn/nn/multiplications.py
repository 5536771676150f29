"""Counts the multiplications in torch's matrix products and convolutions.

torch's own FLOP counter omits the fused recurrent and attention operators, and imports the compiler.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from memsyn.crossbar.torch_internals import OperatorObserver


def _count_product(left: Tensor, right: Tensor) -> int:
    return left.numel() * (right.shape[-1] if right.ndim > 1 else 1)


def _count_vectors(inputs: Tensor, *weights: Tensor) -> int:
    return math.prod(inputs.shape[:-1]) * sum(weight.numel() for weight in weights if weight.ndim > 1)


def _count_convolution(outputs: Tensor, inputs: Tensor, weight: Tensor, *options: Any) -> int:
    is_transposed = options[4]
    return (inputs if is_transposed else outputs).numel() * math.prod(weight.shape[1:])


def _count_attention(_: Any, query: Tensor, key: Tensor, value: Tensor, *options: Any) -> int:
    return math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _count_self_attention(_: Any, query: Tensor, *options: Any) -> int:
    """The fused operator of `MultiheadAttention` includes the four projections."""
    return query.numel() * (4 * query.shape[-1] + 2 * query.shape[-2])


# By operator name. Each takes the operator's result and its positional arguments.
_FORMULAS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), lambda _, left, right, *__: _count_product(left, right)),
    **dict.fromkeys(
        ("addmm", "addbmm", "baddbmm", "addmv"), lambda _, bias, left, right, *__: _count_product(left, right)
    ),
    **dict.fromkeys(("convolution", "_convolution"), _count_convolution),
    "_trilinear": lambda _, inputs, weight, *__: _count_vectors(inputs, weight),
    "mkldnn_rnn_layer": lambda _, inputs, first, second, *__: _count_vectors(inputs, first, second),
    "_cudnn_rnn": lambda _, inputs, weights, *__: _count_vectors(inputs, *weights),
    "_native_multi_head_attention": _count_self_attention,
    "_scaled_dot_product_flash_attention_for_cpu": _count_attention,
    **{f"_scaled_dot_product_{kind}_attention": _count_attention for kind in ("flash", "efficient", "cudnn")},
}


class MultiplicationCounter(OperatorObserver):
    """A context that adds the multiplications of this thread's operators to `total`."""

    total = 0

    def observe_operator(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Add the multiplications of one operator."""
        if formula := _FORMULAS.get(name):
            self.total += formula(result, *arguments)
