"""Fills one row after another by best fit."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from typing import NamedTuple

_SEARCH_STEPS = 200  # for each pattern
_SEARCHED_DOCUMENTS = 4  # the search begins when the rest of a row holds about so many
_PADDING_WORTH_A_SEARCH = 0.001


class Pattern(NamedTuple):
    rows: int
    copies: dict[int, int]  # by length, how many documents each of these rows holds


def best_fit(counts: dict[int, int], row_length: int) -> list[Pattern]:
    """Rows for all documents, given how many have each length."""
    plain = _Packer(counts, search_steps=0).pack(row_length)
    if padding_of(plain, counts, row_length) <= _PADDING_WORTH_A_SEARCH:
        return plain
    # Without short documents to fill the gaps, the longest that fits is often a poor choice.
    return min(plain, _Packer(counts, _SEARCH_STEPS).pack(row_length), key=rows_of)


def rows_of(patterns: list[Pattern]) -> int:
    return sum(pattern.rows for pattern in patterns)


def padding_of(patterns: list[Pattern], counts: dict[int, int], row_length: int) -> float:
    """The share of these rows that is not filled by documents of those lengths."""
    tokens = sum(length * count for length, count in counts.items())
    return 1 - tokens / (rows_of(patterns) * row_length) if tokens else 0


class _Packer:
    """Opens a row with the longest document, fills it, and repeats it for as long as it can."""

    def __init__(self, counts: dict[int, int], search_steps: int) -> None:
        self._left = dict(counts)
        self._lengths = sorted(counts)  # of which some are left
        self._search_steps = search_steps

    def pack(self, row_length: int) -> list[Pattern]:
        patterns = []
        while self._lengths:
            copies = self._fill_row(row_length)
            repeats = min(self._left[length] // count for length, count in copies.items())
            for length, count in copies.items():
                self._take(length, count * repeats)
            patterns.append(Pattern(1 + repeats, copies))
        return patterns

    def _fill_row(self, room: int) -> dict[int, int]:
        copies: Counter[int] = Counter()
        while fitting := bisect_right(self._lengths, room):
            longest = self._lengths[fitting - 1]
            count = room // longest
            if not self._search_steps:
                chosen = {longest: min(count, self._left[longest])}
            elif copies and count <= _SEARCHED_DOCUMENTS:
                chosen = Counter(self._closest(room))
            else:
                chosen = {longest: max(1, min(count - _SEARCHED_DOCUMENTS, self._left[longest]))}
            for length, count in chosen.items():
                self._take(length, count)
                copies[length] += count
                room -= length * count
        return copies

    def _closest(self, room: int) -> tuple[int, ...]:
        """The lengths that leave the least of `room`, of those that a short search comes to."""
        lengths, left = self._lengths, self._left
        best: tuple[int, ...] = ()
        least, steps = room, self._search_steps

        def search(chosen: tuple[int, ...], room: int, stop: int) -> None:
            nonlocal best, least, steps
            if room < least:
                best, least = chosen, room
            at = bisect_right(lengths, room, hi=stop) - 1
            while at >= 0 and least and steps:
                steps -= 1
                if chosen.count(length := lengths[at]) < left[length]:
                    search((*chosen, length), room - length, at + 1)
                    # A shorter one can do better only if it leaves room for another.
                    at = bisect_right(lengths, room - lengths[0], hi=at)
                at -= 1

        search((), room, len(lengths))
        return best

    def _take(self, length: int, count: int) -> None:
        self._left[length] -= count
        if count and not self._left[length]:
            del self._lengths[bisect_left(self._lengths, length)]
