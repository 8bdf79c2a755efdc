"""Loads an epoch's batches with as many workers as help, or with none."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import psutil

from shmloader._runtime.epoch.in_process import InProcess
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.sizing import Totals, WorkerCount
from shmloader._runtime.epoch.with_workers import WithWorkers
from shmloader._runtime.pool.counters import Counters
from shmloader._transport.memory.limits import available_memory
from shmloader._transport.memory.machine import spare_descriptors

_CHECK_SECONDS = 0.05
_DESCRIPTORS_PER_WORKER = 5
_USUAL_PRIVATE_BYTES = 256 << 20


class SelfSizing:
    """Between two steps, brings the pool to the size that `count`, its own, asks for."""

    def __init__(
        self,
        count: WorkerCount,
        progress: Progress,
        counters: Counters,
        with_workers: Callable[[], WithWorkers],
        in_process: Callable[[], InProcess],
    ) -> None:
        """The two sources are made when they are first needed."""
        self._count, self._progress, self._counters = count, progress, counters
        self._make_workers, self._make_local = with_workers, in_process
        self._workers = with_workers() if count.size else None
        self._uses_workers = bool(count.size)
        self._local: InProcess | None = None
        self._next_check = 0.0

    def step(self) -> Any:
        if self._counters.elapsed_seconds >= self._next_check and not self._only_resumed_tasks():
            self._adjust()
        if self._workers and (self._count.size or self._progress.schedule.pending):
            return self._workers.step()
        if self._uses_workers and self._workers:
            self._workers.resize(0)
            self._uses_workers = False
        self._local = self._local or self._make_local()
        self._counters.workers = 0
        return self._local.step()

    def worker_pids(self) -> list[int]:
        return self._workers.worker_pids() if self._workers else []

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _only_resumed_tasks(self) -> bool:
        return self._workers is None and bool(self._progress.schedule.pending)

    def _adjust(self) -> None:
        counters, count, work = self._counters, self._count, self._counters.total()
        self._next_check = counters.elapsed_seconds + _CHECK_SECONDS
        before = count.size
        totals = Totals(
            counters.elapsed_seconds,
            counters.wait_seconds,
            time.thread_time(),
            counters.batches,
            work.batches,
            work.dataset + work.collate + work.copy,
            work.cpu,
            work.waiting_for_cpu,
        )
        if count.update(totals) == before:
            return
        if count.size > before > 0 and (most := self._affordable_size(before)) < count.size:
            count.hold_at(most)
            count.size = most
        if count.size:
            counters.workers, self._uses_workers = count.size, True
        if self._workers:
            self._workers.resize(count.size)
        else:
            self._workers = self._make_workers()

    def _affordable_size(self, size: int) -> int:
        """The workers may take as much memory and as many descriptors as they leave free."""
        assert self._workers is not None
        try:
            private = psutil.Process(self._workers.worker_pids()[0]).memory_full_info().uss
        except (psutil.Error, OSError):  # it has just died, or there is no /proc
            private = _USUAL_PRIVATE_BYTES
        work = self._counters.total()
        slots = (self._progress.settings.prefetch + 1) * work.bytes // max(1, work.batches)
        room = available_memory() // (private + slots + 1)
        room = min(room, spare_descriptors() // _DESCRIPTORS_PER_WORKER)
        return max(size, int(size + room) // 2)
