"""JPEG files: what one holds, and a region of its pixels."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._image import _native
from shmloader._image.encoded import Allocate, Box

SIGNATURE = b"\xff\xd8"
SEQUENTIAL, PROGRESSIVE = "JPEG", "progressive JPEG"
_PROGRESSIVE_FRAME, _APP1, _START_OF_SCAN, _FILL = 0xC2, 0xE1, 0xDA, 0xFF


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    coding: str  # which decides how fast it is decoded

    @property
    def kind(self) -> int:
        """All that decides how its samples become a library's pixels."""
        return self.channels


def inspect(data: bytes) -> Header | None:
    """None unless libjpeg decodes it to grey or RGB without an error."""
    if (fields := _native.inspect(data)) is None:
        return None
    progressive = _PROGRESSIVE_FRAME in [marker for marker, _, _ in _segments(data)]
    return Header(*fields, PROGRESSIVE if progressive else SEQUENTIAL)


def decode(
    data: bytes, channels: str, box: Box, shrink: int, allocate: Allocate, whole: bool = False
) -> NDArray[Any] | None:
    """`channels` is "RGB" or "L", and the result is a view of wider rows.

    With `whole`, the box is the image, and the result is just what was allocated. Then `channels`
    may also be "BGR", or "L" for the luma of a colour file.
    """
    _, _, height, width = box
    if whole:
        out = allocate((height, width, len(channels)), np.uint8)
        return out if _native.decode_whole(data, shrink, out, channels == "BGR") else None
    out = allocate((height, width + _native.REGION_MARGIN, len(channels)), np.uint8)
    skip = _native.decode(data, box, shrink, out, len(channels))
    return None if skip is None else out[:, skip : skip + width]


def exif_segments(data: bytes) -> bytes:
    """All segments of the kind that holds EXIF data, in a file that `inspect` accepts."""
    return b"".join([data[start:end] for marker, start, end in _segments(data) if marker == _APP1])


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment before the first scan."""
    at = len(SIGNATURE)
    while (marker := data[at + 1]) != _START_OF_SCAN:
        end = at + 1 if marker == _FILL else at + 2 + (data[at + 2] << 8 | data[at + 3])
        yield marker, at, end
        at = end


def with_orientation(data: bytes, orientation: int) -> bytes:
    """The file with a new EXIF segment, which has that one tag."""
    tags = b"Exif\0\0MM\0*" + struct.pack(">IHHHIH6x", 8, 1, 0x0112, 3, 1, orientation)
    segment = struct.pack(">BBH", _FILL, _APP1, 2 + len(tags)) + tags
    return SIGNATURE + segment + data.removeprefix(SIGNATURE)
