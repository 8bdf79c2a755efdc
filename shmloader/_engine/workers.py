"""A loader's worker pools and their shared memory, from one epoch to the next."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sized
from functools import cache, partial
from typing import Any, NamedTuple

from shmloader._accel import idling, preparation
from shmloader._fetch import readers
from shmloader._fetch.fetch import batch_getter
from shmloader._fetch.job import Job, Start
from shmloader._fetch.whole_reading import is_read_whole

# _png's table of files that have proved sound is shared only with processes that are forked later.
from shmloader._image import _png, totals  # noqa: F401
from shmloader._image.cache.cache import Cache
from shmloader._introspect.outline import Outline, first_change
from shmloader._introspect.own_code import runs_only_libraries
from shmloader._runtime.epoch.hooks import Hooks
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.schedule import Pace
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.epoch.sizing import WorkerCount
from shmloader._runtime.epoch.with_workers import PoolHandle, wait_until
from shmloader._runtime.pool.counters import Counters
from shmloader._runtime.pool.launcher import Launcher, forks
from shmloader._runtime.pool.pool import Poller, WorkerPool
from shmloader._transport.memory.limits import memory_ceiling
from shmloader._transport.memory.machine import cores_for_this_rank, local_ranks
from shmloader._transport.memory.slot_pool import SlotPool
from shmloader._transport.messages import WorkerState
from shmloader._warnings import warn


class _Contents(NamedTuple):
    outline: Outline
    generators: list[tuple[str, type]]


class Workers:
    """Starts a pool for each epoch, or keeps one. The slots stay warm either way."""

    count: WorkerCount  # once `size` has been asked for "auto"

    def __init__(self, counters: Counters) -> None:
        self.persistent: PoolHandle | None = None
        self._counters = counters
        self._at_launch: _Contents | None = None  # if persistent workers are to follow the dataset
        self._are_stale = False
        self._pools: weakref.WeakSet[WorkerPool] = weakref.WeakSet()
        # A list, so that `stats` can be handed out without keeping any worker alive.
        self._slots: list[SlotPool] = []
        self._cache = Cache()
        self.stats = partial(_stats, counters, self._slots, self._cache)

    def adjust(self, settings: Settings) -> Settings:
        """The next epoch's settings, with the cache. Persistent workers keep the one they have."""
        job = (settings := self._fit_persistent_workers(settings)).job
        if self.persistent is None or self._are_stale or not settings.persistent:
            if job.options.cache is not None and job.options.native is False:
                warn("cache= does nothing with native=False, which leaves decoding to the dataset.")
            self._cache.open(job.options.cache_size() if job.native else None, job.world_size)
        if self._cache.store is not None:
            self._cache.store.set_stopped(self._never_hits(job))
        job = dataclasses.replace(job, cache=self._cache, idle_tallies=self._idle_tallies(job))
        return dataclasses.replace(settings, job=job)

    def _idle_tallies(self, job: Job) -> dict[str, int] | None:
        """Those of an average batch, if the fast paths have been of no use to this loader."""
        counters, tallies = self._counters, self._counters.tallies()
        may_idle = job.native is True and self._cache.store is None
        if not (may_idle and idling.is_in_vain(tallies, counters.epochs)):
            return None
        measured = tallies.keys() & {totals.DECODING_NANOSECONDS, totals.KEPT_BYTES}
        return {name: tallies[name] // max(counters.total().batches, 1) for name in measured}

    def _never_hits(self, job: Job) -> bool:
        """Whether two passes over the dataset met no file twice, so that filling is in vain."""
        counters, tallies = self._counters, self._counters.tallies()
        if job.iterable or tallies.get(totals.HITS) or not tallies.get(totals.MISSES):
            return False
        samples = counters.batches * (job.batch_size or 1)
        return isinstance(job.dataset, Sized) and samples >= 2 * len(job.dataset)

    def _fit_persistent_workers(self, settings: Settings) -> Settings:
        """As in torch, persistent workers keep their number whatever has been assigned since.

        A loader that need not match torch replaces those whose copy of the dataset is out of date.
        """
        self._are_stale = False
        if self.persistent is None or not settings.persistent:
            return settings
        running, job = self.persistent.pool.job, settings.job
        needs_new = any(getattr(running, name) != getattr(job, name) for name in _NEED_NEW_WORKERS)
        if self._at_launch and first_change(self._at_launch.outline, job.outline()):
            # New workers go on with the old ones' random streams, as they would after a resume.
            # An iterable dataset's own state could undo the change, so its workers start afresh.
            self._are_stale = True
            needs_new |= job.iterable or _generators_of(job) != self._at_launch.generators
        if needs_new:
            self.persistent = None
            return settings
        job = dataclasses.replace(
            job, num_workers=job.num_workers if job.auto else running.num_workers
        )
        return dataclasses.replace(settings, job=job)

    def size(self, settings: Settings) -> int:
        """How many workers the next epoch starts with."""
        job = settings.job
        if not job.auto:
            return job.num_workers
        if not hasattr(self, "count") or self.count.most != job.num_workers:
            self.count = WorkerCount(cores_for_this_rank(job.world_size), job.num_workers)
        self.count = self.count.for_epoch(cache(partial(_trainer_can_load, job, settings.timeout)))
        return self.count.size

    def finish_abandoned_tasks(self, settings: Settings) -> WorkerPool | None:
        """The persistent pool, if there is one that can go on."""
        pool = self.persistent.pool if self.persistent else None
        if pool is None:
            return None
        left = pool.unanswered() if not pool.error else []
        if pool.error or (left and pool.may_be_stuck):
            pool.close("its workers were stuck or interrupted, and have been replaced")
            self.persistent = None
            return None
        if left and not settings.job.seeds_samples:  # their random streams go on from there
            ids = {task.id for task in left}
            wait_until(
                lambda: ids.isdisjoint(task.id for task in pool.unanswered()),
                partial(pool.poll, Poller()),
                pool,
                lambda: left,
                settings.timeout,
                Hooks(()),
            )
        return pool

    def for_epoch(self, progress: Progress) -> PoolHandle:
        settings, size = progress.settings, self._counters.workers
        job = settings.job
        if self._are_stale:
            self.persistent, self._are_stale = None, False
            # A changed dataset need not give the old workers' last batches again.
            progress.workers = tuple(each._replace(witness=None) for each in progress.workers)
        if self.persistent and settings.persistent:
            if job.auto:
                self.persistent.pool.resize(size)
            return self.persistent
        limit = job.options.memory_bytes()
        slots = self._slots[0] if self._slots else None
        if slots is None or (slots.budget if slots.strict else None) != limit:
            # Half, because the trainer and the dataset need memory too.
            share = memory_ceiling() // 2 // local_ranks(job.world_size)
            slots = SlotPool(limit or share, strict=limit is not None)
            self._slots[:] = [slots]
        if job.native:
            readers.prepare(job.dataset)  # its imports, once and not in every worker
            if forks(settings.context) and job.idle_tallies is None:
                preparation.repeat(self._counters.notes())
        seeds = progress.base_seed, progress.cursor.shared_seed
        states = progress.workers or [WorkerState()] * size
        pool = WorkerPool(
            Launcher(settings.context, job),
            slots,
            self._counters,
            [Start(id, *seeds, state, {}) for id, state in enumerate(states)],
            depth=settings.prefetch,
            max_restarts=job.options.max_restarts,
            resizable=job.auto,
        )
        handle = PoolHandle(pool)
        # The samples of a shared batch are outside the slots, which alone a limit can count.
        pool.dispatcher.can_split = job.batched and not (
            limit or job.concurrency or batch_getter(job)
        )
        self._pools.add(pool)
        if settings.persistent:
            self.persistent = handle
            self._at_launch = (
                None if job.matches_torch else _Contents(job.outline(), _generators_of(job))
            )
        return handle

    def pace(self, job: Job) -> Pace | None:
        counters, work = self._counters, self._counters.total()
        if not work.batches or not counters.batches:
            # A dataset that is read a batch at a time is seldom slow.
            return Pace(0, 0, 0) if is_read_whole(job) else None
        load = (work.dataset + work.collate + work.copy) / work.batches
        step = (counters.elapsed_seconds - counters.wait_seconds) / counters.batches
        return Pace(load, step, work.bytes / work.batches)

    def stop(self) -> None:
        for pool in list(self._pools):
            pool.close()
        self.persistent = None

    def free_memory(self) -> None:
        self._cache.close()
        for slots in self._slots:
            slots.outside_lock(slots.drop_spare_rings)


_NEED_NEW_WORKERS = ("seeds_samples", "auto", "concurrency", "index_arrays")


def _generators_of(job: Job) -> list[tuple[str, type]]:
    return [] if job.iterable else [(g.path, type(g.source)) for g in job.held_generators()]


def _trainer_can_load(job: Job, timeout: float) -> bool:
    """A user's code may open connections, ask for its worker's id, or keep state. So it stays in
    workers, and so does whatever has a timeout, which the trainer cannot set itself."""
    if job.worker_init_fn or timeout or (job.collator and not job.collator.is_standard()):
        return False
    return runs_only_libraries(job.roots())


def _stats(counters: Counters, pools: list[SlotPool], images: Cache) -> dict[str, Any]:
    slots = pools[0] if pools else None
    if slots and not slots.is_held_here():
        with slots.lock:
            slots.reclaim()
    tallies, report = counters.tallies(), counters.report(slots)
    # Idle fetches count as decoding for as long as the others did, even where they were quicker.
    decoding = min(tallies.get(totals.DECODING_NANOSECONDS, 0) / 1e9, report["worker_cpu_seconds"])
    return report | {
        "cache": images.report(tallies),
        "decode_seconds": decoding,
        "decoded_bytes": tallies.get(totals.KEPT_BYTES, 0),
    }
