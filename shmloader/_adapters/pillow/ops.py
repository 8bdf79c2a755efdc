"""Pillow's functions, as they run during a fetch.

Each has the parameters of the function that it replaces, and takes only arguments that are plainly
valid, so Pillow reports the rest. Cheap operations take only lazy images; those that save more than
a copy of the pixels costs take real ones too.
"""

from __future__ import annotations

import functools
import io
import types
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps, JpegImagePlugin

from shmloader._accel.fast_paths import Reason
from shmloader._accel.registry import ARGUMENTS, Function, Replacements
from shmloader._adapters.pillow.checks import on_images, same_image, sample_images
from shmloader._adapters.pillow.enhance import ENHANCERS, enhance, enhances_alike, prepare
from shmloader._adapters.pillow.lazy import MISSING_PIXELS, any_view, lazy, lazy_view, make_lazy
from shmloader._image import _native
from shmloader._image.sources import open_jpeg
from shmloader._image.view import View

replacements = Replacements()
replacements.patches.add(MISSING_PIXELS)
replaces = replacements.of

_NEAREST, _BILINEAR, _BICUBIC = 0, 2, 3
_LARGEST = 30_000  # of a side, a coordinate or a factor; the kernels take any below it
# For each of Image.Transpose: swap rows and columns, flip horizontally, flip vertically.
_TURNS = {
    0: (False, True, False),
    1: (False, False, True),
    2: (True, False, True),
    3: (False, True, True),
    4: (True, True, False),
    5: (True, False, False),
    6: (True, True, True),
}


def are_numbers(
    values: Any, count: int, kinds: Any = (int, float, np.integer, np.floating)
) -> bool:
    if not isinstance(values, tuple | list) or len(values) != count:
        return False
    return all(isinstance(value, kinds) and -_LARGEST < value < _LARGEST for value in values)


def _is_size(size: Any) -> bool:
    """Pillow warns about some results that are larger than its limit."""
    if not are_numbers(size, 2, (int, np.integer)) or min(size) < 1:
        return False
    return int(size[0]) * int(size[1]) <= (Image.MAX_IMAGE_PIXELS or _LARGEST**2)


def _loads_alike(stock: Function, fast: Function) -> bool:
    file = io.BytesIO()
    next(sample_images())[0].save(file, "JPEG")
    theirs, ours = (Image.open(io.BytesIO(file.getvalue())) for _ in range(2))
    stock(theirs)
    fast(ours)
    ours.getpixel((0, 0))
    same_state = all(getattr(ours, name) == getattr(theirs, name) for name in ("tile", "fp"))
    return same_state and vars(theirs).keys() == vars(ours).keys() and theirs == ours


def load(self: Any) -> Any:
    """Read the file, and leave the image as Pillow's `load` does, but for decoding it."""
    if type(self) is not JpegImagePlugin.JpegImageFile or not self.tile or self.decoderconfig:
        return NotImplemented
    if self.fp is None or self.tile != [("jpeg", (0, 0, *self.size), 0, (self.mode, ""))]:
        return NotImplemented
    source = open_jpeg(_contents(self.fp))
    if source is None or (source.width, source.height, source.channels) != (
        *self.size,
        self.layers,
    ):
        return NotImplemented
    if self._exclusive_fp:
        self.fp.close()
    self.fp = self.map = None
    self.tile, self.readonly = [], 0
    return make_lazy(self, View(source))


def _contents(file: Any) -> bytes:
    file.seek(0)
    if type(file) in (io.BufferedReader, io.BytesIO):
        return bytes(file.read())
    # Pillow asks no more of a file than `read(size)`.
    return b"".join(iter(functools.partial(file.read, 1 << 16), b""))


if _native.LIBJPEG_TURBO:
    replaces(JpegImagePlugin.JpegImageFile, "load", "Image.load", _loads_alike, counted=False)(load)


@replaces(Image.Image, "copy", "Image.copy", on_images(()), counted=False)
def copy(self: Any) -> Any:
    view = lazy_view(self)
    return NotImplemented if view is None else lazy(view)


