"""From a path, encoded bytes or decoded pixels to an RGB `View` or Pillow image.

Pillow opens everything but the JPEGs that it could find nothing wrong with, so the two agree on
which files are errors.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from shmloader._adapters.pillow.files import jpeg_view
from shmloader._adapters.pillow.lazy import copy_info, lazy_view
from shmloader._adapters.pillow.orientation import UPRIGHT, remove_orientation
from shmloader._image.sources import ArraySource, CopySource, Pixels
from shmloader._image.view import View
from shmloader._warnings import DataWarning

_ENCODED = str, os.PathLike, bytes, bytearray, memoryview, io.IOBase


@dataclasses.dataclass(frozen=True)
class Reader:
    """Loads images with the options of `fuse`. Each of its warnings is given once."""

    exif_orientation: bool = False
    scaled_decode: bool = False
    scale_16_bit: bool = True

    @functools.cached_property
    def _warned(self) -> set[str]:
        return set()

    def options(self) -> dict[str, bool]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def merged(self, other: Reader) -> Reader:
        """With each option that either has changed from its default."""
        if other == self or other == Reader():
            return self
        merged = Reader(
            self.exif_orientation or other.exif_orientation,
            self.scaled_decode or other.scaled_decode,
            self.scale_16_bit and other.scale_16_bit,
        )
        vars(merged)["_warned"] = self._warned
        return merged

    def view(self, image: Any) -> View:
        if isinstance(image, Image.Image):
            return _view_of(self._to_rgb(self.upright(image), "the image given"))
        if isinstance(image, np.ndarray) and not is_encoded(image):
            view = View(ArraySource(self._colour_bands(image), borrowed=True))
            view.set_channels(3)
            return view
        data, name = _read(image)
        with _naming_errors(data, name):
            found = jpeg_view(data, (8, 4, 2, 1) if self.scaled_decode else (1,))
            if found is not None and self.exif_orientation:
                _turn_upright(found, Image.open(io.BytesIO(data)))
        return found or _view_of(self._decode(data, name))

    def __call__(self, image: Any) -> Image.Image:
        """Load as Pillow does. A Pillow image keeps its mode; the rest become RGB."""
        if isinstance(image, Image.Image):
            return self.upright(image)
        if isinstance(image, np.ndarray) and not is_encoded(image):
            return self.view(image).image()
        return self._decode(*_read(image))

    def upright(self, image: Image.Image) -> Image.Image:
        return (ImageOps.exif_transpose(image) or image) if self.exif_orientation else image

    def _decode(self, data: bytes, name: str) -> Image.Image:
        with _naming_errors(data, name):
            image = self.upright(Image.open(io.BytesIO(data)))
            if not _is_deep(image):
                return image.convert("RGB")
            image.load()
        return self._to_rgb(image, name)

    def _to_rgb(self, image: Image.Image, name: str) -> Image.Image:
        if not _is_deep(image):
            return image.convert("RGB")
        levels = np.asarray(image)
        # Pillow opens some 16-bit files as 32-bit integers.
        is_16_bit = image.mode != "F" and 0 <= levels.min() <= levels.max() < 1 << 16
        if is_16_bit and self.scale_16_bit:
            scaled = (levels.astype(np.uint32) + 128) // 257
            grey = Image.fromarray(scaled.astype(np.uint8))
            grey.info = image.info
            return grey.convert("RGB")
        if levels.max() > 255:
            depth = "16-bit" if is_16_bit else "32-bit"
            advice = "Pass scale_16_bit=True to keep its tones." if is_16_bit else "Scale it first."
            self._warn(
                depth,
                f"{name} is a {depth} image (mode {image.mode}) with levels up to {levels.max()}. "
                f"As in torchvision, every level above 255 becomes white. {advice}",
            )
        return image.convert("RGB")

    def _colour_bands(self, array: np.ndarray[Any, Any]) -> Pixels:
        if not is_byte_image(array):
            raise ValueError(
                "a decoded image must be uint8 and height x width x channels, "
                f"not {array.dtype} of shape {array.shape}"
            )
        pixels = array[..., None] if array.ndim == 2 else array
        if pixels.shape[2] in (2, 4):
            self._warn(
                "band",
                f"The last band of an array of shape {array.shape} is taken for alpha and dropped, "
                "because arrays become RGB. To keep it, call the transform itself.",
            )
        return pixels[..., :1] if pixels.shape[2] < 3 else pixels[..., :3]

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            warnings.warn(message, DataWarning, stacklevel=2)
            self._warned.add(topic)


def is_encoded(image: Any) -> bool:
    """Whether it is a file, its path or its bytes."""
    if isinstance(image, np.ndarray):
        return image.ndim == 1 and image.dtype == np.uint8
    return isinstance(image, _ENCODED)


def is_byte_image(image: Any) -> bool:
    """Whether it is a uint8 array of height x width, with up to four bands."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or not image.size:
        return False
    return image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4)


def _is_deep(image: Image.Image) -> bool:
    """Pillow itself keeps the high byte of 16-bit colour, but clips these grey modes."""
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _view_of(image: Image.Image) -> View:
    return lazy_view(image) or View(CopySource(image), image.info.copy)


def _turn_upright(view: View, header: Image.Image) -> None:
    turn = UPRIGHT.get(header.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return
    view.orient(*turn)

    def info() -> dict[Any, Any]:
        """Without the tag, as Pillow leaves it, so that no later step turns the image again."""
        remove_orientation(header.info, header.getexif())
        return copy_info(header.info)

    view.info = info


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


@contextlib.contextmanager
def _naming_errors(data: bytes, name: str) -> Iterator[None]:
    """Put the file's name into Pillow's error. Its plugins raise many types for a bad file."""
    try:
        yield
    except MemoryError:
        raise
    except UnidentifiedImageError as error:
        reason = "not an image that Pillow can identify" if data else "it is empty"
        raise UnidentifiedImageError(f"cannot decode {name}: {reason}") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise type(error)(f"cannot decode {name}: {error}") from error
    except Exception as error:
        raise OSError(f"cannot decode {name}: {error}") from error
