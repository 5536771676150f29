import copy

import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn
from torch.nn import functional

import memsyn
from memsyn import convert, crossbars, load_circuit, load_device
from memsyn.kernels import spectral
from memsyn.kernels.wide_filters import WideFilters
from memsyn.nn.digital_layers import DigitalLayerWarning

pytestmark = pytest.mark.filterwarnings("error::memsyn.nn.digital_layers.DigitalLayerWarning")
CIRCUITS = [{}, {"rows": 7, "adc_bits": 24}, {"rows": 5, "columns": 4, "adc_bits": 24, "mapping": "offset"}]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@given(
    layer_class=st.sampled_from([nn.Conv1d, nn.Conv2d]),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from([0, 2, "same"]),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 4]),
    bias=st.booleans(),
    mode=st.sampled_from(["zeros", "reflect", "circular"]),
    circuit=st.sampled_from([*CIRCUITS, {"topology": "gated", "dac_bits": 16, "rows": 9, "columns": 4}]),
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_ideal_convolutions_equal_torch(
    layer_class, kernel, stride, padding, dilation, groups, bias, mode, circuit
):
    layer = layer_class(
        4, 8, kernel, 1 if padding == "same" else stride, padding, dilation, groups, bias, mode
    )
    x = torch.randn(3, 4, *((11,) if layer_class is nn.Conv1d else (9, 11)))
    analog = convert(layer, "ideal", load_circuit(**circuit))
    torch.testing.assert_close(analog(x), layer(x), atol=2e-4, rtol=0)
    torch.testing.assert_close(analog(x[0]), layer(x[0]), atol=2e-4, rtol=0)
    assert analog(x).is_contiguous()


@given(
    st.integers(1, 3),
    st.integers(1, 35),
    st.integers(14, 20),
    st.sampled_from([6, 8, 17]),
    st.sampled_from(CIRCUITS),
)
def test_wide_kernels_on_sparse_images_equal_torch(channels, filters, kernel, margin, circuit):
    layer = nn.Conv2d(channels, filters, (kernel - 3, kernel + margin // 2))
    x = torch.randn(34, channels, kernel + 2, kernel + margin // 2 + margin).relu()
    for model in (layer, nn.Sequential(layer, nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten())):
        rows = {"rows": 150} if circuit else {}
        torch.testing.assert_close(
            convert(model, "ideal", load_circuit(**circuit | rows))(x), model(x), atol=5e-4, rtol=0
        )


@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(9), nn.MaxPool2d(3), nn.MaxPool2d(9, padding=4), nn.AdaptiveMaxPool2d(2)]
)
@pytest.mark.parametrize("circuit", [{}, {"adc_bits": 5, "dac_bits": 4}, {"adc_bits": 5, "rows": 128}])
def test_fused_pooling_equals_separate_pooling(pool, circuit):
    x = torch.rand(5, 1, 28, 28)
    analog = convert(nn.Sequential(nn.Conv2d(1, 16, 20), pool), "pcm", load_circuit(**circuit), calibration=x)
    torch.testing.assert_close(analog(x), pool(analog[0](x)))


@pytest.mark.parametrize(
    "circuit", [{}, {"rows": 8, "columns": 6, "row_ohms": 20, "column_ohms": 50, "adc_bits": 16}]
)
def test_a_convolution_equals_its_unfolded_linear_layer(circuit):
    conv, linear, x = nn.Conv2d(3, 5, 3), nn.Linear(27, 5), torch.rand(4, 3, 8, 8)
    linear.load_state_dict({"weight": conv.weight.flatten(1), "bias": conv.bias})
    windows = functional.unfold(x, 3).transpose(1, 2)
    as_conv, as_linear = (
        convert(layer, "pcm", load_circuit(**circuit), seed=1, time=1e5, calibration=inputs)
        for layer, inputs in ((conv, x), (linear, windows))
    )
    torch.testing.assert_close(as_conv(x).flatten(2), as_linear(windows).transpose(1, 2), atol=2e-4, rtol=0)
    costs = (pd.Series(vars(memsyn.total_cost(analog))) for analog in (as_conv, as_linear))
    pd.testing.assert_series_equal(*costs, check_exact=False, rtol=1e-4, atol=0)


class PlainSubclass(nn.Linear):
    pass


class DoubledLinear(nn.Linear):
    def forward(self, x):
        return functional.linear(x, 2 * self.weight)


class NestedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = self.alias = nn.Linear(6, 6)
        normed, pruned = nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)), nn.Linear(6, 6)
        from torch.nn.utils import prune

        prune.l1_unstructured(pruned, "weight", 0.5)
        self.nested = nn.ModuleDict(
            {"a": nn.ModuleList([nn.Sequential(PlainSubclass(6, 6), normed, pruned)])}
        )
        self.norm, self.doubled = nn.LayerNorm(6), DoubledLinear(6, 6)

    def forward(self, x):
        return self.doubled(self.norm(self.nested["a"][0](self.alias(self.shared(x)))))


def test_nested_shared_and_wrapped_layers_are_converted_or_named():
    model, x = NestedModel(), torch.randn(5, 6)
    expected, state = model(x), copy.deepcopy(model.state_dict())
    with pytest.warns(DigitalLayerWarning, match=r"norm \(LayerNorm\), doubled \(DoubledLinear\)"):
        exact, noisy = convert(model, "ideal"), convert(model, "pcm")
    assert list(crossbars(exact)) == ["shared", "nested.a.0.0", "nested.a.0.1", "nested.a.0.2"]
    assert exact.shared is exact.alias and len(exact.digital_layers) == 2
    torch.testing.assert_close(exact(x), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(noisy(x), expected, atol=1e-3)
    assert (
        torch.equal(model(x), expected)
        and type(model.shared) is nn.Linear
        and model.shared.weight.requires_grad
    )
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())


