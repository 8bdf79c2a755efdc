"""Finds the locks, queues, pipes, sockets and open files that a dataset holds."""

from __future__ import annotations

import contextlib
import enum
import fcntl
import io
import os
import queue
import stat
import sys
from collections.abc import Mapping
from multiprocessing import connection
from types import MethodDescriptorType
from typing import Any, NamedTuple

from shmloader._introspect.members import class_member
from shmloader._introspect.walk import Node, Walk


class Kind(enum.Enum):
    LOCK = "a lock"
    QUEUE = "a queue"
    PIPE = "a pipe"
    SOCKET = "a socket"
    PROXY = "a proxy of a manager's object"
    FILE = "a file"


class Handle(NamedTuple):
    path: str
    kind: Kind
    value: Any
    fd: int | None = None


_STANDARD_OUTPUTS = 1, 2
_LONGEST_DRAWING_SECONDS = 2
_Classes = Mapping[str, tuple[str, ...]]
# By module. One that nobody has imported has no instances, and is slow to import.
_LOCKS: _Classes = {
    "multiprocessing.synchronize": ("SemLock", "Condition", "Event", "Barrier"),
    "multiprocessing.managers": ("AcquirerProxy", "EventProxy", "BarrierProxy"),
}
_QUEUES: _Classes = {"multiprocessing.queues": ("Queue", "SimpleQueue")}
_PROXIES: _Classes = {"multiprocessing.managers": ("BaseProxy",)}
# No sample depends on a log, a progress bar, or the sockets by which an event loop wakes itself. A
# proxy of plain data connects anew in each process, and its manager finishes each call or none.
_HARMLESS = {
    "logging": ("Handler",),
    "tqdm.std": ("TqdmDefaultWriteLock",),
    "asyncio": ("AbstractEventLoop",),
    "multiprocessing.managers": (
        *("BaseManager", "DictProxy", "ListProxy", "ValueProxy", "NamespaceProxy", "ArrayProxy"),
    ),
}


def shared_handles(roots: Mapping[str, object]) -> list[str]:
    """What a killed worker may have left locked, half read or emptied, each as "path (a kind)".

    Thread locks are left out, since each process has its own copy of them. So are files, in which
    each worker has its own position, and logging's handlers.
    """
    held = held_handles(roots)
    found = [f"{each.path} ({each.kind.value})" for each in held if each.kind is not Kind.FILE]
    return found if _can_draw_progress_bars() else [*found, "tqdm.get_lock() (a lock)"]


def _can_draw_progress_bars() -> bool:
    """All of tqdm's bars share one lock across processes, each for a moment at a time."""
    holder = getattr(sys.modules.get("tqdm.std"), "TqdmDefaultWriteLock", None)
    if (lock := getattr(holder, "mp_lock", None)) is None:
        return True
    if is_free := bool(lock.acquire(timeout=_LONGEST_DRAWING_SECONDS)):
        lock.release()
    return is_free


def held_handles(roots: Mapping[str, object]) -> list[Handle]:
    """Those within reach of `roots` that are open, nearest first."""
    search = _Search()
    search.run(roots)
    return search.found


class _Search(Walk):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Handle] = []
        self._harmless = _loaded(_HARMLESS)
        tables = {Kind.LOCK: _LOCKS, Kind.QUEUE: _QUEUES, Kind.PROXY: _PROXIES}
        self._classes = {kind: _loaded(table) for kind, table in tables.items()}

    def visit(self, node: Node) -> bool:
        value = node.value
        if node.is_container:
            return True
        if issubclass(type(value), self._harmless):
            return False
        fd = _descriptor(value)
        kind = self._kind_of_object(value) if fd is None else _kind_of_descriptor(fd)
        if kind is not None:
            self.found.append(Handle(node.path, kind, value, fd))
            self.found_in(node.parent)
        return kind is None

    def _kind_of_object(self, value: Any) -> Kind | None:
        kind = type(value)
        for known, classes in self._classes.items():
            if issubclass(kind, classes):
                return known
        # A new worker would take the items of a thread's queue again. An empty one has none to
        # take, and urllib3 fills its pools with None.
        if issubclass(kind, queue.SimpleQueue):
            return Kind.QUEUE if queue.SimpleQueue.qsize(value) else None
        if issubclass(kind, queue.Queue):
            items = dict(self.reader_of(value).attributes(value)).get(".queue", ())
            return Kind.QUEUE if any(item is not None for item in list(items)) else None
        return None


def _loaded(table: _Classes) -> tuple[type, ...]:
    modules = table.keys() & sys.modules.keys()
    return tuple(getattr(sys.modules[module], name) for module in modules for name in table[module])


def _descriptor(value: Any) -> int | None:
    """That of a socket, a file, a pipe's end, or a compiled driver's connection to a database."""
    kind = type(value)
    fileno = class_member(kind, "fileno")
    if issubclass(kind, connection.Connection):
        fileno = connection.Connection.fileno
    elif issubclass(kind, io.FileIO):
        fileno = io.FileIO.fileno
    # Any other stream would ask the object under it, whose code may be the user's.
    elif type(fileno) is not MethodDescriptorType or class_member(kind, "readable"):
        return None
    with contextlib.suppress(Exception):  # it is closed, which each library says in its own way
        return fd if type(fd := fileno(value)) is int and fd >= 0 else None
    return None


def _kind_of_descriptor(fd: int) -> Kind | None:
    try:
        mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
    except OSError:  # closed behind its object's back
        return None
    if fd in _STANDARD_OUTPUTS or flags & os.O_ACCMODE == os.O_WRONLY:
        return None
    kinds = {stat.S_IFSOCK: Kind.SOCKET, stat.S_IFIFO: Kind.PIPE, stat.S_IFREG: Kind.FILE}
    return kinds.get(stat.S_IFMT(mode))
