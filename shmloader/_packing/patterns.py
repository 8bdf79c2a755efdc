"""Chooses the lengths that share a row. Its work follows the distinct lengths, not the corpus."""

from __future__ import annotations

from collections import Counter

from shmloader._packing.greedy import Pattern, best_fit, padding_of, rows_of
from shmloader._packing.simplex import fewest_rows

Counts = dict[int, int]  # how many documents have each length, by ascending length

_MOST_PADDING = 0.01
_MOST_SIMPLEX_LENGTHS = 250  # its time grows with their cube
# An epoch shuffles the documents within each group, so one alone would never change its row.
_LEAST_GROUP = 4
_GROUP_WIDTH = 0.01  # of the group's longest length, or of the mean length if that is more


def choose_patterns(counts: Counts, row_length: int) -> tuple[Counts, list[Pattern]]:
    """The sizes of groups of close lengths, each under its longest, and rows for those groups."""
    groups = _grouped(counts, _LEAST_GROUP)
    varied = _packed(groups, row_length)
    rounded, real = (padding_of(varied[1], each, row_length) for each in (groups, counts))
    if rounded < _MOST_PADDING <= real:  # the groups cost too much
        exact = _packed(counts, row_length)
        if padding_of(exact[1], counts, row_length) < _MOST_PADDING:
            return exact
    return varied


def _packed(counts: Counts, row_length: int) -> tuple[Counts, list[Pattern]]:
    greedy = best_fit(counts, row_length)
    last_row = 1 / max(rows_of(greedy), 1)  # no packing avoids its padding
    if padding_of(greedy, counts, row_length) < _MOST_PADDING + last_row:
        return counts, greedy
    groups, size = counts, 1
    while len(groups) > _MOST_SIMPLEX_LENGTHS and size < sum(counts.values()):
        size *= 2
        groups = _grouped(counts, size)
    planned, left = [], Counter(groups)
    for wanted, copies in fewest_rows(groups, row_length):
        if rows := min(wanted, *(left[length] // count for length, count in copies.items())):
            planned.append(Pattern(rows, copies))
            left.subtract({length: rows * count for length, count in copies.items()})
    planned += best_fit(+left, row_length)
    return (groups, planned) if rows_of(planned) < rows_of(greedy) else (counts, greedy)


def _grouped(counts: Counts, size: int) -> Counts:
    """Rounds lengths up a little, where fewer than `size` documents have the next longer one."""
    mean = sum(length * count for length, count in counts.items()) // max(sum(counts.values()), 1)
    groups: Counter[int] = Counter()
    longest = max(counts, default=0)
    for length, count in reversed(counts.items()):
        if groups[longest] >= size or longest - length > _GROUP_WIDTH * max(longest, mean):
            longest = length
        groups[longest] += count
    return dict(reversed(groups.items()))
