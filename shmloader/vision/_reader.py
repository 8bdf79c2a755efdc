"""From a path, encoded bytes or decoded pixels to a `View`.

libjpeg-turbo takes the JPEGs that it finds nothing wrong with. Pillow takes everything else, so
the two agree on which files are errors.
"""

from __future__ import annotations

import io
import os
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from shmloader.vision import _native
from shmloader.vision._view import ArraySource, Pixels, View

# Decoding into the same warm pages saves their faults. A rare huge image is not worth keeping.
_KEPT_SCRATCH_BYTES = 64 << 20
_thread = threading.local()


@dataclass(frozen=True)
class Reader:
    exif_orientation: bool = False
    scaled_decode: bool = False

    def merged(self, other: Reader | None) -> Reader:
        """With each option that either has."""
        if other is None or other == self:
            return self
        return Reader(
            self.exif_orientation or other.exif_orientation,
            self.scaled_decode or other.scaled_decode,
        )

    def view(self, image: Any) -> View:
        if isinstance(image, Image.Image):
            return View(ArraySource(np.asarray(self._upright_rgb(image))))
        if isinstance(image, np.ndarray) and not _is_encoded(image):
            return View(ArraySource(_as_rgb(image)))
        data, name = _read(image)
        size = _native.probe(data)
        if size is None:
            return View(ArraySource(np.asarray(self.decode(data, name))))
        _check_pixel_limit(size[0] * size[1], name)
        source = _JpegSource(data, name, size, (8, 4, 2, 1) if self.scaled_decode else (1,))
        return View(source, _orientation(data, name) if self.exif_orientation else 1)

    def __call__(self, image: Any) -> Image.Image:
        """Load for steps that run unchanged. A PIL image keeps its mode; the rest become RGB."""
        if isinstance(image, Image.Image):
            return _upright(image) if self.exif_orientation else image
        if isinstance(image, np.ndarray) and not _is_encoded(image):
            return Image.fromarray(_as_rgb(image))
        return self.decode(*_read(image))

    def decode(self, data: bytes, name: str) -> Image.Image:
        try:
            return self._upright_rgb(Image.open(io.BytesIO(data)))
        except MemoryError:
            raise
        except Exception as error:
            raise _named(error, data, name) from error

    def _upright_rgb(self, image: Image.Image) -> Image.Image:
        return (_upright(image) if self.exif_orientation else image).convert("RGB")


class _JpegSource:
    def __init__(
        self, data: bytes, name: str, size: tuple[int, int], shrinks: tuple[int, ...]
    ) -> None:
        self._data, self._name, self.shrinks = data, name, shrinks
        (self.height, self.width), self.nbytes = size, len(data)

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        height, width = rows.stop - rows.start, columns.stop - columns.start
        out = _scratch(height, width + _native.REGION_MARGIN)
        skip = _native.decode(self._data, (rows.start, columns.start, height, width), shrink, out)
        if skip is not None:
            return out[:, skip : skip + width]
        return np.asarray(Reader().decode(self._data, self._name).reduce(shrink))[rows, columns]


def _scratch(height: int, width: int) -> Pixels:
    size = height * width * 3
    kept: Pixels | None = getattr(_thread, "scratch", None)
    if kept is None or kept.size < size:
        kept = np.empty(size, np.uint8)
        if size <= _KEPT_SCRATCH_BYTES:
            _thread.scratch = kept
    return kept[:size].reshape(height, width, 3)


def _is_encoded(array: np.ndarray[Any, Any]) -> bool:
    return array.ndim == 1 and array.dtype == np.uint8


def _read(image: Any) -> tuple[bytes, str]:
    """The encoded bytes, and what to call them in an error."""
    if isinstance(image, str | os.PathLike):
        with open(image, "rb", buffering=0) as file:
            return file.readall(), os.fsdecode(image)
    if isinstance(image, bytes | bytearray | memoryview | np.ndarray):
        data = bytes(image)
        return data, f"the {len(data)} bytes given"
    if isinstance(image, io.IOBase):
        return bytes(image.read()), str(getattr(image, "name", "the file given"))
    raise TypeError(
        "expected a path, encoded bytes, a binary file, a PIL image or a uint8 array, "
        f"not {type(image).__name__}"
    )


def _as_rgb(array: np.ndarray[Any, Any]) -> Pixels:
    """Grey is repeated and alpha dropped, as Pillow's conversion to RGB does."""
    pixels = array[..., None] if array.ndim == 2 else array
    if array.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] > 4 or not array.size:
        raise ValueError(
            "a decoded image must be uint8 and height x width x channels, "
            f"not {array.dtype} of shape {array.shape}"
        )
    if pixels.shape[2] < 3:
        return np.broadcast_to(pixels[..., :1], (*pixels.shape[:2], 3))
    return pixels[..., :3]


def _upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) or image


def _orientation(data: bytes, name: str) -> int:
    try:
        tag = Image.open(io.BytesIO(data)).getexif().get(ExifTags.Base.Orientation)
    except Exception as error:
        raise _named(error, data, name) from error
    return tag if isinstance(tag, int) else 1


def _check_pixel_limit(pixels: int, name: str) -> None:
    limit = Image.MAX_IMAGE_PIXELS
    if limit is None or pixels <= limit:
        return
    message = f"{name} has {pixels} pixels; PIL.Image.MAX_IMAGE_PIXELS is {limit}"
    if pixels > 2 * limit:
        raise Image.DecompressionBombError(message)
    warnings.warn(message, Image.DecompressionBombWarning, stacklevel=2)


def _named(error: Exception, data: bytes, name: str) -> Exception:
    """Pillow's error with the file's name in it. Its plugins raise many types for a bad file."""
    if isinstance(error, UnidentifiedImageError):
        reason = "not an image that Pillow can identify" if data else "it is empty"
        return UnidentifiedImageError(f"cannot decode {name}: {reason}")
    too_large = isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning)
    return (type(error) if too_large else OSError)(f"cannot decode {name}: {error}")
