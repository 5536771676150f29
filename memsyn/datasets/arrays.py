"""Data sets from users' arrays, in memory or in an .npz file."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from memsyn.core.coercion import to_array
from memsyn.core.npz import read_npz
from memsyn.datasets.dataset import Dataset
from memsyn.errors import DataError

_KEYS = ("train_images", "train_labels", "test_images", "test_labels")
_KERAS_KEYS = ("x_train", "y_train", "x_test", "y_test")


def dataset_from_arrays(
    train_images: ArrayLike,
    train_labels: ArrayLike,
    test_images: ArrayLike,
    test_labels: ArrayLike,
    name: str = "arrays",
) -> Dataset:
    """Build a data set for the built-in networks from arrays, tensors, pandas objects or lists.

    Args:
        train_images: Greyscale images, (samples, height, width), with an optional channel axis of
            length 1; or features, (samples, features). Integers range from 0 to 255, and floats and
            booleans from 0 to 1.
        train_labels: Whole numbers or strings, (samples,). In sorted order they become classes 0, 1, ...
        test_images: Test samples of the same shape per sample.
        test_labels: Labels of the test samples; each must occur in `train_labels`.
        name: The name in results and reports.

    Returns:
        A data set with uint8 samples, (samples, height, width); features have height 1.

    Raises:
        DataError: A shape, value range or label is invalid, or there are fewer than two classes.
    """
    train, test = _scale_samples(train_images, "train_images"), _scale_samples(test_images, "test_images")
    if train.shape[1:] != test.shape[1:]:
        raise DataError(f"training samples have shape {train.shape[1:]}, but test samples {test.shape[1:]}")
    train_labels = _validate_labels(train_labels, len(train), "train_labels")
    test_labels = _validate_labels(test_labels, len(test), "test_labels")
    classes, train_indices = np.unique(train_labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError("train_labels must hold at least two classes")
    class_indices = {label: index for index, label in enumerate(classes.tolist())}
    if unknown_labels := set(test_labels.tolist()) - set(class_indices):
        raise DataError(f"test_labels has class {min(unknown_labels)!r}, which train_labels lacks")
    test_indices = np.array([class_indices[label] for label in test_labels.tolist()], np.int64)
    return Dataset(name, train, train_indices.astype(np.int64), test, test_indices, tuple(map(str, classes)))


def load_npz(path: Path) -> Dataset:
    """Load an .npz file whose keys are `dataset_from_arrays`'s parameter names, or Keras's."""
    stored = read_npz(path, only=_KEYS + _KERAS_KEYS)
    keys = _KERAS_KEYS if _KERAS_KEYS[0] in stored else _KEYS
    try:
        if missing := [key for key in keys if key not in stored]:
            raise DataError(f"it has no {missing[0]}; it needs {', '.join(keys)}")
        train_images, train_labels, test_images, test_labels = (stored[key] for key in keys)
        return dataset_from_arrays(train_images, train_labels, test_images, test_labels, path.stem)
    except DataError as error:
        raise DataError(f"cannot use {path}: {error}") from None


def _to_rectangular_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return to_array(values)
    except ValueError:
        raise DataError(f"the entries of {name} differ in shape") from None


def _scale_samples(values: ArrayLike, name: str) -> np.ndarray:
    samples = _to_rectangular_array(values, name)
    if samples.ndim == 4 and 1 in (samples.shape[1], samples.shape[3]):
        samples = samples.squeeze(1 if samples.shape[1] == 1 else 3)
    if samples.ndim not in (2, 3) or not samples.size or samples.dtype.kind not in "buif":
        raise DataError(
            f"{name} must be numbers of shape (samples, height, width) or (samples, features), "
            f"not {samples.dtype} of shape {samples.shape}"
        )
    max_value = 255 if samples.dtype.kind in "ui" else 1
    if not 0 <= samples.min() <= samples.max() <= max_value:
        raise DataError(
            f"{name} runs from {samples.min():g} to {samples.max():g}; scale it to fractions from 0 to 1"
        )
    if max_value == 255 and samples.max() == 1:
        raise DataError(f"{name} holds only 0 and 1 on a scale to 255; make it bool or float if 1 means full")
    scaled = samples if max_value == 255 else np.rint(samples * np.float32(255))
    return scaled.astype(np.uint8).reshape(len(samples), -1, samples.shape[-1])


def _validate_labels(values: ArrayLike, count: int, name: str) -> np.ndarray:
    labels = _to_rectangular_array(values, name)
    if labels.shape not in ((count,), (count, 1)):
        raise DataError(f"{name} needs one label for each of {count} samples, but has shape {labels.shape}")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.rint(labels))).all():
        raise DataError(f"{name} must be whole numbers or names")
    return labels.ravel().astype(np.int64 if labels.dtype.kind in "buif" else str)
