"""One worker process as the trainer sees it: starting it, asking what it does, and ending it."""

from __future__ import annotations

import contextlib
import multiprocessing.process
import os
import select
import signal
import socket
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _core
from .._memory.limits import name_the_limit
from .._wire import messages
from .._wire.channel import Channel
from .._worker.job import Job, Start
from .._worker.main import STACK_SIGNAL, run_worker

# How long a worker may take to finish its batch and exit, so that a dataset that is writing a file
# is not cut off; then how long it may take to obey SIGTERM.
GRACE_SECONDS = 2.0
_TERMINATE_SECONDS = 0.5
_STACK_SECONDS = 1.0
_DESCRIPTORS_TO_START = 6  # two pipes, and what the worker opens first
# A larger pickled dataset is sent before the next is made, so that only one copy is held.
_LARGE_JOB_BYTES = 16 << 20

_workers: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()
_forking = threading.local()


class _JobPickler:
    """Pickles the job while multiprocessing starts a process, and keeps the bytes.

    Locks and shared tensors can be pickled only at that time. The bytes then go through our socket:
    multiprocessing's own pipe blocks for ever if the child dies before it has read them.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self.data: Any = b""

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.data = ForkingPickler.dumps(self._job)
        except Exception as error:
            error.add_note(
                f"The {self._culprit()} cannot be pickled, as the spawn and forkserver start "
                'methods require. Change it, or pass multiprocessing_context="fork".'
            )
            raise
        return type(None), ()

    def _culprit(self) -> str:
        for name in ("collate_fn", "worker_init_fn"):
            try:
                ForkingPickler.dumps(getattr(self._job, name))
            except Exception:
                return name
        return "dataset"


def forks(context: Any) -> bool:
    return bool(context.get_start_method() == "fork")


class WorkerProcess:
    def __init__(self, context: Any, job: Job, start: Start) -> None:
        self.marker: memoryview | None = None
        self.greeted = False
        self._pidfd: int | None = None
        self._sockets: list[socket.socket] = []
        self._process: Any = None
        _workers.add(self)
        try:
            self._launch(context, job, start)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.errno:
                raise name_the_limit(error, f"start worker {start.worker_id}") from error
            raise

    def _launch(self, context: Any, job: Job, start: Start) -> None:
        with contextlib.ExitStack() as theirs:
            end, stacks = (theirs.enter_context(self._connect()) for _ in range(2))
            self.channel = Channel(self._sockets[0], blocking=False)
            pickler = _JobPickler(job)
            arguments = (job if forks(context) else pickler, start, end, stacks, os.getpid())
            self._process = context.Process(target=run_worker, args=arguments, daemon=True)
            _check_spare_descriptors(end.fileno())
            with _starting(context, start):
                self._process.start()
        self.pid: int = self._process.pid
        # Unlike multiprocessing's sentinel, a pidfd is not kept open by the worker's own children.
        with contextlib.suppress(AttributeError, OSError):
            self._pidfd = os.pidfd_open(self.pid)
        self.exit_fd: int = self._process.sentinel if self._pidfd is None else self._pidfd
        if not forks(context):
            self.send((messages.JOB,), pickler.data)
            while len(pickler.data) > _LARGE_JOB_BYTES and self.channel.outbox:
                _ready(self.channel.socket.fileno(), 0.1, select.POLLOUT)
                self.flush()

    def _connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._sockets.append(ours)
        ours.setblocking(False)
        return theirs

    def send(self, message: tuple[Any, ...], body: Any = b"") -> None:
        """Sending to a dead worker is no error: its death is reported by `exit_fd`."""
        try:
            self.channel.send(message, body)
        except ConnectionError:
            self.channel.outbox.clear()

    def flush(self) -> None:
        try:
            self.channel.flush()
        except ConnectionError:
            self.channel.outbox.clear()

    def has_exited(self) -> bool:
        if self._pidfd is not None:
            return _ready(self._pidfd, 0)
        return self._process.exitcode is not None

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.has_exited():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            _ready(self.exit_fd, min(left, 0.05))
        return True

    def exit_code(self) -> int | None:
        """Wait for a worker that has died or has closed its socket. Negative for a signal."""
        if not self.wait(GRACE_SECONDS):
            self._process.kill()
            self.wait(GRACE_SECONDS)
        if self._process.exitcode is None:
            self._process.join(0.5)  # a fork server reports a moment later
        code: int | None = self._process.exitcode
        return code

    def stack(self) -> str:
        """Where the worker is now. The handler is C, so it answers even if the GIL is held."""
        self.written_stack()
        if self.greeted and not self.has_exited():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, STACK_SIGNAL)
            _ready(self._sockets[1].fileno(), _STACK_SECONDS)
        return self.written_stack(quiet_seconds=0.05)

    def written_stack(self, quiet_seconds: float = 0) -> str:
        """What the worker's fault handler has written: after a crash, its last stack."""
        text, source = b"", self._sockets[1]
        with contextlib.suppress(OSError):
            while _ready(source.fileno(), quiet_seconds) and (piece := source.recv(1 << 16)):
                text += piece
        return text.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def ask_to_stop(self) -> None:
        """An idle worker reads the message; a busy one fails to send its reply."""
        with contextlib.suppress(OSError):
            self.send((messages.STOP,))
            self.channel.socket.shutdown(
                socket.SHUT_RDWR if self.channel.outbox else socket.SHUT_RD
            )

    def terminate(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        """Kill the worker if it still runs, and release everything."""
        process, self._process = self._process, None
        try:
            if process is not None and process.pid is not None:
                if self._pidfd is None or not _ready(self._pidfd, 0):
                    process.kill()
                # Bounded: a process in uninterruptible I/O cannot be made to exit.
                _ready(process.sentinel if self._pidfd is None else self._pidfd, GRACE_SECONDS)
                if process.exitcode is None:
                    process.join(0.5)
                with contextlib.suppress(ValueError):
                    process.close()
        finally:
            self._close_descriptors()

    def disown(self) -> None:
        """In a forked child: forget the parent's worker without touching it."""
        # Or multiprocessing would terminate it when the child exits.
        multiprocessing.process._children.discard(self._process)  # type: ignore[attr-defined]
        self._process = None
        self._close_descriptors()

    def _close_descriptors(self) -> None:
        _workers.discard(self)
        self.marker = None
        if hasattr(self, "channel"):
            self.channel.close()
        for end in self._sockets:
            end.close()
        pidfd, self._pidfd = self._pidfd, None
        if pidfd is not None:
            os.close(pidfd)


def stop_all(workers: Sequence[WorkerProcess], grace: float) -> None:
    try:
        for worker in workers:
            worker.ask_to_stop()
        deadline = time.monotonic() + grace
        late = [worker for worker in workers if not worker.wait(deadline - time.monotonic())]
        for worker in late:
            worker.terminate()
        deadline = time.monotonic() + _TERMINATE_SECONDS
        for worker in late:
            worker.wait(deadline - time.monotonic())
    finally:
        for worker in workers:
            worker.close()


def _check_spare_descriptors(any_fd: int) -> None:
    """Fail here, and not half-way through multiprocessing, which would leak a pipe."""
    with contextlib.ExitStack() as spares:
        for _ in range(_DESCRIPTORS_TO_START):
            spares.callback(os.close, os.dup(any_fd))


def _ready(fd: int, seconds: float, event: int = select.POLLIN) -> bool:
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(seconds * 1000))


@contextlib.contextmanager
def _starting(context: Any, start: Start) -> Iterator[None]:
    # Ctrl-C must not reach a worker before its handler is set. A fork server would keep the mask.
    blocked = () if context.get_start_method() == "forkserver" else (signal.SIGINT,)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    _forking.kept = tuple(start.slots.values())
    try:
        yield
    finally:
        _forking.kept = ()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    _core.leave_slots(getattr(_forking, "kept", ()))
    _forking.kept = ()
    for worker in list(_workers):
        worker.disown()


os.register_at_fork(after_in_child=_after_fork_in_child)
