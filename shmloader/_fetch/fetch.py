"""Gets the samples of one batch from a dataset, naming or skipping those that fail."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from shmloader import _core
from shmloader._accel import fast_paths
from shmloader._accel.fast_paths import Reason
from shmloader._fetch.job import Job
from shmloader._random.seeder import SampleSeeder
from shmloader._transport.messages import (
    MARK_POSITION,
    MARK_SLOWEST,
    MARK_SLOWEST_NANOSECONDS,
    NO_SAMPLE,
    Seed,
)

# With on_error="skip", this many failures in a row are a broken dataset and not stray files.
MAX_FAILURES_IN_A_ROW = 1000


DRAWS = Reason("it draws random numbers, so with sample seeding it gets one index at a time")


class Exhausted(Exception):
    """The iterable dataset has no further batch for this worker."""


class AllSkipped(Exception):
    """No sample of this batch is left."""


def plain_index(index: Any) -> Any:
    """The index without a library's wrapping, fit for a message or for `stats()`."""
    if type(index) in (int, str):
        return index
    try:
        return operator.index(index)
    except (TypeError, ValueError):
        return reprlib.repr(index)


def listed(job: Job, indices: Any) -> Any:
    """A batch's indices as the sampler itself would have yielded them."""
    return indices.tolist() if job.index_arrays and type(indices) is np.ndarray else indices


def name_sample(job: Job, indices: Any, position: int) -> str:
    """How messages speak of the sample at `position`, or of the batch for NO_SAMPLE."""
    if job.iterable:
        if position == NO_SAMPLE:
            return "a batch of the iterable dataset"
        return f"item {position} of the dataset's iterator"
    if not job.batched:
        return f"dataset[{plain_index(indices)!r}]"
    rows = _rows(indices)
    if not rows or position >= len(rows):
        return f"the batch of indices {reprlib.repr(indices)}"
    if position != NO_SAMPLE:
        return f"dataset[{plain_index(rows[position])!r}]"
    more = f" and {len(rows) - 256} more" if len(rows) > 256 else ""
    return f"the batch of indices {[plain_index(index) for index in rows[:256]]}{more}"


def _rows(indices: Any) -> Sequence[Any] | None:
    """None unless the indices can be read again, and by position."""
    rows = indices.tolist() if hasattr(type(indices), "tolist") else indices
    return rows if isinstance(rows, Sequence) else None


def batch_getter(job: Job) -> Callable[[Any], Any] | None:
    """The dataset's `__getitems__`, unless that is only a Subset's loop over `__getitem__`."""
    inner, _ = job.framework.unwrap(job.dataset, ())
    has_own = job.batched and getattr(inner, "__getitems__", None)
    return job.dataset.__getitems__ if has_own else None


class Fetcher:
    """One epoch's reads of a dataset. `skipped` lists the failures since it was last emptied."""

    ended = False
    recorder: Any = None  # if set, it inspects each batch and tells what each task has changed
    # With sample seeding, to call with a row before its draws, and before the collate_fn's.
    before_sample: Callable[[int], None] | None = None
    before_collate: Callable[[], None] | None = None

    def __init__(self, job: Job, marker: memoryview) -> None:
        self.job = job
        self.marker = marker
        self.skipped: list[dict[str, Any]] = []
        self.samples: list[Any] = []  # of an iterable dataset, until the task is finished
        self._indices: Any = None
        self._failures_in_a_row = 0

    def fetch(self, indices: Any, source: Any = None) -> Any:
        """What `collate_fn` takes: a list of samples, or one sample without batching.

        With `source`, it is read in place of the dataset, one index at a time.
        """
        raise NotImplementedError

    def seed(self, seed: Seed) -> None:
        """Give the next batch's samples their own random streams."""
        raise NotImplementedError

    def name_fetched(self, position: int) -> str:
        """The name of a sample in the last result of `fetch`."""
        return name_sample(self.job, self._indices, position)

    def fetched_indices(self) -> list[Any]:
        """Those of the samples in the last result of `fetch`."""
        return list(self._indices)

    def index_at(self, indices: Any, row: int) -> Any:
        """The plain index of a batch's row, or None."""
        if not self.job.batched:
            return plain_index(indices)
        return plain_index(indices[row]) if type(indices) in (list, np.ndarray, tuple) else None

    def loaded_elsewhere(self, indices: Any) -> None:
        """Take note of a batch that was loaded without `fetch`."""
        self._indices, self._failures_in_a_row = indices, 0

    def _skip_or_raise(self, error: Exception, index: Any, name: str) -> None:
        self._failures_in_a_row += 1
        if self.job.skip_errors and self._failures_in_a_row < MAX_FAILURES_IN_A_ROW:
            text = f"{type(error).__name__}: {error}"[:500]
            self.skipped.append({"index": plain_index(index), "error": text})
            return
        error.add_note(f"This happened while loading {name}.")
        if self.job.skip_errors:
            error.add_note(f"It is not skipped: {MAX_FAILURES_IN_A_ROW} samples failed in a row.")
        raise error


