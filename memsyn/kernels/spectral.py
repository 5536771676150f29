"""Pooled responses of filters nearly as large as the image, as products of spectra.

Each image is transformed once for all filters, and only the few positions of the map are transformed back.
Frequencies are half-integers, so that all come in conjugate pairs. Positions count from the map's centre,
so that those on either side of it share their cosine and sine terms. So do the frequencies ω and π − ω, but
for a sign that alternates with the position: their sum and difference are transformed back together.
"""

from functools import cache
from typing import Any

import numpy as np

from memsyn.kernels.jit import allocate_aligned, compiled, inlined
from memsyn.kernels.pooling import LANES, allocate_maxima, load, update_maxima
from memsyn.kernels.simd import concatenate, make_load_and_splat, multiply_add, store

_RADIUS = 4  # positions on each side of the centre; their accumulators all fit in registers
_SIDE = 2 * _RADIUS + 1
_EVEN, _ODD, _STRIP = (_RADIUS + 1) * LANES, _RADIUS * LANES, _SIDE * LANES
_load_even, _splat_even = make_load_and_splat(_EVEN)
_load_odd, _splat_odd = make_load_and_splat(_ODD)
_load_pair, _ = make_load_and_splat(2 * LANES)
_BLOCK_SIZE = 32  # images per block, so that their spectra stay in cache