@replaces(Image.Image, "tobytes", "Image.tobytes", on_images(()))
def tobytes(self: Any, encoder_name: Any = "raw", *args: Any) -> Any:
    """numpy reads an image through this."""
    view = lazy_view(self) if encoder_name == "raw" and not args else None
    return NotImplemented if view is None else view.array().tobytes()


@replaces(Image.Image, "convert", "Image.convert", on_images(("RGB",), ("L",)))
def convert(
    self: Any,
    mode: Any = None,
    matrix: Any = None,
    dither: Any = None,
    palette: Any = None,
    colors: Any = None,
) -> Any:
    plain = mode in ("RGB", "L") and matrix is None and dither is None
    if not plain or (view := lazy_view(self)) is None:
        return NotImplemented
    view.set_channels(3 if mode == "RGB" else 1)
    return lazy(view)


@replaces(Image.Image, "crop", "Image.crop", on_images(((2.5, 3.5, 20, 21),), ((-3, 9, 40, 33),)))
def crop(self: Any, box: Any = None) -> Any:
    if not are_numbers(box, 4):
        return NotImplemented
    left, top, right, bottom = map(int, map(round, box))
    if not _is_size((right - left, bottom - top)) or (view := lazy_view(self)) is None:
        return NotImplemented
    view.crop(top, left, bottom - top, right - left)
    return lazy(view)


@replaces(Image.Image, "transpose", "Image.transpose", on_images(*((turn,) for turn in _TURNS)))
def transpose(self: Any, method: Any) -> Any:
    if not isinstance(method, int) or method not in _TURNS or (view := lazy_view(self)) is None:
        return NotImplemented
    view.orient(*_TURNS[method])
    return lazy(view)


_RESIZES = [((17, 23), _BILINEAR), ((50, 9), _BICUBIC), ((35, 11),), ((20, 44), _NEAREST)]


