"""PNG files: what one holds, and its pixels in the channels that a library would give."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmloader._image import _png

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6


class Header(NamedTuple):
    height: int
    width: int
    depth: int  # bits in a sample
    colour_type: int
    has_transparency: bool  # a tRNS chunk
    has_colour_space: bool  # gamma, a profile or the like, which changes how libpng makes grey
    has_exif: bool  # as a chunk or as text
    known_sound: bool  # it has been decoded whole, so `decode` cannot fail and may be put off
    data_end: int  # where the chunks after the pixels begin; 12 from the end if there are none


def inspect(data: bytes | NDArray[np.uint8]) -> Header | None:
    """None for what only a library should judge: a fault in a chunk, interlacing, animation."""
    fields = _png.inspect(data)
    return None if fields is None else Header(*fields)


def decode(
    data: bytes | NDArray[np.uint8],
    region: tuple[int, int, int, int],
    channels: str,
    dtype: DTypeLike = np.uint8,
    weights: tuple[int, int] = (0, 0),
) -> NDArray[Any] | None:
    """A new array of height x width x channels, or None if the file is damaged anywhere.

    _png.pyi describes the arguments.
    """
    out = np.empty((region[2], region[3], len(channels)), dtype)
    return out if _png.decode(data, region, channels, out, weights) else None
