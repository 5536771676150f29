"""Synthetic classes of random pen strokes, which take only their position and size from the real images."""

import numpy as np

from memsyn.networks.hybrid.augment import compute_ink_moments

IMAGES_PER_CLASS = 48
_SEGMENT_COUNT = 64
_KNOT_COUNTS = (4, 9)
_KNOT_JITTER = 0.07  # between the images of a class, for knots in [-1, 1]
_CLOSED_FRACTION = 0.35
_PEN_RADIUS = 0.8  # pixels, the standard deviation of a Gaussian
_PEN_GAINS, _INK_THRESHOLD = (1.2, 3.5), 0.25  # together they vary the width of a stroke


def draw_stroke_classes(mean_image: np.ndarray, class_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return uint8 images, (class_count, IMAGES_PER_CLASS, size, size), with the moments of `mean_image`."""
    centre, shape_matrix = compute_ink_moments(mean_image)
    pixels = np.arange(len(mean_image), dtype=np.float32)
    images = np.empty((class_count, IMAGES_PER_CLASS, *mean_image.shape), np.uint8)
    for class_images in images:
        curves = _sample_curves(rng)
        points, lengths = _split_into_segments(curves)
        covariance = np.einsum("is,isj,isk->jk", lengths, points, points) / lengths.sum()
        transform = shape_matrix @ np.linalg.inv(np.linalg.cholesky(covariance))
        points, lengths = _split_into_segments(curves @ transform.T)
        distances = ((points + centre).astype(np.float32)[..., None] - pixels) / np.float32(_PEN_RADIUS)
        # The limit avoids subnormal numbers, which are slow.
        rows, columns = np.moveaxis(np.exp(-np.minimum(distances**2 / 2, 20)), 2, 0)
        ink = (rows * lengths[..., None].astype(np.float32)).mT @ columns / (_PEN_RADIUS * np.sqrt(2 * np.pi))
        gains = rng.uniform(*_PEN_GAINS, (IMAGES_PER_CLASS, 1, 1))
        class_images[:] = 255 * np.clip(gains * ink - _INK_THRESHOLD, 0, 1)
    return images


def _sample_curves(rng: np.random.Generator) -> np.ndarray:
    """Return the points, (images, segments + 1, 2), of splines through one class's jittered knots."""
    from scipy.interpolate import CubicSpline

    knots = rng.uniform(-1, 1, (rng.integers(*_KNOT_COUNTS), 2))
    knots = knots + _KNOT_JITTER * rng.standard_normal((IMAGES_PER_CLASS, *knots.shape))
    if is_closed := rng.random() < _CLOSED_FRACTION:
        knots[:, -1] = knots[:, 0]
    # The centripetal parametrisation avoids cusps between close knots.
    steps = np.linalg.norm(np.diff(knots.mean(axis=0), axis=0), axis=1) ** 0.5
    positions = np.cumulative_sum(steps, include_initial=True)
    spline = CubicSpline(positions, knots, axis=1, bc_type="periodic" if is_closed else "natural")
    return spline(np.linspace(0, positions[-1], _SEGMENT_COUNT + 1))


def _split_into_segments(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each segment's midpoint, relative to its curve's centre of mass, and its length."""
    lengths = np.linalg.norm(np.diff(curves, axis=1), axis=2)
    midpoints = (curves[:, 1:] + curves[:, :-1]) / 2
    centres = np.einsum("is,isj->ij", lengths, midpoints) / lengths.sum(axis=1, keepdims=True)
    return midpoints - centres[:, None], lengths