@torch.no_grad()
def test_a_transformer_does_not_bypass_its_crossbars():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    with pytest.warns(DigitalLayerWarning, match="digital: layers.0.norm1"):
        analog = convert(model, "pcm")
    analog(torch.randn(2, 3, 8))
    assert [crossbar.cost.read_joules > 0 for crossbar in crossbars(analog).values()] == [True] * 6


def test_a_weight_used_without_calling_its_layer_is_named():
    class DirectWeightModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 3)

        def forward(self, x):
            return x @ self.head.weight

    with pytest.warns(DigitalLayerWarning, match=r"head \(weight used directly\)"):
        convert(DirectWeightModel(), "pcm")(torch.ones(1, 3))


def test_equal_layers_get_independent_cells_and_new_weights_are_programmed():
    layer = nn.Linear(9, 9)
    first, second = crossbars(convert(nn.Sequential(layer, copy.deepcopy(layer)), "pcm")).values()
    assert (first.conductances != second.conductances).any()
    analog, other, x = convert(layer, "ideal"), nn.Linear(9, 9), torch.randn(2, 9)
    analog.load_state_dict(other.state_dict())
    torch.testing.assert_close(analog(x), other(x))


def test_reprogram_equals_convert_with_the_same_seed():
    model, x = nn.Sequential(nn.Linear(9, 9), nn.Linear(9, 3)), torch.randn(4, 9)
    reprogrammed = memsyn.reprogram(convert(model, "pcm"), seed=7, time=60)
    assert torch.equal(reprogrammed(x), convert(model, "pcm", seed=7, time=60)(x))


def test_thread_count_does_not_change_outputs():
    model, x = (
        nn.Sequential(nn.Conv2d(1, 16, 20), nn.Flatten(), nn.Linear(1296, 90)),
        torch.rand(900, 1, 28, 28),
    )
    analog, original_count, results = convert(model, "pcm"), torch.get_num_threads(), []
    for count in (1, 3, original_count):
        torch.set_num_threads(count)
        with torch.inference_mode(count == 3):
            results.append(analog(x))
        assert torch.get_num_threads() == count
    torch.testing.assert_close(results[0], results[1])


def test_calibration_preserves_batch_norm_statistics_and_training_mode():
    with pytest.warns(DigitalLayerWarning):
        analog = convert(
            nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), "pcm", calibration=[(torch.randn(9, 4), None)]
        )
    assert analog.training and analog[1].num_batches_tracked == 0 and analog[0].crossbar.ranges.inputs > 0


def test_fine_tuning_with_the_device_in_the_loop_recovers_accuracy():
    x = torch.randn(600, 12)
    labels = (x @ torch.randn(12, 4)).argmax(1)
    device = load_device("pcm", levels=2, clip=False)

    def train_model(model, steps):
        optimiser = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(steps):
            optimiser.zero_grad()
            functional.cross_entropy(model(x), labels).backward()
            optimiser.step()
        return model

    def measure_accuracy(model):
        return (
            sum((convert(model, device, seed=s)(x).argmax(1) == labels).float().mean() for s in range(1, 6))
            / 5
        )

    digital = train_model(nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4)), 100)
    assert (
        measure_accuracy(train_model(convert(digital, device, trainable=True), 100))
        > measure_accuracy(digital) + 0.02
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: convert(nn.ReLU(), "pcm"), "no Linear"),
        (lambda: convert(torch.ones(2, 2), "pcm"), "torch.nn.Module"),
        (lambda: convert(nn.LazyLinear(3), "pcm"), "no weights yet"),
        (lambda: convert(nn.Conv2d(1, 2, 5), "pcm")(torch.ones(1, 1, 3, 3)), "do not fit"),
        (lambda: convert(nn.Conv2d(1, 2, 2), "pcm")(torch.ones(1, 2, 3, 3)), "do not fit"),
    ],
)
def test_invalid_input_raises_a_specific_error(call, message):
    with pytest.raises(memsyn.MemsynError, match=message):
        call()


@given(
    st.tuples(st.integers(9, 31), st.integers(16, 31)),
    st.tuples(st.sampled_from([0, 2, 5, 8]), st.sampled_from([6, 7, 8])),
    st.integers(1, 40),
    st.sampled_from([0.02, 0.3, 1.0]),
)
def test_both_pooling_kernels_match_torch_maxima_and_indices(size, margin, count, density):
    filters = torch.randn(count, 1, size[0] - margin[0], size[1] - margin[1])
    images = torch.randn(37, 1, *size) * (torch.rand(37, 1, *size) < density)
    maps = torch.conv2d(images.double(), filters.double()).flatten(2).float()
    values, indices = torch.from_numpy(WideFilters(filters.numpy()).compute_maxima(images.numpy(), True))
    torch.testing.assert_close(values, maps.amax(2), atol=1e-4, rtol=0)
    torch.testing.assert_close(values, maps.gather(2, indices.long()[..., None])[..., 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(9, 12), (21, 22), (23, 24), (26, 25)])
def test_spectral_kernel_supports_incomplete_frequency_pairs(size):
    filters, images = torch.randn(9, 1, size[0] - 8, size[1] - 6), torch.randn(5, 1, *size)
    table = spectral.build_filter_table(filters.numpy(), images.shape[1:])
    values = torch.from_numpy(spectral.compute_maxima(images.numpy(), table, filters.shape[2:])[0, :, :9])
    torch.testing.assert_close(values, torch.conv2d(images, filters).amax((2, 3)), atol=1e-4, rtol=0)
