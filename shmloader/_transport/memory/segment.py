"""Creates nameless shared memory whose pages are committed, so that using it cannot be SIGBUS."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import posix_ipc

from shmloader import _core

_SHM_FOLDER = "/dev/shm"
_NAME_PREFIX = "shmloader-"
# Semaphores, NCCL and torch live in /dev/shm too, and die of SIGBUS when it is full.
_SHARE_LEFT_FREE = 0.25


class Segment(NamedTuple):
    fd: int
    kind: str


def create_segment(size: int) -> Segment:
    """POSIX shared memory if it has room, else a memfd. The caller closes the descriptor."""
    try:
        return Segment(_committed(_open_posix(), size, leave_room=True), "posix_shm")
    except (OSError, MemoryError, ValueError, posix_ipc.Error) as error:
        fd = _open_memfd()
        if fd is None:
            raise OSError(errno.ENOSPC, f"cannot create shared memory: {error}") from error
    return Segment(_committed(fd, size, leave_room=False), "memfd")


def create_growing_segment() -> int:
    """An empty object to append to. Its final size is unknown, so it keeps out of /dev/shm."""
    if (fd := _open_memfd()) is not None:
        return fd
    with tempfile.TemporaryFile() as file:  # macOS can size shared memory only once
        return os.dup(file.fileno())


def remove_stray_names() -> None:
    """Unlink the empty object of a process that was killed between creating and unlinking it.

    No name is ever opened twice, so this is harmless to other loaders.
    """
    for name in _names():
        with contextlib.suppress(OSError):
            os.unlink(f"{_SHM_FOLDER}/{name}")


def _names() -> Iterator[str]:
    with contextlib.suppress(OSError):
        yield from (name for name in os.listdir(_SHM_FOLDER) if name.startswith(_NAME_PREFIX))


def _open_memfd() -> int | None:
    """None where the system has no such call, or a sandbox forbids it."""
    try:
        return _core.memfd_create("shmloader")
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EPERM):
            return None
        raise


def _open_posix() -> int:
    # macOS allows 31 characters. posix_ipc's own random names repeat in forked processes.
    memory = posix_ipc.SharedMemory(f"/{_NAME_PREFIX}{os.urandom(8).hex()}", posix_ipc.O_CREX)
    with contextlib.suppress(posix_ipc.ExistentialError):
        memory.unlink()
    return int(memory.fd)


def _committed(fd: int, size: int, *, leave_room: bool) -> int:
    try:
        if leave_room and not _has_room(fd, size):
            raise OSError(errno.ENOSPC, f"{_SHM_FOLDER} has no room for {size} bytes")
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(fd, 0, size)
        else:
            os.ftruncate(fd, size)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _has_room(fd: int, size: int) -> bool:
    try:
        space = os.fstatvfs(fd)
    except OSError:
        return True  # not a file system, as on macOS
    unlimited = space.f_blocks == 0
    return unlimited or size / space.f_frsize <= space.f_bavail - space.f_blocks * _SHARE_LEFT_FREE
