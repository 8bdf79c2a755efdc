"""A cache that workers fill as they go and all of them read, within a fixed number of bytes.

It is one nameless file: the count of bytes in use, the place of each key's record, then records.
A record never changes, and its place is written last. The locks are the kernel's, which a process
gives up as it dies, so a worker that is killed at any moment costs only some space.
"""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import pickle
import struct
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.reduction import DupFd
from typing import Any

from shmloader import _core
from shmloader._accel import fast_paths
from shmloader._accel.fast_paths import Reason
from shmloader._transport.memory.segment import create_growing_segment

_WORD = struct.Struct("q")
_ALIGNMENT = 64
# Unpickling costs a fifth of cutting a window. Kept values are small: their arrays are views.
_MAX_KEPT = 4096
_STEP = "caching series"

_log = logging.getLogger("shmloader")


FULL = Reason("cache_limit is reached")
UNPICKLABLE = Reason("a series holds a value that does not pickle")
NO_MEMORY = Reason("shared memory has run out")


class SharedCache:
    """Values for the keys 0 to `count - 1`. Their arrays are read-only."""

    def __init__(self, count: int, capacity: int, inherited: Any = None) -> None:
        self._count, self._capacity = count, capacity
        self._first_record = _aligned(_WORD.size * (count + 1))
        self._size = self._first_record + capacity
        self._fd = create_growing_segment() if inherited is None else inherited.detach()
        weakref.finalize(self, os.close, self._fd)
        os.ftruncate(self._fd, self._size)  # sparse: pages are taken as records are written
        self._view: memoryview | None = None
        self._kept: dict[int, Any] = {}
        self._logged: set[Reason] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedCache, (self._count, self._capacity, DupFd(self._fd))

    def get(self, key: int, compute: Callable[[int], Any]) -> Any:
        """The value of `key`. One worker computes it while any others wait."""
        if key in self._kept:
            return self._kept[key]
        with self._locked(key + 1) as place:
            if not place:
                value = compute(key)
                if not (place := self._append(value)):
                    return value
                self._set_word(key + 1, place)
        value = self._read(place)
        if len(self._kept) < _MAX_KEPT:
            self._kept[key] = value
        return value

    @contextlib.contextmanager
    def _locked(self, word: int) -> Iterator[int]:
        fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, word)
        try:
            yield _WORD.unpack(os.pread(self._fd, _WORD.size, word * _WORD.size))[0]
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, word)

    def _set_word(self, word: int, value: int) -> None:
        os.pwrite(self._fd, _WORD.pack(value), word * _WORD.size)

    def _append(self, value: Any) -> int:
        """The place of the new record, or 0 if the value cannot be kept."""
        buffers: list[pickle.PickleBuffer] = []
        try:
            pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        except Exception as error:  # a field such as a lambda or an open file
            return self._decline(UNPICKLABLE, error)
        parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
        sizes = struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts))
        parts.insert(0, memoryview(sizes))
        size = sum(_aligned(len(part)) for part in parts)
        with self._locked(0) as used:
            if used + size > self._capacity:
                return self._decline(FULL)
            self._set_word(0, used + size)
        offset = place = self._first_record + used
        try:
            for part in parts:
                # Unlike a store to a mapping, a write reports that memory has run out.
                if os.pwrite(self._fd, part, offset) < len(part):
                    return self._decline(NO_MEMORY)
                offset += _aligned(len(part))
        except OSError as error:
            return self._decline(NO_MEMORY, error)
        fast_paths.ran(_STEP)
        return place

    def _decline(self, reason: Reason, error: Exception | None = None) -> int:
        fast_paths.declined(_STEP, reason)
        if error is not None and reason not in self._logged:
            self._logged.add(reason)
            _log.warning("Some series are transformed each time, because %s: %r", reason, error)
        return 0

    def _read(self, place: int) -> Any:
        if self._view is None:
            self._view = memoryview(_core.Mapping(self._fd, self._size, "read"))
        (count,) = _WORD.unpack_from(self._view, place)
        offset = place + _aligned(_WORD.size * (count + 1))
        parts = []
        for size in struct.unpack_from(f"{count}q", self._view, place + _WORD.size):
            parts.append(self._view[offset : offset + size])
            offset += _aligned(size)
        return pickle.loads(parts[0], buffers=parts[1:])


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
