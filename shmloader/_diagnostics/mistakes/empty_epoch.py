"""An epoch has no batch, although the data is not empty."""

from __future__ import annotations

import io
import itertools
import operator
from collections.abc import Iterator
from types import GeneratorType
from typing import Any, NamedTuple

from shmloader._diagnostics.mistakes.asking import length_of, unbatched
from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._introspect.members import class_member, package_of
from shmloader._introspect.readable import readable_values
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings

# A dataset or a reader of any other package may start anew in its own __iter__.
_ITERATOR_PACKAGES = "builtins", "itertools", "_io", "_csv"
_USED_UP = "can be run through only once, and has been used up"


class NoBatch(NamedTuple):
    """A worker's share of an iterable dataset has ended before its first batch."""

    dropped: int  # samples, by drop_last


class EmptyCheck(Hook):
    """Looks at the first task of each pass over an iterable dataset."""

    def __init__(self, job: Job) -> None:
        self._fewest = (job.batch_size or 1) if job.drop_last else 1
        self._found: list[NoBatch] = []

    def on_begin(self) -> None:
        self.watches_tasks = True

    def on_samples(self, samples: list[Any], ended: bool) -> None:
        self._found = [NoBatch(len(samples))] if ended and len(samples) < self._fewest else []

    def after_task(self, indices: Any) -> list[NoBatch]:
        self.watches_tasks = False
        return self._found


class EmptyJudge:
    """In the trainer."""

    def __init__(self) -> None:
        self._shares: list[NoBatch] = []
        self._resumed = self._had_batches = False

    def on_epoch(self, *, resumed: bool) -> None:
        self._shares, self._resumed = [], resumed

    def add(self, share: NoBatch) -> None:
        self._shares.append(share)

    def on_epoch_end(self, progress: Progress) -> Verdict | None:
        self._had_batches |= bool(progress.delivered)
        if progress.delivered or not progress.finished or self._resumed:
            return None
        settings = progress.settings
        if settings.job.iterable:
            cause = self._why_no_sample(settings.job)
        else:
            cause = None if progress.cursor.count else _why_no_index(settings)
        if cause is None:
            return None
        return Verdict("empty epoch", f"This epoch has no batch: {cause}", Severity.WRONG)

    def _why_no_sample(self, job: Job) -> str | None:
        if len(self._shares) < max(1, job.num_workers):
            return None  # a batch has failed, and its error has said why
        if dropped := sum(share.dropped for share in self._shares):
            is_divided = job.num_workers > 1
            return (
                f"drop_last=True has dropped all {dropped} samples, as "
                f"{'each worker' if is_divided else 'the dataset'} has fewer than batch_size="
                f"{job.batch_size}. Lower batch_size{' or num_workers' * is_divided}, or pass "
                "drop_last=False."
            )
        values = readable_values({"dataset": job.dataset}) if self._had_batches else []
        for attribute, steps, value in values:
            if _may_be_used_up(value, is_as_loading_left_it=not job.num_workers):
                return f"{attribute}{steps} {_USED_UP}. Make it anew in each call of __iter__."
        if job.world_size == 1 and (length := length_of(job.dataset)):
            return f"the dataset has a length of {length}, but its __iter__ yields nothing."
        return None


def _may_be_used_up(value: Any, *, is_as_loading_left_it: bool) -> bool:
    """False for an iterator that is endless, has more to give, or is a file to write to."""
    kind = type(value)
    if not class_member(kind, "__next__") or package_of(kind) not in _ITERATOR_PACKAGES:
        return False
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable()
    has_more = value.gi_frame if kind is GeneratorType else operator.length_hint(value)
    is_endless = kind in (itertools.count, itertools.cycle, itertools.repeat)
    return not is_endless and not (has_more and is_as_loading_left_it)


def _why_no_index(settings: Settings) -> str | None:
    job, batch_size = settings.job, settings.sampler.batch_size
    source: Any = settings.sampler.source
    sampler = unbatched(settings.sampler)
    count = length_of(sampler)
    if not length_of(job.dataset):
        return None
    if isinstance(sampler, Iterator):
        return (
            f"the sampler is an iterator, which {_USED_UP}. Pass a list, or an object whose "
            "__iter__ starts anew."
        )
    if count and batch_size and source.drop_last and count < batch_size:
        return (
            f"drop_last=True has dropped all {count} samples, which are fewer than batch_size="
            f"{batch_size}. Lower batch_size, or pass drop_last=False."
        )
    # An empty selection is meant to be so, and a rank's share of a small dataset may be empty.
    if count == 0 or (count is None and job.world_size > 1):
        return None
    return f"the {type(sampler).__name__} yields no index, although the dataset has samples."
