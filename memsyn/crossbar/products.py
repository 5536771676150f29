"""Products of inputs and weights: matrix-vector, or convolution over windows."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from memsyn.core.arrays import Array
from memsyn.crossbar.backend import uses_kernels
from memsyn.crossbar.torch_internals import convolve_without_tf32
from memsyn.kernels import tiles, wide_filters

# Above this fraction of non-zero inputs, a dense product is faster than the sparse kernel.
_MAX_SPARSE_DENSITY = 0.7


@dataclass(eq=False)
class WeightBlock:
    """The weights, (outputs, rows), that multiply the inputs `rows`, with a cache of derived layouts."""

    values: Array
    rows: slice

    def __post_init__(self) -> None:
        self._layouts: dict[object, Any] = {}

    def get_layout(self, key: object, build: Callable[[], Any]) -> Any:
        """Return the layout cached under `key`, calling `build` on first use."""
        if key not in self._layouts:
            self._layouts[key] = build()
        return self._layouts[key]

    def get_table(self) -> np.ndarray:
        """Return the layout of the fused CPU kernels."""
        return self.get_layout("table", lambda: tiles.build_table(self.values))


@dataclass(frozen=True)
class VectorProduct:
    """Multiplies inputs, (batch, rows), by the weights, giving (batch, outputs)."""

    groups = 1

    def __call__(self, inputs: torch.Tensor, weights: WeightBlock, pooled: bool = False) -> torch.Tensor:
        output_count, row_count = weights.values.shape
        inputs = inputs if row_count == inputs.shape[1] else inputs[:, weights.rows]
        # BLAS is slow for a few outputs and many vectors.
        is_narrow = output_count <= 16 and len(inputs) >= 64
        if uses_kernels(inputs) and (is_narrow or _is_sparse_faster(inputs, output_count)):
            return self.multiply_tiles(inputs, weights, _describe_plain_sum(row_count, output_count))
        dense = weights.get_layout("dense", lambda: torch.as_tensor(weights.values))
        with disable_autocast(inputs.device):
            return functional.linear(inputs, dense)

    def supports_tiles(self, shape: torch.Size) -> bool:
        """Return whether `multiply_tiles` suits inputs of `shape`."""
        return True

    def multiply_tiles(
        self, inputs: torch.Tensor, weights: WeightBlock, outputs: tiles.TileOutputs
    ) -> torch.Tensor:
        """Multiply by all tiles and convert their sums, in one pass on the CPU."""
        vectors = np.ascontiguousarray(inputs.numpy())
        result = np.empty((len(vectors), len(weights.values)), np.float32)
        if _is_sparse_faster(inputs, result.shape[1]):
            tiles.multiply_sparse(vectors, weights.get_table(), outputs, result)
        else:
            windows = self.locate_windows(vectors.shape, result.shape[1])
            tiles.multiply_dense(vectors.ravel(), windows, weights.get_table(), outputs, result.ravel())
        return torch.from_numpy(result)

    def locate_windows(self, shape: tuple[int, ...], output_count: int = 1) -> tiles.Windows:
        """Return the offsets of the vectors in flat inputs of `shape`."""
        return _locate_windows(WindowProduct((1, 1)), (*shape, 1, 1), output_count)

    def get_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the spatial shape of one output, which is empty."""
        return ()

    def unfold_vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the vectors that drive the rows, (batch, 1, rows)."""
        return inputs[:, None]

    def sum_rows(self, sample: np.ndarray) -> np.ndarray:
        """Return the sum of the values of one `sample` that drive each row, flat over (groups, rows)."""
        return sample


@dataclass(frozen=True)
class WindowProduct:
    """Convolves padded images, (batch, channels, height, width), giving feature maps or their maxima."""

    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    def __call__(self, inputs: torch.Tensor, weights: WeightBlock, pooled: bool = False) -> torch.Tensor:
        area = self.kernel[0] * self.kernel[1]
        first, last = weights.rows.start // area, -(-weights.rows.stop // area)
        if (last - first) * self.groups < inputs.shape[1]:
            inputs = inputs.unflatten(1, (self.groups, -1))[:, :, first:last].flatten(1, 2)

        def build_filters() -> torch.Tensor:
            """A tile can start or end within a channel; the rest of that channel is zero-padded."""
            margins = weights.rows.start - first * area, last * area - weights.rows.stop
            values = torch.as_tensor(weights.values)
            padded = functional.pad(values, margins) if any(margins) else values
            return padded.reshape(-1, last - first, *self.kernel)

        if uses_kernels(inputs) and self._is_wide(inputs.shape):
            wide = weights.get_layout("wide", lambda: wide_filters.WideFilters(build_filters().numpy()))
            images = inputs.contiguous().numpy()
            outputs = (
                wide.compute_maxima(images)[0, :, :, None, None] if pooled else wide.compute_maps(images)
            )
            return torch.from_numpy(np.ascontiguousarray(outputs))
        dense = weights.get_layout("dense", build_filters)
        with disable_autocast(inputs.device):
            if inputs.is_cuda:  # there conv2d may round to 11 bits
                outputs = convolve_without_tf32(inputs, dense, self.stride, self.dilation, self.groups)
            else:
                outputs = functional.conv2d(inputs, dense, None, self.stride, 0, self.dilation, self.groups)
        return outputs.amax((2, 3), keepdim=True) if pooled else outputs

    def supports_tiles(self, shape: torch.Size) -> bool:
        """Return whether `multiply_tiles` suits padded inputs of `shape`."""
        return self.groups == 1 and not self._is_wide(shape)

    def multiply_tiles(
        self, inputs: torch.Tensor, weights: WeightBlock, outputs: tiles.TileOutputs
    ) -> torch.Tensor:
        """Convolve with all tiles and convert their sums, in one pass on the CPU."""
        result = np.empty(
            (len(inputs), len(weights.values), *self.get_output_shape(inputs.shape)), np.float32
        )
        windows = self.locate_windows(tuple(inputs.shape), len(weights.values))
        tiles.multiply_dense(inputs.numpy().ravel(), windows, weights.get_table(), outputs, result.ravel())
        return torch.from_numpy(result)

    def locate_windows(self, shape: tuple[int, ...], output_count: int = 1) -> tiles.Windows:
        """Return the offsets of the windows in flat, padded inputs of `shape`."""
        return _locate_windows(self, shape, output_count)

    def _is_wide(self, shape: torch.Size) -> bool:
        is_default_geometry = (self.stride, self.dilation, self.groups) == ((1, 1), (1, 1), 1)
        return is_default_geometry and wide_filters.supports_shape(shape, self.kernel)

    def get_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the (height, width) of the feature maps for padded inputs of `shape`."""
        axes = zip(shape[-2:], self.kernel, self.stride, self.dilation, strict=True)
        return tuple(
            (size - dilation * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, dilation in axes
        )

    def unfold_vectors(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the vectors that drive the rows, (batch × positions, groups, rows)."""
        windows = functional.unfold(inputs, self.kernel, self.dilation, 0, self.stride)
        return windows.transpose(1, 2).flatten(0, 1).unflatten(1, (self.groups, -1))

    def sum_rows(self, sample: np.ndarray) -> np.ndarray:
        """Return the sum of the values of one `sample` that drive each row, flat over (groups, rows)."""
        windows = functional.unfold(torch.from_numpy(sample), self.kernel, self.dilation, 0, self.stride)
        return windows.sum(1).numpy()


Product = VectorProduct | WindowProduct


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that suspends autocast, whose rounding errors the simulated chip does not have."""
    is_enabled = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_enabled else nullcontext()


def pad_gains(gains: np.ndarray) -> np.ndarray:
    """Return `gains`, (tiles, outputs), in the layout of `TileOutputs`."""
    padded = np.zeros((len(gains), -(-gains.shape[1] // tiles.STRIP) * tiles.STRIP), np.float32)
    padded[:, : gains.shape[1]] = gains
    return padded


@lru_cache(maxsize=64)
def _describe_plain_sum(row_count: int, output_count: int) -> tiles.TileOutputs:
    gains = pad_gains(np.ones((1, output_count)))
    return tiles.TileOutputs(np.array([0, row_count]), np.ones(1, np.float32), gains, 0.0)


@lru_cache(maxsize=64)
def _locate_windows(product: WindowProduct, shape: tuple[int, ...], output_count: int) -> tiles.Windows:
    def list_offsets(counts: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        axes = np.ix_(*(np.arange(count) * stride for count, stride in zip(counts, strides, strict=True)))
        return np.ravel(sum(axes)).astype(np.uintp)

    (batch, channels, height, width), map_shape = shape, product.get_output_shape(shape)
    map_size, (down, across) = math.prod(map_shape), product.stride
    origins = list_offsets((batch, *map_shape), (channels * height * width, down * width, across))
    down, across = product.dilation
    return tiles.Windows(
        input_offsets=np.pad(origins, (0, tiles.POSITION_GROUP)),
        row_offsets=list_offsets((channels, *product.kernel), (height * width, down * width, across)),
        output_offsets=list_offsets((batch, map_size), (output_count * map_size, 1)),
        output_stride=map_size,
        output_count=output_count,
    )


def _is_sparse_faster(inputs: torch.Tensor, output_count: int) -> bool:
    if len(inputs) < 8 or output_count <= 16:
        return False
    sample, padding = inputs.numpy()[:8], -(-output_count // tiles.STRIP) * tiles.STRIP / output_count
    return int(np.count_nonzero(sample)) * padding < _MAX_SPARSE_DENSITY * sample.size
