"""The life of a worker process, from detaching itself from the trainer's habits to its exit."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import pickle
import signal
import socket
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._memory.segment import create_segment
from .._wire import messages
from .._wire.channel import Channel, Frame
from .._wire.messages import MARK_POSITION, MARK_TASK, MARKER_BYTES, NO_SAMPLE, NO_TASK
from .job import Job, Start
from .server import Server, capture

# Ignored by default, so it does no harm before the handler is set; schedulers use SIGUSR1 and 2.
STACK_SIGNAL = signal.SIGURG


def run_worker(
    job: Job | None, start: Start, end: socket.socket, stacks: socket.socket, trainer: int
) -> None:
    """Unless the worker was forked, `job` is None and comes through the socket."""
    # Collecting inherited objects would copy their pages, and run the trainer's finalizers.
    gc.freeze()
    _set_up_signals(stacks)
    channel = Channel(end, blocking=True)
    _watch_trainer(trainer, end)
    _core.keep_freed_memory()
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            # The same share of the processor, but a new task no longer pre-empts the trainer.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with contextlib.suppress(EOFError, BrokenPipeError):  # the trainer has stopped listening
        _serve(job, start, channel)


def _serve(job: Job | None, start: Start, channel: Channel) -> None:
    marker = _share_marker(channel)
    frames = _frames(channel)
    pickled = next(frames)[1] if job is None else None
    try:
        server = Server(job or _load_job(pickled), start, channel, marker)
    except Exception as error:
        channel.send((messages.CANNOT_START, capture(error, start.worker_id)))
        for _ in frames:
            pass
        return
    del pickled
    for message, _ in frames:
        server.handle(message)


def _frames(channel: Channel) -> Iterator[Frame]:
    while True:
        frames = channel.receive()[::-1]
        while frames:  # popped, so that a pickled dataset is not kept here
            if frames[-1][0][0] == messages.STOP:
                return
            yield frames.pop()


def _load_job(pickled: Any) -> Job:
    try:
        job: Job = pickle.loads(pickled)
    except Exception as error:
        error.add_note(
            "This happened while unpickling the dataset, collate_fn and worker_init_fn. Under "
            "spawn and forkserver they must be importable, so not defined in a notebook."
        )
        raise
    return job


def _set_up_signals(stacks: socket.socket) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            # The trainer's handlers are not for workers. Schedulers send their warnings to the
            # whole job, though, so what the trainer survives must not kill its workers.
            fatal = number in (signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD)
            signal.signal(number, signal.SIG_DFL if fatal else _do_nothing)
    # Ctrl-C is for the trainer to act on. SIG_IGN would pass on to the dataset's subprocesses.
    signal.signal(signal.SIGINT, _do_nothing)
    signal.siginterrupt(signal.SIGINT, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    stacks.setblocking(False)
    fd = stacks.detach()
    faulthandler.disable()
    faulthandler.enable(fd, all_threads=False)
    faulthandler.register(STACK_SIGNAL, fd, all_threads=False)


def _do_nothing(number: int, frame: object) -> None:
    pass


def _watch_trainer(trainer: int, end: socket.socket) -> None:
    # PR_SET_PDEATHSIG would fire when the forking thread ends, and misses under forkserver.
    try:
        pidfd = os.pidfd_open(trainer)
    except (AttributeError, OSError):
        pidfd = -1  # the socket hangs up too, unless a child of the trainer has kept it open
    # A descriptor of its own, which the socket object cannot close under the watching thread.
    _core.exit_with_trainer(pidfd, os.dup(end.fileno()))


def _share_marker(channel: Channel) -> memoryview:
    memory: Any = bytearray(MARKER_BYTES)
    fd = None
    with contextlib.suppress(OSError):
        fd = create_segment(MARKER_BYTES).fd
        memory = _core.Mapping(fd, MARKER_BYTES, "write")
    marker = memoryview(memory).cast("q")
    marker[MARK_POSITION], marker[MARK_TASK] = NO_SAMPLE, NO_TASK
    shared = isinstance(memory, _core.Mapping)
    channel.send((messages.HELLO, shared), fd=fd if shared else None)
    if fd is not None:
        os.close(fd)
    return marker
