"""Two workers talk over one socket from before the fork, and so read each other's replies.

Each worker marks, in memory that all of them share, the sockets that it sends to and reads from.
It marks before it sends, and looks both before and after it reads. So no worker gets hold of a
reply to another without seeing that one's mark. Sending alone, as to a log, is no mistake.
"""

from __future__ import annotations

import functools
import io
import mmap
import os
import socket
import stat
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch import info
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._introspect import descriptors
from shmloader._introspect.shared_handles import Handle, Kind, held_handles
from shmloader._introspect.walk import reaches
from shmloader._random.rng import Generator

_SENT, _READ = 1, 2
_SENDS = "send", "sendall", "sendto", "sendmsg", "send_bytes", "write"
_READS = (
    *("recv", "recv_into", "recvfrom", "recvfrom_into", "recvmsg", "recvmsg_into", "recv_bytes"),
    *("recv_bytes_into", "read"),
)


class SocketCheck(Hook):
    """A conflict is an error in the worker that finds it, and again in the trainer."""

    def __init__(self, job: Job, found: list[Any]) -> None:
        """Verdicts are added to `found`, as the dataset's own code may catch an exception."""
        self._job, self._found, self._workers = job, found, job.num_workers
        self._sockets: dict[int, os.stat_result] = {}
        self._id = 0
        self._held: list[Handle] = []
        self._traps: list[tuple[Handle, socket.socket]] = []

    def before_fork(self) -> None:
        statuses = descriptors.open_descriptors(self._job.roots()).items()
        self._sockets = {fd: s for fd, s in statuses if fd > 2 and stat.S_ISSOCK(s.st_mode)}
        if self._sockets:
            self._rows = {fd: place * self._workers for place, fd in enumerate(self._sockets)}
            self._marks = mmap.mmap(-1, len(self._rows) * self._workers)

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        # A forked process closes the sockets of the trainer's other loaders.
        self._sockets = {fd: s for fd, s in self._sockets.items() if descriptors.is_still(fd, s)}
        if not self._sockets:
            return
        assert info.current is not None
        self._id, self._held = info.current.id, held_handles(self._job.roots())
        encrypted = [sys.modules["ssl"].SSLSocket] if "ssl" in sys.modules else []
        watched = socket.socket, Connection, *encrypted
        for kind in watched:
            for names, use in (_SENDS, _SENT), (_READS, _READ):
                for name in filter(functools.partial(hasattr, kind), names):
                    setattr(kind, name, self._watched(getattr(kind, name), use))
        inherited = [handle for handle in self._held if handle.fd in self._sockets]
        for raw in (each.value for each in inherited if isinstance(each.value, io.FileIO)):
            for name, use in {"write": _SENT, "read": _READ, "readinto": _READ}.items():
                call = self._watched(getattr(type(raw), name), use)
                vars(raw)[name] = functools.partial(call, raw)
        compiled = [h for h in inherited if not isinstance(h.value, (io.FileIO, *watched))]
        # With a connection for each worker, or a lock to take turns by, all may be well.
        if len(compiled) < self._workers and all(h.kind is not Kind.LOCK for h in self._held):
            self._traps = [(handle, _trap(handle.fd)) for handle in compiled if handle.fd]
        self.watches_tasks = bool(self._traps)

    def after_task(self, indices: Any) -> list[Verdict]:
        """A driver that has closed the connection and made a new one is rid of it."""
        used = [handle for handle, trap in self._traps if _has_data(trap)]
        self._traps = [each for each in self._traps if all(each[0] is not h for h in used)]
        return [_verdict(h.path) for h in used if reaches(self._job.roots(), h.value)]

    def _watched(self, call: Callable[..., Any], use: int) -> Callable[..., Any]:
        @functools.wraps(call)
        def watched(end: Any, *arguments: Any, **options: Any) -> Any:
            fd = end.fileno()
            if fd not in self._sockets or not self._mark(end, fd, use):
                return call(end, *arguments, **options)
            result = call(end, *arguments, **options)
            if use == _READ:
                self._mark(end, fd, use)
            return result

        return watched

    def _mark(self, end: Any, fd: int, use: int) -> bool:
        """Whether it is still the inherited socket. Raises if replies may be mixed up."""
        if not descriptors.is_still(fd, self._sockets[fd]):
            return False
        row = self._rows[fd]
        self._marks[row + self._id] |= use
        users = [mark for mark in self._marks[row : row + self._workers] if mark]
        if len(users) > 1 and any(mark & _READ for mark in users):
            # Readers alone take whole datagrams in turn, as from a queue.
            is_stream = not isinstance(end, socket.socket) or end.type == socket.SOCK_STREAM
            if (is_stream or any(mark & _SENT for mark in users)) and not self._holds_lock():
                self._refuse(end, fd)
        return True

    def _holds_lock(self) -> bool:
        """Whether this worker has a lock of the dataset's, by which the workers take turns."""
        locks = (getattr(h.value, "_semlock", None) for h in self._held if h.kind is Kind.LOCK)
        return any(lock and lock._is_mine() for lock in locks)

    def _refuse(self, end: Any, fd: int) -> NoReturn:
        verdict = _verdict(next((h.path for h in self._held if h.fd == fd), repr(end)))
        self._found.append(verdict)
        raise RuntimeError(verdict.text)


def _trap(fd: int) -> socket.socket:
    """Compiled code, such as a database's driver, reads unseen. So its connection is cut.

    What it sends then arrives at the returned socket, and it gets no reply.
    """
    trap, cut = socket.socketpair()
    with cut:
        os.dup2(cut.fileno(), fd, inheritable=os.get_inheritable(fd))
    trap.shutdown(socket.SHUT_WR)
    return trap


def _has_data(trap: socket.socket) -> bool:
    try:
        return bool(trap.recv(1, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return False


def _verdict(name: str) -> Verdict:
    text = (
        f"Several workers use {name}, a connection that was opened before the fork, so each can "
        "read another's replies. Open one in each worker: in a worker_init_fn, or at the first "
        "sample that the worker loads."
    )
    return Verdict("shared socket", text, Severity.FATAL)
