"""N-MNIST's native event files, as spikes in time bins."""

from pathlib import Path

import numpy as np

from memsyn.errors import DataError
from memsyn.networks.emstdp.config import EVENT_BINS

_SIDE = 34
_EVENT_BYTES = 5
_RECORDING_MICROSECONDS = 300_000
_OVERFLOW_ROW, _OVERFLOW_MICROSECONDS = 240, 1 << 13


def read_events(path: Path) -> np.ndarray:
    """Read a recording as uint32, (polarity, y, x): bit b is set if the pixel has an event in time bin b.

    An event is x (8 bits), y (8), polarity (1) and microseconds (23). Late events join the last bin.
    """
    content = np.fromfile(path, np.uint8)
    if not len(content) or len(content) % _EVENT_BYTES:
        raise DataError(f"{path} is truncated or not an N-MNIST file: {len(content)} bytes, at 5 per event")
    x, y, high, middle, low = content.reshape(-1, _EVENT_BYTES).T.astype(np.int64)
    is_event = y != _OVERFLOW_ROW  # other entries mark a timestamp overflow
    timestamps = ((high & 127) << 16 | middle << 8 | low) + _OVERFLOW_MICROSECONDS * np.cumsum(~is_event)
    if (is_event & (np.maximum(x, y) >= _SIDE)).any():
        raise DataError(f"{path} is damaged or not an N-MNIST file: it has events outside 34 × 34 pixels")
    bins = np.minimum(timestamps * EVENT_BINS // _RECORDING_MICROSECONDS, EVENT_BINS - 1)
    spikes = np.zeros(2 * _SIDE * _SIDE, np.uint32)
    pixels = ((high >> 7) * _SIDE + y) * _SIDE + x
    np.bitwise_or.at(spikes, pixels[is_event], (1 << bins[is_event]).astype(np.uint32))
    return spikes.reshape(2, _SIDE, _SIDE)
