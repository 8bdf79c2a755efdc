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
import threading
from pathlib import Path
from typing import Any, NamedTuple

from shmloader import _core
from shmloader._fetch import inherited_files
from shmloader._fetch.async_reader import EventLoop
from shmloader._fetch.job import Job, Start
from shmloader._fetch.server import Server, capture
from shmloader._fetch.thread_pools import cap_thread_pools
from shmloader._random.seeder import SampleSeeder
from shmloader._transport import messages
from shmloader._transport.channel import Channel, Frame
from shmloader._transport.memory.segment import create_segment
from shmloader._transport.messages import MARK_POSITION, MARK_TASK, MARKER_BYTES, NO_SAMPLE, NO_TASK

# Ignored by default, so it does no harm before the handler is set; schedulers use SIGUSR1 and 2.
STACK_SIGNAL = signal.SIGURG
HELD_AT_START = {signal.SIGINT, signal.SIGTERM}
# After a SIGTERM that the trainer may or may not have handled.
_LAST_BATCHES_SECONDS = 10

_cap_thread_pools_once = functools.cache(cap_thread_pools)  # forks inherit its effect


class Trainer(NamedTuple):
    """The trainer's process, as it was when a worker or the template process started."""

    pid: int
    outlives_sigterm: bool
    files: list[inherited_files.OpenFile]

    @classmethod
    def now(cls, forked_job: Job | None) -> Trainer:
        files = inherited_files.open_files(forked_job.roots()) if forked_job else []
        return cls(os.getpid(), signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, files)


def run_worker(
    job: Job | None, start: Start, end: socket.socket, stacks: socket.socket, trainer: Trainer
) -> None:
    """Unless the worker was forked, `job` is None and comes through the socket."""
    if job is not None:
        detach_from_trainer(job)
    inherited_files.separate(trainer.files)
    _set_up_signals(stacks, trainer)
    channel = Channel(end, blocking=True)
    _watch_trainer(trainer.pid, end)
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
    if job.auto:
        _cap_thread_pools_once()


def _serve(job: Job | None, start: Start, channel: Channel, loop: EventLoop) -> None:
    marker = _share_marker(channel)
    frames: list[Frame] = []
    while job is None and not frames:
        frames = channel.receive()
    try:
        job = job or _load_job(frames.pop(0)[1])
        _seed_held_generators(job, start)
        server = Server(job, start, channel, marker, loop)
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


def _seed_held_generators(job: Job, start: Start) -> None:
    """Or every worker, in every epoch, would draw the same numbers from its copies of them.

    Workers of an iterable dataset must draw alike, to shuffle before they shard.
    """
    if not (job.matches_torch or job.iterable or job.seeds_samples):
        SampleSeeder(job.held_generators()).seed(start.base_seed + start.worker_id, 0)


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


def _set_up_signals(stacks: socket.socket, trainer: Trainer) -> None:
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


def _end_unless_trainer_goes_on(trainer: Trainer, number: int, frame: object) -> None:
    """A pre-empted job gets SIGTERM in all its processes, and needs batches until it checkpoints.

    The kernel is asked, since the trainer may have set its handler after this worker started.
    """
    masks = _handled_signals(trainer.pid)
    if any(mask >> (number - 1) & 1 for mask in masks) if masks else trainer.outlives_sigterm:
        return
    signal.signal(number, signal.SIG_DFL)
    if masks:
        os.kill(os.getpid(), number)
    else:
        later = threading.Timer(_LAST_BATCHES_SECONDS, os.kill, (os.getpid(), number))
        later.daemon = True
        later.start()


def _handled_signals(pid: int) -> list[int]:
    """The masks of those that it catches and ignores. gVisor and macOS do not tell."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        return []
    return [int(line.split()[1], 16) for line in lines if line.startswith((b"SigCgt", b"SigIgn"))]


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
