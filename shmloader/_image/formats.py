"""The table of decoders, and the one way to open an image file."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._image import _native, _png, jpeg, png
from shmloader._image.encoded import Allocate, Box, EncodedImage, Format


def _decode_png(
    data: bytes, channels: str, box: Box, shrink: int, allocate: Allocate, dtype: Any = np.uint8
) -> NDArray[Any] | None:
    out = allocate((box[2], box[3], len(channels)), dtype)
    return out if _png.decode(data, box, channels, out) else None


# Those that this build has.
FORMATS = [
    row
    for row, library in [
        (Format("JPEG", jpeg.SIGNATURE, jpeg.inspect, jpeg.decode), _native.LIBJPEG_TURBO),
        (Format("PNG", png.SIGNATURE, png.inspect, _decode_png), _png.ISAL),
    ]
    if library
]


def format_of(data: bytes) -> Format | None:
    for row in FORMATS:
        if data.startswith(row.signature):
            return row
    return None


def open_image(data: bytes) -> EncodedImage | None:
    """None for another format, and for a file that only the library that was called should judge.

    It reads no pixels. A limit on the image's size is the caller's to apply.
    """
    row = format_of(data)
    header = row and row.inspect(data)
    return EncodedImage(data, row, header) if row and header else None
