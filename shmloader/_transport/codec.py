"""Splits a batch into a pickled skeleton and leaves that go to the slot, and joins them again."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from shmloader import _core
from shmloader._transport.arrays import Pending
from shmloader._transport.memory.arena import COPY_BELOW, Arena
from shmloader._transport.plain import PlainTypes
from shmloader._tree import parts

_MAX_PATH = 12  # steps of a path that are worth showing

# The pickled skeleton, or its offset and size in the slot; then one table per kind of leaf.
# For a plain batch, the skeleton of csrc/transport/plain.h and None.
Layout = tuple[Any, list[list[Any]] | None]


class LeafKind(Protocol):
    """How one library's arrays travel."""

    def reduce(self, value: Any, as_leaf: Callable[[Any], Any]) -> Any:
        """`as_leaf(array)`, another value for pickle's `__reduce__`, or NotImplemented."""

    def lay_out(self, leaves: list[Any], arena: Arena) -> list[Any]:
        """Place the leaves, and return a table of plain values that describes them."""

    def build(self, table: list[Any], buffer: Any, lease: bool) -> list[Any]:
        """The leaves again: views of `buffer` where `lease` allows and it pays, else copies."""

    def discard(self, table: list[Any]) -> None:
        """Free whatever the sender keeps for leaves that will never be built."""


def _leaf(kind: int, number: int) -> Any:
    """Stands for a leaf in the skeleton. `_Unpickler` puts the real lookup in its place."""
    raise pickle.UnpicklingError("a skeleton can only be read together with its leaves")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, kinds: Sequence[LeafKind]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.leaves: list[list[Any]] = [[] for _ in kinds]
        self._reducers = [
            (kind.reduce, _collector(number, self.leaves[number]))
            for number, kind in enumerate(kinds)
        ]

    def reducer_override(self, value: Any) -> Any:
        if value is not _leaf:
            for reduce, as_leaf in self._reducers:
                reduced = reduce(value, as_leaf)
                if reduced is not NotImplemented:
                    return reduced
        return NotImplemented


def _collector(kind: int, leaves: list[Any]) -> Callable[[Any], Any]:
    def as_leaf(value: Any) -> Any:
        leaves.append(value)
        return _leaf, (kind, len(leaves) - 1)

    return as_leaf


class _Unpickler(pickle.Unpickler):
    leaves: list[list[Any]]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_leaf" and module == __name__:
            leaves = self.leaves  # not self: a cycle would keep the slot leased until a collection
            return lambda kind, number: leaves[kind][number]
        return super().find_class(module, name)


class Codec:
    """`decode(encode(batch))` equals the batch, with each array written to the slot once."""

    def __init__(self, plain: PlainTypes, *kinds: LeafKind) -> None:
        self._kinds = kinds
        self._plain_rules = np.ndarray, plain.tensor, Pending, plain.codes, _core.copy_in
        self._plain_kinds = plain.kinds

    def encode(self, batch: Any, name: str = "batch") -> tuple[Layout, Arena]:
        """Plan the batch's bytes. Nothing is copied before `arena.write_to`."""
        arena = Arena()
        if plan := _core.plan_plain(batch, arena.writes, *self._plain_rules):
            skeleton, arena.size, arena.small_leaves, arena.large_leaves = plan
            return (skeleton, None), arena
        try:
            skeleton, leaves = self._split(batch)
        except Exception as error:
            error.add_note(self._name_the_culprit(batch, name, error))
            raise
        arena = Arena()
        tables = [
            kind.lay_out(found, arena) if found else []
            for kind, found in zip(self._kinds, leaves, strict=True)
        ]
        if len(skeleton) < COPY_BELOW:
            return (skeleton, tables), arena
        offset = arena.place(len(skeleton), _write_bytes, skeleton)
        arena.large_leaves -= 1
        return ((offset, len(skeleton)), tables), arena

    def decode(self, layout: Layout, buffer: Any, lease: bool) -> Any:
        skeleton, tables = layout
        if tables is None:
            return _core.build_plain(skeleton, buffer, lease, np.ndarray, self._plain_kinds)
        if not isinstance(skeleton, bytes):
            offset, size = skeleton
            skeleton = bytes(memoryview(buffer)[offset : offset + size])
        unpickler = _Unpickler(io.BytesIO(skeleton))
        unpickler.leaves = [
            kind.build(table, buffer, lease) if table else []
            for kind, table in zip(self._kinds, tables, strict=True)
        ]
        return unpickler.load()

    def discard(self, layout: Layout) -> None:
        """For a batch that is never decoded. Call one of the two, once."""
        for kind, table in zip(self._kinds, layout[1] or (), strict=False):
            kind.discard(table)

    def dumps(self, value: Any, name: str) -> tuple[Layout, bytearray]:
        """The value in plain data, with no more of an array than is viewed."""
        layout, arena = self.encode(value, name)
        buffer = bytearray(arena.size)
        arena.write_to(buffer)
        return layout, buffer

    def _split(self, value: Any) -> tuple[bytes, list[list[Any]]]:
        file = io.BytesIO()
        pickler = _Pickler(file, self._kinds)
        pickler.dump(value)
        return file.getvalue(), pickler.leaves

    def _name_the_culprit(self, value: Any, path: str, error: Exception) -> str:
        if isinstance(error, RecursionError):
            return f"The {path} is nested too deeply to be pickled for another process."
        seen: set[int] = set()
        while len(seen) < _MAX_PATH:
            seen.add(id(value))
            for step, child in parts(value):
                if id(child) not in seen and not self._pickles(child):
                    path, value = path + step, child
                    break
            else:
                break
        kind = type(value).__qualname__
        return f"{path}, of type {kind}, cannot be pickled for another process."

    def _pickles(self, value: Any) -> bool:
        try:
            self._split(value)
        except Exception:
            return False
        return True


def _write_bytes(buffer: Any, offset: int, data: bytes) -> None:
    memoryview(buffer)[offset : offset + len(data)] = data
