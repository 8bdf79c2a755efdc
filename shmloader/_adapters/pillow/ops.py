"""Pillow's functions, as they run during a fetch.

Each has the parameters of the function that it replaces, and takes only arguments that are plainly
valid, so Pillow reports the rest. Cheap operations take only lazy images; those that save more than
a copy of the pixels costs take real ones too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image, ImageFilter

from shmloader._accel.fast_paths import Reason
from shmloader._accel.hooks import Function
from shmloader._accel.ops import ARGUMENTS, Adapter, Examples
from shmloader._adapters.pillow import enhance, files, orientation
from shmloader._adapters.pillow.arguments import are_numbers, is_colour, is_size, levels_of
from shmloader._adapters.pillow.examples import GREY, IMAGE_CLASS, on_images, sample_image
from shmloader._adapters.pillow.lazy import any_view, lazy, lazy_view
from shmloader._image.view import FILTERS, View

adapter = Adapter(IMAGE_CLASS)

_NEAREST, _BILINEAR, _BICUBIC = 0, 2, 3
# A native affine map begins with a copy of the whole image, however little of it is read.
_MOST_COPIED_PER_PIXEL = 4


def _method(name: str, examples: Examples, **options: Any) -> Callable[[Function], Function]:
    return adapter.replaces(f"{IMAGE_CLASS}.{name}", f"Image.{name}", examples, **options)


def _function(name: str, examples: Examples, **options: Any) -> Callable[[Function], Function]:
    return adapter.replaces(f"PIL.ImageOps:{name}", f"ImageOps.{name}", examples, **options)


files.replace_loads(adapter)


@_method("copy", on_images(()), counted=False)
def copy(self: Any) -> Any:
    view = lazy_view(self)
    return NotImplemented if view is None else lazy(view)


@_method("tobytes", on_images(()))
def tobytes(self: Any, encoder_name: Any = "raw", *args: Any) -> Any:
    """numpy reads an image through this."""
    view = lazy_view(self) if encoder_name == "raw" and not args else None
    return NotImplemented if view is None else view.array().tobytes()


@_method("convert", on_images(("RGB",), ("L",)))
def convert(
    self: Any,
    mode: Any = None,
    matrix: Any = None,
    dither: Any = None,
    palette: Any = None,
    colors: Any = None,
) -> Any:
    plain = type(mode) is str and mode in ("RGB", "L") and matrix is None and dither is None
    if not plain or (view := lazy_view(self)) is None:
        return NotImplemented
    if mode == "L" and view.channels == 3 and not GREY.usable():
        return NotImplemented
    view.set_channels(3 if mode == "RGB" else 1)
    return lazy(view)


@_method("crop", on_images(((2.5, 3.5, 20, 21),), ((-3, 9, 40, 33),)))
def crop(self: Any, box: Any = None) -> Any:
    if not are_numbers(box, 4):
        return NotImplemented
    left, top, right, bottom = map(int, map(round, box))
    if not is_size((right - left, bottom - top)) or (view := lazy_view(self)) is None:
        return NotImplemented
    view.crop(top, left, bottom - top, right - left)
    return lazy(view)


@_method("transpose", on_images(*((turn,) for turn in orientation.TURNS)))
def transpose(self: Any, method: Any) -> Any:
    if (
        not isinstance(method, int)
        or method not in orientation.TURNS
        or (view := lazy_view(self)) is None
    ):
        return NotImplemented
    view.orient(*orientation.TURNS[method])
    return lazy(view)


_RESIZES = [(size, number) for size in ((17, 23), (70, 9), (50, 67)) for number in (0, *FILTERS)]


@_method("resize", on_images(((35, 11),), *_RESIZES))
def resize(
    self: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    resample = _BICUBIC if resample is None else resample
    if box is not None or reducing_gap is not None or not is_size(size):
        return ARGUMENTS
    if not isinstance(resample, int) or not (resample == _NEAREST or resample in FILTERS):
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
    found.resize(height, width, FILTERS[resample], False)
    return lazy(found)


_AFFINES = [
    ((33, 31), 0, (0.9, 0.31, -2.4, -0.27, 1.1, 3.2), _NEAREST),
    ((37, 29), 0, (1, 0, 4.5, 0, 1, -3), _NEAREST, 1, 9),
    # These put many results beside a whole number, where a fused multiply-add rounds otherwise.
    *(
        ((53, 41), 0, matrix, resample, 1, 128)
        for matrix in ((1, 0.3, 0, 0, 1, 0), (0.9, 0.3, 0.1, -0.3, 0.9, 0.7))
        for resample in (_BILINEAR, _BICUBIC)
    ),
    ((40, 25), 0, (0.87, -0.5, 9.1, 0.5, 0.87, -7.3), _BICUBIC, 1, "teal"),
]


@_method("transform", on_images(*_AFFINES))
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
    known = isinstance(resample, int) and resample in (_NEAREST, _BILINEAR, _BICUBIC)
    if not (affine and known and is_size(size) and is_colour(fillcolor)):
        return ARGUMENTS
    if self.width * self.height > _MOST_COPIED_PER_PIXEL * int(size[0]) * int(size[1]):
        return NotImplemented
    view = lazy_view(self) if resample == _NEAREST else any_view(self)
    if not isinstance(view, View):
        return view or NotImplemented
    colour = levels_of(self.mode, fillcolor or 0)
    view.reshape("affine", int(size[1]), int(size[0]), tuple(map(float, data)), resample, colour)
    return lazy(view)


@_function("expand", on_images((2,), ((1, 2, 3, 4), 77), ((0, 5), "red")))
def expand(image: Any, border: Any = 0, fill: Any = 0) -> Any:
    sides = (border * 2)[:4] if type(border) is tuple and len(border) in (2, 4) else (border,) * 4
    if not are_numbers(sides, 4, (int,)) or min(sides) < 0 or fill is None or not is_colour(fill):
        return ARGUMENTS
    if getattr(image, "mode", None) not in ("RGB", "L"):
        return NotImplemented
    levels = levels_of(image.mode, fill)  # Pillow finds a bad colour before a bad file
    if (view := lazy_view(image)) is None:
        return NotImplemented
    left, top, right, bottom = sides
    view.pad(left, top, right, bottom, "constant", levels)
    view.info = dict
    return lazy(view)


@_method(
    "point", lambda: [(sample_image(n), [i * 7 % 251 for i in range(256 * n)]) for n in (3, 1)]
)
def point(self: Any, lut: Any, mode: Any = None) -> Any:
    """Solarising, posterising, inverting and gamma end here."""
    if mode is not None or type(lut) is not list:
        return ARGUMENTS
    if (view := lazy_view(self)) is None:
        return NotImplemented
    try:
        table = bytes(lut)
    except (TypeError, ValueError):  # fractions, which Pillow rounds, or levels that it clips
        return ARGUMENTS
    if len(table) != 256 * view.channels:
        return ARGUMENTS
    view.add("table", table)
    return lazy(view)


def _with_step(image: Any, *step: Any) -> Any:
    if isinstance(view := any_view(image), Reason):
        return view
    view.add(*step)
    return lazy(view)


def _dull_images() -> Iterator[tuple[Image.Image]]:
    """The usual ones already reach black and white."""
    return ((sample_image(n).point(lambda level: 30 + level * 2 // 3),) for n in (3, 1))


@_function("autocontrast", _dull_images)
def autocontrast(
    image: Any, cutoff: Any = 0, ignore: Any = None, mask: Any = None, preserve_tone: Any = False
) -> Any:
    if cutoff or ignore is not None or mask is not None or preserve_tone:
        return ARGUMENTS
    return _with_step(image, "autocontrast")


@_function("equalize", _dull_images)
def equalize(image: Any, mask: Any = None) -> Any:
    return _with_step(image, "equalize") if mask is None else ARGUMENTS


_FILTERS = [(ImageFilter.GaussianBlur(radius),) for radius in (0.3, 1.7, 4)]


@_method("filter", on_images(*_FILTERS), skips=["PIL.ImageFilter:GaussianBlur.filter"])
def apply_filter(self: Any, filter: Any) -> Any:
    if type(filter) is not ImageFilter.GaussianBlur or "filter" in vars(filter):
        return ARGUMENTS
    radius: Any = filter.radius
    if not are_numbers((radius,), 1) or not 0 < radius < 1000:
        return ARGUMENTS
    return _with_step(self, "blur", float(radius), float(radius))


_function("exif_transpose", orientation.examples, compare=orientation.compare)(
    orientation.exif_transpose
)

for enhancer in enhance.ENHANCERS:
    adapter.replaces(
        f"PIL.ImageEnhance:{enhancer.__name__}.__init__",
        f"ImageEnhance.{enhancer.__name__}",
        functools.partial(enhance.unprepared, enhancer),
        compare=enhance.compare_prepared,
        skips=[f"PIL.ImageEnhance:{enhancer.__name__}.enhance"],
        counted=False,
    )(enhance.prepare)
adapter.replaces(
    "PIL.ImageEnhance:_Enhance.enhance",
    "ImageEnhance",
    enhance.prepared_examples,
    compare=enhance.compare_enhanced,
    counted=False,
)(enhance.enhance)
