"""Makes one batch by the fastest way that gives the same result, and hands it to a destination."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

from .. import _fast_paths
from .._image_scope import Scope
from .._wire.messages import MARK_POSITION, NO_SAMPLE
from . import readers
from .fetch import Exhausted, Fetcher
from .job import Job
from .misfit import explain_misfit
from .readers import Declined, Reason
from .whole_batch import WholeBatch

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
        self.reads_whole_batches = self._has_readers and all(handlers)

    def produce(self, fetcher: Fetcher, indices: Any) -> Any:
        """The batch, or what `ship` returned for it. Raises Exhausted and AllSkipped too."""
        fetcher.skipped = []
        self.seconds, started = (0.0, 0.0, 0.0), perf_counter()
        try:
            samples, batch = self._read_whole(fetcher, indices) if self._has_readers else _NEITHER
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

    def _read_whole(self, fetcher: Fetcher, indices: Any) -> tuple[Any, Any]:
        """The samples for a collate_fn, or the finished batch, or neither."""
        collator = self._job.collator
        try:
            if not self.reads_whole_batches:
                raise Declined(Reason.UNKNOWN_MEMBER)
            whole = WholeBatch(self._job.dataset, indices, getattr(fetcher, "before_sample", None))
            if collator and collator.takes_columns() and whole.has_columns():
                batch = collator.adopt(whole.columns(), in_slot=self._ship is not None)
                result = _MISSING, self._ship(batch) if self._ship else batch
            else:
                result = whole.samples(), _MISSING
        except Declined as refusal:
            _fast_paths.declined(WHOLE_BATCHES, refusal.reason)
            return _NEITHER
        except Exception as error:
            fetcher.loaded_elsewhere(indices)
            error.add_note(f"This happened while loading {fetcher.name_fetched(NO_SAMPLE)}.")
            raise
        fetcher.loaded_elsewhere(indices)
        _fast_paths.ran(WHOLE_BATCHES)
        return result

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
            if before_collate := getattr(fetcher, "before_collate", None):
                before_collate()
            if collator:
                return job.collate_fn(samples)
            return self._collate_scope.run(job.collate_fn, samples)
        except Exception as error:
            explicable = collator and not isinstance(error, MemoryError)
            misfit = explicable and explain_misfit(samples, job.collate_fn, fetcher.name_fetched)
            whole = f"This happened while collating {fetcher.name_fetched(NO_SAMPLE)}."
            error.add_note(misfit or whole)
            raise
