"""Gives a forked worker its own position in each read-only file that it inherits.

Forked processes share that position, so one worker's `seek` moves another's `read`.
"""

from __future__ import annotations

import fcntl
import os
import stat
from typing import NamedTuple

_DESCRIPTORS = "/proc/self/fd"


class OpenFile(NamedTuple):
    """A regular file that is open for reading only."""

    fd: int
    identity: tuple[int, int]  # device and inode
    flags: int
    position: int


def read_only_files() -> list[OpenFile]:
    """Call it before the fork: afterwards the trainer may already have moved on in them."""
    if not os.path.isdir(_DESCRIPTORS):
        return []
    return [file for name in os.listdir(_DESCRIPTORS) if (file := _describe(int(name)))]


def reopen(files: list[OpenFile]) -> list[OpenFile]:
    """Call it after the fork. Returns the files that cannot be opened again, and stay shared."""
    shared = []
    for file in files:
        now = _describe(file.fd)
        if now is None or now.identity != file.identity:
            continue  # closed in the meantime
        try:
            own = os.open(f"{_DESCRIPTORS}/{file.fd}", file.flags & ~os.O_NOFOLLOW)
        except OSError:
            shared.append(file)
            continue
        os.lseek(own, file.position, os.SEEK_SET)
        os.dup2(own, file.fd, inheritable=os.get_inheritable(file.fd))
        os.close(own)
    return shared


def check_unused(shared: list[OpenFile]) -> str | None:
    """The warning, if one of the files that stayed shared has been read since the fork."""
    for file in shared:
        now = _describe(file.fd)
        if now and now.identity == file.identity and now.position != file.position:
            return (
                f"Workers share one position in {os.readlink(f'{_DESCRIPTORS}/{file.fd}')}, which "
                "was open when they were forked and cannot be opened again. So they may read the "
                "wrong bytes from it. Read it with os.pread() or mmap, which use no position."
            )
    return None


def _describe(fd: int) -> OpenFile | None:
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            return None
        flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        if flags & os.O_ACCMODE != os.O_RDONLY:
            return None
        return OpenFile(fd, (status.st_dev, status.st_ino), flags, os.lseek(fd, 0, os.SEEK_CUR))
    except OSError:  # it is closed, or has no position
        return None
