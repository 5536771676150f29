import numpy as np
import pytest
from PIL import Image

from memsyn import load_data
from memsyn.datasets.arrays import dataset_from_arrays
from memsyn.datasets.directories import MSTAR_CLASSES, MSTAR_CROP, load_image_folder
from memsyn.datasets.events import read_events
from memsyn.datasets.images import read_image
from memsyn.errors import DataError

GREY = np.random.default_rng(0).integers(0, 256, (12, 10), dtype=np.uint8)


def encode_event(x, y, polarity, microseconds):
    return bytes([x, y]) + (polarity << 23 | microseconds).to_bytes(3, "big")


def encode_phoenix(magnitudes):
    rows, columns = magnitudes.shape
    header = (
        "\n[PhoenixHeaderVer01.04]\nPhoenixHeaderLength= 00200\nnative_header_length= 0\n"
        f"NumberOfColumns= {columns}\nNumberOfRows= {rows}\n[EndofPhoenixHeader]\n"
    )
    return (
        header.ljust(200).encode() + np.stack([magnitudes, np.ones_like(magnitudes)]).astype(">f4").tobytes()
    )


def create_class_directories(root, splits, classes, write_sample):
    for split in splits:
        for label in classes:
            (root / split / label).mkdir(parents=True)
            write_sample(root / split / label, label)


@pytest.fixture
def image_directory(tmp_path):
    create_class_directories(
        tmp_path,
        ["Train", "test"],
        ["10", "9"],
        lambda directory, _: Image.fromarray(GREY).save(directory / "a.png"),
    )
    (tmp_path / "Train" / "9" / ".DS_Store").write_text("x")
    (tmp_path / "Train" / "9" / "Thumbs.db").write_text("x")
    return tmp_path


def test_events_are_indexed_by_pixel_polarity_and_time_bin(tmp_path):
    events = [
        (3, 5, 1, 0),
        (3, 5, 1, 10),
        (3, 5, 1, 150_000),
        (33, 0, 0, 310_000),
        (0, 240, 0, 0),
        (1, 1, 0, 2000),
    ]
    (tmp_path / "a.bin").write_bytes(b"".join(encode_event(*fields) for fields in events))
    spikes = read_events(tmp_path / "a.bin")
    assert (spikes[1, 5, 3], spikes[0, 0, 33], spikes[0, 1, 1]) == (1 | 1 << 16, 1 << 31, 2)
    assert np.count_nonzero(spikes) == 3


@pytest.mark.parametrize("content", [b"", encode_event(1, 1, 0, 0)[:4], encode_event(34, 0, 0, 0)])
def test_the_error_names_a_damaged_event_file(tmp_path, content):
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.bin"):
        read_events(tmp_path / "a.bin")


