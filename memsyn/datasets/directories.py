"""Data sets stored as `train/<class>/<file>` and `test/<class>/<file>`: N-MNIST, MSTAR and users' images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from memsyn.core.files import get_data_directory
from memsyn.datasets.dataset import Dataset
from memsyn.datasets.events import read_events
from memsyn.datasets.images import read_cropped_image, read_image
from memsyn.datasets.mnist import DataUnavailableError
from memsyn.errors import DataError

MAX_BYTES = 8 << 30
MSTAR_CLASSES = ("2S1", "BMP2", "BTR70", "T62", "T72", "ZSU_23_4")
MSTAR_CROP = 48
_N_MNIST_SPLIT_SIZES = (60_000, 10_000)
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}

SampleReader = Callable[[Path], np.ndarray]


def load_n_mnist() -> Dataset:
    """Load N-MNIST from $MEMSYN_DATA/NMNIST, with a note if it is a subset."""
    data = _load_splits("n-mnist", _find_dataset("n-mnist", "NMNIST"), read_events, tuple("0123456789"))
    train_count, test_count = len(data.train_labels), len(data.test_labels)
    note = f"a subset of N-MNIST: {train_count:,} training and {test_count:,} test recordings"
    return data if (train_count, test_count) == _N_MNIST_SPLIT_SIZES else replace(data, note=note)


def load_mstar() -> Dataset:
    """Load MSTAR from $MEMSYN_DATA/MSTAR. Images are cropped, not resized: their size leaks the class."""
    root, read = _find_dataset("mstar", "MSTAR"), partial(read_cropped_image, side=MSTAR_CROP)
    note = f"the SEMINAR paper names no classes; ours are a guess: {', '.join(MSTAR_CLASSES)}"
    return replace(_load_splits("mstar", root, read, MSTAR_CLASSES), note=note)


def load_image_folder(directory: str | Path, crop: int | None = None) -> Dataset:
    """Load images from `train/<class>/` and `test/<class>/` subdirectories, as greyscale.

    Args:
        directory: The directory that contains `train` and `test`.
        crop: Side length in pixels of a central crop. With None, all images must have the same size.

    Returns:
        A data set with uint8 images, (samples, height, width). Classes are sorted by directory name,
        numerically if all names are numbers, and the training split is in a fixed shuffled order.

    Raises:
        DataError: A directory is missing or empty, an image is damaged, differs in size or is smaller
            than `crop`, `crop` is below 1, or the images exceed 8 GiB.
    """
    directory = Path(directory).expanduser()
    if crop is not None and crop < 1:
        raise DataError(f"crop must be a side length of 1 pixel or more, not {crop}")
    read = partial(read_cropped_image, side=crop) if crop else read_image
    return _load_splits(directory.resolve().name, directory, read, None)


def _find_dataset(name: str, directory: str) -> Path:
    path = get_data_directory() / directory
    if not path.is_dir():
        raise DataUnavailableError(
            f"{name} is not in {path}; point MEMSYN_DATA at a directory that has {directory}/train/<class> "
            f"and {directory}/test/<class>"
        )
    return path


def _load_splits(name: str, root: Path, read: SampleReader, classes: Sequence[str] | None) -> Dataset:
    try:
        train, test = (_find_subdirectory(root, split) for split in ("train", "test"))
        if classes is None:
            classes = _list_class_names(train, test)
        splits = [[_list_files(_find_subdirectory(split, c)) for c in classes] for split in (train, test)]
        samples = _read_samples([path for split in splits for paths in split for path in paths], read)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or root}: {error.strerror}") from None
    file_counts = [list(map(len, split)) for split in splits]
    train_labels, test_labels = (np.repeat(np.arange(len(classes)), counts) for counts in file_counts)
    # A fixed shuffle, so that a prefix of the training set contains every class.
    order = np.random.default_rng(0).permutation(len(train_labels))
    test_samples = samples[len(order) :].copy()
    return Dataset(name, samples[order], train_labels[order], test_samples, test_labels, classes)


def _list_entries(directory: Path) -> list[Path]:
    visible = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.name.lower() not in _SYSTEM_FILES)


def _find_subdirectory(directory: Path, name: str) -> Path:
    subdirectories = filter(Path.is_dir, _list_entries(directory))
    matches = [path for path in subdirectories if path.name.lower() == name.lower()]
    if not matches:
        raise DataError(f"{directory} has no directory {name}; expected train/<class>/ and test/<class>/")
    return directory / name if directory / name in matches else matches[0]


def _list_class_names(train: Path, test: Path) -> list[str]:
    names = [path.name for path in _list_entries(train) if path.is_dir()]
    if len(names) < 2:
        raise DataError(f"{train} needs one directory per class, and at least two classes")
    for path in _list_entries(test):
        if path.is_dir():
            _find_subdirectory(train, path.name)
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def _list_files(directory: Path, depth: int = 3) -> list[Path]:
    """List files to `depth` levels down, since MSTAR has one subdirectory per serial number."""
    files = []
    for path in _list_entries(directory):
        files += _list_files(path, depth - 1) if depth and path.is_dir() else [path]
    if not files:
        raise DataError(f"{directory} is empty")
    return files


def _read_samples(paths: list[Path], read: SampleReader) -> np.ndarray:
    first = read(paths[0])
    if first.nbytes * len(paths) > MAX_BYTES:
        raise DataError(
            f"{len(paths):,} files like {paths[0]} are over the limit of 8 GiB; crop or shrink them"
        )
    samples = np.empty((len(paths), *first.shape), first.dtype)
    for index, path in enumerate(paths):
        sample = read(path)
        if sample.shape != first.shape:
            raise DataError(
                f"{path} has shape {sample.shape}, but {paths[0]} has {first.shape}; use one image size, "
                "or pass crop to load_image_folder"
            )
        samples[index] = sample
    return samples
