"""`SharedList`: records that workers can read without copying their pages."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

from shmloader import _records
from shmloader._transport.memory.limits import format_size
from shmloader._transport.memory.shared import SharedBytes, SharedWriter
from shmloader.ranks import _once_per_machine

__all__ = ["SharedList"]

T = TypeVar("T")


class SharedList(Sequence[T]):
    """A read-only sequence of picklable items, built in one pass and held once per machine.

    Reading a plain list changes reference counts, so each worker ends up with its own copy of the
    pages. Here every access makes a new item, which the caller may change freely.

    With `across_ranks`, all ranks must make the call, and one on each machine reads `items`.
    """

    def __init__(self, items: Iterable[T] = (), *, across_ranks: bool = False) -> None:
        self._attach(_once_per_machine(lambda: _store(items)) if across_ranks else _store(items))

    def _attach(self, data: SharedBytes) -> None:
        self._data = data
        self._offsets = _records.offsets_of(data)

    @property
    def nbytes(self) -> int:
        """The shared memory that it takes."""
        return self._data.size

    def __len__(self) -> int:
        return len(self._offsets)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [_records.read(self._data, offset) for offset in self._offsets[index]]
        try:
            offset = self._offsets[operator.index(index)]
        except IndexError:
            raise IndexError(f"index {index} is out of range for {len(self)} items") from None
        return _records.read(self._data, offset)

    def __iter__(self) -> Iterator[T]:
        return (_records.read(self._data, offset) for offset in self._offsets)

    def __repr__(self) -> str:
        return f"<SharedList of {len(self)} items in {format_size(self.nbytes)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_offsets"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach(self._data)


def _store(items: Iterable[Any]) -> SharedBytes:
    encoder = _records.Encoder()
    with SharedWriter() as writer:
        builder = _records.Builder(writer)
        for number, item in enumerate(items):
            try:
                record = encoder.encode(item, "item")
            except Exception as error:
                error.add_note(f"This happened while storing item {number} in a SharedList.")
                raise
            builder.add(record)
        return builder.finish()
