"""Where a `View` reads its pixels: an array, or a file of which only a region is decoded."""

from __future__ import annotations

import io
import math
import threading
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shmloader._accel import costs
from shmloader._accel.thread import current, stock_libraries
from shmloader._image.encoded import Allocate, Box, EncodedImage

Pixels = NDArray[np.uint8]  # height x width x (1 or 3), with any strides

# Decoding into the same warm pages saves their faults. A rare huge image is not worth keeping.
_KEPT_SCRATCH_BYTES = 64 << 20
# After a file was asked for two regions, this many further files are expected to be as well.
_SHARING_MEMORY = 4


class Source(Protocol):
    """Pixels that never change."""

    height: int
    width: int
    channels: int
    nbytes: int  # of memory that it holds
    borrowed: bool  # the user owns the memory, so it is good only until the user's code runs again
    shrinks: tuple[int, ...]  # the reductions that decoding may make, largest first, ending in 1

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        """Part of the image after reduction; valid until this thread's next call."""


class ArraySource:
    """Pixels that are already decoded."""

    shrinks: tuple[int, ...] = (1,)

    def __init__(self, pixels: Pixels, *, borrowed: bool = False) -> None:
        self.pixels, self.nbytes, self.borrowed = pixels, pixels.nbytes, borrowed
        self.height, self.width, self.channels = pixels.shape

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        return self.pixels[rows, columns]


class CopySource(ArraySource):
    """The pixels that an RGB or grey Pillow image has now. Copies of equal pixels are equal."""

    def __init__(self, image: Image.Image) -> None:
        # Four bytes a pixel is Pillow's own layout, and far faster to get than three.
        self._data = image.tobytes("raw", "RGBX" if image.mode == "RGB" else "L")
        pixels = np.frombuffer(self._data, np.uint8).reshape(image.height, image.width, -1)
        super().__init__(pixels[..., :3])
        costs.save(-self.height * self.width * costs.COPIED_PIXEL)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CopySource):
            return NotImplemented
        return self.pixels.shape == other.pixels.shape and self._data == other._data


class _Decoding(threading.local):
    """What one thread keeps from file to file."""

    scratch: Pixels = np.empty(0, np.uint8)
    expected_shared = 0


_thread = _Decoding()


class FileSource:
    """A file that Pillow would decode without an error, to grey or RGB.

    One crop decodes its own region. Where files get several crops, each is decoded whole, once.
    """

    borrowed = False

    def __init__(self, file: EncodedImage, channels: int, shrinks: tuple[int, ...] = (1,)) -> None:
        self.file, self.nbytes, self.shrinks = file, len(file.data), shrinks
        self.height, self.width, self.channels = file.height, file.width, channels
        self._whole: Pixels | None = None
        self._asked = False

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        if shrink == 1 and self._is_shared():
            if self._whole is None:
                self._whole = self._decode((0, 0, self.height, self.width), 1, np.empty)
            return self._whole[rows, columns]
        box = rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start
        return self._decode(box, shrink, _scratch)

    def _is_shared(self) -> bool:
        if current.fetch is not None and current.fetch.native == "verify":
            return False  # it asks for every file twice, and would never see a region decoded
        if self._asked:
            _thread.expected_shared = _SHARING_MEMORY
            return True
        self._asked = True
        if _thread.expected_shared:
            _thread.expected_shared -= 1
            return True
        return False

    def _decode(self, box: Box, shrink: int, allocate: Allocate) -> Pixels:
        pixels = self.file.decode("RGB" if self.channels == 3 else "L", box, shrink, allocate)
        if pixels is not None:
            return pixels
        # The decoder met something that Pillow passes over, such as a stray byte in a JPEG's scan.
        with stock_libraries():
            image = Image.open(io.BytesIO(self.file.data)).reduce(shrink)
            image = image.convert("RGB" if self.channels == 3 else "L")
            top, left, height, width = box
            return CopySource(image).pixels[top : top + height, left : left + width]


def _scratch(shape: tuple[int, ...], dtype: Any) -> Pixels:
    size, kept = math.prod(shape), _thread.scratch
    if kept.size < size:
        kept = np.empty(size, np.uint8)
        if size <= _KEPT_SCRATCH_BYTES:
            _thread.scratch = kept
    return kept[:size].reshape(shape)


def sample_pixels(channels: int = 3) -> Pixels:
    """A small image for self-checks, on which unlike roundings give unlike bytes.

    It has noise that reaches black and white, noise of two levels, and a gradient.
    """
    index = np.arange(41 * 53 * channels, dtype=np.int64).reshape(41, 53, channels)
    values = (index * index * 2654435761 >> 11) % 356 - 50
    values[28:] = values[28:] // 128 % 2 * 37 + 50
    values[:, 44:] = index[:, 44:] // 37 + 20
    pixels: Pixels = values.clip(0, 255).astype(np.uint8)
    return pixels
