"""Gets the samples of one batch from an iterable dataset."""

from __future__ import annotations

import types
from typing import Any

from shmloader._fetch.dataset_state import pickled_dataset_state
from shmloader._fetch.fetch import Exhausted, Fetcher, name_sample
from shmloader._fetch.job import Job
from shmloader._fetch.recovery.dataset_pass import (
    DatasetPass,
    forget_loaded_states,
    state_between_passes,
)
from shmloader._fetch.recovery.recorder import Recorder, measures, outlives_pass
from shmloader._options import UNRECORDED
from shmloader._transport.messages import MARK_POSITION
from shmloader._transport.pass_record import PassRecord


class IterableFetcher(Fetcher):
    """One pass. Its `recorder` is set once it is where it should be, if anything can use that."""

    recorder: Recorder | None

    def __init__(self, job: Job, marker: memoryview, source: DatasetPass) -> None:
        super().__init__(job, marker)
        self.source = source
        self._count = self._first = 0
        self._wanted = job.batch_size or 1

    def fetch(self, indices: Any, source: Any = None) -> Any:
        job, recorder, wanted = self.job, self.recorder, self._wanted
        if recorder and recorder.failure:
            raise RuntimeError(recorder.failure)
        samples = self.samples = []
        self._first = self._count
        while len(samples) < wanted and not self.ended:
            self._take(samples, wanted - len(samples) if self._count else 1)
            self.source.after_samples()
            if self.ended and recorder:
                recorder.check_length()
        if not samples or (job.drop_last and len(samples) < wanted):
            raise Exhausted
        return samples if job.batched else samples[0]

    def name_fetched(self, position: int) -> str:
        return name_sample(self.job, None, position + self._first if position >= 0 else position)

    def _take(self, samples: list[Any], count: int) -> None:
        """Up to the first that fails."""
        marker, iterator = self.marker, self.source.iterator
        first = position = self._count
        try:
            for position in range(first, first + count):
                marker[MARK_POSITION] = position
                samples.append(next(iterator))
        except StopIteration:
            self.ended = True
        except Exception as error:
            if position > first:
                self._failures_in_a_row = 0
            self._failed(error, position)
        else:
            self._failures_in_a_row = 0
        finally:
            self._count = position + 1

    def _failed(self, error: Exception, position: int) -> None:
        name = name_sample(self.job, None, position)
        if self.job.skip_errors and isinstance(self.source.iterator, types.GeneratorType):
            error.add_note(
                f"This happened while loading {name}. It is not skipped, because a generator "
                "cannot go on after an exception: catch it inside __iter__."
            )
            raise error
        self._skip_or_raise(error, position, name)


def begin_pass(
    job: Job, marker: memoryview, record: PassRecord, *, persistent: bool
) -> tuple[IterableFetcher, PassRecord]:
    """The next pass over the dataset as it is, and its record.

    `persistent` says that this copy of the dataset serves several passes.
    """
    if job.options.snapshot_every == UNRECORDED:
        return IterableFetcher(job, marker, DatasetPass(job.dataset)), record
    if record.previous and record.previous.restored:
        forget_loaded_states(job.dataset)
    before = measures(job) if outlives_pass(job, persistent=persistent) else None
    if before is not None:
        record = record._replace(start_state=state_between_passes(pickled_dataset_state(job)))
    fetcher = IterableFetcher(job, marker, DatasetPass(job.dataset))
    fetcher.recorder = Recorder(job, fetcher.source, record, before)
    return fetcher, record
