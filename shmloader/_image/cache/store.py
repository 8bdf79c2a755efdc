"""Bytes by key, in a nameless file in memory that fills to its limit and never changes an entry."""

from __future__ import annotations

import functools
import marshal
import math
import os
import resource
import struct
import time
import weakref
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.libraries import log
from shmloader._image.cache import _native
from shmloader._transport.memory.limits import available_memory

_HEADER = struct.Struct("=QQ?")  # the limit, the floor and `stopped`, as in csrc/cache/entries.h
_CHECK_EVERY_BYTES = 16 << 20
_PAUSE_SECONDS = 2.0
# From this size on, mapping an array's pages costs less than copying them.
_LEAST_MAPPED_BYTES = 1 << 20
_NUMPY_API = getattr(getattr(np.empty, "__self__", None), "_ARRAY_API", None)


class Entry(NamedTuple):
    offset: int
    size: int
    note: Any  # whatever `marshal` takes, of up to some 300 bytes


class Store:
    """One process's hold on the file. The memory goes when the last process lets go of it."""

    def __init__(self, fd: int) -> None:
        """Takes the descriptor over."""
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False
        self.limit, self._floor, _ = self._header()
        self._entries = _native.Entries(fd)
        self._checked_up_to = 0
        self._paused_until = 0.0

    @classmethod
    def create(cls, fd: int, limit: int, floor: int) -> Store:
        """In an empty file. Nothing is added while less than `floor` of memory is available."""
        try:
            header = _HEADER.pack(min(limit, 2**64 - 1), floor, False)
            os.pwrite(fd, header.ljust(_native.HEADER_BYTES, b"\0"), 0)
        except BaseException:
            os.close(fd)
            raise
        return cls(fd)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (reduction.DupFd(self.fd),)

    def used(self) -> int:
        return self._entries.bytes()

    def set_stopped(self, stopped: bool) -> None:
        """While it is stopped, no process adds more than a few megabytes."""
        os.pwrite(self.fd, bytes([stopped]), _HEADER.size - 1)

    def find(self, key: bytes) -> Entry | None:
        found = self._entries.find(key)
        return found and Entry(found[0], found[1], marshal.loads(found[2]))

    def has_room(self, size: int) -> bool:
        """Under the limit, and in the machine: a control group that is full kills a process."""
        if not self._entries.has_room(size) or time.monotonic() < self._paused_until:
            return False
        if (after := self.used() + size) > self._checked_up_to:
            if self._header()[2]:
                self._pause("it has never been of use")
                return False
            if available_memory() - size - _CHECK_EVERY_BYTES < self._floor:
                self._pause("little memory is left")
                return False
            self._checked_up_to = after + _CHECK_EVERY_BYTES
        return True

    def add(self, key: bytes, note: Any, payload: Any = b"") -> bool:
        """`payload` is a contiguous buffer. False if there is no room for it."""
        if not self.has_room(memoryview(payload).nbytes):
            return False
        try:
            return self._entries.add(key, marshal.dumps(note), payload)
        except OSError as error:
            self._pause(error)
            return False

    def read_into(self, out: memoryview, offset: int) -> None:
        """Fill contiguous memory from that place in the file."""
        done = os.preadv(self.fd, [out], offset)
        while done < out.nbytes:  # Linux reads 2 GiB at most
            more = os.preadv(self.fd, [out.cast("B")[done:]], offset + done)
            if not more:
                raise EOFError("an entry of shmloader's cache lies beyond its end")
            done += more

    def view(self, offset: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """Bytes of an entry, only to be read."""
        if offset + math.prod(shape) <= len(self._mapped):
            return np.ndarray(shape, np.uint8, self._mapped, offset)
        return self._copy(offset, shape, "u1")

    @functools.cached_property
    def _mapped(self) -> memoryview:
        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            try:
                return memoryview(self._entries)
            except OSError as error:
                log.info("The cache cannot be mapped, so its entries are copied: %s.", error)
        return memoryview(b"")

    def array(self, entry: Entry, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        """The payload, as an array that owns its memory."""
        if entry.size >= _LEAST_MAPPED_BYTES and _NUMPY_API is not None:
            where = self.fd, entry.offset, entry.size
            mapped = _native.private_array(*where, _NUMPY_API, np.empty, (shape, dtype))
            if mapped is not None:
                return mapped
        return self._copy(entry.offset, shape, dtype)

    def _copy(self, offset: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        self.read_into((out := np.empty(shape, dtype)).data, offset)
        return out

    def _header(self) -> tuple[Any, ...]:
        return _HEADER.unpack(os.pread(self.fd, _HEADER.size, 0))

    def _pause(self, cause: object) -> None:
        log.info("The cache takes no more for now: %s.", cause)
        self._paused_until = time.monotonic() + _PAUSE_SECONDS


def _attach(duplicate: Any) -> Store:
    fd = duplicate.detach()
    os.set_inheritable(fd, False)
    return Store(fd)
