"""Makes one batch by the fastest way that gives the same result, and hands it to a destination."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

from shmloader._accel import fast_paths
from shmloader._accel.fast_paths import Reason
from shmloader._accel.scope import Scope
from shmloader._fetch import readers
from shmloader._fetch.collate_errors import explain_misfit
from shmloader._fetch.fetch import Exhausted, Fetcher
from shmloader._fetch.job import Job
from shmloader._fetch.planned import PlannedBatch
from shmloader._fetch.readers import Declined, Planner
from shmloader._fetch.whole_batch import WholeBatch
from shmloader._transport.messages import MARK_POSITION, NO_SAMPLE

WHOLE_BATCHES = "whole batches"
_MISSING = object()
_NEITHER = _MISSING, _MISSING


class Producer:
    """Turns indices into a batch: read whole if the dataset has a reader, else sample by sample.

    Whichever way it takes, the dataset's own code and the `collate_fn` run once, and their
    exceptions reach the caller with a note that names the sample or the batch.
    """

    def __init__(self, job: Job, marker: memoryview, ship: Callable[[Any], Any] | None) -> None:
        """`ship` writes a batch to the slot. Without it, batches stay in this process."""
        self.seconds = (0.0, 0.0, 0.0)  # of the last batch: dataset, collation, copying
        self._job = job
        self._marker = marker
        self._ship = ship
        # Two, because a scope that finds no images goes idle, and most collate_fns use none.
        self._scope, self._collate_scope = Scope(job.native), Scope(job.native)
        wanted = job.native and job.batched and not job.iterable
        handlers = readers.prepare(job.dataset) if wanted else []
        self._has_readers = any(handlers)
        self._refusal = readers.standing_refusal(handlers, job.batch_size)
        self._plans = any(isinstance(handler, Planner) for handler in handlers)
        self.reads_whole_batches = self._has_readers and not self._refusal and not self._plans

    def produce(self, fetcher: Fetcher, indices: Any) -> Any:
        """The batch, or what `ship` returned for it. Raises Exhausted and AllSkipped too."""
        fetcher.skipped = []
        self.seconds, started = (0.0, 0.0, 0.0), perf_counter()
        try:
            samples, batch = self._read(fetcher, indices) if self._has_readers else _NEITHER
            if batch is not _MISSING:
                return batch
            if samples is _MISSING:
                samples = self._scope.run(fetcher.fetch, indices)
        finally:
            self._marker[MARK_POSITION] = NO_SAMPLE
            self.seconds = (perf_counter() - started, 0.0, 0.0)
        return self._collate_and_ship(fetcher, samples, self.seconds[0])

    def collate_and_ship(self, fetcher: Fetcher, samples: Any) -> Any:
        """The rest of `produce`, for samples that were fetched elsewhere."""
        return self._collate_and_ship(fetcher, samples, 0.0)

    def run_native(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that runs the dataset's code, with that code sped up as `native` says."""
        return self._scope.run(function, *arguments)

    def replay(self, fetcher: Fetcher, tasks: int) -> None:
        """Move an iterable dataset, and the generators with it, past tasks that are done."""
        for _ in range(tasks):
            try:
                self._collate_scope.run(self._job.collate_fn, self._scope.run(fetcher.fetch, None))
            except Exhausted:
                return
            except Exception:
                continue  # reported when it first happened

    def _read(self, fetcher: Fetcher, indices: Any) -> tuple[Any, Any]:
        """The samples to collate and _MISSING, or _MISSING and the finished batch, or _NEITHER."""
        if self._refusal:
            fast_paths.declined(WHOLE_BATCHES, self._refusal)
            return _NEITHER
        try:
            return (self._read_planned if self._plans else self._read_whole)(fetcher, indices)
        except Declined as refusal:
            fast_paths.declined(WHOLE_BATCHES, refusal.reason)
            return _NEITHER

    def _read_whole(self, fetcher: Fetcher, indices: Any) -> tuple[Any, Any]:
        try:
            whole = WholeBatch(self._job.dataset, indices, fetcher.before_sample)
            if self._takes_columns() and whole.has_columns():
                result = _MISSING, self._deliver(whole.columns())
            else:
                result = whole.samples(), _MISSING
        except Declined:
            raise
        except Exception as error:
            fetcher.loaded_elsewhere(indices)
            error.add_note(f"This happened while loading {fetcher.name_fetched(NO_SAMPLE)}.")
            raise
        fetcher.loaded_elsewhere(indices)
        fast_paths.ran(WHOLE_BATCHES)
        return result

    def _read_planned(self, fetcher: Any, indices: Any) -> tuple[Any, Any]:
        defer = self._takes_columns()
        planned = PlannedBatch(self._job.dataset, indices, self._marker, defer=defer)
        with self._scope.enter():
            samples = fetcher.fetch(indices, planned)
        columns = planned.columns(samples) if defer else None
        if isinstance(columns, Reason):
            fast_paths.declined(WHOLE_BATCHES, columns)
            return planned.real_samples(samples), _MISSING
        fast_paths.ran(WHOLE_BATCHES)
        return (_MISSING, self._deliver(columns)) if columns else (samples, _MISSING)

    def _takes_columns(self) -> bool:
        return self._job.collator is not None and self._job.collator.takes_columns()

    def _deliver(self, columns: Any) -> Any:
        assert self._job.collator is not None
        batch = self._job.collator.adopt(columns, in_slot=self._ship is not None)
        return self._ship(batch) if self._ship else batch

    def _collate_and_ship(self, fetcher: Fetcher, samples: Any, dataset_seconds: float) -> Any:
        started = perf_counter()
        try:
            batch = self._collate(fetcher, samples)
        finally:
            collated = perf_counter()
            self.seconds = (dataset_seconds, collated - started, 0.0)
        if self._ship is None:
            return batch
        try:
            return self._ship(batch)
        except Exception as error:
            error.add_note(f"This happened while sending {fetcher.name_fetched(NO_SAMPLE)}.")
            raise
        finally:
            self.seconds = (dataset_seconds, collated - started, perf_counter() - collated)

    def _collate(self, fetcher: Fetcher, samples: Any) -> Any:
        job, collator = self._job, self._job.collator
        try:
            if collator and self._ship and collator.can_defer(samples):
                return collator.defer(samples)
            if fetcher.before_collate:
                fetcher.before_collate()
            if collator:
                return job.collate_fn(samples)
            return self._collate_scope.run(job.collate_fn, samples)
        except Exception as error:
            explicable = collator and not isinstance(error, MemoryError)
            misfit = explicable and explain_misfit(samples, job.collate_fn, fetcher.name_fetched)
            whole = f"This happened while collating {fetcher.name_fetched(NO_SAMPLE)}."
            error.add_note(misfit or whole)
            raise