def supports_shape(image: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    """Return whether `image` is (1, height, width) and gives a map of odd size, at most 9×9."""
    margins = (size - length for size, length in zip(image[1:], kernel, strict=True))
    return image[0] == 1 and all(margin in range(0, _SIDE, 2) for margin in margins)


def build_filter_table(filters: np.ndarray, image: tuple[int, ...]) -> np.ndarray:
    """Return conjugate spectra, (blocks, x frequency, y frequency, 4, LANES), of (filters, 1, k, k)."""
    (count, _, height, width), (_, rows, columns) = filters.shape, image
    spectra = _compute_spectra(filters, _build_basis(rows, height), _build_basis(columns, width))
    table = allocate_aligned(-(-count // LANES), *spectra.shape[1:], LANES)
    scale = np.float32(0.5 / (spectra.shape[1] * spectra.shape[2]))
    _interleave_filters(spectra.reshape(count, -1), table.reshape(len(table), -1, LANES), scale)
    return table


@compiled
def _interleave_filters(spectra: np.ndarray, table: np.ndarray, scale: float) -> None:
    for index in range(len(spectra)):
        for term in range(spectra.shape[1]):
            factor = -scale if term & 1 else scale
            table[index // LANES, term, index % LANES] = spectra[index, term] * factor


def compute_maxima(
    images: np.ndarray, table: np.ndarray, kernel: tuple[int, ...], finds_indices: bool = False
) -> np.ndarray:
    """Return (1 or 2, batch, blocks × LANES): each maximum response, then its flat index in the map."""
    _, _, rows, columns = images.shape
    bases = _build_basis(rows, rows), _build_basis(columns, columns)
    inverses = _build_inverse_basis(rows), _build_inverse_basis(columns)
    maxima = allocate_maxima(len(images), len(table), finds_indices)
    _fill_maxima(images, table, bases + inverses, (rows - kernel[0] + 1, columns - kernel[1] + 1), maxima)
    return maxima


def _list_frequencies(size: int) -> np.ndarray:
    count = 2 * -(-size // 4)
    return np.pi * (np.arange(count) + 0.5) / count


@cache
def _build_basis(size: int, length: int) -> np.ndarray:
    """Cosines, then sines, over `length` pixels about their centre: (2 × frequencies, length)."""
    angles = np.outer(_list_frequencies(size), np.arange(length) - (length - 1) / 2)
    return np.vstack([np.cos(angles), np.sin(angles)]).astype(np.float32)


@cache
def _build_inverse_basis(size: int) -> np.ndarray:
    """For each frequency below π/2, cosines at positions 0 to _RADIUS and sines from 1, in every lane."""
    angles = np.outer(np.split(_list_frequencies(size), 2)[0], np.arange(_RADIUS + 1))
    table = allocate_aligned(len(angles), _SIDE, LANES)
    table[:] = np.hstack([np.cos(angles), np.sin(angles[:, 1:])])[..., None]
    return table


@compiled
def _compute_spectra(images: np.ndarray, y_basis: np.ndarray, x_basis: np.ndarray) -> np.ndarray:
    """(images, x frequency, y frequency, 4): real and imaginary parts at +y, then at −y."""
    y_count, x_count = len(y_basis) // 2, len(x_basis) // 2
    out = np.empty((len(images), x_count, y_count, 4), np.float32)
    for n in range(len(images)):
        parts = x_basis @ (y_basis @ images[n, 0]).T
        for x in range(x_count):
            for y in range(y_count):
                cos_cos, sin_sin = parts[x, y], parts[x_count + x, y_count + y]
                sin_cos, cos_sin = parts[x_count + x, y], parts[x, y_count + y]
                out[n, x, y, 0], out[n, x, y, 1] = cos_cos - sin_sin, -sin_cos - cos_sin
                out[n, x, y, 2], out[n, x, y, 3] = cos_cos + sin_sin, cos_sin - sin_cos
    return out


@compiled
def _fill_maxima(
    images: np.ndarray,
    table: np.ndarray,
    bases: tuple[np.ndarray, ...],
    map_shape: tuple[int, int],
    maxima: np.ndarray,
) -> None:
    (y_basis, x_basis, y_inverse, x_inverse), (rows, columns) = bases, map_shape
    partial = np.empty((2 * len(x_inverse), 2, _SIDE, LANES), np.float32)
    products = np.empty((len(y_inverse), 4, 2, LANES), np.float32)
    terms = np.zeros((_SIDE + 1, _SIDE + 1, LANES), np.float32)
    strip = np.empty_like(terms)
    for first in range(0, len(images), _BLOCK_SIZE):
        spectra = _compute_spectra(images[first : first + _BLOCK_SIZE], y_basis, x_basis)
        for block in range(len(table)):
            for image in range(len(spectra)):
                _multiply_and_invert_y(spectra[image], table[block], y_inverse, products, partial)
                _invert_x(partial, x_inverse, terms)
                _unfold_terms(terms, rows // 2, columns // 2, strip)
                update_maxima(strip, rows, 0, columns, maxima, first + image, block)


@inlined
def _multiply_and_invert_y(
    image: np.ndarray, filters: np.ndarray, inverse: np.ndarray, products: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` per x frequency: its cosine's coefficients, even then odd in y, and then its sine's."""
    x_count, y_count, _ = image.shape
    for x in range(x_count):
        for y in range(y_count // 2):
            low = _multiply_spectra(image, filters, x, y)
            high = _multiply_spectra(image, filters, x, y_count - 1 - y)
            for term in range(4):
                store(products, (4 * y + term) * 2 * LANES, _apply_butterfly(low[term], high[term]))
        # Even and odd sums each get a pass, as AVX2 has too few registers for both.
        cos_even = sin_even = _splat_even(0)
        for y in range(y_count // 2):
            cosines = _load_even(inverse, y * _STRIP)
            cos_even = multiply_add(_load_pair(products, 8 * y * LANES), cosines, cos_even)
            sin_even = multiply_add(_load_pair(products, (8 * y + 2) * LANES), cosines, sin_even)
        store(out, 2 * x * _STRIP, cos_even)
        store(out, (2 * x + 1) * _STRIP, sin_even)
        cos_odd = sin_odd = _splat_odd(0)
        for y in range(y_count // 2):
            sines = _load_odd(inverse, y * _STRIP + _EVEN)
            cos_odd = multiply_add(_load_pair(products, (8 * y + 4) * LANES), sines, cos_odd)
            sin_odd = multiply_add(_load_pair(products, (8 * y + 6) * LANES), sines, sin_odd)
        store(out, 2 * x * _STRIP + _EVEN, cos_odd)
        store(out, (2 * x + 1) * _STRIP + _EVEN, sin_odd)


@inlined
def _multiply_spectra(image: np.ndarray, filters: np.ndarray, x: int, y: int) -> tuple[Any, Any, Any, Any]:
    """Return the coefficients of the cosine and sine in x at one frequency: even in y, then odd in y."""
    offset = (x * image.shape[1] + y) * 4 * LANES
    parts = image[np.uint64(x), np.uint64(y)]
    real, imaginary = _multiply_complex(parts[0], parts[1], filters, offset)
    real_mirror, imaginary_mirror = _multiply_complex(parts[2], parts[3], filters, offset + 2 * LANES)
    return real + real_mirror, imaginary + imaginary_mirror, imaginary_mirror - imaginary, real - real_mirror


@inlined
def _apply_butterfly(low: Any, high: Any) -> Any:
    """Repeated along the positions, this gives `high` its alternating sign."""
    return concatenate(low + high, low - high)


@inlined
def _multiply_complex(real: float, imaginary: float, filters: np.ndarray, offset: int) -> tuple[Any, Any]:
    weight, weight_imaginary = load(filters, offset), load(filters, offset + LANES)
    real_product = multiply_add(real, weight, -imaginary * weight_imaginary)
    return real_product, multiply_add(real, weight_imaginary, imaginary * weight)


@inlined
def _invert_x(partial: np.ndarray, inverse: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, (y term, x term, LANES). The last of each stays zero: it is the sine at the centre."""
    for term in range(_SIDE):
        even, odd = _splat_even(0), _splat_odd(0)
        for x in range(len(inverse)):
            low, high = 2 * x * _STRIP + term * LANES, 2 * (len(partial) - 1 - x) * _STRIP + term * LANES
            cosine = _apply_butterfly(load(partial, low), load(partial, high))
            sine = _apply_butterfly(load(partial, low + _STRIP), load(partial, high + _STRIP))
            even = multiply_add(cosine, _load_even(inverse, x * _STRIP), even)
            odd = multiply_add(sine, _load_odd(inverse, x * _STRIP + _EVEN), odd)
        store(out, term * (_STRIP + LANES), even)
        store(out, term * (_STRIP + LANES) + _EVEN, odd)


@inlined
def _unfold_terms(terms: np.ndarray, centre_y: int, centre_x: int, out: np.ndarray) -> None:
    row_stride = _STRIP + LANES
    centre = centre_y * row_stride + centre_x * LANES
    for y in range(centre_y + 1):
        even_y, odd_y = y * row_stride, (_RADIUS + y if y else _SIDE) * row_stride
        for x in range(centre_x + 1):
            even_x, odd_x = x * LANES, (_RADIUS + x if x else _SIDE) * LANES
            even, odd = load(terms, even_y + even_x), load(terms, odd_y + even_x)
            slope_even, slope_odd = load(terms, even_y + odd_x), load(terms, odd_y + odd_x)
            _store_pair(out, centre + y * row_stride, x * LANES, even + odd, slope_even + slope_odd)
            _store_pair(out, centre - y * row_stride, x * LANES, even - odd, slope_even - slope_odd)


@inlined
def _store_pair(out: np.ndarray, centre: int, distance: int, even: Any, odd: Any) -> None:
    store(out, centre + distance, even - odd)
    store(out, centre - distance, even + odd)
