"""The life of a worker process, from detaching itself from the trainer's habits to its exit."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import os
import pickle
import signal
import socket
from pathlib import Path
from typing import Any

from shmloader import _core
from shmloader._fetch.async_reader import EventLoop
from shmloader._fetch.job import Job, Start
from shmloader._fetch.server import Server, capture
from shmloader._fetch.thread_pools import cap_thread_pools
from shmloader._transport import messages
from shmloader._transport.channel import Channel, Frame
from shmloader._transport.memory.segment import create_segment
from shmloader._transport.messages import MARK_POSITION, MARK_TASK, MARKER_BYTES, NO_SAMPLE, NO_TASK

# Ignored by default, so it does no harm before the handler is set; schedulers use SIGUSR1 and 2.
STACK_SIGNAL = signal.SIGURG
HELD_AT_START = {signal.SIGINT, signal.SIGTERM}

_cap_thread_pools_once = functools.cache(cap_thread_pools)  # forks inherit its effect


def run_worker(
    job: Job | None, start: Start, end: socket.socket, stacks: socket.socket, trainer: int
) -> None:
    """Unless the worker was forked, `job` is None and comes through the socket."""
    if job is not None:
        detach_from_trainer(job)
    _set_up_signals(stacks, trainer)
    channel = Channel(end, blocking=True)
    _watch_trainer(trainer, end)
    _core.keep_freed_memory()
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            # The same share of the processor, but a new task no longer pre-empts the trainer.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    stopped = contextlib.suppress(EOFError, BrokenPipeError)  # the trainer no longer listens
    with contextlib.closing(EventLoop()) as loop, stopped:
        _serve(job, start, channel, loop)


def detach_from_trainer(job: Job) -> None:
    """What every forked copy of the trainer does first."""
    # Collecting inherited objects would copy their pages, and run the trainer's finalizers.
    gc.freeze()
    for probe in job.probes or job.hooks:
        getattr(probe, "after_fork", int)()
    if job.auto:
        _cap_thread_pools_once()


def _serve(job: Job | None, start: Start, channel: Channel, loop: EventLoop) -> None:
    marker = _share_marker(channel)
    frames: list[Frame] = []
    while job is None and not frames:
        frames = channel.receive()
    try:
        server = Server(job or _load_job(frames.pop(0)[1]), start, channel, marker, loop)
    except Exception as error:
        channel.send((messages.CANNOT_START, capture(error, start.worker_id)))
        while all(message[0] != messages.STOP for message, _ in frames):
            frames = channel.receive()
        return
    while True:
        for message, body in frames:
            if message[0] == messages.STOP:
                return
            server.handle(message, body)
        server.work_until_message()
        frames = channel.receive()


def _load_job(pickled: Any) -> Job:
    try:
        job: Job = pickle.loads(pickled).thaw()
    except Exception as error:
        error.add_note(
            "This happened while unpickling the dataset, collate_fn and worker_init_fn. Under "
            "spawn and forkserver they must be importable, so not defined in a notebook."
        )
        raise
    gc.freeze()
    if job.auto:
        _cap_thread_pools_once()
    return job


def _set_up_signals(stacks: socket.socket, trainer: int) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            # The trainer's handlers are not for workers. Schedulers send their warnings to the
            # whole job, though, so what the trainer survives must not kill its workers.
            fatal = number in (signal.SIGALRM, signal.SIGCHLD)
            signal.signal(number, signal.SIG_DFL if fatal else _do_nothing)
    signal.signal(signal.SIGTERM, functools.partial(_end_unless_trainer_goes_on, trainer))
    # Ctrl-C is for the trainer to act on. SIG_IGN would pass on to the dataset's subprocesses.
    signal.signal(signal.SIGINT, _do_nothing)
    signal.siginterrupt(signal.SIGINT, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HELD_AT_START)
    stacks.setblocking(False)
    fd = stacks.detach()
    faulthandler.disable()
    faulthandler.enable(fd, all_threads=False)
    faulthandler.register(STACK_SIGNAL, fd, all_threads=False)


def _do_nothing(number: int, frame: object) -> None:
    pass


def _end_unless_trainer_goes_on(trainer: int, number: int, frame: object) -> None:
    """A pre-empted job gets SIGTERM in all its processes, and needs batches until it checkpoints.

    The kernel is asked, since the trainer may have set its handler after this worker started.
    """
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{trainer}/status").read_bytes().splitlines():
            name, _, mask = line.partition(b":")
            if name in (b"SigCgt", b"SigIgn") and int(mask, 16) >> (number - 1) & 1:
                return
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _watch_trainer(trainer: int, end: socket.socket) -> None:
    # PR_SET_PDEATHSIG would fire when the forking thread ends, and misses under forkserver.
    try:
        pidfd = _core.pidfd_open(trainer)
    except OSError:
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
