"""Makes one batch by the fastest way that gives the same result, and hands it to a destination."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

from shmloader._accel import fast_paths
from shmloader._accel.fast_paths import Reason
from shmloader._accel.scope import Scope
from shmloader._fetch.collate_errors import explain_unlike_samples
from shmloader._fetch.fetch import Fetcher, name_sample
from shmloader._fetch.job import Job
from shmloader._fetch.planned import PlannedBatch
from shmloader._fetch.readers import Declined
from shmloader._fetch.whole_reading import MISSING, WholeReading
from shmloader._fetch.whole_reading import WHOLE_BATCHES as WHOLE_BATCHES
from shmloader._transport.messages import MARK_POSITION, NO_SAMPLE


class _Naming:
    """Names the sample that is being loaded. Apart, so that the scope does not hold its owner."""

    def __init__(self, job: Job, marker: memoryview) -> None:
        self._job, self._marker = job, marker
        self.indices: Any = None

    def __call__(self) -> str:
        return name_sample(self._job, self.indices, self._marker[MARK_POSITION])


class Producer:
    """Turns indices into a batch: read whole where that can be done, else sample by sample.

    Whichever way it takes, whatever has an effect in the dataset's code and the `collate_fn` runs
    once, and their exceptions reach the caller with a note that names the sample or the batch.
    """

    def __init__(self, job: Job, marker: memoryview, ship: Callable[[Any], Any] | None) -> None:
        """`ship` writes a batch to the slot. Without it, batches stay in this process."""
        self.seconds = (0.0, 0.0, 0.0)  # of the last batch: the last two are collation and copying
        self._job = job
        self._marker = marker
        self._ship = ship
        self._naming = _Naming(job, marker)
        self._scope = Scope(job.native, self._naming, job.cache, job.idle_tallies)
        wanted = job.native and job.batched and not job.iterable
        self._whole = WholeReading(job, ship) if wanted else None

    def produce(self, fetcher: Fetcher, indices: Any) -> Any:
        """The batch, or what `ship` returned for it. Raises Exhausted and AllSkipped too."""
        fetcher.skipped = []
        self._naming.indices = indices
        if (whole := self._whole) is None:
            pass
        elif whole.rest:
            whole.rest -= 1
            fast_paths.declined(WHOLE_BATCHES, whole.refusal)
        elif whole.plans:
            if (batch := self._produce_planned(whole, fetcher, indices)) is not MISSING:
                return batch
        else:
            samples, batch = whole.read(fetcher, indices)
            if batch is not MISSING:
                return batch
            if samples is not MISSING:
                return self.collate_and_ship(fetcher, samples)
        batch = self._scope.run(self._fetch_and_collate, fetcher, indices)
        return self._send(fetcher, batch) if self._ship else batch

    def collate_and_ship(self, fetcher: Fetcher, samples: Any) -> Any:
        """The rest of `produce`, for samples that were fetched elsewhere."""
        if self._job.collator:
            batch = self._collate(fetcher, samples)
        else:
            batch = self._scope.run(self._collate, fetcher, samples)
        return self._send(fetcher, batch) if self._ship else batch

    def run_native(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that runs the dataset's code, with that code sped up as `native` says."""
        return self._scope.run(function, *arguments)

    def _fetch_and_collate(self, fetcher: Fetcher, indices: Any) -> Any:
        """In one scope, so that a lazy image that the `collate_fn` drops is never decoded."""
        try:
            samples = fetcher.fetch(indices)
        finally:
            self._marker[MARK_POSITION] = NO_SAMPLE
        return self._collate(fetcher, samples)

    def _produce_planned(self, whole: WholeReading, fetcher: Fetcher, indices: Any) -> Any:
        """MISSING if it is declined."""
        defer = whole.takes_columns()
        try:
            planned = PlannedBatch(self._job.dataset, indices, self._marker, defer=defer)
        except Declined as refusal:
            fast_paths.declined(WHOLE_BATCHES, refusal.reason)
            return MISSING
        try:
            with self._scope.enter():
                columns, batch = self._fetch_planned(fetcher, indices, planned, defer)
            if columns is not None:
                return whole.deliver(columns)
        finally:
            self._marker[MARK_POSITION] = NO_SAMPLE
        return self._send(fetcher, batch) if self._ship else batch

    def _fetch_planned(
        self, fetcher: Fetcher, indices: Any, planned: PlannedBatch, defer: bool
    ) -> tuple[Any, Any]:
        """The columns and None, or None and the batch."""
        samples = fetcher.fetch(indices, planned)
        columns = planned.columns(samples) if defer else None
        if isinstance(columns, Reason):
            fast_paths.declined(WHOLE_BATCHES, columns)
            samples = planned.real_samples(samples)
        else:
            fast_paths.ran(WHOLE_BATCHES)
            if columns:
                return columns, None
        self._marker[MARK_POSITION] = NO_SAMPLE
        return None, self._collate(fetcher, samples)

    def _collate(self, fetcher: Fetcher, samples: Any) -> Any:
        job, collator, started = self._job, self._job.collator, perf_counter()
        try:
            if collator and self._ship and collator.can_defer(samples):
                return collator.defer(samples)
            if fetcher.before_collate:
                fetcher.before_collate()
            return collator.eager(samples) if collator else job.collate_fn(samples)
        except Exception as error:
            explicable = collator and not isinstance(error, MemoryError)
            unlike = explicable and explain_unlike_samples(
                samples, job.collate_fn, fetcher.name_fetched
            )
            whole = f"This happened while collating {fetcher.name_fetched(NO_SAMPLE)}."
            error.add_note(unlike or whole)
            raise
        finally:
            self.seconds = (0.0, perf_counter() - started, 0.0)

    def _send(self, fetcher: Fetcher, batch: Any) -> Any:
        assert self._ship is not None
        started = perf_counter()
        try:
            return self._ship(batch)
        except Exception as error:
            error.add_note(f"This happened while sending {fetcher.name_fetched(NO_SAMPLE)}.")
            raise
        finally:
            self.seconds = (0.0, self.seconds[1], perf_counter() - started)
