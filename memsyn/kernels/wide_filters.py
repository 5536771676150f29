"""Filters nearly as wide as the image, on the faster of the sparse and spectral CPU kernels."""

import numpy as np

from memsyn.kernels import sparse, spectral
from memsyn.kernels.pooling import LANES

# Relative to one block of filters in the spectral kernel: the cost of that block in the sparse kernel when
# no pixel is zero, and the cost of transforming the image.
_DENSE_COST, _TRANSFORM_COST = 10, 2


def supports_shape(images: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    """Return whether `images` has few channels and `kernel` is wide, so that little work is wasted."""
    _, channels, _, width = images
    columns = width - kernel[1] + 1
    strips = -(-columns // sparse.POSITIONS)
    return channels <= 4 and width * strips * sparse.POSITIONS <= 2 * kernel[1] * columns


class WideFilters:
    """Filters are (count, channels, height, width), and images (batch, channels, height, width)."""

    def __init__(self, filters: np.ndarray) -> None:
        self._filters = filters
        self._tables: dict[object, np.ndarray] = {}

    def compute_maps(self, images: np.ndarray) -> np.ndarray:
        """Return the feature maps, (batch, count, rows, columns)."""
        return self._convolve_sparse(images, False, False)[0]

    def compute_maxima(self, images: np.ndarray, finds_indices: bool = False) -> np.ndarray:
        """Return (1 or 2, batch, count): each maximum response, then its flat index in the feature map."""
        count, shape, kernel = len(self._filters), images.shape[1:], self._filters.shape[2:]
        saving = _DENSE_COST * np.count_nonzero(images[:16]) / images[:16].size - 1
        if not (spectral.supports_shape(shape, kernel) and saving * -(-count // LANES) > _TRANSFORM_COST):
            return self._convolve_sparse(images, True, finds_indices)[1][:, :, :count]
        if shape not in self._tables:
            self._tables[shape] = spectral.build_filter_table(self._filters, shape)
        return spectral.compute_maxima(images, self._tables[shape], kernel, finds_indices)[:, :, :count]

    def _convolve_sparse(
        self, images: np.ndarray, pooled: bool, finds_indices: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        width = images.shape[3]
        if width not in self._tables:
            self._tables[width] = sparse.build_convolution_table(self._filters, width)
        return sparse.convolve_images(
            images, self._tables[width], len(self._filters), self._filters.shape[3], pooled, finds_indices
        )
