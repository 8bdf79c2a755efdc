"""Starts and stops a pool's processes, so that late ones begin as the first ones did."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

from shmloader import _core
from shmloader._fetch.frozen_job import FrozenJob
from shmloader._fetch.job import Job, Start
from shmloader._fetch.main import HELD_AT_START, Trainer, run_worker
from shmloader._runtime.pool.child import Child
from shmloader._runtime.pool.process import WorkerProcess
from shmloader._runtime.pool.template import Template, TemplateGone, run_template
from shmloader._transport import messages
from shmloader._transport.memory.limits import name_the_limit

_TERMINATE_SECONDS = 0.5
_DESCRIPTORS_TO_START = 6  # two pipes, and what the worker opens first

_launchers: weakref.WeakSet[Launcher] = weakref.WeakSet()
_forking = threading.local()


def forks(context: Any) -> bool:
    return bool(context.get_start_method() == "fork")


class Launcher:
    """Owns every process that it starts, until `stop` or `stop_all`."""

    def __init__(self, context: Any, job: Job) -> None:
        self.job = job
        self.notices: list[str] = []
        self._context = context
        self._frozen = None if forks(context) else FrozenJob(job)
        self._template: Template | None = None
        self._running: list[WorkerProcess] = []
        _launchers.add(self)
        for hook in job.hooks if self._frozen is None else ():
            hook.before_fork()

    @property
    def passes_slots_on(self) -> bool:
        """Whether the next worker is forked from the trainer, and so can inherit warm slots."""
        return self._frozen is None and self._template is None

    def start(self, start: Start) -> WorkerProcess:
        with _naming_limits(f"start worker {start.worker_id}"), contextlib.ExitStack() as theirs:
            try:
                return self._start_worker(start, theirs)
            except TemplateGone:
                # One forked from the trainer would see all that the training loop has changed.
                raise RuntimeError(
                    f"Worker {start.worker_id} cannot be started as the first ones were, because "
                    "shmloader's template process (shmloader-fork in `top`) was killed. Iterate "
                    "over the loader again, or load its last state_dict()."
                ) from None

    def prepare_for_late_workers(self) -> None:
        """Call once the first workers have started, before the trainer does anything else."""
        if self._frozen is not None:
            return
        with (
            _naming_limits("start its template process"),
            contextlib.ExitStack() as theirs,
            _connected(theirs, 1) as ((ours,), (end,)),
        ):
            process = self._start_process(run_template, (self.job, end), end)
            self._template = Template(process, ours)

    def stop(self, workers: Sequence[WorkerProcess], grace: float) -> None:
        try:
            for worker in workers:
                worker.ask_to_stop()
            if late := _still_running(workers, grace):
                for each in late:
                    each.signal(signal.SIGTERM)
                _still_running(late, _TERMINATE_SECONDS)
        finally:
            with contextlib.ExitStack() as closing:
                for worker in workers:
                    self._running.remove(worker)
                    closing.callback(worker.close)

    def stop_all(self, grace: float) -> None:
        template, self._template = self._template, None
        self._frozen = None
        try:
            if template:
                template.ask_to_stop()  # it exits after the last of its workers
            self.stop(self._running[:], grace)
        finally:
            if template:
                template.wait(_TERMINATE_SECONDS)
                template.close()

    def disown(self) -> None:
        for child in (*self._running, *filter(None, [self._template])):
            child.disown()
        self._running, self._template, self._frozen = [], None, None

    def _start_worker(self, start: Start, theirs: contextlib.ExitStack) -> WorkerProcess:
        job = None if self._frozen is None else _PickledAtStart(self._frozen)
        with _connected(theirs, 2) as (ours, (end, stacks)):
            if self._template:
                process: Any = self._template.fork(start, end, stacks)
            else:
                arguments = (job or self.job, start, end, stacks)
                process = self._start_process(run_worker, arguments, end, start.slots.values())
            worker = WorkerProcess(process, *ours)
            self._running.append(worker)
        if job:
            worker.channel.send((messages.JOB,), job.data)
        return worker

    def _start_process(
        self, target: Callable[..., None], arguments: Any, end: socket.socket, slots: Any = ()
    ) -> Any:
        # Fail here, and not half-way through multiprocessing, which would leak a pipe.
        with contextlib.ExitStack() as spares:
            for _ in range(_DESCRIPTORS_TO_START):
                spares.callback(os.close, os.dup(end.fileno()))
        # Signals to the whole job must wait for the worker's own handlers. A fork server would
        # keep the mask.
        held = () if self._context.get_start_method() == "forkserver" else HELD_AT_START
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, held)
        _forking.slots = tuple(slots)
        try:
            trainer = Trainer.now(self.job if self._frozen is None else None)
            process = self._context.Process(target=target, args=(*arguments, trainer), daemon=True)
            with _children_allowed():
                process.start()
        finally:
            _forking.slots = ()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process


class _PickledAtStart:
    """Pickles a value while multiprocessing starts a process, and keeps the bytes.

    Descriptors can be passed only at that time. The bytes then go through our socket, because
    multiprocessing's own pipe blocks for ever if the child dies before it has read them.
    """

    def __init__(self, value: Any) -> None:
        self._value = value
        self.data: Any = b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.data = ForkingPickler.dumps(self._value)
        return type(None), ()


@contextlib.contextmanager
def _connected(theirs: contextlib.ExitStack, count: int) -> Iterator[tuple[list[Any], list[Any]]]:
    """Our ends and the child's ends of socket pairs. Ours stay open if the block succeeds."""
    ours: list[socket.socket] = []
    ends = []
    _forking.ours = ours
    try:
        for _ in range(count):
            one, other = socket.socketpair()
            ours.append(one)
            ends.append(theirs.enter_context(other))
        yield ours, ends
    except BaseException:
        for one in ours:
            one.close()
        raise
    finally:
        _forking.ours = ()


@contextlib.contextmanager
def _children_allowed() -> Iterator[None]:
    """multiprocessing forbids them in a Pool's process, lest they outlive it. Ours exit with it."""
    process = multiprocessing.current_process()
    if not process.daemon:
        yield
        return
    process.daemon = False
    try:
        yield
    finally:
        process.daemon = True


@contextlib.contextmanager
def _naming_limits(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno and not str(error.strerror).startswith("shmloader"):
            raise name_the_limit(error, action) from error
        raise


def _still_running(children: Sequence[Child], seconds: float) -> list[Child]:
    deadline = time.monotonic() + seconds
    return [child for child in children if not child.wait(deadline - time.monotonic())]


def _after_fork_in_child() -> None:
    _core.leave_slots(getattr(_forking, "slots", ()))
    for end in getattr(_forking, "ours", ()):
        end.close()
    _forking.slots = _forking.ours = ()
    for launcher in list(_launchers):
        launcher.disown()


os.register_at_fork(after_in_child=_after_fork_in_child)
