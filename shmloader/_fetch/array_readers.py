"""Whole batches of a numpy array that is itself the dataset."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader import _core
from shmloader._fetch.readers import UNUSUAL_ARRAY, Declined, Indices, Rows, in_range, register
from shmloader._transport.deferred import Deferred
from shmloader._transport.plain import ARRAYS

# torch stacks strided samples of more dimensions than this into a batch that is strided too.
MAX_STRIDED_DIMENSIONS = 3
# Indexing one row is so cheap that setting a gather up pays only from about half of this.
FEWEST_ROWS = 32


def _read_array(array: NDArray[Any], indices: Indices) -> Rows:
    if type(array) not in (np.ndarray, np.memmap) or not array.ndim:
        raise Declined(UNUSUAL_ARRAY)
    indices = in_range(indices, len(array))
    return Rows(
        array_column(array, indices),
        # Views and not copies, because a collate_fn that edits a sample edits the dataset.
        samples=lambda: list(map(array.__getitem__, indices.tolist())),
    )


def array_column(array: NDArray[Any], indices: Indices) -> Deferred:
    """The rows of an array, for indices that are in range."""
    if array.dtype not in ARRAYS.codes or array.dtype.metadata or not array.size:
        raise Declined(UNUSUAL_ARRAY)
    if array.flags.c_contiguous or array[:1].flags.c_contiguous:
        fill = partial(_gather, array, indices)
    elif min(array.strides[1:]) >= 0 and array.ndim - 1 <= MAX_STRIDED_DIMENSIONS:
        fill = partial(_gather_strided, array, indices)
    else:
        raise Declined(UNUSUAL_ARRAY)  # torch refuses negative strides
    return Deferred((len(indices), *array.shape[1:]), array.dtype, fill)


def _gather(array: NDArray[Any], indices: Indices, out: NDArray[Any]) -> None:
    _core.gather_rows(array.ctypes.data, len(array), array.strides[0], indices, out)


def _gather_strided(array: NDArray[Any], indices: Indices, out: NDArray[Any]) -> None:
    out[...] = array[indices]


register(np.ndarray, _read_array, fewest_rows=FEWEST_ROWS)
register(np.memmap, _read_array, fewest_rows=FEWEST_ROWS)
