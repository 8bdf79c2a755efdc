"""A worker's side of its ring: it writes where the trainer says, or into a slot that it creates."""

from __future__ import annotations

import mmap
import os
from typing import Any

from shmloader import _core
from shmloader._transport.codec import Codec, Layout
from shmloader._transport.memory.arena import Arena
from shmloader._transport.memory.limits import format_size
from shmloader._transport.memory.segment import create_segment

_SMALLEST_SLOT = 64 * 1024
_POWERS_OF_TWO_UP_TO = 1 << 20


def slot_size(needed: int, *, growing: bool) -> int:
    """Large batches tend to have one size, so they get headroom only once they have varied."""
    if needed <= _POWERS_OF_TWO_UP_TO:
        return max(_SMALLEST_SLOT, 1 << (needed - 1).bit_length())
    wanted = needed + needed // 4 if growing else needed
    return -(-wanted // mmap.PAGESIZE) * mmap.PAGESIZE


class SlotWriter:
    def __init__(self, codec: Codec, inherited: dict[int, Any], memory_limit: int | None) -> None:
        self._codec = codec
        self._memory_limit = memory_limit
        self._slots = dict(inherited)
        self._cold = set(inherited)  # a fork copies no page tables of shared memory
        inherited.clear()
        self.fd: int | None = None
        self.begin(0, None, 0)

    def begin(self, task: int, slot: int | None, allowance: int, recorder: Any = None) -> None:
        """`recorder` inspects the batch once it is written, when all of its leaves exist."""
        self._task, self._slot, self._allowance, self._recorder = task, slot, allowance, recorder
        self.created: tuple[int, str] | None = None
        self.body: bytes | bytearray = b""  # the batch, if it has to go through the socket

    def ship(self, batch: Any) -> tuple[Layout, Arena]:
        layout, arena = self._codec.encode(batch)
        limit = self._memory_limit
        if limit is not None and arena.size > limit:
            raise MemoryError(
                f"a batch of {format_size(arena.size)} ({arena.size} bytes) exceeds memory_limit, "
                f"which is {format_size(limit)} ({limit} bytes): raise it, or lower batch_size"
            )
        self.abandon()  # what an earlier attempt at this task made
        try:
            buffer = self._buffer_for(arena.size)
            arena.write_to(buffer)
            if self._recorder:
                self._recorder.inspect(batch, arena.writes, buffer)
        except BaseException:
            self.abandon()
            raise
        return layout, arena

    def abandon(self) -> None:
        if self.created:
            del self._slots[self._task]
        self.finish()

    def finish(self) -> None:
        """The reply is sent, and with it the new slot's descriptor."""
        if self.fd is not None:
            os.close(self.fd)
        self.fd, self.created, self.body = None, None, b""

    def unmap(self, slots: list[int]) -> None:
        for slot in slots:
            self._slots.pop(slot, None)
            self._cold.discard(slot)

    def _buffer_for(self, size: int) -> Any:
        if size == 0:
            return bytearray()
        assigned = None if self._slot is None else self._slots[self._slot]
        if assigned is not None and size <= assigned.size:
            if self._slot in self._cold:
                self._cold.remove(self._slot)
                assigned.populate()
            return assigned
        if size <= self._allowance:
            wanted = slot_size(size, growing=assigned is not None)
            try:
                return self._create(min(wanted, self._allowance))
            except OSError:
                self.finish()
        self.body = bytearray(size)
        return self.body

    def _create(self, size: int) -> _core.Mapping:
        self.fd, kind = create_segment(size)
        mapping = self._slots[self._task] = _core.Mapping(self.fd, size, "write")
        self.created = size, kind
        mapping.populate()
        return mapping
