"""Multiplication counts against closed forms."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

import memsyn
from memsyn.nn.multiplications import MultiplicationCounter

ATTENTION = nn.MultiheadAttention(8, 2, batch_first=True).eval()


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (torch.matmul, [(5,), (5,)], 5),
        (torch.matmul, [(3, 5), (5,)], 3 * 5),
        (torch.matmul, [(2, 3, 5), (2, 5, 7)], 2 * 3 * 5 * 7),
        (torch.baddbmm, [(7,), (2, 3, 5), (2, 5, 7)], 2 * 3 * 5 * 7),
        (nn.Linear(5, 7), [(2, 3, 5)], 2 * 3 * 5 * 7),
        (nn.Bilinear(5, 4, 7), [(3, 5), (3, 4)], 3 * 5 * 4 * 7),
        (nn.Conv2d(4, 6, 3, groups=2), [(2, 4, 5, 5)], 2 * 9 * 6 * 2 * 9),
        (nn.ConvTranspose1d(4, 6, 3, stride=2, groups=2), [(2, 4, 5)], 2 * 5 * 4 * 3 * 3),
        (nn.LSTM(5, 7, bidirectional=True), [(3, 2, 5)], 2 * 6 * 4 * 7 * (5 + 7)),
        (nn.GRU(5, 7), [(3, 2, 5)], 6 * 3 * 7 * (5 + 7)),
        (functional.scaled_dot_product_attention, [(2, 1, 3, 8), *[(2, 1, 5, 8)] * 2], 2 * 2 * 3 * 5 * 8),
        (lambda tokens: ATTENTION(tokens, tokens, tokens), [(2, 3, 8)], 6 * (4 * 8 * 8 + 2 * 3 * 8)),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_multiplications_follow_the_closed_form(function, shapes, expected, mode):
    with mode(), MultiplicationCounter() as counter:
        function(*map(torch.ones, shapes))
    assert counter.total == expected


def test_a_parametrised_recurrent_weight_counts_once():
    analog = memsyn.convert(weight_norm(nn.LSTM(3, 4), "weight_hh_l0"), "ideal")
    assert memsyn.measure_coverage(analog).weight_fraction == 1
