"""Turns a loader's public attributes into the settings of an epoch."""

from __future__ import annotations

import math
import multiprocessing
from collections.abc import Callable
from typing import Any

from shmloader._accel.fast_paths import resolve_native
from shmloader._fetch.async_reader import is_async
from shmloader._fetch.framework import Framework
from shmloader._fetch.job import Job
from shmloader._options import Options
from shmloader._random.rng import Generator
from shmloader._runtime.epoch.sampler import SamplerAdapter
from shmloader._runtime.epoch.settings import Opening, Settings
from shmloader._transport.memory.machine import cores_for_this_rank
from shmloader._warnings import warn

DEFAULT_CONCURRENCY = 64
_DEFAULT_MAX_WORKERS = 64


class AutoWorkers(int):
    """What `num_workers="auto"` reads back as. Libraries can count with it, and hand it on."""

    def __eq__(self, other: object) -> bool:
        return other == "auto" if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def worker_count(num_workers: Any, max_workers: int | None, framework: Framework) -> Any:
    """`num_workers` as a loader keeps it. For "auto", the number is this rank's share of cores."""
    if not isinstance(num_workers, str):
        return num_workers
    if num_workers != "auto":
        raise ValueError(
            f'num_workers must be a non-negative integer or "auto", not {num_workers!r}'
        )
    cores = math.ceil(cores_for_this_rank(framework.rank_and_world_size()[1]))
    return AutoWorkers(max(1, min(cores, max_workers or cores)))


def check_against_dataset(loader: Any, *, iterable: bool) -> None:
    """For a constructor, so that a wrong choice is reported where it was made."""
    _seeds_samples(loader.seeding, iterable=iterable)
    if iterable and isinstance(loader.num_workers, AutoWorkers):
        warn(
            f'num_workers="auto" takes a fixed {int(loader.num_workers)} workers for an iterable '
            "dataset, because each worker's share of it depends on their number."
        )


def make_settings(
    loader: Any,
    options: Options,
    sampler: SamplerAdapter,
    open_epoch: Callable[[Job, bool], Opening],
    own_generators: list[Generator],
    *,
    has_own_collate_fn: bool,
    **job_fields: Any,
) -> Settings:
    """From the loader's public attributes, each time, since trainers change them."""
    framework, iterable = job_fields["framework"], job_fields["iterable"]
    is_auto = isinstance(loader.num_workers, AutoWorkers | str)
    max_workers = options.max_workers if is_auto else None
    awaits = not iterable and is_async(loader.dataset)
    concurrency = options.concurrency if awaits else None
    workers = int(worker_count(loader.num_workers, max_workers, framework))
    auto = is_auto and not iterable
    seeds_samples = _seeds_samples(options.seeding, iterable=iterable) or auto
    # Under torch, a collate_fn can gather a batch's coroutines itself. That goes on working.
    awaits &= seeds_samples or concurrency is not None or not has_own_collate_fn
    job = Job(
        dataset=loader.dataset,
        batch_size=loader.batch_size,
        drop_last=loader.drop_last,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        options=options,
        num_workers=(max_workers or max(workers, _DEFAULT_MAX_WORKERS)) if auto else workers,
        native=resolve_native(options.native),
        auto=auto,
        seeds_samples=seeds_samples or awaits,
        concurrency=(concurrency or DEFAULT_CONCURRENCY) if awaits else None,
        index_arrays=sampler.yields_arrays,
        **job_fields,
    )
    prefetch = loader.prefetch_factor or 2
    if job.concurrency:  # a worker needs enough batches at hand to keep that many reads going
        prefetch = max(prefetch, math.ceil(job.concurrency / (job.batch_size or 1)) + 1)
    return Settings(
        job=job,
        sampler=sampler,
        open_epoch=open_epoch,
        generators=[*own_generators, *framework.generators()],
        own_generators=len(own_generators),
        context=loader.multiprocessing_context or multiprocessing,
        prefetch=prefetch,
        persistent=bool(loader.persistent_workers) and workers > 0,
        in_order=loader.in_order,
        timeout=loader.timeout,
    )


def _seeds_samples(seeding: object, *, iterable: bool) -> bool:
    if seeding == "sample" and iterable:
        raise ValueError(
            'seeding="sample" needs a dataset with __getitem__: a sample is seeded by its place in '
            "the epoch, and an iterable dataset's samples have none that all workers agree on"
        )
    return seeding == "sample"
