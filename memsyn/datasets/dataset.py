"""A labelled data set, split for training and testing."""

from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from memsyn.core.cache import compute_fingerprint
from memsyn.core.coercion import to_array, to_builtin
from memsyn.errors import DataError


@dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """A labelled data set, split for training and testing.

    The arguments become read-only attributes. Arrays, tensors and pandas objects are converted to
    NumPy arrays, without scaling; `dataset_from_arrays` also scales samples and numbers labels.

    Args:
        name: The name in results and reports.
        train_images: Training samples. The built-in networks take uint8 images, (samples, height,
            width), or uint32 event recordings, (samples, polarity, height, width), with one bit per
            time bin. `ModelExperiment` takes any shape and dtype that its model accepts.
        train_labels: Integer class indices from 0, (samples,). They are stored as int64.
        test_images: Test samples, in the format of `train_images`.
        test_labels: Class indices of the test samples, (samples,).
        class_names: One name per class, for figures.
        note: A caveat that is shown with every result from this data.

    Raises:
        DataError: Labels are not non-negative integers, one per sample, or `class_names` is not a
            sequence with a name for each class.
    """

    name: str
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    class_names: tuple[str, ...]
    note: str

    def __init__(
        self,
        name: str,
        train_images: ArrayLike,
        train_labels: ArrayLike,
        test_images: ArrayLike,
        test_labels: ArrayLike,
        class_names: ArrayLike | None = (),
        note: str = "",
    ) -> None:
        fields = vars(self)  # the class is frozen
        for split, *arrays in (("train", train_images, train_labels), ("test", test_images, test_labels)):
            inputs, labels = map(to_array, arrays)
            if labels.ndim != 1 or labels.dtype.kind not in "iu" or not labels.size or labels.min() < 0:
                raise DataError(f"{split} labels of {name} must be whole numbers from 0, one per sample")
            if inputs.shape[:1] != labels.shape:
                raise DataError(
                    f"{name} has {split} inputs of shape {inputs.shape}, but {len(labels)} labels"
                )
            fields |= {f"{split}_images": inputs, f"{split}_labels": labels.astype(np.int64, copy=False)}
        names = to_builtin(class_names)
        if isinstance(names, str | Set) or not isinstance(names, Collection | None):
            raise DataError(f"class_names of {name} must be a sequence of names, not {names!r:.60}")
        if names and len(names) < self.classes:
            raise DataError(f"class_names of {name} has {len(names)} names for {self.classes} classes")
        fields.update(name=name, class_names=tuple(map(str, names or ())), note=note)

    def __repr__(self) -> str:
        shapes = f"train={self.train_images.shape}, test={self.test_images.shape}"
        return f"Dataset({self.name!r}, {shapes}, classes={self.classes})"

    @property
    def inputs(self) -> int:
        """The number of values per sample."""
        return self.train_images[0].size

    @property
    def classes(self) -> int:
        """The number of classes: the highest label plus one."""
        return int(max(self.train_labels.max(), self.test_labels.max())) + 1

    @property
    def fingerprint(self) -> str:
        """A hash of the four arrays. It is recomputed on every access, because they are mutable."""
        return compute_fingerprint(self.train_images, self.train_labels, self.test_images, self.test_labels)

    def held_out(self) -> Self:
        """Split off validation data, to tune settings without the test set.

        Returns:
            A data set whose test split is a fixed, random sixth of this training split, and whose
            training split is the rest.
        """
        # Not every sixth: MNIST's training images at odd indices are easier than those at even ones.
        is_held_out = np.random.default_rng(0).permutation(len(self.train_labels)) % 6 == 5
        return replace(
            self,
            name=f"{self.name} (held-out training images)",
            train_images=self.train_images[~is_held_out],
            train_labels=self.train_labels[~is_held_out],
            test_images=self.train_images[is_held_out],
            test_labels=self.train_labels[is_held_out],
        )
