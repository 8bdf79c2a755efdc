"""Reads the series of any GluonTS dataset by number, without preparing those that it passes."""

from __future__ import annotations

import bisect
import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gluonts.dataset import DatasetCollection
from gluonts.dataset.pandas import PandasDataset
from gluonts.itertools import Cached, Map, StarMap

_END: Any = object()


class Reader:
    """Random access to a dataset that can only be iterated over."""

    def __init__(self, dataset: Any) -> None:
        self._parts = list(_parts(dataset, ()))
        self._firsts = [0, *itertools.accumulate(len(items) for items, _ in self._parts)]
        self._open: tuple[int, Iterator[Any]] | None = None  # a part, and its unread items
        self._next = 0

    def __len__(self) -> int:
        return self._firsts[-1]

    def read(self, number: int) -> Any:
        """Any order works, and rising numbers are fast."""
        part = bisect.bisect_right(self._firsts, number) - 1
        items, conversions = self._parts[part]
        place = number - self._firsts[part]
        entry = items[place] if isinstance(items, list | tuple) else self._advance(part, place)
        for convert in conversions:
            entry = convert(entry)
        return entry

    def rewind(self) -> None:
        """Close any file, whose position forked workers would otherwise share."""
        self._open = None

    def _advance(self, part: int, place: int) -> Any:
        items = self._parts[part][0]
        if self._open is None or self._open[0] != part or place < self._next:
            self._open, self._next = (part, iter(items)), 0
        unread, self._open = self._open[1], None  # an iterator that raises is not used again
        item = next(itertools.islice(unread, place - self._next, None), _END)
        if item is _END:
            raise ValueError(
                f"the {type(items).__name__} has a length of {len(items)}, "
                f"but iterating over it gave no series number {place}"
            )
        self._open, self._next = (part, unread), place + 1
        return item


def _parts(
    dataset: Any, conversions: tuple[Callable[[Any], Any], ...]
) -> Iterator[tuple[Any, tuple[Callable[[Any], Any], ...]]]:
    """Take a dataset apart into raw items and the conversions that make series of them."""
    kind = type(dataset)  # exactly: a subclass may iterate in its own way
    if kind is Cached:
        yield from _parts(dataset.iterable, conversions)
    elif kind is Map:
        yield from _parts(dataset.iterable, (dataset.fn, *conversions))
    elif kind is DatasetCollection and not dataset.interleave:
        for member in dataset.datasets:
            yield from _parts(member, conversions)
    elif kind is PandasDataset and type(getattr(dataset, "_data_entries", None)) is StarMap:
        converter = copy.copy(dataset)
        del converter._data_entries  # it may hold a dict's items(), which do not pickle
        convert = partial(_apply_to_pair, converter._pair_to_dataentry)
        yield from _parts(dataset._data_entries.iterable, (convert, *conversions))
    elif kind is type({}.items()):
        yield list(dataset), conversions
    else:
        yield dataset, conversions


def _apply_to_pair(function: Callable[[Any, Any], Any], pair: tuple[Any, Any]) -> Any:
    return function(*pair)
