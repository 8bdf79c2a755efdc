"""Tells a loader's hooks what happens in an epoch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from shmloader._fetch.hook import Hook
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.worker import Worker
from shmloader._transport.messages import Work


class BatchEvent(NamedTuple):
    """A delivered batch. Times are those of `time.perf_counter()`."""

    worker: int | None  # None if the trainer loaded it
    pid: int
    wait_started: float
    wait_ended: float
    task_started: float
    seconds: tuple[float, float, float]  # in the dataset, in collation, in copying
    slowest: tuple[Any, float] | None  # a sample's index and time
    bytes: int
    notes: Any  # for this hook


def announce_epoch(
    hooks: Sequence[Hook], settings: Settings, *, reuses_workers: bool, resumed: bool
) -> Settings:
    """The settings, with what the hooks want run where the batches are loaded."""
    made = tuple(each.for_loading(settings) or Hook() for each in hooks)
    for each in hooks:
        each.on_epoch(settings, reuses_workers=reuses_workers, resumed=resumed)
    return dataclasses.replace(settings, job=dataclasses.replace(settings.job, hooks=made))


class Hooks:
    """One epoch's calls to a loader's hooks."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self._hooks = hooks
        self.of_batches = any(each.wants_batches for each in hooks)
        # Set by each step while `of_batches`: the worker, its pid, its Work and the hooks' notes.
        self.last: tuple[int | None, int, tuple[Any, ...], list[Any] | None] | None = None

    def on_batch(self, wait_started: float, wait_ended: float) -> None:
        if self.last is None:
            return
        (worker, pid, fields, notes), self.last = self.last, None
        work = Work._make(fields)
        seconds = work.dataset, work.collate, work.copy
        slowest = None if work.slowest_index is None else (work.slowest_index, work.slowest)
        event = worker, pid, wait_started, wait_ended, work.started, seconds, slowest, work.bytes
        for place, hook in enumerate(self._hooks):
            if hook.wants_batches:
                hook.on_batch(BatchEvent(*event, notes[place] if notes else None))
        self.of_batches = any(each.wants_batches for each in self._hooks)

    def on_notes(self, worker: int | None, notes: list[Any]) -> list[Exception]:
        pairs = zip(self._hooks, notes, strict=True)
        given = (hook.on_note(worker, note) for hook, note in pairs if note is not None)
        return [problem for problem in given if problem]

    def on_long_wait(self, workers: Sequence[Worker]) -> None:
        for hook in self._hooks:
            hook.on_long_wait(workers)

    def on_epoch_end(self, progress: Progress) -> None:
        for hook in self._hooks:
            hook.on_epoch_end(progress)
