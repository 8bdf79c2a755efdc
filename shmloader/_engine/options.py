"""The options that torch's loader lacks, and what both loaders make of them."""

from __future__ import annotations

import math
import multiprocessing
import numbers
from collections.abc import Callable
from typing import Any, Literal

from shmloader._runtime.epoch.sampler import SamplerAdapter
from shmloader._runtime.epoch.settings import Opening, Settings
from shmloader._accel.fast_paths import resolve_native
from shmloader._transport.memory.limits import parse_size
from shmloader._transport.memory.machine import cores_for_this_rank
from shmloader._random.rng import Generator
from shmloader._warnings import warn
from shmloader._fetch.async_reader import is_async
from shmloader._fetch.framework import Framework
from shmloader._fetch.job import Job

Seeding = Literal["worker", "sample"]
DEFAULT_CONCURRENCY = 64
_DEFAULT_MAX_WORKERS = 64
# Subclasses that were written before these options may have such attributes for their own ends.
_LATER_OPTIONS = {
    "native": True,
    "seeding": "worker",
    "max_workers": None,
    "concurrency": None,
    "snapshot_every": 1,
    "profile": False,
}


class AutoWorkers(int):
    """What `num_workers="auto"` reads back as. Libraries can count with it, and hand it on."""

    def __eq__(self, other: object) -> bool:
        return other == "auto" if isinstance(other, str) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def is_count(value: object, least: int) -> bool:
    return (
        isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least
    )


def set_options(loader: Any, **options: Any) -> None:
    """Check them, and store each under its own name, from which Lightning rebuilds loaders."""
    _check(options)
    for name, value in options.items():
        is_default = name in _LATER_OPTIONS and value == _LATER_OPTIONS[name]
        if not (is_default and hasattr(loader, name)):
            setattr(loader, name, value)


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
    max_workers = loader.max_workers if is_auto else None
    awaits = not iterable and is_async(loader.dataset)
    concurrency = loader.concurrency if awaits else None
    names = ("max_restarts", "on_error", "memory_limit", "seeding", "snapshot_every")
    options = {name: getattr(loader, name) for name in names}
    memory_limit = _check({**options, "max_workers": max_workers, "concurrency": concurrency})
    workers = int(worker_count(loader.num_workers, max_workers, framework))
    auto = is_auto and not iterable
    seeds_samples = _seeds_samples(loader.seeding, iterable=iterable) or auto
    # Under torch, a collate_fn can gather a batch's coroutines itself. That goes on working.
    awaits &= seeds_samples or concurrency is not None or not has_own_collate_fn
    job = Job(
        dataset=loader.dataset,
        batch_size=loader.batch_size,
        drop_last=loader.drop_last,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        skip_errors=loader.on_error == "skip",
        memory_limit=memory_limit,
        num_workers=(max_workers or max(workers, _DEFAULT_MAX_WORKERS)) if auto else workers,
        native=resolve_native(loader.native),
        auto=auto,
        seeds_samples=seeds_samples or awaits,
        concurrency=(concurrency or DEFAULT_CONCURRENCY) if awaits else None,
        snapshot_every=loader.snapshot_every,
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
        max_restarts=loader.max_restarts,
        profile=loader.profile is True,
    )


def _seeds_samples(seeding: object, *, iterable: bool) -> bool:
    if seeding == "sample" and iterable:
        raise ValueError(
            'seeding="sample" needs a dataset with __getitem__: a sample is seeded by its place in '
            "the epoch, and an iterable dataset's samples have none that all workers agree on"
        )
    return seeding == "sample"


def _check(options: dict[str, Any]) -> int | None:
    """Returns the memory limit in bytes."""
    for name, least in ("max_restarts", 0), ("snapshot_every", 1):
        if not is_count(options[name], least):
            kind = "positive" if least else "non-negative"
            raise ValueError(f"{name} must be a {kind} integer, not {options[name]!r}")
    for name in "max_workers", "concurrency":
        if options[name] is not None and not is_count(options[name], 1):
            raise ValueError(f"{name} must be a positive integer or None, not {options[name]!r}")
    for name, one, other in ("on_error", "raise", "skip"), ("seeding", "worker", "sample"):
        if options[name] not in (one, other):
            raise ValueError(f'{name} must be "{one}" or "{other}", not {options[name]!r}')
    if not isinstance(options.get("profile", False), bool):
        raise ValueError(f"profile must be True or False, not {options['profile']!r}")
    resolve_native(options.get("native", True))
    limit = options["memory_limit"]
    return None if limit is None else parse_size(limit, "memory_limit")
