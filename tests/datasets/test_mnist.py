import gzip
import struct

import numpy as np
import pytest

from memsyn import Dataset, load_data
from memsyn.datasets.mnist import DataUnavailableError
from memsyn.errors import DataError, InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 28, 28), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10


@pytest.fixture
def raw_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMSYN_DATA", str(tmp_path))
    directory = tmp_path / "MNIST" / "raw"
    directory.mkdir(parents=True)
    for split in ("train", "t10k"):
        (directory / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 12, 28, 28) + IMAGES.tobytes()
        )
        (directory / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 12) + LABELS.tobytes()
        )
    return directory


def compress_files(directory):
    for path in list(directory.iterdir()):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


@pytest.mark.parametrize("is_gzipped", [False, True])
def test_plain_and_gzipped_files_load(raw_directory, is_gzipped):
    if is_gzipped:
        compress_files(raw_directory)
    data = load_data("MNIST")
    assert (data.train_images == IMAGES).all() and (data.test_labels == LABELS).all()


@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("byte_count", [0, 10, 500, -1])
def test_the_error_names_a_truncated_file(raw_directory, is_gzipped, byte_count):
    if is_gzipped:
        compress_files(raw_directory)
    path = next(raw_directory.glob("t10k-images*"))
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(DataError, match="t10k-images"):
        load_data("mnist")


def test_the_error_names_a_missing_file_or_label_count_mismatch(raw_directory):
    labels = raw_directory / "train-labels-idx1-ubyte"
    labels.write_bytes(struct.pack(">2i", 2049, 1) + b"\0")
    with pytest.raises(DataError, match="one label"):
        load_data("mnist")
    labels.unlink()
    with pytest.raises(DataError, match="train-labels"):
        load_data("mnist")


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "n-mnist", "mstar"])
def test_unavailable_data_names_the_data_directory_and_leaves_no_files(tmp_path, monkeypatch, name):
    monkeypatch.setenv("MEMSYN_DATA", str(tmp_path))
    with pytest.raises(DataUnavailableError, match="MEMSYN_DATA"):
        load_data(name)
    assert not list(tmp_path.iterdir())


def test_a_misspelt_name_gets_a_hint():
    with pytest.raises(InputError, match="did you mean 'mstar'"):
        load_data("mstra")


def test_held_out_partitions_the_training_split():
    data = load_data("mnist-sample")
    validation = data.held_out()
    train, held_out = (
        {image.tobytes() for image in images} for images in (validation.train_images, validation.test_images)
    )
    assert not train & held_out
    assert train | held_out == {image.tobytes() for image in data.train_images}


def test_dataset_repr_shows_shapes_instead_of_arrays():
    data = Dataset("digits", IMAGES, LABELS, IMAGES[:2], LABELS[:2])
    assert repr(data) == "Dataset('digits', train=(12, 28, 28), test=(2, 28, 28), classes=10)"


def test_real_mnist_equals_torchvisions(real_data):
    from torchvision.datasets import MNIST

    reference = MNIST(real_data("MNIST").parent, train=False)
    data = load_data("mnist")
    assert (data.test_images == reference.data.numpy()).all()
    assert (data.test_labels == reference.targets.numpy()).all()
