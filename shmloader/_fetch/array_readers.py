"""Rows of a numpy array, for the readers of datasets that hold one."""

from __future__ import annotations

from functools import partial
from typing import Any

from numpy.typing import NDArray

from shmloader._batched import runtime
from shmloader._batched.block import Block, stacks_plainly
from shmloader._fetch.readers import UNUSUAL_ARRAY, Declined, Indices
from shmloader._transport.deferred import Deferred
from shmloader._transport.plain import ARRAYS


def array_column(array: NDArray[Any], indices: Indices) -> Deferred:
    """For indices that are in range."""
    dtype, shape, strides = array.dtype, array.shape[1:], array.strides[1:]
    is_plain = dtype in ARRAYS.codes and not dtype.metadata and array.size
    if not is_plain or not stacks_plainly(shape, strides, dtype.itemsize):
        raise Declined(UNUSUAL_ARRAY)
    layout = Block("", "", dtype, shape, strides, 0, (("", array.strides[0]),)).layout(dtype)
    fill = partial(runtime.fill, array, None, layout, (indices,))
    return Deferred((len(indices), *shape), dtype, fill)
