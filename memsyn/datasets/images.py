"""Single images: common formats, and MSTAR's native Phoenix files."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from memsyn.errors import DataError

_PHOENIX_MAGIC = b"[PhoenixHeader"
_MEAN_GREY = 24  # as in the JPEG copies of the chips, so that the two formats can be mixed


def read_image(path: Path) -> np.ndarray:
    """Read an image as uint8 grey levels, (height, width)."""
    content = path.read_bytes()
    if content[:64].lstrip().startswith(_PHOENIX_MAGIC):
        return _read_phoenix(path, content)
    try:
        with Image.open(path) as image:
            if image.mode.startswith("I;16"):
                return np.rint(np.asarray(image) / 257).astype(np.uint8)
            if image.mode in ("I", "F"):
                raise DataError(f"{path} has 32-bit pixels of no known range; save it with 8 or 16 bits")
            # Transparent pixels are black: they send no spikes.
            oriented = ImageOps.exif_transpose(image).convert("RGBA")
            background = Image.new("RGBA", oriented.size, "black")
            return np.asarray(Image.alpha_composite(background, oriented).convert("L"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} is damaged or not an image: {error}") from None


def read_cropped_image(path: Path, side: int) -> np.ndarray:
    """Read the central `side` × `side` pixels of an image, as for `read_image`."""
    image = read_image(path)
    if min(image.shape) < side:
        raise DataError(
            f"{path} is {image.shape[1]} × {image.shape[0]}, smaller than the crop of {side} pixels"
        )
    top, left = ((length - side) // 2 for length in image.shape)
    return image[top : top + side, left : left + side]


def _read_phoenix(path: Path, content: bytes) -> np.ndarray:
    """Return the magnitudes, scaled to a fixed mean grey level. The phases are ignored."""

    def read_header_value(key: str) -> int:
        match = re.search(rf"^{key}= *(\d+)".encode(), content, re.MULTILINE)
        if not match:
            raise DataError(f"{path} is damaged: its Phoenix header has no {key}")
        return int(match[1])

    rows, columns = read_header_value("NumberOfRows"), read_header_value("NumberOfColumns")
    offset = read_header_value("PhoenixHeaderLength") + read_header_value("native_header_length")
    if not rows * columns or len(content) != offset + 8 * rows * columns:
        raise DataError(
            f"{path} is truncated or damaged: {len(content)} bytes do not hold {columns} × {rows} "
            "magnitudes and phases after the header"
        )
    magnitudes = np.frombuffer(content, ">f4", rows * columns, offset).reshape(rows, columns)
    if not (np.isfinite(magnitudes).all() and magnitudes.min() >= 0 and magnitudes.max() > 0):
        raise DataError(f"{path} is damaged: its magnitudes are not finite and positive")
    return np.rint(np.minimum(magnitudes / magnitudes.mean() * _MEAN_GREY, 255)).astype(np.uint8)
