"""The trainer changes the dataset between epochs, and persistent workers keep their old copies.

A change counts only if the loading code reads that attribute and never assigns it, and the workers'
copy of it has not changed too: what changes there is a cache or a counter, or was sent another way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shmloader._diagnostics.mistakes.allowance import Allowance
from shmloader._diagnostics.mistakes.verdict import Verdict
from shmloader._fetch import info
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._introspect.outline import Outline, first_change
from shmloader._random.rng import Generator


class OwnChanges(NamedTuple):
    """The attributes that have changed in a worker, as of an epoch's first batch."""

    paths: frozenset[str]


class ChangeCheck(Hook):
    """In the first worker. It reports in each later epoch, unless they are too short to pay."""

    def __init__(self, job: Job) -> None:
        self._job, self._allowance = job, Allowance()
        self._start: Outline | None = None
        self._epochs = 0

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        if info.current and info.current.id == 0:
            self._start = self._job.outline()

    def on_begin(self) -> None:
        self._epochs += 1
        self.watches_tasks = self._epochs > 1 and bool(self._start) and self._allowance.remains()

    def after_task(self, indices: Any) -> list[OwnChanges]:
        assert self._start is not None
        self.watches_tasks = False
        with self._allowance.spending():
            changed = self._start.items() ^ self._job.outline().items()
        return [OwnChanges(frozenset(key[0] for key, _ in changed))]


class ChangeJudge:
    """In the trainer, for one set of persistent workers."""

    def __init__(self, job: Job) -> None:
        self._launch = job.outline()
        self._job: Job | None = None

    def on_later_epoch(self, job: Job) -> None:
        self._job = job

    def check(self, own: OwnChanges) -> Verdict | None:
        job, self._job = self._job, None
        if not job or not (path := first_change(self._launch, job.outline(), own.paths)):
            return None
        return Verdict(
            "stale",
            f"{path} has changed since the persistent workers started, and they still use their "
            "old copy. Call loader.close() after such a change, so that the next epoch starts new "
            "workers, or pass persistent_workers=False.",
        )
