"""Each worker keeps a whole BLAS or OpenCV thread pool busy, and the cores are too few for that."""

from __future__ import annotations

import sys
import threading
import time
from typing import NamedTuple

import psutil
import threadpoolctl

from .._memory.machine import cores_for_this_rank

_LAST_TASK_WATCHED = 256
_WINDOW_SECONDS = 0.02  # of the loading thread's own processor time
_BUSY_SHARE = 0.2  # of that, used by other threads
_SPIN_SECONDS = 0.3  # a pool's new threads spin for a while, though they are given no work


class _Reading(NamedTuple):
    """Processor time so far, in seconds."""

    own: float
    others: float


class PoolProbe:
    """In a worker. It looks after 1, 2, 4... tasks, and needs two busy windows in a row."""

    def __init__(self, workers: int, world_size: int) -> None:
        self.done = False
        self._workers, self._world_size = workers, world_size
        self._tasks = self._busy_windows = 0
        self._last = _read()
        # A spawned worker has just loaded its libraries. A forked one has none of their threads.
        self._counts_from = time.monotonic() + _SPIN_SECONDS * (self._last.others > 0.001)
        self._window_start = time.monotonic()

    def after_task(self) -> str | None:
        self._tasks += 1
        if self._tasks & (self._tasks - 1):
            return None
        self.done = self._tasks >= _LAST_TASK_WATCHED
        reading, last, now = _read(), self._last, time.monotonic()
        if reading.own - last.own < _WINDOW_SECONDS:
            return None
        busy = reading.others - last.others > _BUSY_SHARE * (reading.own - last.own)
        counts = self._window_start >= self._counts_from
        self._busy_windows = self._busy_windows + 1 if busy and counts else 0
        self._last, self._window_start = reading, now
        if self._busy_windows < 2:
            return None
        self.done = True
        return self._verdict()

    def _verdict(self) -> str | None:
        pythons = {thread.native_id for thread in threading.enumerate()}
        threads = psutil.Process().threads()
        busy = sum(t.id not in pythons and t.user_time + t.system_time > 0 for t in threads)
        pools = {name: size for name, size in _pool_sizes().items() if 1 < size <= busy + 1}
        cores = cores_for_this_rank(self._world_size)
        if not pools or self._workers * max(pools.values()) <= cores:
            return None
        listed = ", ".join(f"{name} has {size} threads" for name, size in pools.items())
        cure = "threadpoolctl.threadpool_limits(1)"
        return (
            f"Each of {self._workers} workers keeps a thread pool busy ({listed}), and together "
            f"they have {cores:g} cores, so they slow each other down. Call {cure}"
            f"{' and cv2.setNumThreads(0)' * ('OpenCV' in pools)} in a worker_init_fn."
        )


def _read() -> _Reading:
    own = time.thread_time()
    return _Reading(own, time.process_time() - own)


def _pool_sizes() -> dict[str, int]:
    pools = threadpoolctl.threadpool_info()
    sizes = {"BLAS": max((p["num_threads"] for p in pools if p["user_api"] == "blas"), default=1)}
    if opencv := sys.modules.get("cv2"):
        sizes["OpenCV"] = opencv.getNumThreads()
    return sizes
