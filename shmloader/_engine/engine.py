"""Opens a loader's epochs, and keeps what goes on from one to the next."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

from shmloader._engine.hooks import make_hooks
from shmloader._engine.workers import Workers
from shmloader._fetch.async_reader import EventLoop
from shmloader._runtime.epoch import checkpoint, resume
from shmloader._runtime.epoch.hooks import Hooks, announce_epoch
from shmloader._runtime.epoch.in_process import InProcess
from shmloader._runtime.epoch.iterator import EpochIterator, Notices, Source
from shmloader._runtime.epoch.opening import Previous, draw_first_batch, going_on, new_epoch
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.schedule import AnyWorker
from shmloader._runtime.epoch.self_sizing import SelfSizing
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.epoch.with_workers import WithWorkers
from shmloader._runtime.pool.counters import Counters
from shmloader._runtime.state import rewinding, stored
from shmloader._runtime.state.values import LoaderState


class Engine:
    """One for each loader. A copy of it, or a forked child's, starts with no workers."""

    def __init__(self) -> None:
        self.attachment: Any = None  # a stage's own state; it is closed with the loader
        self._pid = os.getpid()
        self._opening = threading.RLock()
        self._counters = Counters()
        self._workers = Workers(self._counters)
        self._loop = EventLoop()
        weakref.finalize(self, _close_in_own_process, self._loop, self._pid).atexit = False
        self.hooks = make_hooks(self._workers.stats)
        self._progress: Progress | None = None
        self._before_opening: checkpoint.BeforeOpening | None = None  # set during `iter()`
        self._loaded: resume.Loaded | None = None
        self._as_given: dict[str, Any] | None = None  # the loaded state
        self._sampler_was_loaded = False
        self._may_hold_generators = True
        self._recovers_strictly: bool | None = None  # None unless a resume is still to be checked

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, ()

    def iterate(self, settings: Settings) -> EpochIterator:
        self._forget_parents()
        started = perf_counter()
        with self._opening:
            if self._loaded is not None:
                self.release_workers()
            settings = self._announced(self._workers.adjust(settings))
            before = self._before_opening = checkpoint.BeforeOpening.before(settings)
            try:
                progress, iterator = self._open(settings, started)
            except BaseException as error:
                if self._loaded is not None or not isinstance(error, Exception):
                    resume.undo_opening(before, settings)
                self._before_opening = None
                raise
            self._progress, self._before_opening = progress, None
            self._loaded = self._as_given = None
            return iterator

    def capture(self, settings: Settings) -> LoaderState:
        """Far cheaper than `state_dict`, since the dataset's own states stay pickled."""
        self._forget_parents()
        if self._loaded is not None:
            return stored.read(self._as_given, settings.job.rank)
        return checkpoint.capture(settings, self._progress, self._before_opening)

    def state_dict(self, settings: Settings) -> dict[str, Any]:
        return copy.deepcopy(self._as_given) or stored.write(self.capture(settings))

    def load_state_dict(
        self, state: Mapping[str, Any], settings: Settings, *, strict: bool = True
    ) -> None:
        self._forget_parents()
        if isinstance(state, Mapping) and not state:
            self._loaded = self._as_given = self._progress = self._recovers_strictly = None
            return
        loaded = stored.read(state, settings.job.rank)
        checkpoint.check(loaded, settings)
        resume.load_sampler(loaded, settings)
        loaded = resume.load_dataset(copy.deepcopy(loaded), settings)
        self._as_given = copy.deepcopy(dict(state))
        self._loaded = resume.Loaded(loaded, rewinding.now(), strict)

    def stats(self) -> dict[str, Any]:
        self._forget_parents()
        return self._workers.stats()

    def has_workers(self) -> bool:
        return self._workers.persistent is not None

    def worker_pids(self) -> list[int]:
        """Those of the persistent workers."""
        handle = self._workers.persistent
        return handle.pool.worker_pids() if handle else []

    def release_workers(self) -> None:
        """Let the persistent workers go, as soon as no iterator uses them."""
        self._workers.persistent = None

    def close(self) -> None:
        self._forget_parents()
        self._workers.stop()
        if self.attachment:
            self.attachment.close()
        self._workers.free_memory()

    def _forget_parents(self) -> None:
        if self._pid != os.getpid():
            kept = self._progress, self._loaded, self._as_given  # a child may write the checkpoint
            Engine.__init__(self)
            self._progress, self._loaded, self._as_given = kept

    def _announced(self, settings: Settings) -> Settings:
        reuses_workers, resumed = self.has_workers() and settings.persistent, bool(self._loaded)
        return announce_epoch(self.hooks, settings, reuses_workers=reuses_workers, resumed=resumed)

    def _next_epoch(self, settings: Settings) -> Progress:
        after_load, self._sampler_was_loaded = self._sampler_was_loaded, False
        previous, last = Previous(after_load=after_load), self._progress
        if last:
            seeds = {"sampler_epoch": last.sampler_epoch, "epoch_seed": last.cursor.epoch_seed}
            previous = previous._replace(**seeds)  # type: ignore[arg-type]
        if settings.persistent and (pool := self._workers.finish_abandoned_tasks(settings)):
            states = [worker.state.next_epoch() for worker in pool.workers.values()]
            previous = previous._replace(workers=states, base_seed=pool.first_start.base_seed)
        elif last and not settings.job.num_workers and not last.settings.job.num_workers:
            previous = previous._replace(workers=going_on(last.workers, settings))
        return new_epoch(settings, previous, partial(self._workers.pace, settings.job))

    def _open(self, settings: Settings, started: float) -> tuple[Progress, EpochIterator]:
        loaded = self._loaded
        if loaded is None:
            progress = self._next_epoch(settings)
            return progress, self._start(progress, started)
        checkpoint.check(loaded.state, settings)
        self._recovers_strictly = loaded.strict
        pace = partial(self._workers.pace, settings.job)
        progress, set_generators = resume.resume(loaded, settings, pace)
        iterator = self._start(progress, started, set_generators)
        self._sampler_was_loaded = progress.cursor.exhausted and loaded.state.epoch.is_under_way()
        return progress, iterator

    def _start(
        self, progress: Progress, started: float, set_generators: Callable[[], None] = lambda: None
    ) -> EpochIterator:
        """`set_generators` follows a resume's replays, and precedes all new draws."""
        job, counters, workers = progress.settings.job, self._counters, self._workers
        notices, hooks, strict = Notices(counters), Hooks(self.hooks), self._recovers_strictly
        in_process = partial(InProcess, progress, notices, counters, hooks, self._loop)

        def with_workers() -> WithWorkers:
            handle = workers.for_epoch(progress)
            if isinstance(progress.schedule, AnyWorker):
                progress.schedule.resize(counters.workers)
            return WithWorkers(handle, progress, notices, hooks, strict)

        source: Source
        counters.workers = workers.size(progress.settings)
        if job.num_workers:
            set_generators()
            if job.auto:
                source = SelfSizing(workers.count, progress, counters, with_workers, in_process)
            else:
                source = with_workers()
        else:
            source = in_process(strict=strict, search=self._may_hold_generators)
            self._may_hold_generators = bool(progress.held)
            set_generators()
        if not progress.dataset_is_behind:
            self._recovers_strictly = None
        if job.seeds_samples:
            draw_first_batch(progress)
        return EpochIterator(progress, source, notices, counters, hooks, started)


def _close_in_own_process(loop: EventLoop, pid: int) -> None:
    if os.getpid() == pid:  # a forked child shares the loop's descriptors with its parent
        loop.close()
