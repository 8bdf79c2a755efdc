"""Pads, crops and flips of many images at once, reduced to one window on each image.

The steps are those that act on a single image. Here they get a stand-in for its view, and each
random draw gives them an array with an entry for each image.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shmloader._adapters.torchvision.batches.reasons import OTHER_STEP, STEP_ORDER
from shmloader._adapters.torchvision.draws import DRAWS, as_float32
from shmloader._fetch.readers import Declined
from shmloader._image.steps import Flip
from shmloader.torch._generator import FLOAT_STEPS


class Windows:
    """Where each image's output lies in it: a corner, which may be outside it, and two flips."""

    def __init__(self, height: int, width: int) -> None:
        self.size = self._whole = height, width
        self.is_padded, self.mode = False, "constant"
        self.fill: tuple[int, ...] = (0,)
        # For rows and then columns: one value for all images, or an array.
        self._corner: list[Any] = [0, 0]
        self._flipped: list[Any] = [None, None]
        self._moved = False

    def run(self, steps: Sequence[Any], draws: Any) -> Windows:
        for step in steps:
            if type(step) is Flip:
                self._flip(int(step.horizontal), draws.chance(step.probability))
            else:
                step(self, draws, False)
        return self

    def table(self, count: int) -> NDArray[np.int32]:
        """Top, left, horizontal flip and vertical flip of each image."""
        table = np.zeros((count, 4), np.int32)
        for column, values in enumerate([*self._corner, *reversed(self._flipped)]):
            if values is not None:
                table[:, column] = values
        return table

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str, fill: Any) -> None:
        if not (left or top or right or bottom):
            return
        if self._moved:
            raise Declined(STEP_ORDER)
        height, width = self._whole
        if mode != "constant" and (max(top, bottom) >= height or max(left, right) >= width):
            raise Declined(OTHER_STEP)  # Pillow's and torch's reflections differ there
        self.is_padded, self.mode, self.fill = True, mode, fill
        self.crop(-top, -left, top + height + bottom, left + width + right)

    def crop(self, top: Any, left: Any, height: int, width: int) -> None:
        for axis, (start, length) in enumerate([(top, height), (left, width)]):
            if (flipped := self._flipped[axis]) is not None:
                start = np.where(flipped, self.size[axis] - length - start, start)
            self._corner[axis] = self._corner[axis] + start
        self._moved |= (height, width) != self.size
        self.size = height, width

    def resize(self, height: int, width: int, *_: object) -> None:
        if (height, width) != self.size:
            raise Declined(OTHER_STEP)

    def _flip(self, axis: int, flips: Any) -> None:
        before = self._flipped[axis]
        self._flipped[axis] = flips if before is None else before ^ flips


class NotedDraws:
    """Notes which draws the steps ask for, without making them."""

    def __init__(self) -> None:
        self.bounds: tuple[int, ...] = ()
        self._thresholds: list[tuple[int, int]] = []  # of the chances, each after its place

    def below(self, bound: int) -> int:
        self.bounds += (bound,)
        return 0

    def chance(self, probability: float) -> bool:
        self._thresholds.append((len(self.bounds), _threshold(probability)))
        self.bounds += (FLOAT_STEPS,)
        return False

    def draw_row(self) -> tuple[int, ...]:
        """Make one image's draws. Rows that give the same window are equal."""
        row = list(DRAWS.below_each(self.bounds))
        for place, threshold in self._thresholds:
            row[place] = 0 if row[place] < threshold else FLOAT_STEPS - 1
        return tuple(row)


class TabledDraws:
    """Gives out the columns of a table with a row of draws for each image."""

    def __init__(self, table: NDArray[np.int64]) -> None:
        self._columns: Iterator[NDArray[np.int64]] = iter(table.T)

    def below(self, bound: int) -> NDArray[np.int64]:
        return next(self._columns)

    def chance(self, probability: float) -> NDArray[np.bool_]:
        return next(self._columns) < _threshold(probability)


def _threshold(probability: float) -> int:
    return math.ceil(as_float32(probability) * FLOAT_STEPS)


def draw_rows(bounds: NDArray[np.int64], out: NDArray[np.int64]) -> None:
    """Fill an even number of rows as `torch.randint(bound, ())` would, one draw after another.

    Each such draw is one 32-bit word modulo its bound. A full-range int64 is two such words, the
    first as its high half.
    """
    pairs = torch.empty(out.size // 2, dtype=torch.int64).random_(-(1 << 63), None)
    np.remainder(pairs.numpy().astype(">i8").view(">u4").reshape(out.shape), bounds, out=out)
