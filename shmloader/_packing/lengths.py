"""Checks documents' lengths and sorts by them, with no temporary array as long as the corpus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK = 1 << 16
# A document's number and its length share one 64-bit word.
HALF_BITS = np.uint64(32)
LARGEST_HALF = (1 << 32) - 1


def checked_lengths(lengths: Any) -> NDArray[Any]:
    array = np.asarray(lengths)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            "lengths must be one integer for each document, and these have the shape "
            f"{array.shape} and the dtype {array.dtype}"
        )
    if len(array) > LARGEST_HALF:
        raise ValueError(f"there can be at most {LARGEST_HALF} documents, not {len(array)}")
    if array.size and array.min() < 0:
        number = array.argmin()
        raise ValueError(f"document {number} has the negative length {array[number]}")
    return array


def check_longest(lengths: NDArray[Any], limit: int, name: str, advice: str) -> None:
    if limit > LARGEST_HALF:
        limit, name = LARGEST_HALF, "the most that can be sorted by length"
    if lengths.size and int(lengths.max()) > limit:
        number = lengths.argmax()
        raise ValueError(
            f"document {number} has the length {lengths[number]}, and {name} is {limit} "
            f"({np.count_nonzero(lengths > limit)} of {len(lengths)} are too long). {advice}"
        )


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


def list_non_empty(lengths: NDArray[Any], out: NDArray[Any]) -> None:
    """Write the numbers of the documents that are not empty."""
    done = 0
    for chunk in chunks(len(lengths)):
        numbers = np.flatnonzero(lengths[chunk]) + chunk.start
        out[done : done + len(numbers)] = numbers
        done += len(numbers)


def sort_by_length(lengths: NDArray[Any], out: NDArray[np.uint64]) -> None:
    """Write `length << 32 | number` of the documents that are not empty, ascending."""
    list_non_empty(lengths, out)
    for chunk in chunks(len(out)):
        out[chunk] |= lengths[out[chunk].view(np.int64)].astype(np.uint64) << HALF_BITS
    out.sort()


def count_lengths(by_length: NDArray[np.uint64]) -> dict[int, int]:
    """How many documents have each length, from the result of `sort_by_length`."""
    counts: dict[int, int] = {}
    for chunk in chunks(len(by_length)):
        lengths, found = np.unique(by_length[chunk] >> HALF_BITS, return_counts=True)
        for length, count in zip(lengths.tolist(), found.tolist(), strict=True):
            counts[length] = counts.get(length, 0) + count
    return counts


def write_starts(lengths: NDArray[Any], order: NDArray[Any] | None, out: NDArray[np.int64]) -> None:
    """Write where each document starts if they lie end to end in `order`, and then their end."""
    out[0] = 0
    for chunk in chunks(len(out) - 1):
        picked = lengths[chunk] if order is None else lengths[order[chunk]]
        out[1:][chunk] = picked.cumsum(dtype=np.int64) + out[chunk.start]
