"""A chip gives the same numbers on a GPU as on the CPU. These tests skip where there is no CUDA device."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import memsyn
from memsyn import Crossbar, convert, load_circuit, total_cost
from memsyn.errors import InputError

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CIRCUITS = [
    {},
    {"rows": 100, "adc_bits": 24},
    {"rows": 64, "columns": 16, "mapping": "offset", "adc_bits": 24, "slices": 2},
    {"rows": 64, "columns": 64, "row_ohms": 1, "column_ohms": 1},
    {"dac_bits": 4},
    {"topology": "gated", "dac_bits": 2, "rows": 64, "column_ohms": 1},
]
LAYERS = {
    "linear": (lambda: nn.Linear(200, 70), (40, 200)),
    "conv": (lambda: nn.Conv2d(32, 64, 3, padding=1), (8, 32, 16, 16)),
    "grouped": (lambda: nn.Conv1d(8, 16, 3, stride=2, dilation=2, groups=4), (5, 8, 30)),
    "pooled": (lambda: nn.Sequential(nn.Conv2d(1, 16, 20), nn.AdaptiveMaxPool2d(1)), (20, 1, 28, 28)),
}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("circuit", CIRCUITS, ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_cost_match_the_cpu_in_float32(name, circuit):
    build_model, shape = LAYERS[name]
    model, inputs, circuit = build_model(), torch.rand(shape), load_circuit(**circuit)
    on_cpu = convert(model, "pcm", circuit, time=3600, calibration=inputs)
    expected = on_cpu(inputs)
    moved = convert(model, "pcm", circuit, time=3600, calibration=inputs).cuda()
    # Calibration inputs often come from a DataLoader, on the CPU.
    converted_on_gpu = convert(copy.deepcopy(model).cuda(), "pcm", circuit, time=3600, calibration=inputs)
    for analog in (moved, converted_on_gpu):
        outputs = analog(inputs.cuda())
        assert outputs.is_cuda
        torch.testing.assert_close(outputs.cpu(), expected, rtol=0, atol=2e-5 * expected.abs().max().item())
        assert total_cost(analog).read_joules == pytest.approx(
            total_cost(on_cpu).read_joules, rel=1e-4, abs=0
        )


def test_large_convolutions_are_not_rounded_to_tf32():
    inputs, analog = torch.rand(64, 256, 14, 14), convert(nn.Conv2d(256, 512, 3), "pcm")
    expected = analog(inputs)
    error = (analog.cuda()(inputs.cuda()).cpu() - expected).abs().max()
    assert error < 2e-5 * expected.abs().max()


def test_per_read_noise_matches_cpu_statistics_and_is_seeded():
    weights, inputs = torch.randn(12, 50), torch.rand(1, 50).expand(20_000, -1)
    circuit = load_circuit(read_noise_per="vector")
    cpu, gpu, repeated = (
        Crossbar(weights, "pcm", circuit, time=10)(x) for x in (inputs, *[inputs.cuda()] * 2)
    )
    assert torch.equal(gpu, repeated)
    torch.testing.assert_close(gpu.std(0).cpu(), cpu.std(0), rtol=0.04, atol=0)
    assert ((gpu.mean(0).cpu() - cpu.mean(0)).abs() < 0.05 * cpu.std(0)).all()


@pytest.mark.parametrize("circuit", [{}, {"dac_bits": 4, "adc_bits": 4}], ids=str)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_inputs_show_in_the_outputs_and_the_cost(circuit, value):
    crossbar = Crossbar(torch.ones(2, 3), "pcm", load_circuit(**circuit)).calibrate(torch.ones(1, 3))
    assert not crossbar(torch.full((1, 3), value).cuda()).isfinite().any()
    with pytest.raises(InputError, match="NaN"):
        _ = crossbar.cost


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("circuit", [*CIRCUITS[:5], {"read_noise_per": "vector"}], ids=str)
def test_a_forward_pass_does_not_synchronise(circuit, calibrated):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 10)).cuda()
    inputs = torch.rand(4, 8, 6, 6).cuda()
    analog = convert(
        model, "pcm", load_circuit(**circuit), time=10, calibration=inputs if calibrated else None
    )
    torch.cuda.set_sync_debug_mode("error")
    try:
        outputs = analog(inputs), analog(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outputs[1].isfinite().all()
    analog[3].weight.data.zero_()  # the version counter does not see this write
    assert torch.equal(analog(inputs), analog[3].bias.expand(4, -1))


@pytest.mark.parametrize("card", ["pcm", "hermes-2", "reram", "reram-cmo"])
def test_a_seed_gives_the_same_cells_as_on_the_cpu(card):
    weights, device = torch.randn(60, 70), memsyn.load_device(card, stuck_low=0.01 * (card == "reram"))
    cpu, gpu = (Crossbar(w, device, time=86_400).conductances for w in (weights, weights.cuda()))
    np.testing.assert_allclose(gpu, cpu, rtol=0, atol=1e-4 * device.g_max)


@pytest.mark.parametrize(
    ("build_model", "shape"),
    [
        (lambda: nn.Conv3d(2, 4, 2), (3, 2, 4, 4, 4)),
        (lambda: nn.ConvTranspose2d(4, 2, 3, 2), (3, 4, 5, 5)),
        (lambda: nn.LSTM(6, 8, 2, bidirectional=True), (5, 3, 6)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16).eval(), (5, 3, 8)),
    ],
)
@pytest.mark.filterwarnings("ignore:these layers")
def test_other_kinds_of_layer_match_the_cpu_without_synchronising(build_model, shape):
    model, inputs = build_model(), torch.randn(shape)
    expected = convert(model, "pcm")(inputs)
    analog, inputs = convert(model.cuda(), "pcm"), inputs.cuda()
    analog(inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = analog(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0, check_device=False)


def test_a_multi_tensor_write_reaches_the_crossbar():
    analog, inputs = convert(nn.Linear(8, 2, bias=False).cuda(), "ideal"), torch.randn(4, 8).cuda()
    before = analog(inputs)
    torch._foreach_mul_([analog.weight], -2)
    torch.testing.assert_close(analog(inputs), -2 * before, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_fine_tuning_lowers_the_loss(options):
    torch.manual_seed(0)
    inputs = torch.randn(256, 8).cuda()
    analog = convert(nn.Linear(8, 2).cuda(), "pcm", trainable=True)
    optimiser, losses = torch.optim.Adam(analog.parameters(), 0.05, **options), []
    for _ in range(40):
        optimiser.zero_grad()
        losses.append(nn.functional.cross_entropy(analog(inputs), (inputs[:, 0] > 0).long()))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 2


def test_gpu_sweep_matches_cpu_sweep():
    model, inputs = (
        nn.Sequential(nn.Conv2d(2, 8, 3), nn.Flatten(), nn.Linear(128, 4)),
        torch.randn(500, 2, 6, 6),
    )
    labels = model(inputs).argmax(1)
    tables = [
        memsyn.sweep(
            memsyn.ModelExperiment(model=copy.deepcopy(model).to(torch_device)),
            memsyn.Dataset("noise", *[part.to(torch_device) for part in (inputs, labels)] * 2),
            {"levels": [2, 10]},
            trials=4,
            workers=4,
        ).table
        for torch_device in ("cpu", "cuda")
    ]
    np.testing.assert_allclose(tables[1].accuracy, tables[0].accuracy, atol=0.003)
    assert tables[0].accuracy.nunique() > 2


@pytest.mark.parametrize("design", ["paper", "paper-literal", "compact"])
def test_the_hybrid_network_trains_and_reads_on_the_gpu(design):
    rng, labels = np.random.default_rng(0), np.arange(400) % 4
    images = (255 * ((rng.random((4, 28, 28)) < 0.2)[labels] ^ (rng.random((400, 28, 28)) < 0.02))).astype(
        np.uint8
    )
    data = memsyn.Dataset("prototypes", images, labels, images, labels)
    experiment = memsyn.HybridExperiment(
        design=design, untrained=(), trainings=1, presentations=2000, training={"steps": 300}
    )
    assert memsyn.sweep(experiment, data, trials=2, torch_device="cuda").table.accuracy.min() > 0.7
