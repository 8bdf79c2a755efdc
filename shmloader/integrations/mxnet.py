"""Turns batches into MXNet arrays without copying them.

`mx.nd.from_numpy` lets go of its array in a Python callback, on one of MXNet's threads. A fork or
an exit waits for those threads while it holds the GIL, and so can hang. Here MXNet only raises a
flag, and the next conversion lets go of the arrays whose flags are up.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import ndarray as dlpack

from shmloader._tree import map_leaves
from shmloader.integrations._dlpack import deleter_address

__all__ = ["to_mxnet"]

# All that MXNet shares. Other numbers are converted, and so copied.
_SHARED_DTYPES = frozenset(
    map(np.dtype, ["float16", "float32", "float64", "int32", "int64", "uint8", "bool"])
)

_lock = threading.Lock()
_lent: list[tuple[ctypes.c_byte, Any]] = []  # each array that MXNet has, after its flag
# MXNet's threads may outlive this module at exit, so the list must too.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_lent))


def to_mxnet(batch: Any, ctx: Any = None) -> Any:
    """The batch with an NDArray for each numeric array; on the CPU, over the same memory."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in "biuf":
            return leaf
        dtype = leaf.dtype
        if dtype not in _SHARED_DTYPES:
            dtype = np.promote_types(dtype, np.int32)
        array = _lend(np.require(np.atleast_1d(leaf), dtype, ["C", "A", "W"]))
        return array if ctx is None else array.as_in_context(ctx)

    with _lock:
        _lent[:] = [loan for loan in _lent if not loan[0].value]
        return map_leaves(convert, batch)


def _lend(array: Any) -> Any:
    released, shape = ctypes.c_byte(), array.ctypes.shape_as(ctypes.c_int64)
    tensor = dlpack.DLTensor(
        data=array.ctypes.data,
        ctx=dlpack.DLContext(1, 0),  # the CPU
        ndim=array.ndim,
        dtype=dlpack.DLDataType.TYPE_MAP[array.dtype.name],
        shape=shape,
    )
    managed = dlpack.DLManagedTensor(
        tensor, ctypes.addressof(released), dlpack.DeleterFunc(deleter_address())
    )
    handle = mx.base.NDArrayHandle()
    mx.base.check_call(
        mx.base._LIB.MXNDArrayFromDLPackEx(ctypes.byref(managed), True, ctypes.byref(handle))
    )
    _lent.append((released, array))
    return mx.nd.NDArray(handle)


def _to_numpy(batch: Any) -> Any:
    return map_leaves(lambda x: x.asnumpy() if isinstance(x, mx.nd.NDArray) else x, batch)
