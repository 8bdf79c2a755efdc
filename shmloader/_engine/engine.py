"""What lasts as long as a loader does: its pool, its persistent workers and its last epoch."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from .._memory.limits import memory_ceiling
from .._memory.pool import Pool
from .._random.rng import restore_all
from .._worker.job import Start
from . import checkpoint, resume, rewinding
from .courier import Courier
from .crew import Crew
from .in_process import InProcessIterator
from .iterator import CrewHandle, EpochIterator, WorkerIterator
from .progress import Progress, WorkerRecord
from .recipe import Recipe
from .schedule import Ticket
from .stats import Counters


class Engine:
    def __init__(self) -> None:
        self.attachment: Any = None  # a stage's own state; it is closed with the loader
        self._pid = os.getpid()
        self._opening = threading.RLock()
        self._counters = Counters()
        self._pool: Pool | None = None
        self._persistent: CrewHandle | None = None
        self._crews: weakref.WeakSet[Crew] = weakref.WeakSet()
        self._progress: Progress | None = None
        self._loaded: dict[str, Any] | None = None
        self._loaded_at = 0
        self._sampler_was_loaded = False
        self._dataset_awaits_state = False  # without workers: the one in the last record

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or deep-copied loader starts with no workers and no history."""
        return Engine, ()

    def iterate(self, recipe: Recipe) -> EpochIterator:
        self._forget_parents()
        with self._opening:
            state = self._loaded
            if state is None:
                iterator = self._start(self._next_epoch(recipe), [], None)
            else:
                checkpoint.check(state, recipe)
                self.release_workers()
                self._dataset_awaits_state = True
                with resume.undone_on_failure(recipe):
                    iterator = self._start(*resume.resume(state, recipe, self._loaded_at))
                self._loaded = None
            return iterator

    def state_dict(self, recipe: Recipe) -> dict[str, Any]:
        self._forget_parents()
        if self._loaded is not None:
            return copy.deepcopy(self._loaded)
        return checkpoint.capture(recipe, self._progress)

    def load_state_dict(self, state: Mapping[str, Any], recipe: Recipe) -> None:
        self._forget_parents()
        if isinstance(state, Mapping) and not state:
            self._loaded = self._progress = None
            self._dataset_awaits_state = False
            return
        checkpoint.check(state, recipe)
        loaded = copy.deepcopy(dict(state))
        resume.load_sampler(copy.deepcopy(loaded), recipe)
        self._loaded, self._loaded_at = loaded, rewinding.now()

    def stats(self) -> dict[str, Any]:
        self._forget_parents()
        if self._pool is None:
            return self._counters.report(None)
        if not self._pool.is_held_here():
            with self._pool.lock:
                self._pool.reclaim()
        return self._counters.report(self._pool)

    def has_workers(self) -> bool:
        return self._persistent is not None

    def worker_pids(self) -> list[int]:
        """Those of the persistent workers."""
        lanes = self._persistent.crew.lanes if self._persistent else []
        return [lane.process.pid for lane in lanes]

    def release_workers(self) -> None:
        """Let the persistent workers go, as soon as no iterator uses them."""
        self._persistent = None

    def close(self) -> None:
        self._forget_parents()
        for crew in list(self._crews):
            crew.close()
        self._persistent = None
        if self.attachment:
            self.attachment.close()
        if self._pool:
            self._pool.outside_lock(self._pool.drop_spare_rings)

    def _forget_parents(self) -> None:
        if self._pid != os.getpid():
            progress, loaded = self._progress, self._loaded
            Engine.__init__(self)
            self._progress, self._loaded = progress, loaded  # a child may write the checkpoint

    def _next_epoch(self, recipe: Recipe) -> Progress:
        after_load, self._sampler_was_loaded = self._sampler_was_loaded, False
        crew = self._persistent.crew if self._persistent else None
        left = crew.unanswered() if crew and not crew.error else []
        if crew and left and not crew.suspect:
            # As in torch, an abandoned epoch's tasks finish first.
            waiter = Courier(crew, self._counters, recipe.timeout)
            waiter.wait_until(lambda: all(ticket.reply for ticket in left), lambda: left)
            left = []
        if crew and not crew.error and not left:
            records = [
                WorkerRecord(w.rng, w.rng, w.dataset_state, abandoned=w.mid_pass)
                for w in crew.lanes
            ]
            return resume.new_epoch(recipe, records, crew.base_seed, after_load=after_load)
        if crew:
            crew.close("its workers were stuck or interrupted, and have been replaced")
            self._persistent = None
        last = self._progress
        if last and not recipe.job.num_workers and not last.recipe.job.num_workers:
            return resume.new_epoch(recipe, [last.workers[0].next_epoch()], after_load=after_load)
        return resume.new_epoch(recipe, after_load=after_load)

    def _start(
        self, progress: Progress, tickets: list[Ticket], rng: list[bytes] | None
    ) -> EpochIterator:
        recipe = progress.recipe
        self._sampler_was_loaded = progress.resumed and progress.draws.exhausted
        iterator: EpochIterator
        if recipe.job.num_workers:
            restore_all(recipe.generators, rng)
            handle = self._persistent or self._hire(progress)
            iterator = WorkerIterator(progress, self._counters, handle, tickets)
        else:
            load_state = self._dataset_awaits_state
            iterator = InProcessIterator(progress, self._counters, load_state=load_state)
            self._dataset_awaits_state &= progress.workers[0].ended
            restore_all(recipe.generators, rng)
        self._progress = progress
        return iterator

    def _hire(self, progress: Progress) -> CrewHandle:
        recipe, limit = progress.recipe, progress.recipe.job.memory_limit
        if self._pool is None or (self._pool.budget if self._pool.strict else None) != limit:
            # Half, because the trainer and the dataset need memory too.
            self._pool = Pool(limit or memory_ceiling() // 2, strict=limit is not None)
        seeds = progress.base_seed, progress.draws.shared_seed
        starts = [
            Start(number, *seeds, record.rng, record.dataset_state)
            for number, record in enumerate(progress.workers)
        ]
        handle = CrewHandle(Crew(recipe, self._pool, self._counters, starts))
        self._crews.add(handle.crew)
        for lane, record in zip(handle.crew.lanes, progress.workers, strict=True):
            lane.mid_pass = record.next_epoch().abandoned
        if recipe.persistent:
            self._persistent = handle
        return handle
