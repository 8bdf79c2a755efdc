"""Where a `View` reads its pixels: an array, or a JPEG of which only a region is decoded."""

from __future__ import annotations

import io
import threading
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from shmloader._accel.fast_paths import declined
from shmloader._accel.registry import JPEG, Op, save, stock_libraries
from shmloader._image import _native

Pixels = NDArray[np.uint8]  # height x width x (1 or 3), with any strides

# Decoding into the same warm pages saves their faults. A rare huge image is not worth keeping.
_KEPT_SCRATCH_BYTES = 64 << 20
# After a file was asked for two regions, this many further files are expected to be as well.
_SHARING_MEMORY = 4
_SKIPPED_PIXEL_MICROSECONDS, _COPIED_PIXEL_MICROSECONDS = 0.004, 0.001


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
        save(-self.height * self.width * _COPIED_PIXEL_MICROSECONDS)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CopySource):
            return NotImplemented
        return self.pixels.shape == other.pixels.shape and self._data == other._data


class _Decoding(threading.local):
    """What one thread keeps from file to file."""

    scratch: Pixels = np.empty(0, np.uint8)
    expected_shared = 0


_thread = _Decoding()


class JpegSource:
    """A JPEG that Pillow would decode without an error.

    One crop decodes its own region. Where files get several crops, each is decoded whole, once.
    """

    borrowed = False

    def __init__(self, data: bytes, shape: tuple[int, ...], shrinks: tuple[int, ...]) -> None:
        self._data, self.nbytes, self.shrinks = data, len(data), shrinks
        self.height, self.width, self.channels = shape
        self._whole: Pixels | None = None
        self._asked = False

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        if shrink == 1 and self._is_shared():
            if self._whole is None:
                whole = self._decode_whole()
                self._whole = CopySource(self._by_pillow()).pixels if whole is None else whole
            return self._whole[rows, columns]
        height, width = rows.stop - rows.start, columns.stop - columns.start
        save((self.height * self.width - height * width) * _SKIPPED_PIXEL_MICROSECONDS)
        out = _scratch(height, width + _native.REGION_MARGIN, self.channels)
        region = (rows.start, columns.start, height, width)
        skip = _native.decode(self._data, region, shrink, out, self.channels)
        if skip is not None:
            return out[:, skip : skip + width]
        return CopySource(self._by_pillow().reduce(shrink)).pixels[rows, columns]

    def whole_image(self) -> Image.Image | None:
        """Decoded by Pillow into its own memory; None if going through `region` is faster."""
        return None if self._is_shared() else self._by_pillow()

    def _is_shared(self) -> bool:
        if self._asked:
            _thread.expected_shared = _SHARING_MEMORY
            return True
        self._asked = True
        if _thread.expected_shared:
            _thread.expected_shared -= 1
            return True
        return False

    def _decode_whole(self) -> Pixels | None:
        out = np.empty((self.height, self.width + _native.REGION_MARGIN, self.channels), np.uint8)
        skip = _native.decode(self._data, (0, 0, self.height, self.width), 1, out, self.channels)
        return None if skip is None else out[:, skip : skip + self.width]

    def _by_pillow(self) -> Image.Image:
        with stock_libraries():
            image = JpegImagePlugin.JpegImageFile(io.BytesIO(self._data))
            image.load()
        return image


def open_jpeg(data: bytes, shrinks: tuple[int, ...] = (1,)) -> JpegSource | None:
    """None for other formats, for JPEGs that only Pillow should judge, and for huge ones."""
    if not _native.LIBJPEG_TURBO or not data.startswith(b"\xff\xd8") or not _JPEG.usable():
        return None
    found = _native.inspect(data)
    limit = Image.MAX_IMAGE_PIXELS
    if found is not None and (limit is None or found[0] * found[1] <= limit):
        _JPEG.count()
        return JpegSource(data, found, shrinks)
    declined(_JPEG.name, JPEG)
    return None


def _scratch(height: int, width: int, channels: int) -> Pixels:
    size, kept = height * width * channels, _thread.scratch
    if kept.size < size:
        kept = np.empty(size, np.uint8)
        if size <= _KEPT_SCRATCH_BYTES:
            _thread.scratch = kept
    return kept[:size].reshape(height, width, channels)


def sample_pixels(channels: int = 3) -> Pixels:
    """A small image for checks: noise that reaches black and white, beside a gradient."""
    index = np.arange(29 * 37 * channels, dtype=np.int64).reshape(29, 37, channels)
    values = (index * index * 2654435761 >> 11) % 356 - 50
    values[:, 24:] = index[:, 24:] // 19 + 20
    pixels: Pixels = values.clip(0, 255).astype(np.uint8)
    return pixels


def _decodes_as_pillow() -> bool:
    file = io.BytesIO()
    Image.fromarray(sample_pixels()).save(file, "JPEG")
    source = JpegSource(file.getvalue(), sample_pixels().shape, (1,))
    whole = source._decode_whole()
    return whole is not None and np.array_equal(whole, np.asarray(source._by_pillow()))


_JPEG = Op("JPEG decoding", _decodes_as_pillow)
