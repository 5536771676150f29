"""Training images for the filters: warped real images, and synthetic classes spliced from them."""

from typing import NamedTuple

import numpy as np

from memsyn.kernels.jit import compiled, subroutine

_ELASTIC_KNOTS = 4


class ClassTable(NamedTuple):
    """One row per class: two halves, each a real class under one of the square's eight symmetries."""

    sources: np.ndarray  # (classes, 2), index into the classes that have images
    symmetries: np.ndarray  # (classes, 2)
    cuts: np.ndarray  # 0: whole image from the first source; 1: top and bottom; 2: left and right
    is_overlay: np.ndarray  # the second half is drawn over the whole first image, not instead of its half

    def append_sources(self, sources: np.ndarray) -> ClassTable:
        """Return this table with one more class per entry of `sources`: that source's images, unchanged."""
        zeros = np.zeros(len(sources), int)
        rows = np.column_stack([sources, sources]), np.column_stack([zeros, zeros]), zeros, zeros > 0
        return ClassTable(*map(np.concatenate, zip(self, rows, strict=True)))


def compute_ink_moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre of mass of `image`, in pixels, and the Cholesky factor of its covariance."""
    coordinates = np.indices(image.shape).reshape(2, -1)
    weights = image.ravel() + 1e-6  # a blank image has the moments of a uniform one
    covariance = np.cov(coordinates, aweights=weights, bias=True)
    return np.average(coordinates, axis=1, weights=weights), np.linalg.cholesky(covariance)


def index_symmetries(reference: np.ndarray) -> np.ndarray:
    """Return flat pixel indices, (8, size, size), of the identity and the other flips and 90° rotations.

    Each is stretched and sheared to preserve the moments of the image `reference`, so that a rotated digit is
    as tall and as slanted as a real one. A uniform `reference` gives the exact symmetries of the square.
    """
    centre, shape_matrix = compute_ink_moments(reference)
    whitened = np.linalg.solve(shape_matrix, np.indices(reference.shape).reshape(2, -1) - centre[:, None])
    rotations = [np.linalg.matrix_power([[0, 1], [-1, 0]], count) for count in range(4)]
    transforms = np.stack([*rotations, *(rotation * [1, -1] for rotation in rotations)])
    sources = np.rint(shape_matrix @ transforms @ whitened + centre[:, None]).astype(int)
    indices = np.ravel_multi_index((sources[:, 0], sources[:, 1]), reference.shape, "clip")
    return indices.astype(np.uint32).reshape(-1, *reference.shape)


def compute_similarities(images: np.ndarray, class_means: np.ndarray) -> np.ndarray:
    """Return the largest cosine similarity of each of `images` to one of `class_means`."""
    first, second = (array.reshape(len(array), class_means[0].size) for array in (images, class_means))
    norms = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return (first @ second.T / np.maximum(norms, 1e-12)).max(axis=1)


def synthesize_classes(
    class_means: np.ndarray,
    views: np.ndarray,
    splice_count: int,
    overlay_count: int,
    max_similarity: float,
    rng: np.random.Generator,
) -> ClassTable:
    """Return the real classes, then their symmetries, then random splices and overlays.

    A synthetic class is dropped if its mean's cosine similarity to a real one exceeds `max_similarity`.
    """
    real_count = len(class_means)
    unspliced = [(source, source, view, view, 0) for view in range(8) for source in range(real_count)]
    pair_count = splice_count + overlay_count
    sources = rng.integers(real_count, size=(pair_count, 2))
    symmetries = rng.integers(8, size=(pair_count, 2))
    table = np.vstack([unspliced, np.column_stack([sources, symmetries, rng.integers(1, 3, pair_count)])])
    is_overlay = np.arange(len(table)) >= len(table) - overlay_count
    transformed = class_means.reshape(real_count, -1)[:, views]
    half = np.arange(class_means.shape[-1]) >= class_means.shape[-1] // 2
    cut_masks = np.stack([np.zeros((len(half),) * 2, bool), *np.broadcast_arrays(half[:, None], half)])
    first, second = transformed[table[:, 0], table[:, 2]], transformed[table[:, 1], table[:, 3]]
    second = np.maximum(second, first * is_overlay[:, None, None])
    means = np.where(cut_masks[table[:, 4]], second, first)
    is_kept = compute_similarities(means, class_means) <= max_similarity
    is_kept[:real_count] = True
    return ClassTable(
        table[is_kept, 0:2].copy(), table[is_kept, 2:4].copy(), table[is_kept, 4].copy(), is_overlay[is_kept]
    )


@compiled(fastmath=True)
def draw_batch(
    images: np.ndarray,
    class_starts: np.ndarray,
    class_table: ClassTable,
    classes: np.ndarray,
    strength: float,
    views: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return one warped image in [0, 1] per entry of `classes`. `images` are uint8, sorted by class.

    `views` is a result of `index_symmetries`.
    """
    size = images.shape[1]
    flat = images.reshape(len(images), -1)
    out = np.empty((len(classes), 1, size, size), np.float32)
    canvas = np.zeros((size + 3, size + 3), np.float32)
    for n, class_index in enumerate(classes):
        for half in range(2 if class_table.cuts[class_index] else 1):
            source = class_table.sources[class_index, half]
            start, stop = class_starts[source], class_starts[source + 1]
            image = flat[start + int(rng.random() * (stop - start))]
            view = views[class_table.symmetries[class_index, half]]
            retained = np.float32(half == 1 and class_table.is_overlay[class_index])
            for y in range(size // 2 if half and class_table.cuts[class_index] == 1 else 0, size):
                for x in range(size // 2 if half and class_table.cuts[class_index] == 2 else 0, size):
                    pixel = image[view[y, x]] * np.float32(1 / 255)
                    canvas[y + 1, x + 1] = max(pixel, retained * canvas[y + 1, x + 1])
        _warp_image(canvas, out[n, 0], strength, rng)
    return out


@subroutine(fastmath=True)
def _warp_image(canvas: np.ndarray, out: np.ndarray, strength: float, rng: np.random.Generator) -> None:
    """Rotate, scale, shear and distort. `canvas` has a border of zeros for out-of-range coordinates."""
    size = len(out)
    angle, shear = strength * rng.uniform(-0.2, 0.2), strength * rng.uniform(-0.2, 0.2)
    x_scale, y_scale = 1 + strength * rng.uniform(-0.15, 0.15), 1 + strength * rng.uniform(-0.1, 0.1)
    cos, sin = np.cos(angle), np.sin(angle)
    centre, spacing = (size - 1) / 2, (size - 1) / (_ELASTIC_KNOTS - 1)
    # The map is affine plus an elastic distortion, interpolated from a coarse grid of knots.
    knots = np.empty((2, _ELASTIC_KNOTS, _ELASTIC_KNOTS), np.float32)
    for i in range(_ELASTIC_KNOTS):
        for j in range(_ELASTIC_KNOTS):
            dy, dx = i * spacing - centre, j * spacing - centre
            y_knot = 1 + centre + y_scale * (sin * dx + cos * dy)
            x_knot = 1 + centre + x_scale * (cos * dx + (shear - sin) * dy)
            knots[0, i, j] = y_knot + strength * rng.standard_normal()
            knots[1, i, j] = x_knot + strength * rng.standard_normal()
    lines = np.empty((2, _ELASTIC_KNOTS, size), np.float32)
    for x in range(size):
        j = min(int(x / spacing), _ELASTIC_KNOTS - 2)
        for axis in range(2):
            for i in range(_ELASTIC_KNOTS):
                slope = knots[axis, i, j + 1] - knots[axis, i, j]
                lines[axis, i, x] = knots[axis, i, j] + (x / spacing - j) * slope
    zero, edge = np.float32(0), np.float32(size + 1)
    for y in range(size):
        i = min(int(y / spacing), _ELASTIC_KNOTS - 2)
        fraction = np.float32(y / spacing - i)
        for x in range(size):
            row = min(max(lines[0, i, x] + fraction * (lines[0, i + 1, x] - lines[0, i, x]), zero), edge)
            column = min(max(lines[1, i, x] + fraction * (lines[1, i + 1, x] - lines[1, i, x]), zero), edge)
            top, left = np.uint32(row), np.uint32(column)
            right, bottom = np.uint32(left + 1), np.uint32(top + 1)
            x_fraction, y_fraction = column - np.float32(left), row - np.float32(top)
            upper = canvas[top, left] + x_fraction * (canvas[top, right] - canvas[top, left])
            lower = canvas[bottom, left] + x_fraction * (canvas[bottom, right] - canvas[bottom, left])
            out[y, x] = upper + y_fraction * (lower - upper)
