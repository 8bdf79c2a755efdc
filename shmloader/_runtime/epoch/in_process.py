"""Loads an epoch's batches in the trainer's own process."""

from __future__ import annotations

import os
from typing import Any

from shmloader._accel import fast_paths
from shmloader._fetch.async_reader import EventLoop
from shmloader._fetch.fetch import AllSkipped, Exhausted, Fetcher, IterableFetcher
from shmloader._fetch.runner import TaskRunner
from shmloader._random.rng import restore_all
from shmloader._random.snapshots import Snapshots
from shmloader._runtime.epoch.hooks import Hooks
from shmloader._runtime.epoch.iterator import NOTHING, Notices
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.pool.counters import Counters
from shmloader._runtime.pool.task import Draw
from shmloader._transport.messages import MARKER_BYTES, Changes


class InProcess:
    """With sample seeding, the trainer's generators are the same after a step as before it."""

    def __init__(
        self,
        progress: Progress,
        notices: Notices,
        counters: Counters,
        hooks: Hooks,
        loop: EventLoop,
        *,
        load_state: bool = False,
        search: bool = True,
    ) -> None:
        """Unless `load_state`, an iterable dataset is already as `progress` says."""
        job = progress.settings.job
        self._job, self._progress, self._notices = job, progress, notices
        self._counters, self._hooks = counters, hooks
        # The search takes up to 10 ms. If the last one found nothing, a checkpoint makes it.
        if search or job.seeds_samples or job.iterable:
            progress.held = job.held_generators()
        held = progress.held or []
        marker = memoryview(bytearray(MARKER_BYTES)).cast("q")
        self._runner = runner = TaskRunner(job, held, marker, None, loop)
        runner.begin_epoch()
        generators = [*progress.settings.generators, *held]
        self._rng = Snapshots(generators)
        self._fetcher: Fetcher | None = None
        if not job.iterable:
            self._fetcher = runner.map_fetcher()
        elif not (state := progress.workers[0]).ended:
            loaded = state.dataset_state if load_state else None
            self._fetcher = IterableFetcher(job, marker, loaded, new_pass=not state.done)
            if tasks := state.since_snapshot if loaded else state.done:
                restore_all(generators, state.snapshot_rng if loaded else state.start_rng)
                runner.producer.replay(self._fetcher, tasks)

    def step(self) -> Any:
        progress, fetcher = self._progress, self._fetcher
        progress.rng_before_step = self._rng.now()
        progress.before_step = progress.position_now()
        try:
            pending, draw = progress.schedule.pending, None
            if pending:
                draw = pending.popleft().draw
            elif fetcher and not fetcher.ended:
                draw = progress.cursor.next()
            if draw is None or fetcher is None:
                progress.finished, batch = True, NOTHING
            else:
                batch = self._load(fetcher, draw)
        except Exception:
            progress.before_step = progress.rng_before_step = None
            raise
        progress.before_step = progress.rng_before_step = None
        return batch

    def worker_pids(self) -> list[int]:
        return []

    def close(self) -> None:
        self._fetcher = None

    def _load(self, fetcher: Fetcher, draw: Draw) -> Any:
        progress, runner, stage = self._progress, self._runner, self._progress.settings.stage
        batch = NOTHING
        saved = runner.seeder and runner.seeder.save()
        fast_paths.take()  # whatever ran outside the loader
        runner.start_task()
        try:
            batch = runner.load(fetcher, draw.indices, draw.seed)
        except (Exhausted, AllSkipped):
            pass
        except StopIteration as error:
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error
        finally:
            if runner.seeder:
                runner.seeder.restore(saved)
            work, changes = runner.finish_task(fetcher, draw.indices)
            self._counters.add_work(work)
            if changes:
                self._record(changes, whole_batch=batch is NOTHING)
        if batch is NOTHING:
            return batch
        if self._hooks.of_batches:
            self._hooks.last = None, os.getpid(), work, changes and changes.notes
        progress.delivered += 1
        return stage.deliver(stage.prepare(batch, None)) if stage else batch

    def _record(self, changes: Changes, *, whole_batch: bool) -> None:
        progress = self._progress
        if changes.skipped:
            self._notices.add_skipped(changes.skipped, whole_batch=whole_batch)
        if changes.notes:
            self._notices.warnings += self._hooks.on_notes(None, changes.notes)
        if self._job.iterable:
            # `rng` is set only for `after_task` to read: the trainer's generators are stored once.
            state = progress.workers[0]._replace(rng=progress.rng_before_step)
            if not state.done:
                state = state._replace(start_rng=state.rng)
            progress.set_worker(0, state.after_task(None, changes))
