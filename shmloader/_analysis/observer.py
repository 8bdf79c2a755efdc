"""Hands a profiled loader's batches to its profile, and to the log of `shmloader run`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from . import run_log, trace
from .profile import Profile
from .sampler import Notes
from .usage import Settings, Usage


class Batch(trace.Batch, Protocol):
    """A delivered batch, with what `StackSampler.after_task` returned for it."""

    @property
    def notes(self) -> Notes | None: ...


class LoaderObserver:
    """Lives as long as its loader, in the trainer. `stats` must not keep the loader alive."""

    def __init__(self, stats: Callable[[], Mapping[str, Any]]) -> None:
        self.profile = Profile()
        self._stats = stats
        self._logged = Usage()
        self._entry: run_log.Entry | None = None
        self._has_workers = False

    def on_epoch(self, settings: Settings) -> None:
        self.bring_up_to_date()
        log = run_log.current()
        self._entry = log.entry(settings, self) if log else None
        self._has_workers = settings.num_workers != 0

    def on_batch(self, batch: Batch) -> None:
        entry = self._entry
        if notes := batch.notes:
            self.profile.add(notes)
            if entry:
                entry.profile.add(notes)
        if entry and entry.timeline:
            entry.timeline.add(batch, self._has_workers)

    def on_epoch_end(self) -> None:
        self.bring_up_to_date()
        if log := run_log.current():
            log.flush()

    def bring_up_to_date(self) -> None:
        if self._entry:
            usage = Usage.of(self._stats())
            self._entry.usage = (usage - self._logged) + self._entry.usage
            self._logged = usage
