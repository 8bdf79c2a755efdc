"""Loads an epoch's batches in a pool of workers. `WithWorkers.step` is the way of one batch."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from shmloader import _core
from shmloader._runtime.epoch.hooks import Hooks
from shmloader._runtime.epoch.iterator import NOTHING, Notices
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.schedule import AnyWorker, RoundRobin
from shmloader._runtime.epoch.staging import StagingThread
from shmloader._runtime.pool.pool import Poller, WorkerPool
from shmloader._runtime.pool.task import Draw, Result, Task
from shmloader._transport.failure import Failure
from shmloader._transport.messages import BATCH, EXHAUSTED, FAILED, Begin, WorkerState
from shmloader._warnings import warn

T = TypeVar("T")
_LONG_WAIT_SECONDS = 1.0
# Loading further ahead takes a new slot, and making that holds up a worker for about half of this.
# Shorter waits are sat out, or each new slot would be the reason for the next.
_NEW_SLOT_SECONDS_PER_BYTE = 2e-9


class TimedOut(RuntimeError):
    """The batch is late, and may still come."""


class PoolHandle:
    """Keeps a pool's workers alive. A staging thread holds the pool itself, and so does not."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool

    def __del__(self) -> None:
        self.pool.close()


def wait_until(
    found: Callable[[], T | None],
    wait: Callable[[float], None],
    pool: WorkerPool,
    awaited: Callable[[], list[Task]],
    timeout: float,
    hooks: Hooks,
) -> T:
    """What `found` returns once that is true. As in torch, any reply restarts the timeout."""
    replies, since = pool.replies, time.monotonic()
    next_report, left = since + _LONG_WAIT_SECONDS, timeout or _LONG_WAIT_SECONDS
    try:
        while True:
            wait(left)
            if result := found():
                pool.may_be_stuck = False
                return result
            now = time.monotonic()
            if now >= next_report:
                next_report = now + _LONG_WAIT_SECONDS
                hooks.on_long_wait(pool.working_on(awaited()))
            if replies != pool.replies:
                replies, since = pool.replies, now
            if timeout and (left := since + timeout - now) <= 0:
                stuck = "\n".join(
                    f"Worker {worker.id} (pid {worker.process.pid}) is {worker.activity()}.\n"
                    + worker.process.stack()
                    for worker in pool.working_on(awaited())[:4]
                )
                raise TimedOut(f"DataLoader timed out after {timeout} seconds. {stuck}")
    except BaseException:
        pool.may_be_stuck = True
        raise


