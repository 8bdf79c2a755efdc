"""What a plan calls while it runs. Each array here has a row for each sample, or one for all.

Wherever a sample would raise, warn, or get a result that depends on how a library rounds, these
raise `Unprovable`, and the batch is loaded sample by sample.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.fast_paths import Reason
from shmloader._batched import _gather
from shmloader._fetch.readers import OUT_OF_RANGE, Declined, Indices
from shmloader._transport.deferred import Deferred, Split

Array = NDArray[Any]

UNLIKE = "the samples differ in type or shape"
CLIPPED = "a slice reaches beyond its array, or differs in length from sample to sample"
DOES_NOT_FIT = "a number does not fit its new type"
BRANCHES = "it branches on a sample"

_EXACT_IN_A_DOUBLE = 1 << 53
_BYTES_FOR_A_THREAD = 2 << 20
_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.true_divide}
# How many threads the library that would stack the samples has. Adapters add to it.
thread_counts: list[Callable[[], int]] = []


class Unprovable(Exception):
    """The batch cannot be shown to be that of the single samples. Its argument says why."""


def fill(owner: Any, address: int | None, layout: bytes, indices: Any, out: Any) -> None:
    """`out` is an array or a memoryview."""
    threads = out.nbytes // _BYTES_FOR_A_THREAD
    if threads > 1:
        threads = min(threads, max((count() for count in thread_counts), default=1))
    status = _gather.gather(owner, address, layout, threads, out, *indices)
    if status and (status > 1 or np.geterr()["under"] != "ignore"):
        raise Declined(Reason(DOES_NOT_FIT))


class Maker(NamedTuple):
    """What a plan makes its result with."""

    leaf: Callable[..., Any]  # of the shape, the dtype, the `Split` and the arguments of `fill`
    texts: Callable[[list[Any], bool], Any]  # of them, and whether they are in a list or tuple
    tuples: Callable[[tuple[Any, ...]], Any]


def _deferred(shape: tuple[int, ...], dtype: Any, split: Split, *source: Any) -> Deferred:
    return Deferred(shape, dtype, functools.partial(fill, *source), split)


def _deferred_texts(texts: list[Any], _: bool) -> Deferred:
    return Deferred.of(np.array(texts, object), np.ndarray.tolist)


COLUMNS = Maker(_deferred, _deferred_texts, tuple)  # as a reader gives them


def gathered(shape: tuple[int, ...], dtype: Any, *source: Any) -> Array:
    out = np.empty(shape, dtype)
    fill(*source, out)  # type: ignore[call-arg]
    return out


@functools.lru_cache(maxsize=8)
def counting(count: int) -> Indices:
    return np.arange(count, dtype=np.int64)


def within(index: Indices, length: int | Indices) -> Indices:
    """The same places, with negative ones counted from the end."""
    if type(length) is int and _gather.all_between(index, 0, length - 1):
        return index
    if ((index < -length) | (index >= length)).any():
        raise Unprovable(OUT_OF_RANGE)
    return index % length


def window(start: Indices, stop: Indices, length: int | Indices, size: int) -> Indices:
    """Each sample's start, if Python would clip no slice and each has this size."""
    if type(length) is int:
        fit = _gather.slices_fit(start, stop, size, length)
    else:
        fit = _gather.slices_fit(start, stop, size, 1 << 62) and bool((stop <= length).all())
    if not fit:
        raise Unprovable(CLIPPED)
    return start.repeat(len(stop)) if len(start) < len(stop) else start


def calculate(sign: str, left: Indices, right: Indices) -> Indices:
    out = np.empty(len(left) if len(right) == 1 else len(right), np.int64)
    if not _gather.calculate(sign, left, right, out):
        raise Unprovable("an integer overflows, or is divided by zero")
    return out


def elementwise(sign: str, left: Array, right: Array) -> Array:
    """IEEE arithmetic gives the same bits whether it is done on one number or on many."""
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        result: Array = _UFUNCS[sign](left, right, order="C")
    return result


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """`astype`, for the numbers that Python, numpy and torch all convert alike."""
    source, target = array.dtype.kind, dtype.kind
    low, high = -math.inf, math.inf
    if target in "iu" and not np.can_cast(array.dtype, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif target == "f" and source in "iu" and array.itemsize == 8:
        low, high = -_EXACT_IN_A_DOUBLE, _EXACT_IN_A_DOUBLE  # some go through a double
    if low > -math.inf and not low <= array.min().item() <= array.max().item() <= high:
        raise Unprovable(DOES_NOT_FIT)
    with np.errstate(over="raise", invalid="raise"):
        return array.astype(dtype)


def joined(count: int, *arrays: Array) -> Array:
    """The elements of each sample's arrays, end to end."""
    rows = [array.reshape(len(array), -1) for array in arrays]
    rows = [row if len(row) == count else row.repeat(count, 0) for row in rows]
    return np.ascontiguousarray(np.concatenate(rows, 1))


def unpacked(rows: list[Any], kind: str, shape: tuple[int, ...], dtype: Any) -> Array:
    out = np.empty((len(rows), *shape), dtype)
    if not _gather.unpack_numbers(rows, kind, out):
        raise Unprovable(UNLIKE)
    return out


def are_the_same(values: Collection[Any], expected: tuple[Any, ...]) -> bool:
    """By identity, since 1 equals True, and `==` could be the user's code."""
    return len(values) == len(expected) and all(map(operator.is_, values, expected))
