"""Read-only bytes that are held once per machine, whatever the start method."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator
from multiprocessing import context, reduction
from typing import Any

from shmloader import _core
from shmloader._transport.memory.limits import available_memory, format_size, name_the_limit
from shmloader._transport.memory.segment import create_growing_segment

_BUFFER_BYTES = 1 << 20
_CHECK_EVERY_BYTES = 64 << 20


class SharedBytes:
    """A spawned process gets a descriptor for the same memory; any other pickle gets a copy."""

    def __init__(self, fd: int) -> None:
        """Takes the descriptor over."""
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False
        self.size = os.fstat(fd).st_size
        with _naming_limits(f"map {format_size(self.size)} of shared data"):
            self.view = memoryview(_core.Mapping(fd, self.size, "read") if self.size else b"")

    @classmethod
    def join(cls, pieces: Iterable[Any]) -> SharedBytes:
        """From contiguous buffers, end to end."""
        with SharedWriter() as writer:
            for piece in pieces:
                writer.write(piece)
            return writer.finish()

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen() is None:
            return SharedBytes.join, ([self.view.tobytes()],)
        return _attach, (reduction.DupFd(self.fd),)

    def __deepcopy__(self, memo: object) -> SharedBytes:
        return self


def _attach(duplicate: Any) -> SharedBytes:
    fd = duplicate.detach()
    os.set_inheritable(fd, False)
    return SharedBytes(fd)


class SharedWriter:
    """Appends with write(), for which a lack of room is an error and not SIGBUS."""

    def __init__(self) -> None:
        with _naming_limits("create shared data"):
            self._file = open(create_growing_segment(), "wb", _BUFFER_BYTES)  # noqa: SIM115
        self.size = 0
        self._checked_up_to = 0

    def __enter__(self) -> SharedWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def write(self, data: Any) -> None:
        size = len(data) if type(data) is bytes else memoryview(data).nbytes
        if self.size + size > self._checked_up_to:
            self._check_room(size)
        try:
            self._file.write(data)
        except OSError as error:
            raise name_the_limit(error, "store shared data") from None
        self.size += size

    def align(self, alignment: int) -> None:
        self.write(bytes(-self.size % alignment))

    def finish(self) -> SharedBytes:
        with _naming_limits("store shared data"):
            self._file.flush()
            return SharedBytes(os.dup(self._file.fileno()))

    def _check_room(self, size: int) -> None:
        """Stop with an error before the kernel stops the process without one."""
        room = available_memory()
        if size + _CHECK_EVERY_BYTES > room:
            raise MemoryError(
                f"the shared data does not fit in memory: {format_size(self.size)} are stored, "
                f"{format_size(size)} come next, and only {format_size(room)} are available"
            )
        self._checked_up_to = self.size + size + _CHECK_EVERY_BYTES


@contextlib.contextmanager
def _naming_limits(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise name_the_limit(error, action) from None
