"""Where in memory each sample's elements are. Indexing and transposing only change this."""

from __future__ import annotations

import array
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._transport.plain import ARRAYS

MOST_TERMS = 8  # MAX_TERMS in csrc/gather/gather.c
_WIDENED = [np.dtype(name) for name in ("i1", "i2", "i4", "u1", "u2", "u4")]
_INT64, _FLOAT32, _FLOAT64 = np.dtype("i8"), np.dtype("f4"), np.dtype("f8")
NARROWING = _FLOAT64, _FLOAT32  # the one that can fail
# Those that csrc/gather/gather.c makes while it copies.
CONVERSIONS = frozenset(
    {(source, target) for source in _WIDENED for target in (_INT64, _FLOAT32, _FLOAT64)}
    | {(_FLOAT32, _FLOAT64), NARROWING}
)


class Block(NamedTuple):
    """A sample begins at `address + offset`, plus an index times a stride for each term.

    The strings are expressions of the plan. All distances are in bytes.
    """

    owner: str  # what keeps the memory alive
    address: str  # "None" for the start of the array `owner`
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    terms: tuple[tuple[str, int], ...] = ()

    def layout(self, dtype: np.dtype[Any]) -> bytes:
        """For `_gather.gather`, to write elements of `dtype`."""
        axes: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if axes and axes[-1][1] == size * stride:
                axes[-1] = axes[-1][0] * size, stride
            elif size > 1:
                axes.append((size, stride))
        shape, strides = zip(*(axes or [(1, self.dtype.itemsize)]), strict=True)
        head = ARRAYS.codes[self.dtype], ARRAYS.codes[dtype], self.offset, len(self.terms)
        steps = [stride for _, stride in self.terms]
        return array.array("q", [*head, len(shape), *steps, *shape, *strides]).tobytes()

    def offsets(self) -> NDArray[np.int64]:
        """Of each element, from the first."""
        axes = np.indices(self.shape, np.int64, sparse=True)
        return np.asarray(sum(map(np.multiply, axes, self.strides)), np.int64)

    def rearranged(self, offsets: NDArray[np.int64]) -> Block | None:
        """The block whose elements are at these of `offsets()`, if strides can describe it."""
        first = int(offsets.flat[0])
        strides = tuple(
            int(offsets.take(1, axis).flat[0]) - first if size > 1 else 0
            for axis, size in enumerate(offsets.shape)
        )
        block = self._replace(shape=offsets.shape, strides=strides, offset=self.offset + first)
        return block if np.array_equal(block.offsets() + first, offsets) else None


def contiguous_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stacks_plainly(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Whether torch takes samples of this layout, and makes a C-contiguous batch of them."""
    if len(shape) > 3:  # it may take them for images with their channels last
        return strides == contiguous_strides(shape, itemsize)
    return all(stride >= 0 and stride % itemsize == 0 for stride in strides)
