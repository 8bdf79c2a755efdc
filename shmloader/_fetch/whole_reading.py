"""Reads one loader's batches whole where that is possible, and stops trying where it is not."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shmloader._accel import compare, fast_paths
from shmloader._accel.fast_paths import Reason
from shmloader._accel.scope import Visit
from shmloader._batched.reader import TracedReader
from shmloader._fetch import readers
from shmloader._fetch.fetch import Fetcher
from shmloader._fetch.job import Job
from shmloader._fetch.readers import NOT_INTEGERS, Declined, Part, Planner
from shmloader._fetch.whole_batch import WholeBatch, locate_part
from shmloader._random.rng import restore_all, snapshot_all
from shmloader._transport.messages import NO_SAMPLE

WHOLE_BATCHES = "whole batches"
MISSING: Any = object()
_FREE_REFUSALS = 3  # in a row; after more, ever more batches are not tried
_LONGEST_REST = 256


def is_read_whole(job: Job) -> bool:
    return bool(job.native and job.batched and not job.iterable and can_read_whole(job.dataset))


def can_read_whole(dataset: Any) -> bool:
    """Whether batches are likely to be read whole. None of the dataset's code has any effect."""
    traced = TracedReader()
    return all(handler or traced.has_plan(each) for each, handler in readers.innermost(dataset))


class WholeReading:
    """While `rest` is not zero, count it down and `refusal` as the reason, and do not `read`."""

    def __init__(self, job: Job, ship: Callable[[Any], Any] | None) -> None:
        self._job, self._ship = job, ship
        handlers = readers.prepare(job.dataset)
        self.plans = any(isinstance(handler, Planner) for handler in handlers)
        self.refusal = readers.standing_refusal(handlers, job.batch_size) or Reason()
        self.rest = -1 if self.refusal else 0
        self._refusals = 0
        # A reader of images may be inexact, and must then not depend on what came before.
        self._may_rest = not any(handlers)
        self._is_traced = self._may_rest and not readers.is_registered(job.dataset)
        self._traced = TracedReader()
        self._verifies = job.native == "verify"
        self._in_slot = ship is not None and not self._verifies
        self._maker = job.collator.maker() if job.collator and not self._in_slot else None

    def takes_columns(self) -> bool:
        return self._job.collator is not None and self._job.collator.takes_columns()

    def deliver(self, columns: Any) -> Any:
        """The batch, or what `ship` returned for it."""
        assert self._job.collator is not None
        batch = self._job.collator.adopt(columns, self._ship is not None)
        return self._ship(batch) if self._ship else batch

    def read(self, fetcher: Fetcher, indices: Any) -> tuple[Any, Any]:
        """The samples to collate and the finished batch. One of them, or both, are MISSING."""
        try:
            result = (self._verify if self._verifies else self._read)(fetcher, indices)
        except Declined as refusal:
            fast_paths.declined(WHOLE_BATCHES, refusal.reason)
            self.refusal, self._refusals = refusal.reason, self._refusals + 1
            if self._may_rest and self._refusals >= _FREE_REFUSALS:
                self.rest = min(4 ** min(self._refusals - 1, 8), _LONGEST_REST)
            return MISSING, MISSING
        except Exception as error:
            fetcher.loaded_elsewhere(indices)
            error.add_note(f"This happened while loading {fetcher.name_fetched(NO_SAMPLE)}.")
            raise
        self._refusals = 0
        fetcher.loaded_elsewhere(indices)
        fast_paths.ran(WHOLE_BATCHES)
        return result

    def _read(self, fetcher: Fetcher, indices: Any) -> tuple[Any, Any]:
        """With native="verify", the batch is not shipped yet."""
        job, collator = self._job, self._job.collator
        if job.index_arrays and type(indices) is np.ndarray:
            part = tuple.__new__(
                Part, (job.dataset, np.ascontiguousarray(indices), None, int, True)
            )
        else:
            numbers, index_type = readers.typed_integers(indices, NOT_INTEGERS)
            part = Part(job.dataset, numbers, None, index_type)
        takes_columns = collator is not None and collator.takes_columns()
        located = [(None, part)] if self._is_traced else locate_part(part)
        size = job.batch_size or len(indices)
        if takes_columns and self._maker and len(located) == 1 and located[0][0] is None:
            return MISSING, self._traced.make(located[0][1], size, self._maker)[0]
        read = partial(self._traced.read, usual_rows=size / len(located))
        whole = WholeBatch(located, read, fetcher.before_sample)
        if not (collator and takes_columns and whole.has_columns()):
            return whole.samples(), MISSING
        if self._in_slot:
            return MISSING, self.deliver(whole.columns())
        return MISSING, collator.adopt(whole.columns(), False)

    def _verify(self, fetcher: Fetcher, indices: Any) -> tuple[Any, Any]:
        """Read the batch both ways, from the same state of the generators."""
        job = self._job
        generators = job.framework.generators()
        before = snapshot_all(generators)
        samples, batch = self._read(fetcher, indices)
        after = snapshot_all(generators)
        restore_all(generators, before)
        with Visit(False):
            real = fetcher.fetch(indices)
        if batch is MISSING:
            detail = compare.difference(list(real), samples, ignore=[compare.GROWS])
        else:
            detail = compare.against(lambda: job.collate_fn(real), batch)
        # Where each sample is seeded, nothing depends on the state that the last one leaves.
        if detail is None and not fetcher.before_sample and snapshot_all(generators) != after:
            detail = "other random numbers were drawn"
        if detail:
            raise compare.mismatch(WHOLE_BATCHES, fetcher.name_fetched(NO_SAMPLE), detail)
        if batch is MISSING:
            return samples, MISSING
        return MISSING, self._ship(batch) if self._ship else batch
