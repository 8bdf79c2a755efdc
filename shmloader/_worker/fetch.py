"""Gets the samples of one batch from a dataset, naming or skipping those that fail."""

from __future__ import annotations

import contextlib
import operator
import reprlib
import types
from typing import Any

from .. import _core
from .._wire.messages import MARK_POSITION, NO_SAMPLE
from .dataset_state import StatefulPass
from .job import Job

# With on_error="skip", this many failures in a row are a broken dataset and not stray files.
MAX_FAILURES_IN_A_ROW = 1000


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
    except Exception:
        return reprlib.repr(index)


def name_sample(job: Job, indices: Any, position: int) -> str:
    """How messages speak of the sample at `position`, or of the batch for NO_SAMPLE."""
    if job.iterable:
        if position == NO_SAMPLE:
            return "a batch of the iterable dataset"
        return f"item {position} of the dataset's iterator"
    if not job.batched:
        return f"dataset[{plain_index(indices)!r}]"
    with contextlib.suppress(Exception):
        listed = [plain_index(index) for index in indices]
        if position != NO_SAMPLE:
            return f"dataset[{listed[position]!r}]"
        more = f" and {len(listed) - 256} more" if len(listed) > 256 else ""
        return f"the batch of indices {listed[:256]}{more}"
    return f"the batch of indices {reprlib.repr(indices)}"


class Fetcher:
    ended = False

    def __init__(self, job: Job, marker: memoryview) -> None:
        self.job = job
        self.marker = marker
        self.skipped: list[dict[str, Any]] = []
        self._failures_in_a_row = 0

    def fetch(self, indices: Any) -> Any:
        """What `collate_fn` takes: a list of samples, or one sample without batching."""
        raise NotImplementedError

    def name_fetched(self, position: int) -> str:
        """The name of a sample in the last result of `fetch`."""
        raise NotImplementedError

    def loaded_elsewhere(self, indices: Any) -> None:
        """Take note of a batch that was loaded without `fetch`."""
        self._indices, self._failures_in_a_row = indices, 0

    def dataset_state(self) -> bytes | None:
        return None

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
    def fetch(self, indices: Any, source: Any = None) -> Any:
        """`source` stands in for the dataset's `__getitem__`."""
        job = self.job
        self._indices = indices
        if source is not None:
            return self._fetch_each(source.__getitem__, indices)
        get_many = job.batched and getattr(job.dataset, "__getitems__", None)
        if get_many:
            return self._fetch_many(get_many, indices)
        if job.skip_errors or not job.batched:
            samples = self._fetch_each(job.dataset.__getitem__, indices)
            return samples if job.batched else samples[0]
        try:
            return _core.fetch_samples(job.dataset, indices, self.marker)
        except Exception as error:
            name = name_sample(job, indices, self.marker[MARK_POSITION])
            error.add_note(f"This happened while loading {name}.")
            raise

    def name_fetched(self, position: int) -> str:
        return name_sample(self.job, self._indices, position)

    def _fetch_many(self, get_many: Any, indices: Any) -> Any:
        job = self.job
        inner, _ = job.framework.unwrap(job.dataset, ())
        if inner is not job.dataset and not getattr(inner, "__getitems__", None):
            # A Subset would only loop; looping here tells which sample fails.
            return self._fetch_each(job.dataset.__getitem__, indices)
        try:
            samples = get_many(indices)
        except Exception as error:
            if not job.skip_errors:
                name = self.name_fetched(NO_SAMPLE)
                error.add_note(f"This happened in __getitems__, while loading {name}.")
                raise
        else:
            self._failures_in_a_row = 0
            return samples
        # __getitems__ may return anything, so its results cannot be joined: ask again for the rest.
        self._fetch_each(lambda index: get_many([index]), indices)
        return get_many(self._indices)

    def _fetch_each(self, get: Any, indices: Any) -> list[Any]:
        job, marker = self.job, self.marker
        samples, kept = [], []
        for position, index in enumerate(indices if job.batched else [indices]):
            marker[MARK_POSITION] = position
            try:
                samples.append(get(index))
            except Exception as error:
                self._skip_or_raise(error, index, name_sample(job, indices, position))
            else:
                self._failures_in_a_row = 0
                kept.append(index)
        if self.skipped and not samples:
            raise AllSkipped
        if job.batched:
            self._indices = kept
        return samples


class IterableFetcher(Fetcher):
    def __init__(
        self, job: Job, marker: memoryview, state: bytes | None = None, *, new_pass: bool = True
    ) -> None:
        super().__init__(job, marker)
        self._pass = StatefulPass(job.dataset, state, new_pass=new_pass)
        self._count = self._first = 0

    def fetch(self, indices: Any) -> Any:
        job = self.job
        wanted = job.batch_size or 1
        samples: list[Any] = []
        self._first = self._count
        while len(samples) < wanted and not self.ended:
            self._advance(samples)
        if not samples or (job.drop_last and len(samples) < wanted):
            raise Exhausted
        return samples if job.batched else samples[0]

    def name_fetched(self, position: int) -> str:
        return name_sample(self.job, None, position + self._first if position >= 0 else position)

    def dataset_state(self) -> bytes | None:
        return self._pass.state(has_moved=self._count > self._first and not self.ended)

    def _advance(self, samples: list[Any]) -> None:
        source = self._pass
        self.marker[MARK_POSITION] = position = self._count
        self._count += 1
        try:
            samples.append(next(source.iterator) if position else source.first())
        except StopIteration:
            self.ended = True
        except Exception as error:
            name = name_sample(self.job, None, position)
            if self.job.skip_errors and isinstance(source.iterator, types.GeneratorType):
                error.add_note(
                    f"This happened while loading {name}. It is not skipped, because a generator "
                    "cannot go on after an exception: catch it inside __iter__."
                )
                raise
            self._skip_or_raise(error, position, name)
        else:
            self._failures_in_a_row = 0
