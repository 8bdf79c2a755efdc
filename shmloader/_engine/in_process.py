"""One epoch's iterator for `num_workers=0`."""

from __future__ import annotations

from typing import Any

from .._wire.messages import MARKER_BYTES
from .._worker.fetch import AllSkipped, Exhausted, Fetcher, IterableFetcher, MapFetcher
from .._worker.produce import Producer
from .._worker.rng import restore_all
from .iterator import NOTHING, EpochIterator
from .progress import Progress
from .stats import Counters


class InProcessIterator(EpochIterator):
    def __init__(self, progress: Progress, counters: Counters) -> None:
        super().__init__(progress, counters)
        job, record = progress.recipe.job, progress.workers[0]
        marker = memoryview(bytearray(MARKER_BYTES)).cast("q")
        self._producer = Producer(job, marker, None)
        self._fetcher: Fetcher | None = None
        if not job.iterable:
            self._fetcher = MapFetcher(job, marker)
        elif not record.ended:
            state = record.dataset_state
            self._fetcher = IterableFetcher(job, marker, state, new_pass=not record.done)
            if record.done and state is None:
                restore_all(progress.recipe.generators, record.start_rng)
                self._producer.replay(self._fetcher, record.done)
            progress.fetcher = self._fetcher

    def _step(self) -> Any:
        progress, fetcher = self._progress, self._fetcher
        record = progress.workers[0]
        progress.torn = True
        try:
            ticket = progress.draws.next() if fetcher and not record.ended else None
            if ticket is None or fetcher is None:
                progress.finished = True
                progress.draws.close()
                batch = NOTHING
            else:
                batch = self._load(fetcher, ticket.indices)
        except Exception:
            progress.torn = False
            raise
        progress.torn = False
        return batch

    def _load(self, fetcher: Fetcher, indices: Any) -> Any:
        progress = self._progress
        record, stage = progress.workers[0], progress.recipe.stage
        if not record.done and progress.recipe.job.iterable:
            record.start_rng = tuple(g.snapshot() for g in progress.recipe.generators)
        record.done += 1
        batch = NOTHING
        try:
            batch = self._producer.produce(fetcher, indices)
        except Exhausted:
            record.ended = True
        except AllSkipped:
            pass
        except StopIteration as error:
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error
        finally:
            record.ended |= fetcher.ended
            self._counters.add_work(self._producer.seconds)
            if fetcher.skipped:
                notice = progress.note_skipped(
                    self._counters, fetcher.skipped, all=batch is NOTHING
                )
                self._warnings.append(notice)
        if batch is NOTHING:
            return batch
        progress.delivered += 1
        return stage.deliver(stage.prepare(batch, None)) if stage else batch
