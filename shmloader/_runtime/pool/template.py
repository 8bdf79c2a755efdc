"""A copy of the trainer, forked beside its first workers, that forks every later one.

A worker forked from the trainer itself would see whatever the training loop had done since: an
edited transform, an autocast context, a CUDA context.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import struct
from typing import Any

from shmloader import _core
from shmloader._fetch.job import Job, Start
from shmloader._fetch.main import Trainer, detach_from_trainer, run_worker
from shmloader._runtime.pool.child import Child, is_ready
from shmloader._transport.channel import Channel

NAME = b"shmloader-fork"  # as `top` shows it
_ANSWER_SECONDS = 60
_ANSWER = struct.Struct("=?q")  # whether there is a number, and a pid, an errno or an exit code


class TemplateGone(Exception):
    """The template process was killed."""


class Template(Child):
    """The trainer's end. Each request waits for its answer, which takes as long as one fork."""

    def __init__(self, process: Any, end: socket.socket) -> None:
        super().__init__(process)
        self._channel = Channel(end, blocking=True)
        end.settimeout(_ANSWER_SECONDS)

    def fork(self, start: Start, end: socket.socket, stacks: socket.socket) -> ForkedProcess:
        sentinel, held_open = socket.socketpair()
        with held_open:
            try:
                for each in (end, stacks, held_open):
                    self._send((None,), each.fileno())
                started, number = self._ask(start)
                if not started:
                    raise OSError(number, os.strerror(number))
            except BaseException:
                sentinel.close()
                raise
        return ForkedProcess(self, number, sentinel)

    def reap(self, pid: int) -> int | None:
        """The exit code of a worker that this template forked, if it has ended."""
        known, code = self._ask(pid)
        return code if known else None

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        self._channel.close()
        super().disown()

    def _send(self, message: tuple[Any, ...], fd: int | None = None) -> None:
        if self.process is None:
            raise TemplateGone
        try:
            self._channel.send(message, fd=fd)
        except (ConnectionError, TimeoutError) as error:
            raise TemplateGone from error

    def _ask(self, question: Start | int) -> tuple[bool, int]:
        self._send((question,))
        try:
            return _ANSWER.unpack(self._channel.socket.recv(_ANSWER.size))
        except (ConnectionError, TimeoutError, struct.error) as error:
            raise TemplateGone from error


class ForkedProcess:
    """What `Child` needs of a process whose parent is the template."""

    def __init__(self, template: Template, pid: int, sentinel: socket.socket) -> None:
        self.pid, self.sentinel = pid, sentinel.fileno()
        self._template, self._socket = template, sentinel
        self._code: int | None = None

    @property
    def exitcode(self) -> int | None:
        if self._code is None:
            with contextlib.suppress(TemplateGone):  # then the code is lost with it
                self._code = self._template.reap(self.pid)
        return self._code

    def join(self, seconds: float) -> None:
        is_ready(self.sentinel, seconds)

    def close(self) -> None:
        self._socket.close()


def run_template(job: Job, end: socket.socket, trainer: Trainer) -> None:
    """Returns only in a worker, which then exits as any child of multiprocessing does."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    name = _rename(NAME)
    detach_from_trainer(job)
    channel = Channel(end, blocking=True)
    try:
        start, fds = _fork_on_request(channel, trainer.pid)
    except (EOFError, ConnectionError):
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        os._exit(0)
    channel.close()
    _rename(name)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    run_worker(job, start, socket.socket(fileno=fds[0]), socket.socket(fileno=fds[1]), trainer)


def _fork_on_request(channel: Channel, trainer: int) -> tuple[Start, list[int]]:
    poller = select.poll()
    poller.register(channel.socket, select.POLLIN)
    with contextlib.ExitStack() as descriptors:
        with contextlib.suppress(OSError):  # the socket hangs up too, unless a child keeps it open
            pidfd = _core.pidfd_open(trainer)
            descriptors.callback(os.close, pidfd)
            poller.register(pidfd, select.POLLIN)
        while all(fd == channel.socket.fileno() for fd, _ in poller.poll()):
            for (question,), _ in channel.receive():
                if isinstance(question, int):
                    channel.socket.sendall(_ANSWER.pack(*_reap(question)))
                elif question is not None:
                    with contextlib.ExitStack() as theirs:
                        try:
                            fds = [channel.take_fd() for _ in range(3)]
                            for fd in fds:
                                theirs.callback(os.close, fd)
                            answer = True, os.fork()
                        except OSError as error:
                            answer = False, error.errno or 0
                        if answer == (True, 0):
                            theirs.pop_all()
                            return question, fds
                    channel.socket.sendall(_ANSWER.pack(*answer))
    raise EOFError


def _rename(name: bytes) -> bytes:
    """Returns the process's earlier name. Only Linux has the file."""
    with contextlib.suppress(OSError), open("/proc/self/comm", "r+b", 0) as file:
        earlier = file.read().rstrip()
        file.write(name)
        return earlier
    return b""


def _reap(pid: int) -> tuple[bool, int]:
    try:
        found, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # SIGCHLD is ignored
        return False, 0
    return (True, os.waitstatus_to_exitcode(status)) if found else (False, 0)
