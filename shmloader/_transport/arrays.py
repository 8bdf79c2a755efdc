"""How numpy arrays travel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shmloader._transport.memory.arena import COPY_BELOW, Arena

# These pickle far faster by name than as objects.
_NAMES = {np.dtype(code): code for code in "?bhilBHILefdFD"}


class Pending:
    """A contiguous leaf that does not exist yet: `write(buffer, offset, source)` makes it."""

    __slots__ = ("dtype", "nbytes", "shape", "source", "write")

    def __init__(
        self,
        dtype: Any,
        shape: tuple[int, ...],
        size: int,
        write: Callable[[Any, int, Any], object],
        source: Any,
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.nbytes = size
        self.write = write
        self.source = source


class ArrayLeaves:
    """Lays numpy arrays out in a slot, and builds them again as views of it or as copies."""

    def reduce(self, value: Any, as_leaf: Callable[[Any], Any]) -> Any:
        kind = type(value)
        if kind is Pending:
            return as_leaf(value)
        if kind is np.ndarray and not value.dtype.hasobject and value.itemsize:
            return as_leaf(value)
        if isinstance(value, np.ndarray):
            # Protocol 5 would keep a read-only array read-only, and a batch is the user's own.
            return value.__reduce_ex__(4)
        return NotImplemented

    def lay_out(self, leaves: list[Any], arena: Arena) -> list[Any]:
        table = []
        for leaf in leaves:
            if type(leaf) is Pending:
                size, order = leaf.nbytes, "C"
                offset = arena.place(size, leaf.write, leaf.source)
            else:
                size, order = leaf.nbytes, _order(leaf)
                offset = arena.place(size, write_array, leaf)
            dtype = leaf.dtype
            if dtype.isbuiltin == 1:
                dtype = _NAMES.get(dtype, dtype)
            table.append((dtype, leaf.shape, order, offset, size))
        return table

    def build(self, table: list[Any], buffer: Any, lease: bool) -> list[Any]:
        arrays: list[Any] = []
        for dtype, shape, order, offset, size in table:
            if lease and size >= COPY_BELOW:
                arrays.append(np.ndarray(shape, dtype, buffer.lease(offset, size), 0, None, order))
            elif size:
                arrays.append(np.ndarray(shape, dtype, buffer, offset, None, order).copy(order))
            else:
                arrays.append(np.empty(shape, dtype, order))
        return arrays

    def discard(self, table: list[Any]) -> None:
        """Arrays hold nothing outside the slot."""


def _order(array: Any) -> Any:
    return "F" if array.flags.fnc else "C"


def write_array(buffer: Any, offset: int, array: Any) -> None:
    if array.size:
        np.ndarray(array.shape, array.dtype, buffer, offset, None, _order(array))[...] = array
