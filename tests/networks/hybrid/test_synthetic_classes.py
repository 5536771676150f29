"""The synthetic classes have the position and size of the real ones, and are distinct from each other."""

import numpy as np
import pytest

from memsyn import load_data
from memsyn.networks.hybrid.augment import compute_ink_moments, index_symmetries
from memsyn.networks.hybrid.filters import BatchSampler, FilterTraining
from memsyn.networks.hybrid.strokes import draw_stroke_classes

DATA = load_data("mnist-sample")
MEAN_IMAGE = DATA.train_images.mean(axis=0)


def assert_same_moments(image, expected):
    for actual, moment in zip(compute_ink_moments(image), compute_ink_moments(expected), strict=True):
        np.testing.assert_allclose(actual, moment, atol=0.3)


@pytest.mark.parametrize("size", [20, 27, 28])
def test_a_uniform_reference_gives_the_symmetries_of_the_square(size):
    rotations = [np.rot90(np.arange(size**2).reshape(size, size), count) for count in range(4)]
    expected = [*rotations, *map(np.fliplr, rotations)]
    np.testing.assert_array_equal(index_symmetries(np.ones((size, size))), expected)


def test_symmetries_keep_the_moments_of_their_reference():
    for view in index_symmetries(MEAN_IMAGE):
        assert_same_moments(MEAN_IMAGE.ravel()[view], MEAN_IMAGE)
    with pytest.raises(AssertionError):
        assert_same_moments(np.rot90(MEAN_IMAGE), MEAN_IMAGE)


def test_stroke_classes_have_the_real_moments_and_can_be_told_apart():
    strokes = draw_stroke_classes(MEAN_IMAGE, 10, np.random.default_rng(0))
    assert_same_moments(strokes.mean(axis=(0, 1)), MEAN_IMAGE)
    distances = np.square(strokes[:, :, None] - strokes.mean(axis=1)).sum(axis=(3, 4))
    assert (distances.argmin(axis=2) == np.arange(10)[:, None]).mean() > 0.9


def test_strokes_are_sampled_but_do_not_count_as_real_images():
    config = FilterTraining(strokes=20, likeness_limit=-1)
    sampler = BatchSampler(DATA.train_images, DATA.train_labels, np.random.default_rng(0), config)
    images, classes = sampler.draw(0, 50)
    assert classes.min() >= 10 and images.sum(axis=(1, 2, 3)).min() > 20
    assert np.array_equal(np.bincount(sampler.select_evenly(10**6)[1]), np.bincount(DATA.train_labels))
