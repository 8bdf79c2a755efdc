"""Gives a forked worker its own position in each file that it inherits and can read.

Forked processes share that position, so one worker's `seek` moves another's `read`. Writers that
never seek rely on sharing it, though, or they would overwrite each other. So a file that stands at
its end, open for both, stays shared until this worker first reads it or seeks in it.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import gc
import io
import os
import stat
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shmloader._introspect import descriptors
from shmloader._introspect.shared_handles import held_handles

# Some flags tell how the file was made, such as O_TMPFILE, and would make opening it again fail.
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | getattr(os, "O_DIRECT", 0)
_READS = "read", "readall", "readinto"

# In a worker: the files that could not be opened again, and those that it has yet to read.
still_shared: list[OpenFile] = []
still_to_open: dict[int, OpenFile] = {}


@dataclass
class OpenFile:
    """A regular file, as it was just before the fork."""

    fd: int
    status: os.stat_result
    flags: int
    position: int
    objects: tuple[weakref.ref[io.FileIO], ...] = ()  # looked for only where they are needed

    @property
    def may_be_log(self) -> bool:
        is_written_in_turn = self.flags & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR
        return is_written_in_turn and self.position >= self.status.st_size

    def has_moved(self) -> bool:
        return descriptors.is_still(self.fd, self.status) and self.position != _tell(self.fd)


def open_files(roots: Mapping[str, object]) -> list[OpenFile]:
    """Call it before the fork: afterwards the trainer may already have moved on in them."""
    statuses = descriptors.open_descriptors(roots)
    outputs = [status for fd in (1, 2) if (status := statuses.get(fd))]
    files = []
    for fd, status in statuses.items():
        if stat.S_ISREG(status.st_mode) and not any(os.path.samestat(status, o) for o in outputs):
            with contextlib.suppress(OSError):  # it has just been closed, or has no position
                flags = fcntl.fcntl(fd, fcntl.F_GETFL)
                if flags & os.O_ACCMODE != os.O_WRONLY:
                    files.append(OpenFile(fd, status, flags & _KEPT_FLAGS, _tell(fd)))
    has_folder = os.path.isdir(descriptors.FOLDER)
    if wanted := [file for file in files if file.may_be_log or not has_folder]:
        _find_objects(wanted, roots)
    return files


def separate(files: list[OpenFile]) -> None:
    """Call it in the worker, before any of the user's code."""
    still_shared.clear()
    still_to_open.clear()
    for file in files:
        if not file.may_be_log:
            _open_again(file)
            continue
        still_to_open[file.fd] = file
        # A buffered file calls these by name, so an attribute of the instance comes first.
        for raw in filter(None, (each() for each in file.objects)):
            for name, step in (dict.fromkeys(_READS, _read) | {"seek": _seek}).items():
                vars(raw)[name] = functools.partial(step, _without_fd(getattr(raw, name)), file.fd)
    if still_to_open:
        for name, step in {"read": _read, "readv": _read, "lseek": _seek}.items():
            setattr(os, name, functools.partial(step, getattr(os, name)))


def _read(call: Callable[..., Any], fd: int, *arguments: Any) -> Any:
    if file := still_to_open.pop(fd, None):
        _open_again(file)
    return call(fd, *arguments)


def _seek(call: Callable[..., Any], fd: int, *arguments: Any) -> Any:
    offset, whence = (*arguments, os.SEEK_SET)[:2]
    if offset or whence == os.SEEK_SET or fd not in still_to_open:
        return _read(call, fd, *arguments)
    position = call(fd, *arguments)  # writers too ask where they are, and go to the end
    if whence == os.SEEK_END:
        still_to_open[fd].position = position
    return position


def _without_fd(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda fd, *arguments: method(*arguments)


def _open_again(file: OpenFile) -> None:
    if not descriptors.is_still(file.fd, file.status):
        return
    names = [getattr(each(), "name", None) for each in file.objects]
    for path in f"{descriptors.FOLDER}/{file.fd}", *names:
        if not isinstance(path, str | bytes | os.PathLike):
            continue
        try:
            own = os.open(path, file.flags)
        except OSError:  # its permissions have changed, or it is gone and so is /proc
            continue
        try:
            if descriptors.is_still(own, file.status):
                os.lseek(own, file.position, os.SEEK_SET)
                os.dup2(own, file.fd, inheritable=os.get_inheritable(file.fd))
                return
        finally:
            os.close(own)
    still_shared.append(file)


def _find_objects(files: list[OpenFile], roots: Mapping[str, object]) -> None:
    held = [each.value for each in held_handles(roots)]
    for file in files:
        file.objects = _among(held, file.fd)
        if not file.objects and file.status.st_size:
            file.objects = _anywhere(file.fd, file.status.st_ino, file.status.st_ctime_ns)


@functools.lru_cache(64)
def _anywhere(fd: int, *version: int) -> tuple[weakref.ref[io.FileIO], ...]:
    """It looks at every object of the process, so only once for each `version` of a file."""
    return _among(gc.get_objects(), fd)


def _among(values: list[Any], fd: int) -> tuple[weakref.ref[io.FileIO], ...]:
    raws = (each for each in values if issubclass(type(each), io.FileIO) and not each.closed)
    return tuple(weakref.ref(raw) for raw in raws if io.FileIO.fileno(raw) == fd)


def _tell(fd: int) -> int:
    return os.lseek(fd, 0, os.SEEK_CUR)
