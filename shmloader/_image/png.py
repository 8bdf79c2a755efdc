"""PNG files: what one holds, and its pixels in the channels that a library would give."""

from __future__ import annotations

import math
import random
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmloader._image import _png
from shmloader._image.encoded import Allocate, Box

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
# The channels that each colour type holds.
STORED = {GREY: "L", RGB: "RGB", PALETTE: "P", GREY_ALPHA: "LA", RGB_ALPHA: "RGBA"}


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

    @property
    def coding(self) -> str:
        """What decides how fast it is decoded."""
        return "PNG"

    @property
    def kind(self) -> tuple[int, int, bool, bool]:
        """All that decides how its samples become a library's pixels."""
        return self.depth, self.colour_type, self.has_transparency, self.has_colour_space

    def gives(self, channels: str) -> bool:
        """Whether `decode` makes these channels as libpng does."""
        if "A" in channels and self.has_transparency and self.colour_type != PALETTE:
            return False
        makes_grey = "L" in channels and self.colour_type not in (GREY, GREY_ALPHA)
        return not (makes_grey and (self.has_colour_space or self.depth == 16))


def inspect(data: bytes) -> Header | None:
    """None for what only a library should judge: a fault in a chunk, interlacing, animation."""
    fields = _png.inspect(data)
    return None if fields is None else Header._make(fields)


def decode(
    data: bytes,
    channels: str,
    box: Box,
    shrink: int,
    allocate: Allocate,
    dtype: DTypeLike = np.uint8,
    weights: tuple[int, int] = (0, 0),
) -> NDArray[Any] | None:
    """None if the file is damaged anywhere. It cannot shrink. _png.pyi describes the rest."""
    out = allocate((box[2], box[3], len(channels)), dtype)
    return out if _png.decode(data, box, channels, out, weights) else None


def example(
    depth: int = 8, colour_type: int = RGB, transparency: bool = False, gamma: bool = False
) -> bytes:
    """A small file of noise, of that `Header.kind`."""
    height, width, samples = 17, 41, len(STORED[colour_type])
    stride = 1 + (width * samples * depth + 7) // 8
    rows = noise(height, stride)
    rows[:, 0] = np.arange(height) % 5  # the filters
    rows[0, 1:9] = 0  # the transparent colour
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, depth, colour_type))]
    if gamma:
        chunks.append((b"gAMA", struct.pack(">I", 45455)))
    if colour_type == PALETTE:
        chunks.append((b"PLTE", noise(3 << depth).tobytes()))
    if transparency:
        chunks.append((b"tRNS", b"\x07" if colour_type == PALETTE else bytes(2 * samples)))
    return assemble([*chunks, (b"IDAT", zlib.compress(rows.tobytes(), 0)), (b"IEND", b"")])


def noise(*shape: int) -> NDArray[np.uint8]:
    """The same bytes at each call."""
    data = bytearray(random.Random(0).randbytes(math.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape)


def assemble(chunks: list[tuple[bytes, bytes]]) -> bytes:
    """A file from each chunk's name and data."""
    return SIGNATURE + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks
    )
