"""JPEG files: what one holds, and a region of its pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._image import _native
from shmloader._image.encoded import Allocate, Box

SIGNATURE = b"\xff\xd8"


class Header(NamedTuple):
    height: int
    width: int
    channels: int


def inspect(data: bytes) -> Header | None:
    """None unless libjpeg decodes it to grey or RGB without an error."""
    fields = _native.inspect(data)
    return None if fields is None else Header(*fields)


def decode(
    data: bytes, channels: str, box: Box, shrink: int, allocate: Allocate
) -> NDArray[Any] | None:
    """`channels` is "RGB" or "L". The result is a view of wider rows."""
    _, _, height, width = box
    out = allocate((height, width + _native.REGION_MARGIN, len(channels)), np.uint8)
    skip = _native.decode(data, box, shrink, out, len(channels))
    return None if skip is None else out[:, skip : skip + width]
