"""The vector kernels against NumPy. test_simd.py runs these checks once per register width."""

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from memsyn.kernels import lanes, simd, sparse, spectral, sums, tiles


def sample_sparse(rng, *shape):
    return rng.standard_normal(shape, np.float32) * (rng.random(shape) < 0.5)


def check_matrix_kernels(rng):
    inputs, weights = sample_sparse(rng, 135, 21), sample_sparse(rng, 96, 21)
    product, table = np.empty((len(inputs), len(weights)), np.float32), tiles.build_table(weights)
    gains = np.ones((2, len(table) * tiles.STRIP), np.float32)
    outputs = tiles.TileOutputs(np.array([0, 7, weights.shape[1]]), np.ones(2, np.float32), gains, 0.0)
    tiles.multiply_sparse(inputs, table, outputs, product)
    assert_allclose(product, inputs @ weights.T, atol=1e-4)
    matrix, rows, total = weights.T.copy(), np.array([1, 4, 20]), np.empty(96, np.float32)
    numba.njit(sums.sum_rows)(matrix, rows, total)
    assert_allclose(total, matrix[rows].sum(axis=0), atol=1e-5)


def check_convolution_kernels(rng):
    images, filters = sample_sparse(rng, 35, 1, 18, 20), sample_sparse(rng, 19, 1, 12, 12)
    windows = sliding_window_view(images[:, 0], (12, 12), axis=(1, 2)).reshape(35, -1, 12, 12)
    expected = np.einsum("npyx,fyx->nfp", windows, filters[:, 0], dtype=float)
    table = sparse.build_convolution_table(filters, 20)
    maps = sparse.convolve_images(images, table, 19, 12, False, False)[0]
    assert_allclose(maps.reshape(expected.shape), expected, atol=1e-4)
    sparse_maxima = sparse.convolve_images(images, table, 19, 12, True, True)[1]
    table = spectral.build_filter_table(filters, images.shape[1:])
    indices = expected.argmax(axis=2)
    for maxima in (sparse_maxima, spectral.compute_maxima(images, table, (12, 12), True)):
        assert_allclose(maxima[0, :, :19], expected.max(axis=2), atol=1e-4)
        assert_array_equal(maxima[1, :, :19], indices)
    weights = sample_sparse(rng, 35, 19)
    gradient = np.einsum("nf,nfyx->fyx", weights, windows[np.arange(35)[:, None], indices])
    assert_allclose(sums.sum_windows(weights, images, indices, 12)[:, 0], gradient, atol=1e-4)


def check_append_lanes(rng):
    append_lanes = numba.njit(lambda array, mask: simd.append_lanes(array, 3, mask, 5, 2))
    for mask in (0, -1, *rng.integers(-(2**63), 2**63 - 1, 20).tolist()):
        array = np.zeros(3 + lanes.LANES + simd.REGISTER_LANES, np.int32)
        set_bits = np.flatnonzero(mask >> np.arange(64) & 1)
        assert_array_equal(array[: append_lanes(array, mask)], [0, 0, 0, *(5 + 2 * set_bits)])


def check_neuron_blocks(rng):
    """With `append_lanes`, these are all the vector operations of the EMSTDP kernels."""

    @numba.njit
    def apply_operations(left, right, out):
        a, b = lanes.load(left, 0), lanes.load(right, 0)
        simd.store(out, 0, simd.select(simd.compare_greater(a, b), a * b + lanes.splat(1), a - b))
        return lanes.find_nonzero(a), simd.find_lowest_lane(lanes.find_nonzero(a))

    left, right, out = rng.integers(-2, 3, (3, lanes.LANES)).astype(np.float32)
    left[:9] = 0
    mask, lowest_lane = apply_operations(left, right, out)
    assert_array_equal(out, np.where(left > right, left * right + 1, left - right))
    assert_array_equal(mask >> np.arange(64) & 1, left != 0)
    assert lowest_lane == np.flatnonzero(left)[0]


def run_checks(lane_count):
    assert lane_count == simd.REGISTER_LANES
    for check in (check_matrix_kernels, check_convolution_kernels, check_append_lanes, check_neuron_blocks):
        check(np.random.default_rng(0))
