"""What is counted about decoding, for `stats()` and for the advice to use the cache."""

from __future__ import annotations

from collections.abc import Callable
from time import thread_time_ns
from typing import Any, TypeVar

from shmloader._accel import fast_paths
from shmloader._accel.thread import current, stock_libraries

_T = TypeVar("_T")

HITS, MISSES = "cache hits", "cache misses"
DECODING_NANOSECONDS = "decoding"  # of the processor's time
KEPT_BYTES = "kept bytes"  # that a cache would hold of each file that was loaded


def loaders_cache() -> Any:
    """The `Cache` of the loader whose fetch this is, with a store or without. Else None.

    A lazy image asks as it is made: it may be written into its batch after the fetch.
    """
    return None if current.fetch is None or current.checking else current.fetch.cache


def count(name: str, amount: int = 1) -> None:
    if loaders_cache():
        fast_paths.tally(name, amount)


def is_timed() -> bool:
    """Whether to call a library's decoder through `by_library`, even if nothing is to be kept.

    A self-check needs some call to be taken, and native="verify" would decode twice for nothing.
    """
    return current.checking or (loaders_cache() is not None and not current.verifying)


def by_library(decode: Callable[..., _T], *arguments: Any) -> _T:
    """Time a library's own decoder."""
    started = thread_time_ns()
    with stock_libraries():
        result = decode(*arguments)
    count(DECODING_NANOSECONDS, thread_time_ns() - started)
    return result