@replaces(Image.Image, "resize", "Image.resize", on_images(*_RESIZES))
def resize(
    self: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    resample = _BICUBIC if resample is None else resample
    if box is not None or reducing_gap is not None or not _is_size(size):
        return ARGUMENTS
    if not _is_filter(resample):
        return ARGUMENTS
    width, height = map(int, size)
    if (width, height) == self.size:
        return NotImplemented
    if resample == _NEAREST:
        if (view := lazy_view(self)) is None:
            return NotImplemented
        view.reshape("nearest", height, width)
        return lazy(view)
    if isinstance(found := any_view(self), Reason):
        return found
    found.resize(height, width, resample == _BICUBIC, False)
    return lazy(found)


def _is_filter(resample: Any) -> bool:
    return isinstance(resample, int) and resample in (_NEAREST, _BILINEAR, _BICUBIC)


_AFFINES = [
    ((33, 31), 0, (0.9, 0.31, -2.4, -0.27, 1.1, 3.2), _NEAREST),
    ((37, 29), 0, (1, 0, 4.5, 0, 1, -3), _NEAREST, 1, 9),
    ((37, 29), 0, (1, 0.3, 0, 0, 1, 0), _BILINEAR, 1, 128),
    ((40, 25), 0, (0.87, -0.5, 9.1, 0.5, 0.87, -7.3), _BICUBIC, 1, "teal"),
]


@replaces(Image.Image, "transform", "Image.transform", on_images(*_AFFINES))
def transform(
    self: Any,
    size: Any,
    method: Any,
    data: Any = None,
    resample: Any = _NEAREST,
    fill: Any = 1,
    fillcolor: Any = None,
) -> Any:
    """Pillow's `rotate` ends here too."""
    affine = isinstance(method, int) and method == Image.Transform.AFFINE and are_numbers(data, 6)
    if not (affine and _is_size(size) and _is_filter(resample) and _is_colour(fillcolor)):
        return ARGUMENTS
    view = lazy_view(self) if resample == _NEAREST else any_view(self)
    if not isinstance(view, View):
        return view or NotImplemented
    colour = _levels(self.mode, fillcolor or 0)
    view.reshape("affine", int(size[1]), int(size[0]), tuple(map(float, data)), resample, colour)
    return lazy(view)


def _is_colour(colour: Any) -> bool:
    if type(colour) is tuple:
        return bool(colour) and all(type(level) is int for level in colour)
    return colour is None or type(colour) is int or (type(colour) is str and bool(colour))


@functools.lru_cache(maxsize=64)
def _levels(mode: str, colour: Any) -> tuple[int, ...]:
    """Pillow reads the colour, and raises its own error for a bad one."""
    return tuple(Image.new(mode, (1, 1), colour).tobytes() * 3)[:3]


@replaces(
    ImageOps, "expand", "ImageOps.expand", on_images((2,), ((1, 2, 3, 4), 77), ((0, 5), "red"))
)
def expand(image: Any, border: Any = 0, fill: Any = 0) -> Any:
    sides = (border * 2)[:4] if type(border) is tuple and len(border) in (2, 4) else (border,) * 4
    if not are_numbers(sides, 4, int) or min(sides) < 0 or fill is None or not _is_colour(fill):
        return ARGUMENTS
    if (view := lazy_view(image)) is None:
        return NotImplemented
    left, top, right, bottom = sides
    view.pad(left, top, right, bottom, "constant", _levels(image.mode, fill))
    view.info = dict
    return lazy(view)


_TABLES = [([n * 7 % 251 for n in range(768)],), (lambda level: 255 - level,)]


@replaces(Image.Image, "point", "Image.point", on_images(*_TABLES))
def point(self: Any, lut: Any, mode: Any = None) -> Any:
    """Solarising, posterising, inverting and gamma end here."""
    if mode is not None or type(lut) not in (list, types.FunctionType):
        return ARGUMENTS
    if (view := lazy_view(self)) is None:
        return NotImplemented
    levels = lut if type(lut) is list else [lut(level) for level in range(256)] * view.channels
    try:
        table = bytes(levels)
    except (TypeError, ValueError):  # fractions, which Pillow rounds, or levels that it clips
        table = b""
    if len(table) != 256 * view.channels:
        # The user's function has run, and must not run again.
        return ARGUMENTS if levels is lut else self.point(levels)
    view.add("table", table)
    return lazy(view)


def _with_step(image: Any, *step: Any) -> Any:
    if isinstance(view := any_view(image), Reason):
        return view
    view.add(*step)
    return lazy(view)


def _on_dull_images(stock: Function, fast: Function) -> bool:
    """The usual ones already reach black and white."""
    dull = [real.point(lambda level: 30 + level * 2 // 3) for real, _ in sample_images()]
    return all(same_image(stock(image), fast(image)) for image in dull)


@replaces(ImageOps, "autocontrast", "ImageOps.autocontrast", _on_dull_images)
def autocontrast(
    image: Any, cutoff: Any = 0, ignore: Any = None, mask: Any = None, preserve_tone: Any = False
) -> Any:
    if cutoff or ignore is not None or mask is not None or preserve_tone:
        return ARGUMENTS
    return _with_step(image, "autocontrast")


@replaces(ImageOps, "equalize", "ImageOps.equalize", _on_dull_images)
def equalize(image: Any, mask: Any = None) -> Any:
    return _with_step(image, "equalize") if mask is None else ARGUMENTS


_FILTERS = [(ImageFilter.GaussianBlur(radius),) for radius in (0.3, 1.7, 4)]


@replaces(Image.Image, "filter", "Image.filter", on_images(*_FILTERS))
def apply_filter(self: Any, filter: Any) -> Any:
    if type(filter) is not ImageFilter.GaussianBlur or "filter" in vars(filter):
        return ARGUMENTS
    radius: Any = filter.radius
    if not isinstance(radius, int | float) or not 0 < radius < 1000:
        return ARGUMENTS
    return _with_step(self, "blur", radius, radius)


for enhancer in ENHANCERS:
    name = f"ImageEnhance.{enhancer.__name__}"
    check = functools.partial(enhances_alike, enhancer)
    replaces(enhancer, "__init__", name, check, counted=False)(prepare)
    replaces(enhancer, "enhance", name, check)(enhance)
