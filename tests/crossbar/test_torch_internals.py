"""Each test fails if torch changes a private API that memsyn uses."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn import functional

from memsyn.crossbar import torch_internals


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_convolution_without_tf32_equals_conv2d():
    inputs, filters = torch.randn(2, 4, 9, 8), torch.randn(6, 2, 3, 2)
    actual = torch_internals.convolve_without_tf32(inputs, filters, (2, 1), (1, 3), 2)
    torch.testing.assert_close(actual, functional.conv2d(inputs, filters, None, (2, 1), 0, (1, 3), 2))


def test_output_padding_gives_the_requested_size():
    layer, inputs = nn.ConvTranspose2d(1, 1, 3, stride=3), torch.ones(1, 1, 2, 2)
    assert list(torch_internals.get_output_padding(layer, inputs, [8, 6], 2)) == [2, 0]


def test_the_write_token_changes_with_every_kind_of_write_and_not_with_reads():
    weight = nn.Parameter(torch.ones(3, 3))
    token, address = torch_internals.get_write_token(weight), weight.const_data_ptr()
    torch.ones(3) @ weight
    assert torch_internals.get_write_token(weight.detach()) == token
    for write in (weight.data.zero_, weight.detach()[0].neg_, lambda: setattr(weight, "data", weight.data.T)):
        write()
        previous, token = token, torch_internals.get_write_token(weight)
        assert token != previous
    assert weight.const_data_ptr() == address


def test_state_metadata_reaches_the_module_that_loads_it():
    model = nn.Sequential(nn.Linear(1, 1))
    state, hook = model.state_dict(), Mock()
    torch_internals.get_state_metadata(state, "0.")["marker"] = 1
    model[0].register_load_state_dict_pre_hook(hook)
    model.load_state_dict(state)
    assert hook.call_args.args[3]["marker"] == 1


def test_module_hooks_are_listed():
    layer, pre_hook, hook = nn.ReLU(), Mock(), Mock()
    layer.register_forward_hook(hook)
    layer.register_forward_pre_hook(pre_hook)
    assert torch_internals.get_forward_hooks(layer) == [pre_hook, hook]


@pytest.mark.parametrize("name", ["register_module_forward_hook", "register_module_forward_pre_hook"])
def test_global_hooks_are_detected(name):
    with getattr(nn.modules.module, name)(Mock()):
        assert torch_internals.has_global_forward_hooks()
    assert not torch_internals.has_global_forward_hooks()


def test_cached_padding_is_the_padding_that_torch_applies():
    layer, inputs = nn.Conv2d(1, 1, 3, padding=(1, 2), padding_mode="reflect"), torch.randn(1, 1, 6, 6)
    layer.padding = (0, 0)
    padded = functional.pad(inputs, torch_internals.get_cached_padding(layer), "reflect")
    torch.testing.assert_close(functional.conv2d(padded, layer.weight, layer.bias), layer(inputs))


@pytest.mark.parametrize("name", torch_internals.FORWARD_METHODS)
@pytest.mark.parametrize("layer_class", [nn.Conv1d, nn.Conv2d])
def test_overriding_a_forward_method_replaces_the_convolution(layer_class, name):
    subclass = type("Overridden", (layer_class,), {name: lambda *arguments: "overridden"})
    assert subclass(1, 1, 1)(torch.ones(1, 1, 1)) == "overridden"


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_disabling_the_transformer_fast_path_calls_linear_layers_with_dense_inputs():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    linear = encoder.layers[0].linear1
    linear.forward = Mock(wraps=linear.forward)  # a hook would itself disable the fast path
    inputs, mask = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False, False, False]])
    encoder(inputs, src_key_padding_mask=mask)
    linear.forward.assert_not_called()
    encoder.apply(torch_internals.disable_transformer_fast_path)(inputs, src_key_padding_mask=mask)
    assert not linear.forward.call_args.args[0].is_nested


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_observer_receives_primitive_operators_without_the_compiler(mode):
    observer, inputs = torch_internals.OperatorObserver(), torch.ones(2, 2)
    observer.observe_operator = Mock()
    with mode(), observer:
        functional.linear(inputs, inputs)
    assert [call.args[0] for call in observer.observe_operator.call_args_list].count("mm") == 1
    assert not hasattr(observer.__torch_dispatch__, "__wrapped__")
