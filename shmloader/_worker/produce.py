"""Makes one batch by the fastest way that works, and hands it to a destination."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from .._random.rng import restore_all, snapshot_all
from .._wire.messages import MARK_POSITION, NO_SAMPLE
from .fetch import Exhausted, Fetcher
from .job import Job
from .misfit import explain_misfit

_DECLINED = object()


class Producer:
    def __init__(self, job: Job, marker: memoryview, ship: Callable[[Any], Any] | None) -> None:
        """`ship` writes a batch to the slot. Without it, batches stay in this process."""
        self.seconds = (0.0, 0.0, 0.0)  # of the last batch: dataset, collation, copying
        self._job = job
        self._marker = marker
        self._ship = ship
        self._generators = job.framework.generators()
        self._mark = partial(marker.__setitem__, MARK_POSITION)
        source, _ = job.framework.unwrap(job.dataset, ())
        # On the type, because a wrapper's __getattr__ would lend out what it wraps.
        self._fills_slots = (
            hasattr(type(source), "_shmloader_batch") and job.batched and not job.iterable
        )

    def produce(self, fetcher: Fetcher, indices: Any) -> Any:
        """The batch, or what `ship` returned for it. Raises Exhausted and AllSkipped too."""
        collator = self._job.collator
        shortcuts = collator is not None and collator.is_standard()
        fetcher.skipped = []
        started = fetched = collated = perf_counter()
        try:
            result = (
                self._let_dataset_fill(indices) if shortcuts and self._fills_slots else _DECLINED
            )
            if result is not _DECLINED:
                fetched = collated = perf_counter()
                return result
            try:
                samples = fetcher.fetch(indices)
            finally:
                self._marker[MARK_POSITION] = NO_SAMPLE
                fetched = collated = perf_counter()
            if collator and shortcuts and self._ship and type(samples) is list:
                try:
                    batch = collator.defer(samples)
                    collated = perf_counter()
                    return self._ship(batch)
                except Exception:
                    pass  # ordinary collation converts what is irregular, or raises its own error
            batch = self._collate(fetcher, samples)
            collated = perf_counter()
            return self._ship_named(fetcher, batch) if self._ship else batch
        finally:
            self.seconds = (fetched - started, collated - fetched, perf_counter() - collated)

    def replay(self, fetcher: Fetcher, tasks: int) -> None:
        """Move an iterable dataset, and the generators with it, past tasks that are done."""
        for _ in range(tasks):
            try:
                self._job.collate_fn(fetcher.fetch(None))
            except Exhausted:
                return
            except Exception:
                continue  # reported when it first happened

    def _let_dataset_fill(self, indices: Any) -> Any:
        job = self._job
        assert job.collator is not None
        before = snapshot_all(self._generators)
        try:
            source, indices = job.framework.unwrap(job.dataset, indices)
            structure = source._shmloader_batch(indices, self._mark) if len(indices) else None
            if structure is None:
                return _DECLINED
            batch = job.collator.adopt(structure, in_slot=self._ship is not None)
            return self._ship(batch) if self._ship else batch
        except Exception:
            restore_all(self._generators, before)
            return _DECLINED
        finally:
            self._marker[MARK_POSITION] = NO_SAMPLE

    def _collate(self, fetcher: Fetcher, samples: Any) -> Any:
        job = self._job
        try:
            return job.collate_fn(samples)
        except Exception as error:
            explicable = job.collator and not isinstance(error, MemoryError)
            misfit = explicable and explain_misfit(samples, job.collate_fn, fetcher.name_fetched)
            whole = f"This happened while collating {fetcher.name_fetched(NO_SAMPLE)}."
            error.add_note(misfit or whole)
            raise

    def _ship_named(self, fetcher: Fetcher, batch: Any) -> Any:
        assert self._ship is not None
        try:
            return self._ship(batch)
        except Exception as error:
            error.add_note(f"This happened while sending {fetcher.name_fetched(NO_SAMPLE)}.")
            raise
