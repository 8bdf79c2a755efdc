"""One epoch's iterator over worker processes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NoReturn

from .._wire.failure import Failure
from .._wire.messages import BATCH, EXHAUSTED, FAILED, Begin, Reply
from .courier import Courier, StagingCourier
from .crew import Crew
from .lane import Lane
from .progress import Progress
from .schedule import Ticket
from .stats import Counters, warn

NOTHING = object()
_INTS = {int}


class CrewHandle:
    """Keeps a crew's workers alive. A staging thread holds the crew itself, and so does not."""

    def __init__(self, crew: Crew) -> None:
        self.crew = crew

    def __del__(self) -> None:
        self.crew.close()


class EpochIterator:
    """What iterators with and without workers have in common."""

    def __init__(self, progress: Progress, counters: Counters) -> None:
        self._progress, self._counters = progress, counters
        self._warnings: list[str] = []
        self._held: Any = NOTHING  # a batch whose warning was turned into an exception

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        return len(self._progress.recipe.index_sampler)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled; see state_dict()")

    def __next__(self) -> Any:
        progress, counters = self._progress, self._counters
        started = perf_counter()
        try:
            while self._held is NOTHING:
                if progress.finished:
                    raise StopIteration
                if progress.before_step:
                    raise RuntimeError(
                        "this iterator was interrupted while it handed over a batch, and cannot "
                        "go on. The loader is unharmed: iterate over it again."
                    )
                self._held = self._step()
                while self._warnings:
                    warn(self._warnings.pop(0))
                if self._held is NOTHING:
                    progress.check_something_loads()
            batch, self._held = self._held, NOTHING
            progress.failures_in_a_row = 0
            counters.batches += 1
            return batch
        finally:
            counters.wait_seconds += perf_counter() - started

    def worker_pids(self) -> list[int]:
        return []

    def _step(self) -> Any:
        """Finish one task, and return its batch or NOTHING."""
        raise NotImplementedError


class WorkerIterator(EpochIterator):
    _open = False

    def __init__(
        self, progress: Progress, counters: Counters, handle: CrewHandle, resumed: list[Ticket]
    ) -> None:
        super().__init__(progress, counters)
        recipe = progress.recipe
        self._handle: CrewHandle | None = handle
        self._crew = crew = handle.crew
        self._schedule = schedule = progress.schedule
        self._epoch = crew.begin(self._make_begin)
        if recipe.stage:
            self._courier: Courier = StagingCourier(crew, counters, recipe.timeout, recipe.stage)
        else:
            self._courier = Courier(crew, counters, recipe.timeout)
        self._open = True
        self._iterable = recipe.job.iterable
        self._find_ready = partial(schedule.next_ready, self._courier.is_ready)
        for ticket in resumed:
            self._submit(ticket, ticket.worker)
        self._fill()

    def __del__(self) -> None:
        if self._open:
            self._crew.pool.outside_lock(self._closing())

    def worker_pids(self) -> list[int]:
        return [lane.process.pid for lane in self._crew.lanes]

    def _closing(self) -> Callable[[], None]:
        self._open = False
        self._courier.close()
        self._progress.draws.close()
        handle, self._handle = self._handle, None
        crew, epoch, unread = self._crew, self._epoch, list(self._schedule.pending)
        persistent = self._progress.recipe.persistent

        def close() -> None:
            if handle and persistent:
                crew.end(epoch, unread)
            else:
                crew.close()
            for ticket in unread:
                ticket.staged = ticket.slot = ticket.body = None

        return close

    def _make_begin(self, epoch: int, lane: Lane) -> Begin:
        record = self._progress.workers[lane.id]
        shared_seed = self._progress.draws.shared_seed
        return Begin(epoch, shared_seed, record.done, record.ended, record.start_rng)

    def _fill(self) -> None:
        while self._schedule.has_room() and (ticket := self._progress.draws.next()):
            self._submit(ticket)

    def _submit(self, ticket: Ticket, worker: int | None = None) -> None:
        self._pack(ticket)
        self._schedule.add(ticket, worker)
        self._crew.submit(ticket)
        self._courier.expect(ticket)

    def _pack(self, ticket: Ticket) -> None:
        ticket.epoch, indices = self._epoch, ticket.indices
        kind = type(indices)
        if (kind is list and set(map(type, indices)) == _INTS) or kind is int or indices is None:
            ticket.packed = indices
        else:
            ticket.packed = self._crew.codec.dumps(indices, "sampler's output")

    def _step(self) -> Any:
        crew, schedule, progress = self._crew, self._schedule, self._progress
        if not schedule.pending:
            self._fill()  # in case the sampler raised, and can go on
            if not schedule.pending:
                progress.finished = True
                self._closing()()
                return NOTHING
        ticket = self._find_ready() or self._courier.wait_until(self._find_ready, self._awaited)
        reply = ticket.reply
        assert reply is not None
        outcome = reply.outcome

        progress.before_step = progress.position_now()
        if outcome == EXHAUSTED:
            schedule.active[ticket.worker] = False
        try:
            if successor := progress.draws.next() if True in schedule.active else None:
                self._pack(successor)
        except Exception:
            progress.before_step = None  # the sampler's error; the batch waits for the next call
            raise
        batch, error = NOTHING, None
        try:
            if outcome == BATCH:
                batch = self._courier.collect(ticket)
                progress.delivered += 1
            elif outcome == FAILED:
                error = Failure(*reply.payload).rebuild()
        except Exception as caught:
            error = caught
        schedule.remove(ticket)
        if successor:
            schedule.add(successor)
        crew.release(ticket, successor)
        if successor:
            self._courier.expect(successor)
        self._counters.add_work(reply.seconds, reply.fast_paths)
        rng_moved = ticket.rng is not progress.workers[ticket.worker].rng
        if rng_moved or self._iterable or reply.skipped or crew.notices:
            self._record(ticket, reply)
        progress.before_step = None
        if error:
            try:
                raise error
            finally:
                error = None  # or the traceback's frame would keep this iterator's workers alive
        return batch

    def _record(self, ticket: Ticket, reply: Reply) -> None:
        progress, record = self._progress, self._progress.workers[ticket.worker]
        progress.update(
            ticket.worker,
            rng=ticket.rng,
            dataset_state=reply.dataset_state,
            done=record.done + self._iterable,
            ended=reply.ended or reply.outcome == EXHAUSTED,
        )
        while self._crew.notices:
            self._warnings.append(self._crew.notices.popleft())
        if reply.skipped:
            nothing_left = reply.outcome != BATCH
            notice = progress.note_skipped(self._counters, reply.skipped, all=nothing_left)
            self._warnings.append(notice)

    def _awaited(self) -> list[Ticket]:
        pending = list(self._schedule.pending)
        return pending[:1] if self._schedule.in_order else pending
