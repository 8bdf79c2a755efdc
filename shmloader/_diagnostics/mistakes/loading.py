"""Runs the checks that need to be where batches are loaded, for as long as they have work."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from shmloader._diagnostics.mistakes.dropped_keys import KeyCheck
from shmloader._diagnostics.mistakes.verdict import Verdict
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._random.rng import Generator
from shmloader._warnings import DataWarning


class LoadingChecks(Hook):
    """Its note is the epoch for which it was made, and a list of what its checks have found."""

    def __init__(self, job: Job, epoch: int) -> None:
        self.checks: list[Hook] = []  # the note of each is a list of findings
        self.found: list[Any] = []  # a check that watches no task may add to it at any time
        self._job, self._epoch = job, epoch
        self._watch([])

    def _watch(self, checks: list[Hook]) -> None:
        self._watching: list[Hook] = [check for check in checks if check.watches_tasks]
        # The list itself, which turns true when something is found, and costs no call to ask.
        self.watches_tasks = self._watching or self.found

    def before_fork(self) -> None:
        for check in self.checks:
            check.before_fork()

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        if self._job.iterable:
            self._forward_warnings()
        for check in self.checks:
            check.on_worker_start(held)

    def on_begin(self) -> None:
        if collator := self._job.collator:
            collator.inspect = KeyCheck(self.found, once=self._job.matches_torch)
        for check in self.checks:
            check.on_begin()
        self._watch(self.checks)

    def before_task(self) -> None:
        for check in self._watching:
            check.before_task()

    def before_load(self, indices: Any) -> None:
        for check in self._watching:
            check.before_load(indices)

    def on_samples(self, samples: list[Any], ended: bool) -> None:
        for check in self._watching:
            check.on_samples(samples, ended)

    def after_task(self, indices: Any) -> tuple[int, list[Any]] | None:
        for check in self._watching:
            self.found += check.after_task(indices) or ()
        self._watch(self._watching)
        if not self.found:
            return None
        found, self.found[:] = self.found[:], []
        return self._epoch, found

    def _forward_warnings(self) -> None:
        """Such as that of `shard()`. The trainer's filters decide what becomes of them."""
        show = warnings.showwarning

        def forward(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, DataWarning):
                self.found.append(Verdict("from the dataset", str(message)))
            else:
                show(message, category, *place, **more)

        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = forward
