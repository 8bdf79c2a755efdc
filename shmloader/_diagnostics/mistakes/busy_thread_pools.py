"""Each worker keeps a whole BLAS or OpenCV thread pool busy, and the cores are too few for that."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil
import threadpoolctl

from shmloader._diagnostics.mistakes.verdict import Verdict
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._random.rng import Generator
from shmloader._transport.memory.machine import cores_for_this_rank

_WINDOWS_WATCHED = 8
_WINDOW_SECONDS = 0.02  # of the loading thread's own processor time
_BUSY_SHARE = 0.2  # of that, used by other threads
_OWN_THREADS = 1  # the native thread that ends a worker when its trainer dies
_SPIN_SECONDS = 0.3  # a pool's new threads spin for a while, though they are given no work


class _Reading(NamedTuple):
    """Processor time so far, in seconds."""

    own: float
    others: float


class PoolCheck(Hook):
    """In a worker. It watches the first windows of work, and needs two busy ones in a row."""

    def __init__(self, job: Job) -> None:
        self._workers, self._world_size = job.num_workers, job.world_size
        self._windows = self._busy_windows = 0
        self._last: _Reading | None = None
        self._next_look = 0.0

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        threads = _threads()
        # A pool that spawning or worker_init_fn has just started is not yet a sign of work.
        has_new_threads = len(threads) > threading.active_count() + _OWN_THREADS
        self._last = None if has_new_threads else _read()
        self._next_look = time.monotonic() + _SPIN_SECONDS * has_new_threads
        self.watches_tasks = bool(threads)

    def after_task(self, indices: Any) -> list[Verdict] | None:
        now = time.monotonic()
        if now < self._next_look:
            return None
        self._next_look = now + _WINDOW_SECONDS / 4
        reading = _read()
        last = self._last = self._last or reading
        if reading.own - last.own < _WINDOW_SECONDS:
            return None
        busy = reading.others - last.others > _BUSY_SHARE * (reading.own - last.own)
        self._busy_windows = self._busy_windows + 1 if busy else 0
        self._last, self._windows = reading, self._windows + 1
        is_alone = self._windows >= 2 and reading.others < _WINDOW_SECONDS / 10
        is_decided = is_alone or self._busy_windows == 2
        self.watches_tasks = not is_decided and self._windows < _WINDOWS_WATCHED
        return self._verdict() if self._busy_windows == 2 else None

    def _verdict(self) -> list[Verdict] | None:
        pythons = {thread.native_id for thread in threading.enumerate()}
        busy = sum(t.id not in pythons and t.user_time + t.system_time > 0 for t in _threads())
        pools = {name: size for name, size in _pool_sizes().items() if 1 < size <= busy + 1}
        cores = cores_for_this_rank(self._world_size)
        if not pools or self._workers * max(pools.values()) <= cores:
            return None
        listed = ", ".join(f"{name} has {size} threads" for name, size in pools.items())
        cure = "threadpoolctl.threadpool_limits(1)"
        text = (
            f"Each of {self._workers} workers keeps a thread pool busy ({listed}), and together "
            f"they have {cores:g} cores, so they slow each other down. Call {cure}"
            f"{' and cv2.setNumThreads(0)' * ('OpenCV' in pools)} in a worker_init_fn."
        )
        return [Verdict("thread pools", text)]


def _threads() -> list[Any]:
    """Empty where there is no /proc."""
    try:
        return list(psutil.Process().threads())
    except (psutil.Error, OSError):
        return []


def _read() -> _Reading:
    own = time.thread_time()
    return _Reading(own, time.process_time() - own)


def _pool_sizes() -> dict[str, int]:
    pools = threadpoolctl.threadpool_info()
    sizes = {"BLAS": max((p["num_threads"] for p in pools if p["user_api"] == "blas"), default=1)}
    if opencv := sys.modules.get("cv2"):
        sizes["OpenCV"] = opencv.getNumThreads()
    return sizes
