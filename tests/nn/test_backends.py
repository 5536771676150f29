"""The fused CPU kernels, the stored cells and the torch operations that a GPU runs give the same chip."""

import ctypes

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn

import memsyn
from memsyn.crossbar import backend
from memsyn.crossbar.crossbar import draw_cells
from memsyn.devices.array import DeviceArray
from memsyn.devices.generator import create_counters
from memsyn.devices.sampler import CellSampler
from memsyn.networks.hybrid.responses import compute_max_responses

MEASURED = {
    "model": "measured",
    "means": [0, 25e-6],
    "sigmas": [1e-6, 2e-6],
    "read_sigmas": [0.5e-6, 1e-6],
    "max_time": 1e6,
    "later": [{"time": 1e6, "means": [2e-6, 20e-6], "sigmas": [2e-6, 3e-6], "correlation": 0.5}],
}


@pytest.mark.parametrize("time", [0, 3600])
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"spread": 3, "drift_scale": 2},
        {"sigma": 0.1},
        {"programming_noise": False},
        {"read_noise": False, "drift": False},
    ],
    ids=str,
)
def test_the_fused_sampler_equals_the_staged_model(overrides, time):
    device, targets = memsyn.load_device("pcm", **overrides), np.linspace(0, 25e-6, 1001, dtype=np.float32)
    counters = create_counters(1 << 50, 0, targets)
    cells = DeviceArray(device, targets, 0, counters=counters)
    reads = CellSampler(device, None, None).sample_reads(targets, counters, time).conductances
    np.testing.assert_allclose(reads, [cells.read(), cells.read(time)], atol=1e-4 * device.g_max)


@pytest.mark.parametrize(
    ("device", "circuit"),
    [
        ({}, {}),
        ({"sigma": 0.05, "stuck_low": 0.05}, {"verify_tolerance": 0.05, "drift_compensation": "global"}),
        ({"statistics": MEASURED}, {"mapping": "offset", "slices": 2, "parallel": 2}),
        ({"statistics": {"model": "reram-cmo"}}, {"rows": 20, "adc_bits": 24, "mapping": "offset"}),
        ({}, {"rows": 16, "columns": 8, "row_ohms": 5, "column_ohms": 5}),
    ],
)
def test_the_torch_path_gives_the_same_outputs_and_cost(device, circuit, use_torch_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(4, 6, 3, groups=2), nn.Conv2d(6, 5, 2), nn.Flatten(), nn.Linear(45, 70))
    inputs, cards = torch.randn(9, 4, 6, 6), (memsyn.load_device(**device), memsyn.load_circuit(**circuit))

    def run_chip():
        analog = memsyn.reprogram(memsyn.convert(model, *cards, calibration=2 * inputs), seed=3, time=3600)
        return analog(inputs), pd.Series(vars(memsyn.total_cost(analog)))

    expected, expected_cost = run_chip()
    use_torch_path()
    actual, cost = run_chip()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    pd.testing.assert_series_equal(cost, expected_cost, check_exact=False, rtol=1e-4, atol=0)


@given(st.data())
def test_fused_tiles_equal_torchs_products_and_converters(data):
    def draw_count(high):
        return data.draw(st.integers(1, high))

    torch.manual_seed(0)
    if data.draw(st.booleans()):
        layer = nn.Linear(draw_count(200), draw_count(170))
        inputs = torch.randn(draw_count(70), layer.in_features)
    else:
        geometry = {
            name: (draw_count(3), draw_count(2)) for name in ("kernel_size", "stride", "dilation", "padding")
        }
        layer = nn.Conv2d(4 + draw_count(6), draw_count(40), **geometry)
        inputs = torch.randn(draw_count(4), layer.in_channels, 9, 7)
    inputs *= torch.rand(inputs.shape) < data.draw(st.sampled_from([0.1, 1]))
    analog = memsyn.convert(
        layer, "ideal", memsyn.load_circuit(rows=10 + draw_count(130), dac_bits=6, adc_bits=5)
    )
    actual = analog(inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "KERNEL_DEVICE_TYPES", set())
        expected = memsyn.convert(layer, "ideal", analog.crossbar.circuit)(inputs)
    # Rounding can move a sum that lies on the boundary between two codes.
    assert (~torch.isclose(actual, expected, atol=1e-5)).sum() <= 1 + actual.numel() // 500
    assert actual.is_contiguous()


