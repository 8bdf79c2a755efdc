"""An array that is described first and written later, so that it can be written into the slot."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Split = Callable[[NDArray[Any]], Sequence[Any]]


class Deferred(NamedTuple):
    """One leaf of a batch, whose size is known now and whose elements are written later.

    `fill` gets a C-contiguous array of stale bytes, and must write all of it. It runs at most once.
    `split` turns the filled array into the leaves of the samples, should a `collate_fn` want them.
    `fill_rows(out, rows)` may run in place of `fill`, to write row k to `out[rows[k]]` of a larger
    batch without a second copy.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: Callable[[NDArray[Any]], object]
    split: Split = list
    fill_rows: Callable[[NDArray[Any], NDArray[np.intp]], object] | None = None

    @classmethod
    def of(cls, array: NDArray[Any], split: Split = list) -> Deferred:
        """Wrap an array that already exists, such as the labels."""
        return cls(array.shape, array.dtype, lambda out: np.copyto(out, array), split)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def array(self) -> NDArray[Any]:
        out = np.empty(self.shape, self.dtype)
        self.fill(out)
        return out


def write_deferred(buffer: Any, offset: int, leaf: Deferred) -> None:
    leaf.fill(np.ndarray(leaf.shape, leaf.dtype, buffer, offset))