def test_an_n_mnist_subset_has_a_note(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMSYN_DATA", str(tmp_path))
    create_class_directories(
        tmp_path / "NMNIST",
        ["Train", "Test"],
        "0123456789",
        lambda directory, label: (directory / "1.bin").write_bytes(encode_event(int(label), 0, 0, 0)),
    )
    data = load_data("n-mnist")
    assert data.train_images.dtype == np.uint32 and "subset" in data.note
    assert (data.train_images[:, 0, 0].argmax(axis=1) == data.train_labels).all()


def test_mstar_images_of_any_size_are_cropped_at_the_centre(tmp_path, monkeypatch):
    def write_sample(directory, label):
        side = 128 + 10 * MSTAR_CLASSES.index(label)
        magnitudes = np.full((side, side + 2), 0.01)
        magnitudes[side // 2, side // 2 + 1] = 1
        (directory / "SN_1").mkdir()
        (directory / "SN_1" / "HB1.015").write_bytes(encode_phoenix(magnitudes))

    monkeypatch.setenv("MEMSYN_DATA", str(tmp_path))
    create_class_directories(tmp_path / "MSTAR", ["train", "test"], MSTAR_CLASSES, write_sample)
    data = load_data("mstar")
    assert (data.test_images[:, MSTAR_CROP // 2, MSTAR_CROP // 2] == 255).all()
    assert (data.test_images == data.test_images[0]).all()
    image_path = next(tmp_path.rglob("HB1.015"))
    image_path.write_bytes(image_path.read_bytes()[:-9])
    with pytest.raises(DataError, match="truncated"):
        load_data("mstar")


def test_a_real_phoenix_image_correlates_with_its_jpeg(real_data):
    root = real_data("MSTAR")
    native, jpeg = read_image(root / "phoenix/T72_HB03787.015"), read_image(root / "train/T72/hb03787.jpeg")
    assert np.corrcoef(native.ravel(), jpeg.ravel())[0, 1] > 0.95
    assert native.mean() == pytest.approx(jpeg.mean(), rel=0.05)


def test_an_image_directory_loads_with_classes_in_numeric_order(image_directory):
    data = load_data(str(image_directory))
    assert data.class_names == ("9", "10")
    assert (data.train_images == GREY).all() and data.test_labels.tolist() == [0, 1]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "16 bits"])
def test_every_image_mode_gives_the_same_grey_levels(tmp_path, mode):
    image = (
        Image.fromarray(GREY.astype(np.uint16) * 257)
        if mode == "16 bits"
        else Image.fromarray(GREY).convert(mode)
    )
    image.save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == GREY).all()


def test_image_directory_errors_name_the_path(image_directory):
    extra_path = image_directory / "test" / "9" / "b.png"
    Image.fromarray(GREY[1:-1]).save(extra_path)
    with pytest.raises(DataError, match=r"b\.png has shape"):
        load_data(image_directory)
    assert (load_image_folder(image_directory, crop=8).test_images == GREY[2:10, 1:9]).all()
    extra_path.write_bytes(extra_path.read_bytes()[:80])
    with pytest.raises(DataError, match=r"b\.png is damaged"):
        load_data(image_directory)
    (image_directory / "test" / "cats").mkdir()
    with pytest.raises(DataError, match="no directory cats"):
        load_data(image_directory)


@pytest.mark.parametrize(
    "convert",
    [lambda x: x, lambda x: x / 255, lambda x: x.tolist(), lambda x: x[:, None], lambda x: x[..., None]],
)
def test_arrays_in_common_forms_give_the_same_data(convert):
    images = GREY.reshape(4, 5, 6)
    data = dataset_from_arrays(convert(images), ["b", "a", "b", "c"], convert(images[:1]), ["c"])
    assert (data.train_images == images).all() and data.train_images.shape == images.shape
    assert (data.train_labels.tolist(), data.test_labels.tolist()) == ([1, 0, 1, 2], [2])


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ([[0.5], [2.0]], [0, 1], "scale it"),
        ([[0.5], [np.nan]], [0, 1], "scale it"),
        ([[0], [1]], [0, 1], "only 0 and 1"),
        ([[0.5], [0.5, 1]], [0, 1], "differ in shape"),
        ([[0.5], [1]], [0], "one label for each"),
        ([[0.5], [1]], [0, 0.5], "whole numbers"),
        ([[0.5], [1]], [1, 1], "two classes"),
        ([[0.5], [1]], [1, 2], "class 0"),
    ],
)
def test_invalid_arrays_are_rejected(images, labels, message):
    with pytest.raises(DataError, match=message):
        dataset_from_arrays(images, labels, [[0.5]], [0])


def test_npz_files_load_without_pickle(tmp_path):
    path = tmp_path / "mine.npz"
    arrays = {"x_train": GREY, "y_train": np.arange(12) % 2, "x_test": GREY[:2], "y_test": [1, 0]}
    np.savez(path, **arrays)
    assert (load_data(str(path)).train_images[:, 0] == GREY).all()
    np.savez(path, **arrays | {"y_test": np.array([{}, {}])})
    with pytest.raises(DataError, match="pickle"):
        load_data(path)
    with pytest.raises(DataError, match="No such file"):
        load_data(tmp_path / "absent.npz")
