"""A converted model keeps the behaviour of its original, in any state or precision."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

import memsyn
from memsyn import convert, crossbars, load_circuit

pytestmark = pytest.mark.filterwarnings("ignore:these layers", "ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@given(
    layer_class=st.sampled_from([nn.Conv1d, nn.Conv2d]),
    padding=st.sampled_from([0, 2, (1,), "same", "valid"]),
    dilation=st.integers(1, 3),
    stride=st.integers(1, 2),
    mode=st.sampled_from(["zeros", "reflect"]),
    after_conversion=st.booleans(),
)
def test_geometry_changed_after_construction_acts_as_in_torch(
    layer_class, padding, dilation, stride, mode, after_conversion
):
    layer, dimensions = (
        layer_class(2, 3, 4, padding="same", padding_mode=mode),
        1 + (layer_class is nn.Conv2d),
    )
    inputs, changes = (
        torch.randn(2, 2, *[14] * dimensions),
        {"padding": padding, "dilation": (dilation,) * dimensions},
    )
    changes["stride"] = 1 if padding == "same" else stride
    analog = convert(layer, "ideal")
    vars(layer).update(changes)
    if after_conversion:
        vars(analog).update(changes)
    else:
        analog = convert(layer, "ideal")
    torch.testing.assert_close(analog(inputs), layer(inputs), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "parametrize_layer", [lambda layer: layer, parametrizations.weight_norm], ids=["plain", "normed"]
)
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double])
def test_a_change_of_precision_keeps_the_chip(dtype, parametrize_layer):
    analog, inputs = convert(parametrize_layer(nn.Linear(30, 8)), "pcm"), torch.randn(5, 30)
    expected, conductances = analog(inputs), analog.crossbar.conductances
    torch.testing.assert_close(analog.to(dtype)(inputs.to(dtype)).float(), expected, atol=0.02, rtol=0)
    np.testing.assert_array_equal(analog.float().crossbar.conductances, conductances)


def test_a_round_trip_through_half_keeps_the_chip_and_a_small_update_does_not():
    analog = convert(nn.Linear(30, 8), "pcm")
    conductances = analog.crossbar.conductances
    np.testing.assert_array_equal(analog.half().float().crossbar.conductances, conductances)
    analog.weight[0, 0] += 1e-6
    assert (analog.crossbar.conductances != conductances).any()


@pytest.mark.parametrize("circuit", [{}, {"adc_bits": 12, "dac_bits": 12, "rows": 16}])
def test_autocast_does_not_affect_the_products(circuit):
    model, inputs = nn.Sequential(nn.Conv2d(6, 4, 3), nn.Flatten(), nn.Linear(64, 5)), torch.randn(3, 6, 6, 6)
    plain, cast = (convert(model, "pcm", load_circuit(**circuit)) for _ in range(2))
    expected = plain(inputs), memsyn.total_cost(plain).read_joules
    with torch.autocast("cpu"):
        assert torch.equal(cast(inputs), expected[0])
        assert memsyn.total_cost(cast).read_joules == expected[1]


class PooledFilters(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.add_module("0", conv)

    def forward(self, images):
        return self.get_submodule("0")(images).amax((2, 3), keepdim=True)


def test_fused_pooling_calibrates_the_same_adc_as_a_custom_module():
    conv, images = nn.Conv2d(1, 4, 20), torch.rand(8, 1, 28, 28)
    conv.weight.data -= 0.004  # the largest magnitude is then a minimum, which pooling hides
    fused, custom = (
        convert(model, "pcm", load_circuit(adc_bits=5), calibration=images)
        for model in (nn.Sequential(conv, nn.AdaptiveMaxPool2d(1)), PooledFilters(conv))
    )
    assert crossbars(fused)["0"].ranges == crossbars(custom)["0"].ranges
    torch.testing.assert_close(fused(images), custom(images))


class Autoencoder(nn.Module):
    def __init__(self, parametrize_layer):
        super().__init__()
        self.embedding = parametrizations.weight_norm(nn.Embedding(5, 4))
        self.encoder, self.inner, self.unused = (
            parametrize_layer(nn.Linear(4, 3)),
            nn.Linear(3, 3),
            nn.Linear(3, 3),
        )

    def forward(self, tokens):
        code = self.encoder(self.embedding(tokens))
        code = self.inner(code.type_as(self.inner.weight).view(-1, self.inner.weight.shape[1]))
        return functional.linear(code, self.encoder.weight.T)


@pytest.mark.parametrize(
    "parametrize_layer", [lambda layer: layer, parametrizations.weight_norm], ids=["plain", "normed"]
)
def test_digital_layers_lists_parametrised_layers_and_weights_used_directly(parametrize_layer):
    model, tokens = Autoencoder(parametrize_layer), torch.arange(5)
    expected = ["embedding (Embedding)", "encoder (weight used directly)", "unused (not called)"]
    analog = convert(model, "pcm")
    assert analog.digital_layers == expected[:1]
    with pytest.raises(IndexError):
        analog(tokens + 9)
    for _ in range(2):
        analog(tokens)
        assert analog.digital_layers == expected
    assert convert(analog, "pcm", calibration=tokens).digital_layers == expected
    data = memsyn.Dataset("tokens", tokens, tokens % 4, tokens, tokens % 4)
    table = memsyn.sweep(memsyn.ModelExperiment(model=model), data, trials=2).table
    assert set(table.digital_layers) == {"; ".join(expected)}


class Integrator(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.history = nn.Linear(3, 3), {"outputs": []}
        self.register_buffer("potential", torch.zeros(3), persistent=False)

    def forward(self, inputs):
        self.potential = self.potential + self.layer(inputs)
        self.history["outputs"].append(self.potential * 2)
        return self.potential


def test_a_model_that_holds_activations_with_gradients_converts():
    model, inputs = Integrator(), torch.randn(2, 3)
    model(inputs)
    analog = convert(model, "ideal")
    assert model.potential.grad_fn is not None
    torch.testing.assert_close(analog(inputs), model(inputs))


class CustomLinear(nn.Linear):
    pass


def test_a_converted_subclass_is_saved_and_loaded_with_its_chip():
    analog, inputs, file = (
        convert(nn.Sequential(CustomLinear(6, 4)), "pcm", time=60),
        torch.randn(3, 6),
        io.BytesIO(),
    )
    expected = analog(inputs)
    torch.save(analog, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert isinstance(loaded[0], CustomLinear) and torch.equal(loaded(inputs), expected)


@pytest.mark.parametrize(
    ("name", "arguments"), [("reprogram", [1]), ("calibrate", [torch.ones(1, 2)]), ("total_cost", [])]
)
def test_an_unconverted_model_is_rejected(name, arguments):
    with pytest.raises(memsyn.MemsynError, match=f"{name} takes the model that memsyn.convert returns"):
        getattr(memsyn, name)(nn.Linear(2, 2), *arguments)


def test_calibration_inputs_may_have_any_array_type_and_are_not_modified():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 3))
    inputs, circuit = torch.randn(6, 4).bfloat16().float(), load_circuit(adc_bits=6)
    original = inputs.clone()
    expected = crossbars(convert(model, "pcm", circuit, np.int64(2), calibration=inputs))["1"].ranges
    assert torch.equal(inputs, original)
    for variant in (inputs.bfloat16(), inputs.double().numpy(), inputs.flip(0).numpy()[::-1]):
        assert crossbars(convert(model, "pcm", circuit, 2, calibration=variant))["1"].ranges == expected


def test_a_global_forward_hook_sees_unpooled_feature_maps():
    analog, shapes = convert(nn.Sequential(nn.Conv2d(1, 2, 3), nn.AdaptiveMaxPool2d(1)), "ideal"), []
    with nn.modules.module.register_module_forward_hook(
        lambda _, inputs, outputs: shapes.append(outputs.shape)
    ):
        analog(torch.rand(1, 1, 6, 6))
    assert shapes == [(1, 2, 4, 4), (1, 2, 1, 1), (1, 2, 1, 1)]


def test_a_pre_hook_that_resizes_the_input_prevents_pool_fusion():
    model, images = nn.Sequential(nn.Conv2d(1, 2, 1), nn.MaxPool2d(4)), torch.rand(1, 1, 4, 4)
    model[0].register_forward_pre_hook(lambda _, inputs: functional.interpolate(inputs[0], scale_factor=2))
    torch.testing.assert_close(convert(model, "ideal")(images), model(images))


def test_an_infinite_weight_is_rejected_on_every_call():
    analog = convert(nn.Linear(3, 2), "ideal")
    analog.weight[0, 0] = torch.inf
    for _ in range(2):
        with pytest.raises(memsyn.MemsynError, match="infinity"):
            analog(torch.ones(1, 3))


def test_a_failed_calibration_keeps_the_previous_ranges():
    inputs = torch.randn(8, 3)
    analog = convert(
        nn.Linear(3, 2), memsyn.load_device(clip=False), load_circuit(adc_bits=4), calibration=inputs
    )
    expected = analog(inputs)
    with pytest.raises(memsyn.MemsynError, match="do not fit"):
        memsyn.calibrate(analog, [9 * inputs, torch.ones(1, 5)])
    assert torch.equal(analog(inputs), expected)


class OverlappingCalls(nn.Module):
    """Runs a second forward pass on another thread while the first is in progress."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, inputs, is_first=True):
        if is_first:
            with ThreadPoolExecutor(1) as executor:
                executor.submit(self, inputs, False).result()
        return self.layer(inputs)


def test_another_thread_can_call_the_model_during_its_first_forward_pass():
    model, inputs = OverlappingCalls(), torch.randn(2, 3)
    analog = convert(model, "ideal")
    torch.testing.assert_close(analog(inputs), model(inputs))
    assert analog.digital_layers == []


@pytest.mark.parametrize("padding_mode", ["zeros", "circular"])
@pytest.mark.parametrize(("layer_class", "shape"), [(nn.Conv1d, (2, 4, 9)), (nn.Conv2d, (2, 4, 9, 8))])
def test_convolution_gradients_equal_the_digital_layer(layer_class, shape, padding_mode):
    layer = layer_class(4, 6, 3, stride=2, padding=2, dilation=2, groups=2, padding_mode=padding_mode)
    analog, inputs = convert(layer, "pcm", trainable=True), torch.randn(shape)
    for model in (layer, analog):
        model(inputs).sum().backward()
    assert torch.equal(analog.weight.grad, layer.weight.grad)
