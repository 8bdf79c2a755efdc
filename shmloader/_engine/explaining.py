"""Connects a loader to `explain()`: its profile, its trace and the log of `shmloader run`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sized
from typing import Any

from shmloader._diagnostics.explain import run_log, usage
from shmloader._diagnostics.explain.profile import Profile
from shmloader._diagnostics.explain.sampler import Notes, StackSampler
from shmloader._diagnostics.explain.text import plural
from shmloader._fetch.cpu_wait import CpuWait
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._fetch.runner import TaskRunner
from shmloader._fetch.sharding import StreamSettings
from shmloader._image.cache.opening import automatic_limit
from shmloader._runtime.epoch.hooks import BatchEvent
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings
from shmloader._transport.memory.machine import cores_for_this_rank


class _StackHook(StackSampler, Hook):
    """The sampler, in the form that the engine takes."""

    watches_tasks = True
    clock_readers = tuple(
        each.__code__ for each in (TaskRunner.start_task, TaskRunner.finish_task, CpuWait.seconds)
    )


class ProfileHook(Hook):
    """Does nothing unless the loader has `profile=True` or runs under `shmloader run`."""

    def __init__(self, stats: Callable[[], dict[str, Any]]) -> None:
        self.profile: Profile | None = None
        self._stats = stats
        self._sampler = _StackHook()
        self._entry: run_log.Entry | None = None
        self._logged = usage.Usage()

    def for_loading(self, settings: Settings) -> Hook | None:
        if not (settings.job.options.profile or run_log.current()):
            return None
        self.profile = self.profile or Profile()
        return self._sampler

    def on_epoch(self, settings: Settings, *, reuses_workers: bool, resumed: bool) -> None:
        self.bring_up_to_date()
        log = run_log.current()
        self._entry = log.entry(describe(settings), self) if log else None
        self.wants_batches = bool(self._entry and self._entry.timeline)

    def on_note(self, worker: int | None, note: Notes) -> None:
        for profile in self.profile, self._entry and self._entry.profile:
            if profile:
                profile.add(note)

    def on_batch(self, event: BatchEvent) -> None:
        if self._entry and self._entry.timeline:
            self.wants_batches = self._entry.timeline.add(event)

    def on_epoch_end(self, progress: Progress) -> None:
        self.bring_up_to_date()
        if log := run_log.current():
            log.flush()

    def bring_up_to_date(self) -> None:
        if self._entry:
            now = usage.Usage.of(self._stats())
            self._entry.usage = (now - self._logged) + self._entry.usage
            self._logged = now


def describe(settings: Settings) -> usage.Settings:
    """The settings as plain values, which keep no dataset alive."""
    job = settings.job
    kind = _kind(job)
    name, length = (kind, None) if kind == "Stream" else _name_and_length(job)
    size = job.batch_size if job.batched else 1
    batches = math.ceil(length / size) if length and size else None
    return usage.Settings(
        dataset=name,
        cores=max(1, int(cores_for_this_rank(job.world_size))),
        num_workers="auto" if job.auto else job.num_workers,
        kind=kind,
        iterable=job.iterable,
        max_workers=job.num_workers if job.auto else None,
        prefetch_factor=settings.prefetch,
        persistent_workers=settings.persistent,
        seeding="sample" if job.seeds_samples else "worker",
        native=job.native,
        concurrency=job.concurrency,
        memory_limit=job.options.memory_bytes(),
        snapshot_every=job.options.snapshot_every,
        rank=job.rank,
        world_size=job.world_size,
        dataset_batches=batches,
        cache_room=automatic_limit(),
    )


def _kind(job: Job) -> usage.Kind:
    """A Stream runs as a Loader, over a dataset that holds the Stream's settings."""
    if isinstance(inspect.getattr_static(job.dataset, "_settings", None), StreamSettings):
        return "Stream"
    return "DataLoader" if job.matches_torch else "Loader"


def _name_and_length(job: Job) -> tuple[str, int | None]:
    """The name has the length too, which tells a training set from a validation set."""
    inner, _ = job.framework.unwrap(job.dataset, ())
    name = type(job.dataset).__name__
    if inner is not job.dataset:
        name += f" of {type(inner).__name__}"
    if job.iterable or not isinstance(job.dataset, Sized):
        return name, None
    try:
        length = len(job.dataset)
    except Exception as error:  # a sampler may never ask, and a report must not end training
        return f"{name} (len() raised {type(error).__name__})", None
    return f"{name} ({plural(length, 'sample')})", length
