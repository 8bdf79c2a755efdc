"""How reports and warnings follow an epoch without being part of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shmloader._fetch.probe import Probe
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
    notes: Any  # what this observer's probe returned


class Observer:
    """Lives as long as its loader, in the trainer. It must change no batch and draw no number."""

    # While set, `on_batch` is called, at a cost of some microseconds a batch.
    wants_batches = False

    def probe(self, settings: Settings) -> Probe | None:
        """Code to run wherever this loader's batches are loaded. New workers get a copy."""
        return None

    def on_epoch(self, settings: Settings, *, reuses_workers: bool, resumed: bool) -> None:
        """At `iter()`, before any worker starts and any index is drawn."""

    def on_batch(self, event: BatchEvent) -> None:
        pass

    def on_note(self, worker: int | None, note: Any) -> Warning | None:
        """With each note of its probe, as the task is finished. It may return a warning to give."""
        return None

    def on_long_wait(self, workers: Sequence[Worker]) -> None:
        """About once a second while the trainer waits, with the workers that it waits for."""

    def on_epoch_end(self, delivered: int, finished: bool) -> None:
        """Also when the epoch is abandoned, and then perhaps within a garbage collection."""


class Observers:
    """One epoch's calls to a loader's observers."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self.of_batches = any(each.wants_batches for each in observers)
        # Set by each step while `of_batches`: the worker, its pid, its Work and its probes' notes.
        self.last: tuple[int | None, int, tuple[Any, ...], list[Any] | None] | None = None

    def on_batch(self, wait_started: float, wait_ended: float) -> None:
        if self.last is None:
            return
        (worker, pid, fields, notes), self.last = self.last, None
        work = Work._make(fields)
        seconds = work.dataset, work.collate, work.copy
        slowest = None if work.slowest_index is None else (work.slowest_index, work.slowest)
        event = worker, pid, wait_started, wait_ended, work.started, seconds, slowest, work.bytes
        for place, observer in enumerate(self._observers):
            if observer.wants_batches:
                observer.on_batch(BatchEvent(*event, notes[place] if notes else None))
        self.of_batches = any(each.wants_batches for each in self._observers)

    def on_notes(self, worker: int | None, notes: list[Any]) -> list[Warning]:
        pairs = zip(self._observers, notes, strict=True)
        given = (observer.on_note(worker, note) for observer, note in pairs if note is not None)
        return [warning for warning in given if warning]

    def on_long_wait(self, workers: Sequence[Worker]) -> None:
        for observer in self._observers:
            observer.on_long_wait(workers)

    def on_epoch_end(self, delivered: int, finished: bool) -> None:
        for observer in self._observers:
            observer.on_epoch_end(delivered, finished)
