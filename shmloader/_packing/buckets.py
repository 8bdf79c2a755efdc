"""Cuts samples into batches of similar lengths, and deals equally many to each rank."""

from __future__ import annotations

import zlib
from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._packing import _native
from shmloader._packing.lengths import HALF_BITS, LARGEST_HALF, sort_by_length

_MOST_PADDING = 0.095
# A bucket has all samples within this fraction of its longest, or this many batches if that is
# more and the padding allows it. An epoch shuffles each bucket, so both make batches vary.
_CLOSE_LENGTHS = 0.02
_LEAST_BATCHES = 8


class Buckets:
    """The sizes of the batches are the same in every epoch; their members and order are not."""

    def __init__(self, lengths: NDArray[Any], budget: int) -> None:
        self._by_length = np.empty(np.count_nonzero(lengths), np.uint64)
        sort_by_length(lengths, self._by_length)
        self.samples, self.checksum = len(self._by_length), zlib.crc32(self._by_length.data)
        # Each bucket's first slot in `_by_length` and first batch, and then the numbers of both.
        self._slots, self._batches = [self.samples], [0]
        counts = []
        while stop := self._slots[-1]:
            samples, batches = _longest_bucket(self._by_length[:stop], budget)
            self._slots.append(stop - samples)
            counts.append(batches)
        self._slots.reverse()
        self._batches += np.cumsum(counts[::-1], dtype=np.int64).tolist()
        self.batches = self._batches[-1]
        sizes = np.diff(self._slots) / np.diff(self._batches)
        self.largest_size = int(np.ceil(sizes.max(initial=1)))
        self._largest = self._batches[sizes.argmax()] if counts else 0

    def batch(self, key: int, place: int) -> tuple[int, int]:
        """The first slot and the size of the batch at `place` in an epoch's order."""
        # A large batch comes last, so that whatever is left of an epoch can be split for the ranks.
        number = self._largest
        if place < self.batches - 1:
            number = int(_permuted(key, self.batches - 1, place, 1)[0])
            number += number >= self._largest
        bucket = bisect_right(self._batches, number) - 1
        first, stop = self._slots[bucket : bucket + 2]
        size, larger = divmod(stop - first, self._batches[bucket + 1] - self._batches[bucket])
        number -= self._batches[bucket]
        return first + number * size + min(number, larger), size + (number < larger)

    def members(self, key: int, slot: int, count: int) -> list[int]:
        """The samples that an epoch has in `count` slots of one bucket, from `slot` on."""
        bucket = bisect_right(self._slots, slot) - 1
        first, stop = self._slots[bucket : bucket + 2]
        slots = _permuted(key ^ (bucket + 1) << 32, stop - first, slot - first, count)
        return list((self._by_length[first:stop][slots] & np.uint64(LARGEST_HALF)).tolist())


def _permuted(key: int, length: int, first: int, count: int) -> NDArray[np.int64]:
    places = np.arange(first, first + count, dtype=np.int64)
    _native.permute(key, length, places)
    return places


def _longest_bucket(by_length: NDArray[np.uint64], budget: int) -> tuple[int, int]:
    """The samples and the batches of the bucket that has the last, longest sample."""
    longest = int(by_length[-1] >> HALF_BITS)
    size = budget // longest
    shortest_close = np.uint64(longest - int(longest * _CLOSE_LENGTHS)) << HALF_BITS
    count = len(by_length) - int(by_length.searchsorted(shortest_close))
    if count < _LEAST_BATCHES * size:
        lengths = by_length[::-1][: _LEAST_BATCHES * size] >> HALF_BITS
        means = lengths.cumsum() / np.arange(1, len(lengths) + 1)
        count = int(np.count_nonzero(means >= longest * (1 - _MOST_PADDING)))
    if count < 2 * size or count == len(by_length):
        return count, -(-count // size)
    return count - count % size, count // size


class Part(NamedTuple):
    """A batch, or a part of one that was split."""

    position: int  # its batch's place in the epoch times `largest_size`, plus its own offset
    slot: int
    size: int


class Deal:
    """What is left of an epoch from a position on, as a multiple of `ranks` of batches.

    The last batches are split to reach that. If they have too few samples, `lacking` says by how
    many parts it falls short.
    """

    def __init__(self, buckets: Buckets, key: int, position: int, ranks: int) -> None:
        self._buckets, self._key = buckets, key
        self._first, self._offset = divmod(position, buckets.largest_size)
        whole = max(0, buckets.batches - self._first)
        self.steps = -(-whole // ranks)
        self.lacking = self.steps * ranks - whole
        sizes: dict[int, int] = {}
        for place in range(buckets.batches - 1, self._first - 1, -1):
            if len(sizes) == self.lacking:
                break
            if (size := self._rest_of(place).size) > 1:
                sizes[place] = size
        parts = dict.fromkeys(sizes, 1)
        while self.lacking and (places := [at for at in sizes if parts[at] < sizes[at]]):
            for place in places[: self.lacking]:
                parts[place] += 1
                self.lacking -= 1
        self.parts = self.steps * ranks - self.lacking
        # For each batch that is split: the number of its first part, its place and its parts.
        self._splits = [(0, self._first, 0)]
        for place, count in sorted(parts.items()):
            number, before, before_count = self._splits[-1]
            self._splits.append((number + max(before_count - 1, 0) + place - before, place, count))

    def part(self, number: int) -> Part:
        """For a number below `parts`."""
        first, place, count = self._splits[bisect_right(self._splits, (number + 1,)) - 1]
        if number >= first + count:
            return self._rest_of(place + number - first - max(count - 1, 0))
        position, slot, size = self._rest_of(place)
        start, stop = (size * (number - first + end) // count for end in (0, 1))
        return Part(position + start, slot + start, stop - start)

    def position(self, number: int) -> int:
        """Where the epoch stands once so many parts are taken."""
        end = self._buckets.batches * self._buckets.largest_size
        return self.part(number).position if number < self.parts else end

    def _rest_of(self, place: int) -> Part:
        slot, size = self._buckets.batch(self._key, place)
        offset = self._offset if place == self._first else 0
        return Part(place * self._buckets.largest_size + offset, slot + offset, size - offset)
