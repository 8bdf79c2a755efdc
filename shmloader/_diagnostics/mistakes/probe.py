"""Runs the checks that need to be inside a worker, for as long as they have something to do."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from shmloader._diagnostics.mistakes.busy_thread_pools import PoolProbe
from shmloader._diagnostics.mistakes.repeated_samples import SampleProbe
from shmloader._diagnostics.mistakes.same_draws import DrawProbe
from shmloader._diagnostics.mistakes.stale_dataset import ChangeProbe
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._introspect import file_positions
from shmloader._random.rng import Generator
from shmloader._warnings import DataWarning

_TASKS_WATCHED_FOR_FILES = 16


class Verdict(NamedTuple):
    """A mistake that one worker can see by itself."""

    kind: str
    text: str


class WorkerProbe(Hook):
    """Its note is the epoch in which the workers started, and a list of what it has found."""

    def __init__(
        self, job: Job, epoch: int, *, inspects: bool, moves: int, persistent: bool
    ) -> None:
        """It `inspects` the data only in a loader's first epochs. `moves` is for `DrawProbe`."""
        self._epoch, self._inspects, self._moves = epoch, inspects, moves
        self._persistent = persistent
        self._job = job
        self._files: list[file_positions.OpenFile] = []
        self._shared_files: list[file_positions.OpenFile] = []
        self._draws: DrawProbe | None = None
        self._samples: SampleProbe | None = None
        self._pools: PoolProbe | None = None
        self._changes: ChangeProbe | None = None
        self._found: list[Any] = []
        self._epochs = self._tasks = 0
        self._changes_are_due = False

    def before_fork(self) -> None:
        self._files = file_positions.read_only_files()

    def after_fork(self) -> None:
        self._shared_files = file_positions.reopen(self._files)

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        job = self._job
        if job.iterable:
            self._forward_warnings()
        if self._persistent:
            self._changes = ChangeProbe(job)
        if self._inspects and job.num_workers > 1 and not job.auto:
            self._pools = PoolProbe(job.num_workers, job.world_size)
            # Workers of an iterable dataset rightly draw alike, to shuffle before they shard.
            if not job.iterable and not job.seeds_samples:
                self._draws = DrawProbe(held, self._moves)

    def on_begin(self) -> None:
        job = self._job
        if not job.num_workers:
            return  # "auto" has gone down to no workers, and the trainer loads
        self._epochs += 1
        self._changes_are_due = self._epochs > 1
        # An epoch may have been only a look at the first batch.
        has_compared = self._samples and self._samples.done
        if self._inspects and job.iterable and job.num_workers > 1 and not has_compared:
            self._samples = SampleProbe(job.framework.codec(by_value=True))
        self.watches_tasks = True

    def on_samples(self, samples: list[Any], ended: bool) -> None:
        if self._samples and not self._samples.done:
            self._found += self._samples.on_samples(samples, ended)

    def after_task(self, indices: Any) -> tuple[int, list[Any]] | None:
        found = self._found
        self._tasks += 1
        if self._changes_are_due and self._changes:
            self._changes_are_due = False
            found += self._changes.report()
        if self._draws:
            found += self._draws.after_task()
            self._draws = None if self._draws.done else self._draws
        if self._pools:
            if text := self._pools.after_task():
                found.append(Verdict("thread pools", text))
            self._pools = None if self._pools.done else self._pools
        if self._shared_files:
            if text := file_positions.check_unused(self._shared_files):
                found.append(Verdict("shared file", text))
            if text or self._tasks >= _TASKS_WATCHED_FOR_FILES:
                self._shared_files = []
        has_checks = self._draws or self._pools or self._shared_files
        self.watches_tasks = bool(has_checks or (self._job and self._job.iterable))
        if not found:
            return None
        self._found = []
        return self._epoch, found

    def _forward_warnings(self) -> None:
        """Such as that of `shard()`. The trainer's filters decide what becomes of them."""
        show = warnings.showwarning

        def forward(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, DataWarning):
                self._found.append(Verdict("from the dataset", str(message)))
            else:
                show(message, category, *place, **more)

        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = forward