class WithWorkers:
    """Draws indices on the caller's thread, at the moments when torch's loader would."""

    def __init__(
        self,
        handle: PoolHandle,
        progress: Progress,
        notices: Notices,
        hooks: Hooks,
        strict: bool | None = None,
    ) -> None:
        """The tasks that `progress` holds, from a stored state, are submitted first.

        With `strict`, the workers have to bring an iterable dataset to where `progress` says.
        """
        self._handle: PoolHandle | None = None
        self._pool = pool = handle.pool
        self._progress, self._notices, self._hooks = progress, notices, hooks
        self._schedule = schedule = progress.schedule
        self._any_worker = schedule if isinstance(schedule, AnyWorker) else None
        self._poller = Poller()
        self._deepen_from = 0.0
        self._ids = pool.slots.numbers
        self._staging: StagingThread | None = None
        self._stage = stage = progress.settings.stage
        persistent = progress.settings.persistent
        begin = Begin(progress.cursor.shared_seed, WorkerState(), persistent, strict is not False)
        self._epoch = pool.begin(begin, progress.workers)
        self._handle = handle
        if strict is not None and any(map(WorkerState.has_past, progress.workers)):
            self._await_recovery()
        if stage:
            # Python may refuse a thread as it exits. The trainer then does the stage's work.
            with contextlib.suppress(RuntimeError):
                self._staging = StagingThread(pool, self._epoch, stage)
        self._ready: Mapping[int, Any] = self._staging.staged if self._staging else pool.results
        resumed = list(schedule.pending)
        schedule.pending.clear()
        for task in resumed:
            pool.submit(self._add(task.draw, self._pack(task.draw.indices), task.worker))
        self._fill()

    def __del__(self) -> None:
        self.close()

    def step(self) -> Any:
        pool, schedule, progress = self._pool, self._schedule, self._progress
        if self._any_worker and not self._staging:
            pool.poll(self._poller, 0)  # so that workers that have finished get their next tasks
        if self._any_worker or not schedule.pending:
            self._fill()
            if not schedule.pending:
                progress.before_step = progress.position_now()
                progress.finished = True
                return NOTHING
        ready = self._ready
        task = schedule.next_ready(ready) or self._wait()
        result: Result = ready[task.id]

        progress.before_step = progress.position_now()
        if result.outcome == EXHAUSTED and isinstance(schedule, RoundRobin):
            schedule.retire(result.worker)
        try:
            if draw := progress.cursor.next() if schedule.has_room(1) else None:
                packed = self._pack(draw.indices)
        except Exception:
            progress.before_step = None  # the sampler's error; the batch waits for the next call
            raise
        batch, error = NOTHING, None
        try:
            if result.outcome == BATCH and self._stage is None:
                batch = pool.decode(result)
            else:
                batch = self._batch_of(result)
            progress.delivered += batch is not NOTHING
        except Exception as caught:
            error = caught
        schedule.remove(task)
        pool.release(result, draw and self._add(draw, packed))
        if result.changes or pool.notices or self._hooks.of_batches:
            self._record(result)
        if error:
            progress.before_step = None
            try:
                raise error
            finally:
                error = None  # or the traceback's frame would keep this iterator's workers alive
        return batch

    def resize(self, size: int) -> None:
        """With no workers left to be, those that there are first finish the pending tasks."""
        assert self._any_worker is not None
        self._any_worker.resize(size)
        if size or not self._schedule.pending:
            self._pool.resize(size)

    def worker_pids(self) -> list[int]:
        return self._pool.worker_pids()

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is None:
            return
        if self._staging:
            self._staging.close()
        elif self._stage:
            self._stage.idle()
        pool, epoch, persistent = self._pool, self._epoch, self._progress.settings.persistent
        pool.slots.outside_lock(lambda: handle.pool.end(epoch) if persistent else pool.close())

    def _fill(self) -> None:
        progress = self._progress
        while self._schedule.has_room() and not progress.cursor.exhausted:
            progress.before_step = progress.position_now()  # or an interrupt could lose the draw
            try:
                draw = progress.cursor.next()
                task = draw and self._add(draw, self._pack(draw.indices))
                if task:
                    self._pool.submit(task)
            except Exception:
                progress.before_step = None
                raise
            progress.before_step = None
            if task is None:
                return

    def _await_recovery(self) -> None:
        """So that `iter()` is what fails, before any batch, and the state can be loaded anew."""
        pool, progress = self._pool, self._progress
        wait_until(
            lambda: not any(worker.is_opening for worker in pool.workers.values()),
            lambda seconds: pool.poll(self._poller, seconds),
            pool,
            list,
            progress.settings.timeout,
            self._hooks,
        )
        progress.workers = tuple(worker.state for worker in pool.workers.values())
        notices, pool.notices[:] = dict.fromkeys(pool.notices), []
        for text in notices:
            warn(text)

    def _pack(self, indices: Any) -> Any:
        kind = type(indices)
        if _core.checksum_ints(indices, 0) is not None or kind is int or indices is None:
            return indices
        if kind is np.ndarray and self._pool.job.index_arrays:
            return indices.tobytes()
        return self._pool.codec.dumps(indices, "sampler's output")

    def _add(self, draw: Draw, packed: Any, worker: int | None = None) -> Task:
        parts = 1
        if worker is None:
            worker, parts = self._schedule.place(draw.number)
        if parts > 1:
            divisible = type(packed) in (list, bytes) and self._pool.dispatcher.can_split
            parts = min(parts, len(draw.indices)) if divisible else 1
        fields = next(self._ids), self._epoch, worker, draw, packed, parts, None, b""
        task = tuple.__new__(Task, fields)
        self._schedule.pending.append(task)
        return task

    def _wait(self) -> Task:
        pool, schedule = self._pool, self._schedule
        timeout = self._progress.settings.timeout
        found = lambda: schedule.next_ready(self._ready)  # noqa: E731
        if self._any_worker:
            patience = _NEW_SLOT_SECONDS_PER_BYTE * (pool.slots.batch_bytes or 0)
            self._deepen_from = time.monotonic() + patience - 0.001  # poll() waits no less
        return wait_until(found, self._poll, pool, schedule.awaited, timeout, self._hooks)

    def _poll(self, seconds: float) -> None:
        pool, schedule = self._pool, self._any_worker
        if schedule and not self._progress.cursor.exhausted:
            most = pool.slots.budget // 4 // (pool.slots.batch_bytes or 1)
            if (left := self._deepen_from - time.monotonic()) > 0:
                seconds, most = min(seconds, left), 0
            while pool.has_idle_worker() and schedule.deepen(most):
                self._fill()
        started = time.perf_counter()
        if self._staging:
            self._staging.wait(seconds)
        else:
            pool.poll(self._poller, seconds)
        pool.counters.blocked_seconds += time.perf_counter() - started

    def _batch_of(self, result: Result) -> Any:
        staged = self._staging.take(result) if self._staging else None
        if result.outcome == FAILED:
            raise Failure(*result.payload).rebuild()
        if result.outcome != BATCH:
            return NOTHING
        assert self._stage is not None
        if self._staging is None:
            staged = self._stage.prepare(self._pool.decode(result), result.slot)
        return self._stage.deliver(staged)

    def _record(self, result: Result) -> None:
        changes, notices = result.changes, self._pool.notices
        while notices:
            self._notices.warnings.append(notices.pop(0))
        if changes and self._progress.workers:
            self._progress.set_worker(result.worker, result.state)
        if changes and changes.skipped:
            self._notices.add_skipped(changes.skipped, whole_batch=result.outcome != BATCH)
        if changes and changes.notes:
            self._notices.warnings += self._hooks.on_notes(result.worker, changes.notes)
        if self._hooks.of_batches:
            self._hooks.last = result.worker, result.pid, result.work, changes and changes.notes
