"""The protocol by which a dataset of this package writes a whole batch into the slot itself.

It is only ever a shortcut. The loader asks for it under default collation alone, and if anything
in it raises, the loader rewinds the random generators and loads the same batch sample by sample,
which is where errors are named and skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Deferred(NamedTuple):
    """An array whose size is known now and whose elements are written once it has a place."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Gets a C-contiguous array of stale bytes and must write all of it. The fills of one batch
    # run once each, in the order in which they stand in the batch.
    fill: Callable[[NDArray[Any]], object]

    @classmethod
    def of(cls, array: NDArray[Any]) -> Deferred:
        """Wrap a small array that already exists, such as the labels."""
        return cls(array.shape, array.dtype, lambda out: np.copyto(out, array))


class BatchSource(Protocol):
    def _shmloader_batch(self, indices: Sequence[Any], mark: Callable[[int], object]) -> Any:
        """Return the structure of one sample with a batch-sized `Deferred` for each leaf.

        The structure is made of tuples, lists and dicts. Values and random draws must be those of
        collating `[self[i] for i in indices]`. Return None, before drawing anything, to decline;
        a subclass that overrides `__getitem__` must be declined. Call `mark(position)` before slow
        work on `indices[position]`, so that a timeout or a crash can name the sample.
        """
