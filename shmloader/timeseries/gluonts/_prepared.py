"""The transformed series, with the part of the transformation that never varies computed once."""

from __future__ import annotations

import copy
import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from gluonts.itertools import Cached
from gluonts.transform import Chain, FlatMapTransformation, MapTransformation, TransformedDataset

from shmloader._fetch.framework import Framework
from shmloader._random.rng import snapshot_all
from shmloader.timeseries.gluonts._cache import SharedCache
from shmloader.timeseries.gluonts._reader import Reader

_Step = tuple[Any, bool]  # a transformation, and its is_train

_log = logging.getLogger("shmloader")


class Prepared:
    """Gives the transformed entries of any series by its number, in any worker."""

    def __init__(self, data: Any, cache_bytes: int, *, read_only: bool) -> None:
        """`read_only` says that nothing writes to the series after the transformation."""
        base, steps, user_cached = _unwrap(data)
        self._reader = Reader(base)
        fixed = _count_fixed(self._reader, steps, user_cached) if len(self) else None
        self._reader.rewind()
        self._fixed, self._varying = steps[: fixed or 0], steps[fixed or 0 :]
        self._cache = None if fixed is None else SharedCache(len(self), cache_bytes)
        self._read_only = read_only and not self._varying

    def __len__(self) -> int:
        return len(self._reader)

    def entries(self, numbers: Iterable[int]) -> Iterator[Any]:
        return iter(_apply(self._varying, self._fixed_entries(numbers)))

    def _fixed_entries(self, numbers: Iterable[int]) -> Iterator[Any]:
        for number in numbers:
            if self._cache is None:
                yield from self._compute(number)
            else:
                entries = self._cache.get(number, self._compute)
                yield from entries if self._read_only else copy.deepcopy(entries)

    def _compute(self, number: int) -> list[Any]:
        try:
            return list(_apply(self._fixed, [self._reader.read(number)]))
        except Exception as error:
            error.add_note(f"This happened while preparing series number {number} of the dataset.")
            raise


def _apply(steps: Sequence[_Step], entries: Iterable[Any]) -> Iterable[Any]:
    for transformation, is_train in steps:
        entries = transformation(entries, is_train)
    return entries


def _unwrap(data: Any) -> tuple[Any, list[_Step], int]:
    """The base dataset, the steps applied to it, and how many of those the user had cached."""
    if type(data) is Cached:
        base, steps, _ = _unwrap(data.iterable)
        return base, steps, len(steps)
    if type(data) is TransformedDataset:
        base, steps, user_cached = _unwrap(data.base_dataset)
        chain = Chain([data.transformation]).transformations
        return base, [*steps, *((step, data.is_train) for step in chain)], user_cached
    return data, [], 0


def _count_fixed(reader: Reader, steps: list[_Step], user_cached: int) -> int | None:
    """How many leading steps work series by series, and give the same result every time.

    None if even reading a series varies. Each step is tried twice on the first series.
    """
    same, entries = _repeats(lambda: [reader.read(0)])
    if not same and not user_cached:
        return None
    for count, step in enumerate(steps):
        if not isinstance(step[0], MapTransformation | FlatMapTransformation):
            return count
        same, results = _repeats(partial(_try_step, step, entries))
        if not same and count >= user_cached:
            return count
        entries = results or entries  # a filter may drop the first series
    return len(steps)


def _try_step(step: _Step, entries: list[Any]) -> list[Any]:
    return list(_apply([step], copy.deepcopy(entries)))


def _repeats(compute: Callable[[], list[Any]]) -> tuple[bool, list[Any]]:
    """Whether `compute` draws no random number and gives the same twice; and its result."""
    generators = Framework().generators()
    before = snapshot_all(generators)
    first, second = compute(), compute()
    try:
        same = pickle.dumps(first) == pickle.dumps(second)
    except Exception as error:  # a value's own __reduce__ may raise anything
        _log.warning(
            "Series are not cached from the step on whose result does not pickle: %r", error
        )
        same = False
    return same and snapshot_all(generators) == before, first
