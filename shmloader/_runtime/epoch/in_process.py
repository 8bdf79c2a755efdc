"""Loads an epoch's batches in the trainer's own process."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from shmloader._accel import fast_paths
from shmloader._fetch.async_reader import EventLoop
from shmloader._fetch.fetch import AllSkipped, Exhausted, Fetcher
from shmloader._fetch.iterable import begin_pass
from shmloader._fetch.recovery.reopen import Reopening
from shmloader._fetch.runner import TaskRunner
from shmloader._random.rng import Generator, restore_all
from shmloader._random.snapshots import Snapshots
from shmloader._runtime.epoch.hooks import Hooks
from shmloader._runtime.epoch.iterator import NOTHING, Notices
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.pool.counters import Counters
from shmloader._runtime.pool.task import Draw
from shmloader._transport.messages import MARKER_BYTES, Changes, WorkerState
from shmloader._transport.pass_record import MOST_TRAINER_DRAWS, Advance
from shmloader._warnings import warn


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
        strict: bool | None = None,
        search: bool = True,
    ) -> None:
        """With `strict`, an iterable dataset has to be brought to where `progress` says."""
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
        elif not progress.workers[0].record.ended:
            self._fetcher = self._open_pass(marker, generators, strict)
        else:
            progress.dataset_is_behind = strict is not None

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
                progress.finished = True
                return NOTHING
            return self._load(fetcher, draw)
        except Exception:
            progress.before_step = progress.rng_before_step = None
            raise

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
        if changes.skipped:
            self._notices.add_skipped(changes.skipped, whole_batch=whole_batch)
        if changes.notes:
            self._notices.warnings += self._hooks.on_notes(None, changes.notes)
        if changes.advance:
            self._advance(changes.advance)

    def _open_pass(
        self, marker: memoryview, generators: list[Generator], strict: bool | None
    ) -> Fetcher:
        job, record = self._job, self._progress.workers[0].record
        if not record.done and record.start_rng is None:
            record = record._replace(start_rng=self._rng.now())
        if strict is None:
            fetcher, record = begin_pass(job, marker, record, persistent=True)
        else:
            set_generators = partial(restore_all, generators)
            reopening = Reopening(job, marker, generators, set_generators, persistent=True)
            fetcher, record = reopening.run(record, strict=strict)
            if reopening.warning:
                warn(reopening.warning)
        self._progress.set_worker(0, WorkerState(self._rng.now(), record))
        return fetcher

    def _advance(self, advance: Advance) -> None:
        """The state's `rng` is the generators as the pass left them, whatever the trainer drew."""
        progress = self._progress
        state, before, after = progress.workers[0], progress.rng_before_step, self._rng.now()
        rng = state.rng
        if before is rng:
            rng = after
        elif after is not before:
            assert before is not None and rng is not None
            rows = list(zip(rng, before, after, strict=True))
            rng = tuple([left if new is old else new for left, old, new in rows])
            found = tuple([None if new is old or old == left else old for left, old, new in rows])
            if any(found):
                state = WorkerState(rng, state.record.with_trainer_draw(found))
                if self._fetcher and len(state.record.trainer_draws) > MOST_TRAINER_DRAWS // 4:
                    self._fetcher.recorder.hurry()
        progress.workers = (state.after_task(rng, advance),)
