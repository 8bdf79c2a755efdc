"""Answers the trainer's messages: one reply for every task, whatever goes wrong in it."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from shmloader._accel import fast_paths
from shmloader._fetch import info
from shmloader._fetch.async_reader import EventLoop, Reads
from shmloader._fetch.fetch import AllSkipped, Exhausted, Fetcher
from shmloader._fetch.iterable import begin_pass
from shmloader._fetch.job import Job, Start
from shmloader._fetch.parts import PartFailed, Unsendable, join_parts, load_part
from shmloader._fetch.recovery.inexact import Inexact, accepted
from shmloader._fetch.recovery.reopen import Reopening
from shmloader._fetch.recovery.self_changes import SelfChanges, why_not_redone
from shmloader._fetch.runner import TaskRunner
from shmloader._fetch.slots import SlotWriter
from shmloader._random.rng import RngState, Tracker, merge, restore_all, snapshot_all
from shmloader._transport import messages
from shmloader._transport.channel import Channel
from shmloader._transport.failure import Failure
from shmloader._transport.memory.limits import note_address_limit
from shmloader._transport.messages import (
    BATCH,
    FAILED,
    MARK_TASK,
    NO_TASK,
    WHOLE,
    Begin,
    Changes,
    Seed,
)
from shmloader._transport.pass_record import PassRecord, Witness


def capture(error: BaseException, worker_id: int) -> tuple[Any, ...]:
    note_address_limit(error)
    return tuple(Failure.capture(error, f"in DataLoader worker process {worker_id}"))


class Server:
    """Replies in the order of the tasks. Only an async dataset works on several at a time."""

    def __init__(
        self, job: Job, start: Start, channel: Channel, marker: memoryview, loop: EventLoop
    ) -> None:
        self._job, self._start, self._channel, self._marker = job, start, channel, marker
        seed = start.base_seed + start.worker_id
        info.current = info.WorkerInfo(
            start.worker_id, job.num_workers, seed, job.rank, job.world_size
        )
        job.framework.enter_worker(info.current, job.dataset, start.shared_seed)
        if job.worker_init_fn is not None:
            job.worker_init_fn(start.worker_id)

        self._codec = job.framework.codec()
        self._slots = SlotWriter(self._codec, start.slots, job.options.memory_bytes())
        held = job.held_generators()
        self._runner = runner = TaskRunner(job, held, marker, self._slots.ship, loop)
        for hook in job.hooks:
            hook.on_worker_start(held)
        self._as_seeded = tuple(snapshot_all(runner.generators))
        self._global_generators = len(self._as_seeded) - len(held)
        self._set_generators(start.state.rng)
        self._tracker = None if job.seeds_samples else Tracker(runner.generators)
        self._has_begun = self._has_iterated = False
        self._strict = True
        # An async dataset's reads overlap, so what they leave behind is no batch's own.
        by_index = not (job.iterable or job.concurrency)
        self._self_changes = SelfChanges(job, runner.generators) if by_index else None
        self._fetchers: dict[int, Fetcher] = {}  # by epoch
        self._reading: deque[tuple[tuple[Any, ...], Reads | None]] = deque()
        fast_paths.take()  # a forked worker inherits the trainer's counts

    def handle(self, message: tuple[Any, ...], body: bytearray | None) -> None:
        kind = message[0]
        if kind == messages.TASK and self._runner.reader:
            self._start_reading(message)
        elif kind == messages.TASK:
            self._runner.start_task()
            self._run_task(message, body)
        elif kind == messages.BEGIN:
            self._fetchers[message[1]] = self._begin(*message[1:])
        elif kind == messages.END:
            self._fetchers.pop(message[1], None)
        elif kind == messages.UNMAP:
            self._slots.unmap(message[1])

    def work_until_message(self) -> None:
        """Answer the tasks whose samples are being awaited, until there is something to read."""
        reader, channel = self._runner.reader, self._channel
        while reader and self._reading and not channel.has_message():
            task, reads = self._reading[0]
            if reads is None or reader.wait(reads, channel.socket.fileno()):
                self._reading.popleft()
                self._run_task(task, None, reads)
                if self._reading:
                    self._runner.start_task()

    def _start_reading(self, task: tuple[Any, ...]) -> None:
        _, id, _, _, _, packed, seed, _ = task
        assert self._runner.reader is not None
        if not self._reading:
            self._runner.start_task()
        # Indices that need unpickling may fail in it, so they wait for their turn.
        is_plain = type(packed) is not tuple
        reads = self._runner.reader.start(self._unpack(packed), seed, id) if is_plain else None
        self._reading.append((task, reads))

    def _begin(self, epoch: int, begin: Begin) -> Fetcher:
        job, record, warning = self._job, begin.state.record, None
        is_later_epoch, self._has_begun = self._has_begun, True
        self._runner.begin_epoch()
        if not job.iterable:
            return self._begin_by_index(epoch, begin, is_later_epoch)
        self._strict &= begin.strict  # a pass that has ended is recovered with the next one
        fetcher: Fetcher = _NoPass(job, self._marker, Exhausted())
        try:
            if not record.ended:
                if is_later_epoch or begin.shared_seed != self._start.shared_seed:
                    job.framework.begin_later_epoch(job.dataset, begin.shared_seed)
                fetcher, record, warning = self._open_pass(begin)
        except Inexact as error:
            self._channel.send((messages.INEXACT, error.reason))
        except Exception as error:
            fetcher = _NoPass(job, self._marker, error)
        self._channel.send((messages.OPENED, epoch, record, warning))
        return fetcher

    def _begin_by_index(self, epoch: int, begin: Begin, is_later_epoch: bool) -> Fetcher:
        fetcher, (rng, record, witness) = self._runner.map_fetcher(), begin.state
        if witness:
            reason = None if is_later_epoch else self._check(witness, rng)
            if reason and begin.strict:
                self._channel.send((messages.INEXACT, reason))
            self._channel.send((messages.OPENED, epoch, record, reason and accepted(reason)))
        fetcher.recorder = self._self_changes
        return fetcher

    def _check(self, witness: Witness, rng: RngState | None) -> str | None:
        runner = self._runner
        restore_all(runner.generators, merge(self._as_seeded, witness.rng))
        indices = self._unpack(witness.packed)
        reason = why_not_redone(self._job, runner.map_fetcher(), witness, indices)
        restore_all(runner.generators, merge(self._as_seeded, rng))
        return reason

    def _open_pass(self, begin: Begin) -> tuple[Fetcher, PassRecord, str | None]:
        job, marker, (rng, record, _) = self._job, self._marker, begin.state
        # After one pass here, this copy of the dataset is further on than any record.
        is_there, self._has_iterated = self._has_iterated, True
        if is_there or not (begin.restarted or record.has_past()):
            return *begin_pass(job, marker, record, persistent=begin.persistent), None
        generators, persistent = self._runner.generators, begin.persistent
        reopening = Reopening(job, marker, generators, self._set_generators, persistent=persistent)
        fetcher, record = reopening.run(record, strict=self._strict, restarted=begin.restarted)
        if record.done:
            self._set_generators(rng)
        return fetcher, record, reopening.warning

    def _set_generators(self, rng: RngState | None) -> None:
        """None stands for a generator that has not moved since this worker was seeded.

        A state of version 1 ends before the dataset's own generators, which are then left alone.
        """
        as_seeded = self._as_seeded[: len(rng) if rng else self._global_generators]
        if rng or self._job.iterable:
            restore_all(self._runner.generators, merge(as_seeded, rng))

    def _run_task(
        self, task: tuple[Any, ...], body: bytearray | None, reads: Reads | None = None
    ) -> None:
        _, id, epoch, slot, allowance, packed, seed, share = task
        self._marker[MARK_TASK] = id
        slots, fetcher = self._slots, self._fetchers[epoch]
        slots.begin(id, slot, allowance, fetcher.recorder)
        indices = payload = None
        sizes = 0, 0, 0, 0
        try:
            indices = packed if type(packed) is list else self._unpack(packed)
            if share is WHOLE:
                payload, arena = self._runner.load(fetcher, indices, seed, reads)
            else:
                payload, arena = self._run_share(fetcher, indices, seed, share, body)
            outcome = BATCH
            if share is not messages.PART:
                sizes = 1, arena.size, arena.small_leaves, arena.large_leaves
        except Exhausted:
            outcome = messages.EXHAUSTED
        except AllSkipped:
            outcome = messages.EMPTY
        except Unsendable:
            outcome = messages.UNSENDABLE
        except PartFailed as failed:
            outcome, payload = FAILED, failed.args[0]
        except Exception as error:
            outcome, payload = FAILED, capture(error, self._start.worker_id)
        rng = self._tracker.changes() if self._tracker else None
        work, changes = self._runner.finish_task(fetcher, indices, sizes, rng)
        reply = messages.REPLY, outcome, payload, slots.created, work, _plain(changes)
        self._channel.send(reply, slots.body, slots.fd)
        slots.finish()
        self._marker[MARK_TASK] = NO_TASK

    def _run_share(
        self, fetcher: Fetcher, indices: Any, seed: Seed, share: Any, body: bytearray | None
    ) -> Any:
        fetcher.seed(seed)
        if share is messages.PART:
            return load_part(self._runner.producer, fetcher, indices, self._slots.ship)
        return join_parts(self._runner.producer, fetcher, share, body, self._codec)

    def _unpack(self, packed: Any) -> Any:
        if type(packed) is bytes:
            return np.frombuffer(packed, np.int64)
        if type(packed) is not tuple:
            return packed
        try:
            layout, arrays = packed
            return self._codec.decode(layout, arrays, lease=False)
        except Exception as error:
            error.add_note("This happened while unpickling the sampler's indices.")
            raise


class _NoPass(Fetcher):
    """An iterable dataset's pass that has ended already, or that failed as it was opened."""

    ended = True

    def __init__(self, job: Job, marker: memoryview, error: Exception) -> None:
        super().__init__(job, marker)
        self._error = error

    def fetch(self, indices: Any, source: Any = None) -> Any:
        error, self._error = self._error, Exhausted()
        raise error


def _plain(changes: Changes | None) -> tuple[Any, ...] | None:
    return changes and tuple(changes)
