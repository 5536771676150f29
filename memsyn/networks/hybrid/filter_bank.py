"""The first block of the hybrid network: the filter crossbar and its comparators."""

import numpy as np
import torch

from memsyn.core.seeds import derive_seed
from memsyn.crossbar.circuit import Circuit
from memsyn.crossbar.converters import Comparators
from memsyn.crossbar.cost import Cost
from memsyn.crossbar.crossbar import Crossbar
from memsyn.crossbar.periphery import price_comparators
from memsyn.crossbar.products import WindowProduct
from memsyn.crossbar.sketch import InputSketch
from memsyn.devices.device import Device
from memsyn.networks.hybrid.filters import FILTER_SIZE, Filters

_CALIBRATION_IMAGES = 256


class FilterBank:
    """Turns uint8 images, (count, height, width), into bits, (count, comparators × filters).

    Call `calibrate` first.
    """

    def __init__(
        self,
        filters: Filters,
        device: Device,
        circuit: Circuit,
        seed: int,
        torch_device: torch.device | None = None,
    ) -> None:
        self._firing_fractions, self._seed, self._torch_device = filters.firing_fractions, seed, torch_device
        weights = filters.weights.reshape(len(filters.weights), -1)
        windows = WindowProduct((FILTER_SIZE, FILTER_SIZE))
        self.crossbar = Crossbar(weights, device, circuit, derive_seed(seed, "filters"), product=windows)

    def calibrate(self, images: np.ndarray) -> np.ndarray:
        """Set scales, converter ranges and thresholds from training `images`; return their bits."""
        crossbar = self.crossbar
        if crossbar.device.clip:
            inputs = torch.from_numpy(images[:_CALIBRATION_IMAGES])[:, None]
            crossbar.remap(InputSketch().add_inputs(inputs, crossbar.product))
        with crossbar.record_ranges():
            self._compute_responses(images[:_CALIBRATION_IMAGES])
        responses = self._compute_responses(images)
        ascending = np.sort(responses.T, axis=1)
        ranks = np.rint((1 - self._firing_fractions) * (len(images) - 1)).astype(int)
        self.thresholds = ascending[np.arange(len(ascending)), ranks].ravel()
        full_scale = np.tile(np.abs(ascending[:, [0, -1]]).max(axis=1), len(ranks))
        self._comparators = Comparators(self.thresholds, full_scale, crossbar.circuit, self._seed)
        return self._binarise(responses)

    def read_bits(self, images: np.ndarray, time: float = 0.0) -> tuple[np.ndarray, Cost]:
        """Return the bits of `images` at `time` (s), and the cost of programming and of these reads."""
        self.crossbar.age(time)
        bits = self._binarise(self._compute_responses(images))
        return bits, self.crossbar.cost + price_comparators(self.crossbar.circuit, bits.shape[1], len(bits))

    def _compute_responses(self, images: np.ndarray) -> np.ndarray:
        inputs = torch.as_tensor(images, device=self._torch_device)[:, None]
        return self.crossbar.read(inputs, pooled=True)[:, :, 0, 0].numpy(force=True)

    def _binarise(self, responses: np.ndarray) -> np.ndarray:
        return self._comparators(np.tile(responses, len(self._firing_fractions)))
