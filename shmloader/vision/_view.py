"""An image whose crops, flips and resize are only noted until its pixels are asked for.

By then the part of the source that matters is known, and only that part is decoded.
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np
import PIL
from numpy.typing import NDArray

from shmloader.vision import _native
from shmloader.vision._values import BYTES, Values

Pixels = NDArray[np.uint8]  # height x width x 3, with any strides

_PILLOW = tuple(int(part) for part in PIL.__version__.split(".")[:2])


class Source(Protocol):
    height: int
    width: int
    nbytes: int  # of memory that it holds
    shrinks: tuple[int, ...]  # the reductions that decoding may make, largest first, ending in 1

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        """Part of the image after reduction; valid until this thread's next call."""


class ArraySource:
    shrinks: tuple[int, ...] = (1,)

    def __init__(self, pixels: Pixels) -> None:
        self._pixels, self.nbytes = pixels, pixels.nbytes
        self.height, self.width = pixels.shape[:2]

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        return self._pixels[rows, columns]


class _Axis:
    """One direction: a run of the source is mirrored, resized, cropped and mirrored again."""

    __slots__ = ("begin", "count", "length", "mirror_output", "mirror_source", "resized", "start")

    def __init__(self, length: int) -> None:
        self.begin = self.start = 0
        self.length = self.resized = self.count = length
        self.mirror_source = self.mirror_output = False

    def crop(self, start: int, count: int) -> None:
        self.start += self.count - start - count if self.mirror_output else start
        self.count = count

    def resize(self, size: int) -> None:
        """What was cropped so far becomes the run. Only for an axis that is not yet resized."""
        self.begin += self.length - self.start - self.count if self.mirror_source else self.start
        self.mirror_source ^= self.mirror_output
        self.length, self.mirror_output = self.count, False
        self.start, self.resized, self.count = 0, size, size

    def plan(self, radius: int, shrink: int) -> tuple[slice, Any]:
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
    def __init__(self, source: Source, orientation: int = 1) -> None:
        """`orientation` is the EXIF tag to undo."""
        self._bicubic = self._like_torch = False
        self._show(source, transposed=orientation in (5, 6, 7, 8))
        if orientation in (2, 3, 6, 7):
            self.flip(horizontal=True)
        if orientation in (3, 4, 7, 8):
            self.flip(horizontal=False)

    def _show(self, source: Source, transposed: bool = False) -> None:
        self._source, self._transposed = source, transposed
        self._rows, self._columns = _Axis(source.height), _Axis(source.width)
        if transposed:
            self._rows, self._columns = self._columns, self._rows

    @property
    def size(self) -> tuple[int, int]:
        return self._rows.count, self._columns.count

    @property
    def nbytes(self) -> int:
        return self._source.nbytes

    def shape(self, planar: bool) -> tuple[int, ...]:
        return (3, *self.size) if planar else (*self.size, 3)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self._rows.crop(top, height)
        self._columns.crop(left, width)

    def flip(self, horizontal: bool) -> None:
        (self._columns if horizontal else self._rows).mirror_output ^= True

    def resize(self, height: int, width: int, bicubic: bool, like_torch: bool) -> None:
        """Antialiased, with the roundings of Pillow or else of torch on a uint8 tensor."""
        if (height, width) == self.size:
            return
        if height < 1 or width < 1:
            raise ValueError(f"cannot resize an image of {self.size} to {(height, width)}")
        if self._rows.resized != self._rows.length or self._columns.resized != self._columns.length:
            self._show(ArraySource(self.array()))
        self._bicubic, self._like_torch = bicubic, like_torch
        self._rows.resize(height)
        self._columns.resize(width)

    def pad(self, left: int, top: int, right: int, bottom: int, mode: Any, fill: Any) -> None:
        """`mode` is one of numpy's; `fill` is the RGB colour for "constant"."""
        if not (left or top or right or bottom):
            return
        height, width = self.size
        if mode == "constant":
            padded = np.empty((top + height + bottom, left + width + right, 3), np.uint8)
            padded[0] = fill
            padded[1:] = padded[0]
            padded[top : top + height, left : left + width] = self.array()
        else:
            padded = np.pad(self.array(), ((top, bottom), (left, right), (0, 0)), mode)
        self._show(ArraySource(padded))

    def array(self, planar: bool = False, values: Values = BYTES) -> NDArray[Any]:
        out = np.empty(self.shape(planar), values.dtype)
        self.render(out, planar, values)
        return out

    def render(self, out: NDArray[Any], planar: bool, values: Values) -> None:
        """Write the pixels to a C-contiguous array of `shape(planar)` and `values.dtype`."""
        radius, shrink = 2 if self._bicubic else 1, self._shrink()
        rows, row_axis = self._rows.plan(radius, shrink)
        columns, column_axis = self._columns.plan(radius, shrink)
        if self._transposed:
            pixels = self._source.region(columns, rows, shrink).swapaxes(0, 1)
        else:
            pixels = self._source.region(rows, columns, shrink)
        method = (self._bicubic, self._like_torch, self._vertical_first())
        _native.render(
            pixels, row_axis, column_axis, *method, out, planar, values.table, values.formula
        )

    def _shrink(self) -> int:
        """The largest reduction that still leaves a source pixel for each resized one."""
        rows, columns = self._rows, self._columns
        for shrink in self._source.shrinks[:-1]:
            if rows.length >= rows.resized * shrink and columns.length >= columns.resized * shrink:
                return shrink
        return 1

    def _vertical_first(self) -> bool:
        """Pillow's choice of order, which moves a pixel by a level or, after overshoot, more."""
        rows, columns = self._rows, self._columns
        if self._like_torch or rows.length <= rows.resized:
            return False
        if _PILLOW >= (13, 0):
            return rows.length - rows.resized > 2 * (columns.length - columns.resized)
        return _PILLOW >= (12, 2) and rows.length > 100 * columns.length
