"""NumPy scalars, Series, bfloat16 tensors and strided arrays give the results of their plain forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from sweeps.toy import DATA, Toy

import memsyn

SAMPLES = np.random.default_rng(0).integers(0, 256, (24, 6), dtype=np.uint8)
FRACTIONS = SAMPLES.astype(np.float32) / 256  # exact in bfloat16
LABELS = np.arange(24) % 3


def make_read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def make_tensor(array):
    tensor = torch.tensor(array)
    return tensor.bfloat16().requires_grad_() if tensor.is_floating_point() else tensor


ARRAY_FORMS = {
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only": make_read_only,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "tensor": make_tensor,
    "Series": lambda array: pd.Series(list(array), index=range(len(array), 0, -1)),
    "pandas": lambda array: pd.DataFrame(array) if array.ndim > 1 else pd.Series(array, dtype="Int64"),
}
parametrize_forms = pytest.mark.parametrize("convert", ARRAY_FORMS.values(), ids=ARRAY_FORMS)


@parametrize_forms
@pytest.mark.filterwarnings("error")
def test_a_model_sweep_accepts_every_array_form(convert):
    experiment = memsyn.ModelExperiment(model=torch.nn.Linear(6, 3), batch_size=23)
    expected, actual = (
        memsyn.sweep(experiment, memsyn.Dataset("data", *arrays, *arrays), trials=1, progress=False)
        for arrays in [(FRACTIONS, LABELS), (convert(FRACTIONS), convert(LABELS))]
    )
    pd.testing.assert_frame_equal(actual.table, expected.table)
    assert actual.run["study"] == expected.run["study"]


def test_a_bfloat16_model_is_swept():
    layer = torch.nn.Linear(3, 3, bias=False).bfloat16()
    layer.weight.data = torch.eye(3).bfloat16()
    inputs = torch.eye(3)[LABELS].bfloat16()
    data = memsyn.Dataset("one-hot", inputs, LABELS, inputs, LABELS)
    assert memsyn.sweep(memsyn.ModelExperiment(model=layer), data, trials=1).table.accuracy[0] == 1


@parametrize_forms
def test_dataset_from_arrays_accepts_every_array_form(convert):
    actual = memsyn.dataset_from_arrays(*map(convert, [FRACTIONS, LABELS] * 2))
    assert actual.fingerprint == memsyn.dataset_from_arrays(*[FRACTIONS, LABELS] * 2).fingerprint


@parametrize_forms
def test_a_learner_accepts_every_array_form_and_numpy_integers(convert, tmp_path):
    expected = memsyn.Learner(6, 3, memsyn.Strategy(hidden=(8,), epochs=1), 1)
    expected.learn_task(SAMPLES, LABELS)
    strategy = memsyn.Strategy(hidden=np.array([8]), epochs=np.int32(1))
    actual = memsyn.Learner(np.int64(6), np.int64(3), strategy, np.int64(1))
    actual.learn_task(convert(SAMPLES), convert(LABELS))
    memsyn.save_learner(actual, tmp_path / "learner.npz")
    actual = memsyn.load_learner(tmp_path / "learner.npz")
    np.testing.assert_array_equal(actual.network.flat_weights, expected.network.flat_weights)
    np.testing.assert_array_equal(actual.predict(convert(SAMPLES)), expected.predict(SAMPLES))


@pytest.mark.parametrize("make_axis", [pd.Series, pd.Index, torch.tensor, np.array])
def test_sweep_accepts_numpy_integers_and_array_axes(make_axis, tmp_path):
    options = {"trials": 3, "seed": 1, "workers": 2, "time": 10, "rows": 8}
    expected = memsyn.sweep(Toy(trainings=2), DATA, {"levels": [2, 4]}, **options)
    options = {name: np.int64(value) for name, value in options.items()}
    axes = {"levels": make_axis([2, 4])}
    actual = memsyn.sweep(Toy(trainings=np.uint8(2)), DATA, axes, out=tmp_path, report=False, **options)
    assert actual.run == expected.run
    pd.testing.assert_frame_equal(actual.table, expected.table)


def test_cards_accept_numpy_values():
    assert memsyn.load_device("pcm", levels=np.int64(4)) == memsyn.load_device("pcm", levels=4)
    assert memsyn.load_circuit(rows=np.uint16(8), adc_bits=np.int8(4)) == memsyn.load_circuit(
        rows=8, adc_bits=4
    )
