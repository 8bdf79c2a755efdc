"""Lays a batch out before it has a slot, so that the slot can be chosen to fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shmloader._core import ALIGNMENT as ALIGNMENT
from shmloader._core import COPY_ALIGNMENT
from shmloader._core import COPY_BELOW as COPY_BELOW

Writer = Callable[[Any, int, Any], object]  # buffer, offset, what to write


class Arena:
    __slots__ = ("large_leaves", "size", "small_leaves", "writes")

    def __init__(self) -> None:
        self.size = 0
        self.small_leaves = self.large_leaves = 0
        self.writes: list[tuple[Writer, int, Any]] = []

    def place(self, size: int, write: Writer, value: Any) -> int:
        """Set `size` bytes aside for `value`, and return their offset."""
        if size < COPY_BELOW:
            offset = -(-self.size // COPY_ALIGNMENT) * COPY_ALIGNMENT
            self.small_leaves += 1
        else:
            offset = -(-self.size // ALIGNMENT) * ALIGNMENT
            self.large_leaves += 1
        self.size = offset + size
        self.writes.append((write, offset, value))
        return offset

    def write_to(self, buffer: Any) -> None:
        for write, offset, value in self.writes:
            write(buffer, offset, value)
