"""Turns batches into MXNet arrays without copying them."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np

__all__ = ["to_mxnet"]

# All that `from_numpy` takes. Other numbers are converted, and so copied.
_SHARED_DTYPES = frozenset(
    map(np.dtype, ["float16", "float32", "float64", "int32", "int64", "uint8", "bool"])
)


def to_mxnet(batch: Any, ctx: Any = None) -> Any:
    """The batch with an NDArray for each numeric array; on the CPU, over the same memory."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in "biuf":
            return leaf
        dtype = leaf.dtype
        if dtype not in _SHARED_DTYPES:
            dtype = np.promote_types(dtype, np.int32)
        # A view, because from_numpy makes its argument read-only.
        array = mx.nd.from_numpy(np.ascontiguousarray(leaf, dtype).view())
        return array if ctx is None else array.as_in_context(ctx)

    return _map_leaves(convert, batch)


def _to_numpy(batch: Any) -> Any:
    return _map_leaves(lambda x: x.asnumpy() if isinstance(x, mx.nd.NDArray) else x, batch)


def _map_leaves(convert: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _map_leaves(convert, field) for key, field in batch.items()}
    if isinstance(batch, list | tuple):
        fields = [_map_leaves(convert, field) for field in batch]
        return type(batch)(*fields) if hasattr(batch, "_fields") else type(batch)(fields)
    return convert(batch)


def _let_engine_finish() -> None:
    """MXNet's threads need the GIL to let go of a batch, and fork and exit wait for those threads
    while holding it. Waiting here first gives them the GIL."""
    mx.nd.waitall()


os.register_at_fork(before=_let_engine_finish)
atexit.register(_let_engine_finish)