def test_the_torch_path_notices_a_write_through_data(use_torch_path):
    use_torch_path()
    analog, inputs = memsyn.convert(nn.Linear(4, 3, bias=False), "ideal"), torch.ones(2, 4)
    before = analog(inputs)
    analog.weight.data.mul_(2)
    torch.testing.assert_close(analog(inputs), 2 * before)


def test_averaging_reads_leaves_the_slow_part_of_the_noise():
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(2000, 30)), rng.random(30)
    device = memsyn.load_device("pcm", levels=None, clip=False, programming_noise=False)
    reads = memsyn.Crossbar(weights, device, memsyn.load_circuit(read_noise_per="vector"))(
        np.tile(inputs, (32, 1))
    )
    fixed_error = np.std(memsyn.Crossbar(weights, device)(inputs) - weights @ inputs)
    assert np.std(reads[0] - weights @ inputs) == pytest.approx(fixed_error, rel=0.06)
    fast_fraction = np.log(1e-4 / 5e-7) / np.log(20 / 5e-7)  # 1/f noise above 1 / inference_seconds
    expected = fixed_error * np.sqrt(1 - fast_fraction * 31 / 32)
    assert np.std(reads.mean(0) - weights @ inputs) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    "settings", [{}, {"rows": 8, "dac_bits": 4, "adc_bits": 6, "mapping": "offset"}], ids=str
)
def test_drawing_and_reading_never_need_a_value_on_the_host(settings):
    """The meta device has no values, so anything that would wait for a GPU raises."""
    crossbars = [
        memsyn.Crossbar(torch.randn(5, 20), "pcm", memsyn.load_circuit(**settings), time=10) for _ in range(2)
    ]
    for crossbar in crossbars:
        crossbar.torch_device = torch.device("meta")
    draw_cells(crossbars)
    outputs = crossbars[1](torch.empty(3, 20, device="meta"))
    assert outputs.is_meta and outputs.shape == (3, 5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a CUDA device is present")
def test_a_missing_gpu_is_a_clear_error(cli, tmp_path):
    result = cli("sweep", "hybrid", "--data", "mnist-sample", "--torch-device", "cuda", "--out", tmp_path)
    assert result.status == 2 and "finds 0 CUDA devices" in result.err


def test_the_torch_path_gives_the_filters_responses_and_gradient(use_torch_path):
    images, results = np.random.default_rng(0).random((5, 1, 28, 28), np.float32), []
    filters = torch.randn(3, 1, 20, 20, generator=torch.Generator().manual_seed(0), requires_grad=True)
    for _ in range(2):
        responses = compute_max_responses(filters, images)
        results.append([responses, *torch.autograd.grad(responses.square().sum(), filters)])
        use_torch_path()
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("is_trainable", [False, True])
def test_the_torch_path_follows_writes_that_keep_the_copy_on_write_flag(is_trainable, use_torch_path):
    """CUDA's multi-tensor kernels write in this way, and a fused optimiser may keep the version too."""
    use_torch_path()
    inputs = torch.ones(1, 4)
    analog = memsyn.convert(nn.Linear(4, 2, bias=False), "ideal", trainable=is_trainable)
    assert analog(inputs).all()
    ctypes.memset(analog.weight.const_data_ptr(), 0, analog.weight.nbytes)
    if not is_trainable:
        torch.autograd.graph.increment_version(analog.weight)
    assert not analog(inputs).any()
