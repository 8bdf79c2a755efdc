"""One epoch's iterator for `num_workers=0`."""

from __future__ import annotations

from typing import Any

from .. import _fast_paths
from .._random.rng import restore_all, snapshot_all
from .._wire.messages import MARKER_BYTES
from .._worker.fetch import AllSkipped, Exhausted, Fetcher, IterableFetcher, MapFetcher
from .._worker.produce import Producer
from .iterator import NOTHING, EpochIterator
from .progress import Progress
from .stats import Counters


class InProcessIterator(EpochIterator):
    def __init__(self, progress: Progress, counters: Counters, *, load_state: bool) -> None:
        """Unless `load_state`, the dataset itself is already as the record says."""
        super().__init__(progress, counters)
        job, record = progress.recipe.job, progress.workers[0]
        marker = memoryview(bytearray(MARKER_BYTES)).cast("q")
        self._producer = Producer(job, marker, None)
        self._fetcher: Fetcher | None = None
        if not job.iterable:
            self._fetcher = MapFetcher(job, marker)
        elif not record.ended:
            state = record.dataset_state if load_state else None
            self._fetcher = IterableFetcher(job, marker, state, new_pass=not record.done)
            if record.done and state is None:
                restore_all(progress.recipe.generators, record.start_rng)
                self._producer.replay(self._fetcher, record.done)

    def _step(self) -> Any:
        progress, fetcher = self._progress, self._fetcher
        progress.rng_before_step = snapshot_all(progress.recipe.generators)
        progress.before_step = progress.position_now()
        try:
            ticket = progress.draws.next() if not progress.workers[0].ended else None
            if ticket is None or fetcher is None:
                progress.finished = True
                progress.draws.close()
                self._fetcher, batch = None, NOTHING
            else:
                batch = self._load(fetcher, ticket.indices)
        except Exception:
            progress.before_step = None
            raise
        progress.before_step = None
        return batch

    def _load(self, fetcher: Fetcher, indices: Any) -> Any:
        progress, stage = self._progress, self._progress.recipe.stage
        batch, exhausted = NOTHING, False
        _fast_paths.take()  # what this thread counted outside the loader
        try:
            batch = self._producer.produce(fetcher, indices)
        except Exhausted:
            exhausted = True
        except AllSkipped:
            pass
        except StopIteration as error:
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error
        finally:
            if progress.recipe.job.iterable:
                self._record(fetcher, ended=exhausted or fetcher.ended)
            self._counters.add_work(self._producer.seconds, _fast_paths.take())
            if skipped := fetcher.skipped:
                notice = progress.note_skipped(self._counters, skipped, all=batch is NOTHING)
                self._warnings.append(notice)
        if batch is NOTHING:
            return batch
        progress.delivered += 1
        return stage.deliver(stage.prepare(batch, None)) if stage else batch

    def _record(self, fetcher: Fetcher, *, ended: bool) -> None:
        progress, record = self._progress, self._progress.workers[0]
        progress.update(
            0,
            start_rng=record.start_rng if record.done else tuple(progress.rng_before_step or ()),
            dataset_state=fetcher.dataset_state(),
            done=record.done + 1,
            ended=ended,
        )
