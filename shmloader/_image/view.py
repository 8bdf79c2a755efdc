"""An image whose operations are only noted until its pixels are asked for.

By then the part of the source that matters is known, only that part is decoded, and one native call
does everything.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from shmloader._accel import costs
from shmloader._image import _native
from shmloader._image.cache.repeats import Resizing
from shmloader._image.cache.source import CachedSource
from shmloader._image.sources import ArraySource, Source
from shmloader._image.values import BYTES, Values

NativeStep = tuple[Any, ...]  # as `_native.apply` takes it

_PILLOW = tuple(int(part) for part in PIL.__version__.split(".")[:2])
PAD_MODES = {
    "constant": _native.CONSTANT,
    "edge": _native.EDGE,
    "reflect": _native.REFLECT,
    "symmetric": _native.SYMMETRIC,
}
# These look at one pixel at a time, so a later crop or flip can be made before them.
_POINTWISE = frozenset({"grey", "rgb", "brightness", "saturation", "hue", "table", "permute"})
_TO_RGB = ("rgb",)
_MOST_SHARED_STEPS = 16
# How many pixels to each side a filter reaches, when it does not reduce.
_REACH = {
    _native.BILINEAR: 1,
    _native.BICUBIC: 2,
    _native.LANCZOS: 3,
    _native.BOX: 0.5,
    _native.HAMMING: 1,
}
# The filters by their numbers in Pillow.
FILTERS = {
    1: _native.LANCZOS,
    2: _native.BILINEAR,
    3: _native.BICUBIC,
    4: _native.BOX,
    5: _native.HAMMING,
}


@dataclass(slots=True, unsafe_hash=True)
class _Axis:
    """One direction: a run of the source is mirrored, resized, cropped and mirrored again.

    It never changes once made.
    """

    begin: int
    length: int
    mirror_source: bool
    resized: int
    start: int
    count: int
    mirror_output: bool = False

    @classmethod
    def whole(cls, length: int, resized: int) -> _Axis:
        return cls(0, length, False, resized, 0, resized)

    def cropped(self, start: int, count: int, mirror: bool = False) -> _Axis:
        start = self.start + (self.count - start - count if self.mirror_output else start)
        mirror ^= self.mirror_output
        return _Axis(
            self.begin, self.length, self.mirror_source, self.resized, start, count, mirror
        )

    def resized_to(self, size: int) -> _Axis:
        """What was cropped so far becomes the run. Only for an axis that is not yet resized."""
        skipped = self.length - self.start - self.count if self.mirror_source else self.start
        mirror = self.mirror_source ^ self.mirror_output
        return _Axis(self.begin + skipped, self.count, mirror, size, 0, size)

    def uncropped(self) -> _Axis:
        """Without what follows the resize."""
        return _Axis(self.begin, self.length, self.mirror_source, self.resized, 0, self.resized)

    def fields(self) -> tuple[int, ...]:
        output = self.resized, self.start, self.count, self.mirror_output
        return self.begin, self.length, self.mirror_source, *output

    def plan(self, radius: float, shrink: int) -> tuple[slice, Any]:
        """The source pixels under the filter, and this axis as the C code takes it."""
        output = (self.resized, self.start, self.count, self.mirror_output)
        if shrink == 1 and self.count == self.resized:  # the whole run: any training crop
            run = (0, self.length, self.mirror_source, 0.0, self.length / self.resized)
            return slice(self.begin, self.begin + self.length), run + output
        low, high = self.begin / shrink, (self.begin + self.length) / shrink
        begin, end = math.floor(low), math.ceil(high)
        length, scale = end - begin, (high - low) / self.resized
        shift = end - high if self.mirror_source else low - begin
        reach = 0 if scale == 1 and not shift else radius * max(scale, 1)
        first = max(math.floor(shift + self.start * scale - reach), 0)
        last = min(math.ceil(shift + (self.start + self.count) * scale + reach), length)
        if self.mirror_source:
            first, last = length - last, length - first
        run = (-first, length, self.mirror_source, shift, scale)
        return slice(begin + first, begin + last), run + output


class View:
    """A source, the crop, flips and one resize that choose its region, and any further steps.

    Its methods change it in place. Whoever shares a view, as a lazy Pillow image does, changes only
    a `fork`. `info` makes the `info` that Pillow would have given the image; operations for which
    Pillow starts from a new image reset it. `changed` tells whether a fork has been operated on.
    """

    __slots__ = (
        "_columns", "_flat", "_forked", "_method", "_pointwise", "_rows", "_steps", "_transposed",
        "changed", "channels", "height", "info", "source", "width",
    )  # fmt: skip

    def __init__(self, source: Source, info: Callable[[], dict[Any, Any]] = dict) -> None:
        self.info, self.changed = info, False
        self._show(source)

    def _show(self, source: Source) -> None:
        height, width = self.height, self.width = source.height, source.width
        self.source, self.channels = source, source.channels
        self._rows, self._columns = _Axis.whole(height, height), _Axis.whole(width, width)
        self._method: tuple[int, bool] | None = None  # the filter and like_torch, once resized
        self._steps: tuple[NativeStep, ...] = ()
        self._pointwise, self._transposed = True, False
        self._forked = False
        self._flat: View | None = None

    def fork(self) -> View:
        """A copy. Work that a second fork would repeat is done now, once for all later ones."""
        costly = self._steps or self._method
        if costly and self._flat is None and (self._forked or self._is_long()):
            self._flat = View(ArraySource(self.array()))
        self._forked = True
        return (self._flat or self).copy()

    def copy(self) -> View:
        view = View.__new__(View)
        view.source, view.info, view.changed = self.source, self.info, False
        view.height, view.width, view.channels = self.height, self.width, self.channels
        view._rows, view._columns, view._method = self._rows, self._columns, self._method
        view._steps, view._pointwise = self._steps, self._pointwise
        view._transposed, view._forked, view._flat = self._transposed, False, None
        return view

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def shape(self, planar: bool) -> tuple[int, int, int]:
        if planar:
            return self.channels, self.height, self.width
        return self.height, self.width, self.channels

    def add(self, *step: Any) -> None:
        """Note a step of `_native.apply` that keeps the size and the number of channels."""
        self._steps += (step,)
        self._pointwise = self._pointwise and step[0] in _POINTWISE
        self.changed = True

    def set_channels(self, channels: int) -> None:
        if channels != self.channels:
            self.add("rgb" if channels == 3 else "grey")
            self.channels = channels

    def reshape(self, name: str, height: int, width: int, *arguments: Any) -> None:
        """Note a step whose first arguments are the new size."""
        self.add(name, height, width, *arguments)
        self.height, self.width = height, width

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        """What lies outside the image is black."""
        first_row, first_column = max(top, 0), max(left, 0)
        rows = min(top + height, self.height) - first_row
        columns = min(left + width, self.width) - first_column
        if self._pointwise and rows > 0 and columns > 0:  # then only that part is read
            self._rows = self._rows.cropped(first_row, rows)
            self._columns = self._columns.cropped(first_column, columns)
            top, left, self.changed = top - first_row, left - first_column, True
        if not self._pointwise or (rows, columns) != (height, width):
            self.add("window", top, left, height, width, _native.CONSTANT, (0, 0, 0))
        self.height, self.width = height, width

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str, fill: Any) -> None:
        """`mode` is one of numpy's; `fill` is one or three levels, for "constant"."""
        if left or top or right or bottom:
            height, width = top + self.height + bottom, left + self.width + right
            self.add("window", -top, -left, height, width, PAD_MODES[mode], (*fill * 3,)[:3])
            self.height, self.width, self.info = height, width, dict

    def flip(self, horizontal: bool) -> None:
        if not self._pointwise:
            self.add("flip", horizontal)
        elif horizontal:
            self._columns = self._columns.cropped(0, self.width, True)
        else:
            self._rows = self._rows.cropped(0, self.height, True)
        self.changed = True

    def orient(self, transpose: bool, horizontal: bool, vertical: bool) -> None:
        """Swap rows and columns, then flip, each if asked: any turn or mirror."""
        if transpose:
            if self._method or not self._pointwise:
                self._show(ArraySource(self.array()))
            self._rows, self._columns = self._columns, self._rows
            self.height, self.width = self.width, self.height
            self._transposed, self.changed = not self._transposed, True
        if horizontal:
            self.flip(True)
        if vertical:
            self.flip(False)

    def resize(self, height: int, width: int, filter: int, like_torch: bool) -> None:
        """Antialiased, with the roundings of Pillow or else of torch on a uint8 tensor."""
        if height == self.height and width == self.width:
            return
        if height < 1 or width < 1:
            raise ValueError(f"cannot resize an image of {self.size} to {(height, width)}")
        if self._method is None and self._steps in ((), (_TO_RGB,)):
            self._rows = self._rows.resized_to(height)
            self._columns = self._columns.resized_to(width)
            self._method, self.changed = (filter, like_torch), True
        else:
            rows, columns = _Axis.whole(self.height, height), _Axis.whole(self.width, width)
            order = not like_torch and _is_vertical_first(rows, columns)
            self.add("resize", rows.plan(0, 1)[1], columns.plan(0, 1)[1], filter, like_torch, order)
        self.height, self.width = height, width

    def decode_unscaled(self) -> None:
        """Let no later resize scale the decoding: code that we do not know sees the image first."""
        if self._method is None:
            self.source.shrinks = (1,)

    def array(self, planar: bool = False, values: Values = BYTES) -> NDArray[Any]:
        out = np.empty(self.shape(planar), values.dtype)
        self.render(out, _native.CHW if planar else _native.HWC, values)
        return out

    def render(self, out: NDArray[Any] | memoryview, layout: int, values: Values = BYTES) -> None:
        """Write the pixels to contiguous memory, in that layout and as `values.dtype`."""
        source, rest = self.source, None
        if type(source) is CachedSource and source.wants_resizing():
            rest = self._after_kept_resize(source)
        (rest or self)._render(out, layout, values)

    def _after_kept_resize(self, source: CachedSource) -> View | None:
        """The same image as a view of the result of its first steps, if the cache has that."""
        rows, columns, head = self._rows, self._columns, self.copy()
        is_uncropped = rows.count == rows.resized and columns.count == columns.resized
        count = _leading_resizes(self._steps) if is_uncropped or not self._method else 0
        head._steps, head.channels = self._steps[:count], source.channels
        if count:
            name, first, second = head._steps[-1][:3]
            head.height, head.width = (first[5], second[5]) if name == "resize" else (first, second)
            for name, *_ in head._steps:
                head.channels = {"grey": 1, "rgb": 3}.get(name, head.channels)
        elif self._method:
            head._rows, head._columns = rows.uncropped(), columns.uncropped()
            head.height, head.width = rows.resized, columns.resized
        else:
            return None
        if (kept := source.resized(head._resizing(), head._pixels)) is None:
            return None
        rest = View(kept)
        if not count:
            rest._rows = rest._rows.cropped(rows.start, rows.count, rows.mirror_output)
            rest._columns = rest._columns.cropped(
                columns.start, columns.count, columns.mirror_output
            )
        rest._steps = self._steps[count:]
        rest.height, rest.width, rest.channels = self.height, self.width, self.channels
        return rest

    def _resizing(self) -> Resizing:
        """For a view whose last step is a resize."""
        source, method, axes = self.source, self._method, (self._rows, self._columns)
        size = (source.width, source.height) if self._transposed else (source.height, source.width)
        is_central, is_mirrored, lengths = True, self._transposed, list[int]()
        for axis, side in zip(axes, size, strict=True):
            first, length = (axis.begin, axis.length) if method else (axis.start, axis.count)
            is_central &= abs(2 * first + length - side) <= 1
            is_mirrored ^= axis.mirror_source ^ axis.mirror_output
            lengths += length, axis.resized
        treatment = *lengths, method, self._steps, is_mirrored
        shrink = self._shrink() if method else 1
        steps = axes[0].fields(), axes[1].fields(), self._transposed, shrink, method, self._steps
        return Resizing(steps, size, treatment, is_central, self.shape(False))

    def _pixels(self) -> NDArray[Any]:
        out = np.empty(self.shape(False), np.uint8)
        self._render(out, _native.HWC, BYTES)
        return out

    def _render(self, out: NDArray[Any] | memoryview, layout: int, values: Values) -> None:
        rows, columns, method = self._rows, self._columns, self._method
        radius, shrink = (_REACH[method[0]], self._shrink()) if method else (1, 1)
        row_span, row_axis = rows.plan(radius, shrink)
        column_span, column_axis = columns.plan(radius, shrink)
        if self._transposed:
            pixels = self.source.region(column_span, row_span, shrink).swapaxes(0, 1)
        else:
            pixels = self.source.region(row_span, column_span, shrink)
        steps = self._steps
        if method:
            order = not method[1] and _is_vertical_first(rows, columns)
            steps = (("resize", row_axis, column_axis, *method, order), *steps)
        else:
            pixels = pixels[::-1] if rows.mirror_output else pixels
            steps = (("flip", True), *steps) if columns.mirror_output else steps
        _native.apply(pixels, steps, out, layout, values.table, values.formula)
        per_pixel = sum([costs.STEP_PIXEL.get(step[0], 0) for step in steps])
        if layout == _native.RGBX:
            per_pixel -= costs.COPIED_PIXEL
        area = max(self.height * self.width, pixels.shape[0] * pixels.shape[1])
        costs.save(per_pixel * area - costs.RENDER)

    def image(self) -> Image.Image:
        """A real Pillow image of the pixels, without `info`."""
        colour = self.channels == 3
        out = np.empty((self.height, self.width, 4 if colour else 1), np.uint8)
        self.render(out, _native.RGBX)
        mode, layout = ("RGB", "RGBX") if colour else ("L", "L")
        image = Image.new(mode, (self.width, self.height), None)
        image.frombytes(out.data, "raw", layout)
        return image

    def _is_long(self) -> bool:
        """Each result of a loop that goes on from its last would otherwise redo all before it."""
        return len(self._steps) > _MOST_SHARED_STEPS

    def _shrink(self) -> int:
        """The largest reduction that still leaves a source pixel for each resized one."""
        rows, columns = self._rows, self._columns
        for shrink in self.source.shrinks[:-1]:
            if rows.length >= rows.resized * shrink and columns.length >= columns.resized * shrink:
                return shrink
        return 1


def _leading_resizes(steps: tuple[NativeStep, ...]) -> int:
    """How many steps lead up to the last resize that follows only resizes, conversions and pads."""
    count = 0
    for number, (name, *arguments) in enumerate(steps, 1):
        if name in ("resize", "nearest"):
            count = number
        elif name not in ("grey", "rgb") and (name != "window" or max(arguments[:2]) > 0):
            break
    return count


def _is_vertical_first(rows: _Axis, columns: _Axis) -> bool:
    """Pillow's choice of order, which moves a pixel by a level or, after overshoot, more."""
    if rows.length <= rows.resized:
        return False
    if _PILLOW >= (13, 0):
        return rows.length - rows.resized > 2 * (columns.length - columns.resized)
    return _PILLOW >= (12, 2) and rows.length > 100 * columns.length
