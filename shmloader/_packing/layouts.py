"""Which tokens each packed row holds. Only the epoch's number ever changes in these tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._packing import _native
from shmloader._packing.keys import key_of
from shmloader._packing.lengths import (
    check_longest,
    count_lengths,
    list_non_empty,
    sort_by_length,
    write_starts,
)
from shmloader._packing.patterns import choose_patterns
from shmloader._packing.shared_arrays import SharedArrays

# A document's number and its length, and the start and the stop of the tokens that a row has of it.
Piece = tuple[int, int, int, int]


class Layout:
    """A subclass sets `rows`, and defines `_pieces`."""

    rows: int

    def __init__(self, seed: int, **tables: tuple[type[np.generic], int]) -> None:
        self._seed = seed
        self._tables = SharedArrays(epoch=(np.int64, 1), **tables)

    @property
    def epoch(self) -> int:
        return int(self._tables["epoch"][0])

    def set_epoch(self, epoch: int) -> None:
        self._tables["epoch"][0] = epoch

    def pieces(self, rows: Iterable[int]) -> list[list[Piece]]:
        """For rows that are in range."""
        key = key_of("rows", self._seed, self.epoch)
        return [self._pieces(key, row) for row in rows]

    def _pieces(self, key: int, row: int) -> list[Piece]:
        raise NotImplementedError


class SplitLayout(Layout):
    """The shuffled documents lie end to end, and are cut wherever a row is full."""

    def __init__(self, lengths: NDArray[Any], row_length: int, seed: int) -> None:
        count = int(np.count_nonzero(lengths))
        super().__init__(seed, order=(np.uint32, count), starts=(np.int64, count + 1))
        order, starts = self._tables["order"], self._tables["starts"]
        list_non_empty(lengths, order)
        # RandomState, because numpy promises never to change its streams.
        np.random.RandomState(np.random.MT19937(key_of("documents", seed))).shuffle(order)
        write_starts(lengths, order, starts)
        self._row_length = row_length
        self.rows = -(-int(starts[-1]) // row_length)

    def _pieces(self, key: int, row: int) -> list[Piece]:
        tables = self._tables
        return _native.split_row(tables["starts"], tables["order"], self._row_length, key, row)


class WholeLayout(Layout):
    """Each row has places for fixed lengths, and an epoch deals the documents out to them anew."""

    def __init__(self, lengths: NDArray[Any], row_length: int, seed: int) -> None:
        advice = "Pass split=True or a greater length, or shorten them."
        check_longest(lengths, row_length, "the row's length", advice)
        super().__init__(seed, by_length=(np.uint64, int(np.count_nonzero(lengths))))
        sort_by_length(lengths, self._tables["by_length"])
        counts, chosen = choose_patterns(count_lengths(self._tables["by_length"]), row_length)
        first_slots = dict(zip(counts, itertools.accumulate([0, *counts.values()]), strict=False))
        taken = dict.fromkeys(counts, 0)
        self.rows = 0
        patterns, entries = [(0, 0)], []
        for rows, copies in chosen:
            for length, count in copies.items():
                entries.append((first_slots[length], counts[length], taken[length], count))
                taken[length] += rows * count
            self.rows += rows
            patterns.append((self.rows, len(entries)))
        self._patterns, self._entries = np.array(patterns, np.int64), np.array(entries, np.int64)

    def _pieces(self, key: int, row: int) -> list[Piece]:
        return _native.whole_row(self._tables["by_length"], self._patterns, self._entries, key, row)
