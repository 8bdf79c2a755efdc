"""Answers the trainer's messages: one reply for every task, whatever goes wrong in it."""

from __future__ import annotations

from typing import Any

from .. import _fast_paths
from .._memory.limits import note_address_limit
from .._random.rng import Tracker, merge, restore_all, snapshot_all
from .._wire import messages
from .._wire.channel import Channel
from .._wire.failure import Failure
from .._wire.messages import MARK_TASK, NO_TASK, Begin
from . import info
from .fetch import AllSkipped, Exhausted, Fetcher, IterableFetcher, MapFetcher
from .job import Job, Start
from .produce import Producer
from .slots import SlotWriter

_NO_TIME = (0.0, 0.0, 0.0)


def capture(error: BaseException, worker_id: int) -> tuple[Any, ...]:
    note_address_limit(error)
    return tuple(Failure.capture(error, f"in DataLoader worker process {worker_id}"))


class Server:
    def __init__(self, job: Job, start: Start, channel: Channel, marker: memoryview) -> None:
        self._job, self._start, self._channel, self._marker = job, start, channel, marker
        for dataset, earlier, added in job.changes_to_undo:
            vars(dataset).update(earlier)
            for name in added:
                vars(dataset).pop(name, None)
        seed = start.base_seed + start.worker_id
        info.current = info.WorkerInfo(
            start.worker_id, job.num_workers, seed, job.rank, job.world_size
        )
        job.framework.enter_worker(info.current, job.dataset, start.shared_seed)
        if job.worker_init_fn is not None:
            job.worker_init_fn(start.worker_id)

        self._codec = job.framework.codec()
        self._slots = SlotWriter(self._codec, start.slots, job.memory_limit)
        self._producer = Producer(job, marker, self._slots.ship)
        self._generators = job.framework.generators()
        self._as_seeded = tuple(snapshot_all(self._generators))
        restore_all(self._generators, start.rng)
        self._tracker = Tracker(self._generators)
        self._inherited_state = start.dataset_state
        _fast_paths.take()  # a forked worker inherits the trainer's counts
        self._shared_seed = start.shared_seed
        # An epoch's fetcher; or why it has none; or None when it has nothing more to give.
        self._epochs: dict[int, Fetcher | tuple[Any, ...] | None] = {}

    def handle(self, message: tuple[Any, ...]) -> None:
        kind = message[0]
        if kind == messages.TASK:
            self._run_task(*message[1:])
        elif kind == messages.BEGIN:
            begin = Begin(*message[1:])
            try:
                self._epochs[begin.epoch] = self._begin(begin)
            except Exception as error:
                self._epochs[begin.epoch] = capture(error, self._start.worker_id)
        elif kind == messages.END:
            self._epochs.pop(message[1], None)
        elif kind == messages.UNMAP:
            self._slots.unmap(message[1])

    def _begin(self, begin: Begin) -> Fetcher | None:
        job = self._job
        if not job.iterable:
            return MapFetcher(job, self._marker)
        if begin.ended:
            return None
        if begin.shared_seed != self._shared_seed:
            self._shared_seed = begin.shared_seed
            job.framework.begin_later_epoch(job.dataset, begin.shared_seed)
        state, self._inherited_state = self._inherited_state, None
        if begin.done == 0:
            return IterableFetcher(job, self._marker, state)
        restore_all(self._generators, merge(self._as_seeded, begin.start_rng))
        fetcher = IterableFetcher(job, self._marker, state, new_pass=False)
        if state is None:
            self._producer.replay(fetcher, begin.done)
        restore_all(self._generators, merge(self._as_seeded, self._start.rng))
        return fetcher

    def _run_task(
        self, number: int, epoch: int, slot: int | None, allowance: int, packed: Any
    ) -> None:
        self._marker[MARK_TASK] = number
        slots, fetcher = self._slots, self._epochs[epoch]
        slots.begin(number, slot, allowance)
        payload, size, small, large = None, 0, 0, 0
        if isinstance(fetcher, Fetcher):
            try:
                payload, arena = self._producer.produce(fetcher, self._unpack(packed))
                outcome, size = messages.BATCH, arena.size
                small, large = arena.small_leaves, arena.large_leaves
            except Exhausted:
                outcome = messages.EXHAUSTED
            except AllSkipped:
                outcome = messages.EMPTY
            except Exception as error:
                outcome, payload = messages.FAILED, capture(error, self._start.worker_id)
            rest = (fetcher.dataset_state(), fetcher.ended, fetcher.skipped, self._producer.seconds)
        else:
            outcome, payload = messages.FAILED if fetcher else messages.EXHAUSTED, fetcher
            rest = (self._inherited_state, True, [], _NO_TIME)
            self._epochs[epoch] = None
        changes = self._tracker.changes()
        reply = (
            messages.REPLY,
            outcome,
            payload,
            size,
            small,
            large,
            slots.created,
            changes,
            *rest,
            _fast_paths.take(),
        )
        self._channel.send(reply, slots.body, slots.fd)
        slots.finish()
        self._marker[MARK_TASK] = NO_TASK

    def _unpack(self, packed: Any) -> Any:
        if type(packed) is not tuple:
            return packed
        try:
            layout, arrays = packed
            return self._codec.decode(layout, arrays, lease=False)
        except Exception as error:
            error.add_note("This happened while unpickling the sampler's indices.")
            raise
