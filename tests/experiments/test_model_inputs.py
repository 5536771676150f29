"""The forms of inputs, outputs, hooks and metrics that a study of a user's model accepts."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

import memsyn
from memsyn.errors import OutputError
from memsyn.nn.registry import LAYER_CONVERTERS

with torch.random.fork_rng(devices=[]):
    torch.manual_seed(0)
    MODEL = nn.Sequential(nn.Flatten(), nn.Linear(16, 4))
    IMAGES = torch.randint(256, (40, 4, 4), dtype=torch.uint8)
INPUTS = IMAGES[:, None] / 255
TARGETS = MODEL(INPUTS).detach()
DATA = memsyn.Dataset("images", IMAGES, TARGETS.argmax(1), IMAGES, TARGETS.argmax(1))


def run_sweep(axes=None, data=None, out=None, **fields):
    experiment = memsyn.ModelExperiment(**{"model": MODEL} | fields)
    return memsyn.sweep(experiment, data, axes or {}, trials=1, workers=1, out=out, report=False).table


def evaluate_error(analog):
    return {"mse": nn.functional.mse_loss(analog(INPUTS), TARGETS)}


def train_bias(analog):
    nn.functional.mse_loss(analog(INPUTS), TARGETS).backward()
    analog[1].bias.data -= 2 * analog[1].bias.grad  # the exact minimum for four outputs


class Agreement:
    def __init__(self, threshold):
        self.threshold = threshold

    def __call__(self, analog):
        return {"accuracy": ((analog(INPUTS) - TARGETS).abs() < self.threshold).float().mean()}


def create_closure(threshold):
    config = {"threshold": threshold}
    return lambda analog: Agreement(config["threshold"])(analog)


@pytest.mark.parametrize(
    ("create_evaluate", "thresholds"),
    [(Agreement, (5, 9)), (lambda value: Agreement(value).__call__, (5, 9)), (create_closure, (0.005, 0.05))],
)
def test_a_changed_metric_with_the_same_software_value_is_another_study(
    create_evaluate, thresholds, tmp_path
):
    for _ in range(2):
        run_sweep(out=tmp_path, evaluate=create_evaluate(thresholds[0]))
    with pytest.raises(OutputError, match="different study"):
        run_sweep(out=tmp_path, evaluate=create_evaluate(thresholds[1]))


def test_a_changed_converter_is_another_study(tmp_path, monkeypatch):
    class NegatedInputs(LAYER_CONVERTERS[nn.Linear]):
        def forward(self, input):
            return 2 * self.bias - super().forward(-input)

    run_sweep(data=DATA, out=tmp_path)
    monkeypatch.setitem(LAYER_CONVERTERS, nn.Linear, NegatedInputs)
    with pytest.raises(OutputError, match="different study"):
        run_sweep(data=DATA, out=tmp_path)


def test_a_hook_can_train_the_chips_bias_and_be_an_axis():
    table = run_sweep({"after_drift": [None, train_bias]}, evaluate=evaluate_error)
    assert table.after_drift[1] == "train_bias"
    assert table.mse[1] < 0.9 * table.mse[0]


def test_uint8_calibration_images_are_scaled_like_the_data_set_or_refused():
    expected = run_sweep({"dac_bits": [6]}, DATA)
    assert run_sweep({"dac_bits": [6]}, DATA, calibration=IMAGES.numpy()).equals(expected)
    with pytest.raises(memsyn.InputError, match="uint8"):
        memsyn.convert(MODEL, "ideal", "tile-128", calibration=(IMAGES, TARGETS))


def test_a_loaders_batch_of_inputs_and_targets_calibrates_and_an_empty_batch_does_not():
    vectors = INPUTS.flatten(1)
    first, second = (memsyn.convert(MODEL, "pcm", calibration=item) for item in (vectors, [vectors, TARGETS]))
    assert torch.equal(first(INPUTS), second(INPUTS))
    with pytest.raises(memsyn.InputError, match="at least one batch"):
        memsyn.calibrate(first, vectors[:0])


def test_a_shuffled_loader_gives_one_chip_and_keeps_the_global_random_state():
    loader, state = DataLoader(INPUTS, 8, shuffle=True), torch.get_rng_state()
    first, second = memsyn.convert(MODEL, "pcm", calibration=loader), memsyn.convert(MODEL, "pcm")
    memsyn.calibrate(second, loader)
    assert torch.equal(first(INPUTS), second(INPUTS))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_study_takes_the_time_of_a_chip_that_was_just_loaded():
    analog = memsyn.convert(MODEL, "pcm")
    analog.load_state_dict(memsyn.convert(MODEL, "pcm", time=1e6).state_dict())
    assert memsyn.ModelExperiment(model=analog).get_default_settings()["time"] == 1e6


@pytest.mark.parametrize("inputs", [torch.arange(5), torch.ones(3)])
def test_indices_are_a_batch_and_a_float_vector_is_one_sample(inputs):
    model = (
        nn.Linear(3, 2)
        if inputs.is_floating_point()
        else Wrapper(nn.Linear(3, 2), torch.ones(5, 3).__getitem__)
    )
    assert run_sweep(model=model, evaluate=lambda analog: {"total": analog(inputs).sum()}).operations[0] == 12


class Wrapper(nn.Module):
    def __init__(self, layer, before=lambda inputs: inputs, after=lambda outputs: outputs):
        super().__init__()
        self.layer, self.before, self.after = layer, before, after

    def forward(self, inputs):
        return self.after(self.layer(self.before(inputs)))


@pytest.mark.parametrize(
    ("batch_first", "prepare", "before"),
    [
        (True, torch.clone, torch.clone),
        (False, lambda inputs: inputs.transpose(0, 1), torch.clone),
        (False, torch.clone, lambda inputs: inputs.transpose(0, 1)),
        (False, lambda inputs: inputs.transpose(0, 1), lambda inputs: pack_sequence(inputs.unbind(1))),
        (True, pack_sequence, lambda inputs: inputs),
    ],
)
def test_costs_are_per_sequence_in_every_layout(batch_first, prepare, before):
    model, inputs = Wrapper(nn.RNN(4, 2, batch_first=batch_first), before), prepare(torch.ones(7, 3, 4))
    table = run_sweep(model=model, evaluate=lambda analog: {"total": analog(inputs)[1].sum()})
    assert table.operations[0] == 2 * 3 * (4 + 2) * 2


def test_a_classifier_returns_scores_or_logits():
    with_logits = Wrapper(MODEL, after=lambda scores: SimpleNamespace(logits=scores))
    assert run_sweep({"device": ["ideal"]}, DATA, model=with_logits).accuracy[0] == 1
    with pytest.raises(memsyn.InputError, match="not tuple; pass evaluate="):
        run_sweep(data=DATA, model=Wrapper(MODEL, after=lambda scores: (scores, None)))


def test_replacing_a_converted_model_drops_its_layer_settings():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    converted = memsyn.convert(model, "pcm", layers={"1": "digital"})
    experiment = memsyn.ModelExperiment(model=converted, layers={"0": {"adc_bits": 4}})
    assert experiment.replace(model=model).layers == {"0": {"adc_bits": 4}}
