"""A worker that the trainer waits for uses no processor time and finishes no sample."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from shmloader._diagnostics.mistakes.verdict import Verdict
from shmloader._runtime.pool.worker import Worker

STUCK_SECONDS = 10
_IDLE_SHARE = 0.03  # of a core; a profiler's or a library's timers use that little
_LONGEST_GAP_SECONDS = 3  # between looks; after a longer one, the trainer was not waiting


class _Rest(NamedTuple):
    """Since when a worker has stood at one place, and its processor time by then."""

    place: object
    since: float
    cpu: float


class StuckJudge:
    """In the trainer. It looks about once a second while the trainer waits."""

    def __init__(self) -> None:
        self._rests: dict[int, _Rest] = {}  # by pid
        self._looked = 0.0

    def check(self, workers: Sequence[Worker]) -> Verdict | None:
        now = time.monotonic()
        earlier = self._rests if now - self._looked < _LONGEST_GAP_SECONDS else {}
        self._rests, self._looked = {}, now
        for worker in workers:
            pid, position = worker.process.pid, worker.position()
            if (cpu := _cpu_seconds(pid)) is None:
                continue
            place = position and (position[0].id, position[1])
            rest = earlier.get(pid)
            if not rest or rest.place != place or cpu - rest.cpu > _IDLE_SHARE * STUCK_SECONDS:
                rest = _Rest(place, now, cpu)
            self._rests[pid] = rest
            if now - rest.since >= STUCK_SECONDS - 1:  # the first look comes a second late
                return Verdict(
                    "stuck",
                    f"Worker {worker.id} (pid {pid}) seems stuck: for {STUCK_SECONDS} s it has "
                    f"used no CPU and finished no sample. It is {worker.activity()}. A library "
                    "that had started threads before the worker was forked, such as polars, waits "
                    'for them for ever: pass multiprocessing_context="spawn" then. To make such a '
                    f"wait an error, pass timeout=.\n{worker.process.stack()}",
                )
        return None


def _cpu_seconds(pid: int) -> float | None:
    """With that of its subprocesses, such as a video decoder.

    None if one has just ended, or there is no /proc.
    """
    try:
        worker = psutil.Process(pid)
        return sum(sum(each.cpu_times()[:4]) for each in [worker, *worker.children(recursive=True)])
    except (psutil.Error, OSError):
        return None