class MapFetcher(Fetcher):
    """For a dataset with `__getitem__` or `__getitems__`."""

    def __init__(self, job: Job, marker: memoryview, seeder: SampleSeeder | None) -> None:
        super().__init__(job, marker)
        self._seeder = seeder
        self._get_many = batch_getter(job)
        self._one_at_a_time = False

    def seed(self, seed: Seed) -> None:
        assert self._seeder is not None
        self.before_sample = self._seeder.for_rows(*seed)
        self.before_collate = partial(self._seeder.seed_collate, *seed[:2])

    def fetch(self, indices: Any, source: Any = None) -> Any:
        job = self.job
        self._indices = indices = listed(job, indices)
        if source is None:
            source = job.dataset
            if self._get_many:
                return self._fetch_many(self._get_many, indices)
        if job.skip_errors:
            samples = self._fetch_each(partial(operator.getitem, source), indices)
            return samples if job.batched else samples[0]
        try:
            if job.batched:
                return _core.fetch_samples(source, indices, self.marker, self.before_sample)
            return _core.fetch_samples(source, (indices,), self.marker, self.before_sample)[0]
        except Exception as error:
            name = name_sample(job, indices, self.marker[MARK_POSITION])
            error.add_note(f"This happened while loading {name}.")
            raise

    def _fetch_many(self, get_many: Any, indices: Any) -> Any:
        # A batch that draws gets one index at a time, and any other is loaded whole. The last
        # batch only says which to try first, or the result would depend on the worker.
        if self._one_at_a_time:
            samples, self._one_at_a_time = self._fetch_singly(get_many, indices)
            if self._one_at_a_time or self.skipped:
                return samples
        try:
            samples, has_drawn = self._call_many(get_many, indices)
        except Exception as error:
            if not self.job.skip_errors:
                name = self.name_fetched(NO_SAMPLE)
                error.add_note(f"This happened in __getitems__, while loading {name}.")
                raise
        else:
            self._failures_in_a_row = 0
            self._one_at_a_time = has_drawn and _has_a_sample_for_each(samples, indices)
            return self._fetch_singly(get_many, indices)[0] if self._one_at_a_time else samples
        parts = self._fetch_each(lambda index: get_many([index]), indices)
        if self._seeder and all(type(part) is list and len(part) == 1 for part in parts):
            return [part[0] for part in parts]
        # __getitems__ may return anything, so its results cannot be joined: ask again for the rest.
        return self._call_many(get_many, self._indices)[0]

    def _fetch_singly(self, get_many: Any, indices: Any) -> tuple[list[Any], bool]:
        """The samples, and whether any of them drew."""
        seeder, drew = self._seeder, []
        assert seeder is not None

        def get(index: Any) -> Any:
            seeded = seeder.save()
            (sample,) = get_many([index])
            drew.append(seeder.save() != seeded)
            return sample

        fast_paths.declined("__getitems__", DRAWS)
        return self._fetch_each(get, indices), any(drew)

    def _call_many(self, get_many: Any, indices: Any) -> tuple[Any, bool]:
        """Its result, and whether it drew from a sample's streams."""
        if self._seeder is None or self.before_sample is None:
            return get_many(indices), False
        self.before_sample(0)
        seeded = self._seeder.save()
        return get_many(indices), self._seeder.save() != seeded

    def _fetch_each(self, get: Any, indices: Any) -> list[Any]:
        job, marker, before = self.job, self.marker, self.before_sample
        samples, kept = [], []
        for row, index in enumerate(indices if job.batched else [indices]):
            marker[MARK_POSITION], started = row, perf_counter_ns()
            if before:
                before(row)
            try:
                samples.append(get(index))
            except Exception as error:
                self._skip_or_raise(error, index, name_sample(job, indices, row))
            else:
                self._failures_in_a_row = 0
                kept.append(index)
            if (taken := perf_counter_ns() - started) > marker[MARK_SLOWEST_NANOSECONDS]:
                marker[MARK_SLOWEST], marker[MARK_SLOWEST_NANOSECONDS] = row, taken
        if self.skipped and not samples:
            raise AllSkipped
        if job.batched:
            self._indices = kept
        return samples


def _has_a_sample_for_each(samples: Any, indices: Any) -> bool:
    return type(samples) is list and len(samples) == len(indices) > 1
