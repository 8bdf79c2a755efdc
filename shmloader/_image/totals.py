"""What is counted about decoding, for `stats()` and for the advice to use the cache."""

from __future__ import annotations

from collections.abc import Callable
from time import thread_time_ns
from typing import Any, TypeVar

from shmloader._accel import costs, fast_paths
from shmloader._accel.thread import current, stock_libraries

_T = TypeVar("_T")

HITS, MISSES = "cache hits", "cache misses"
DECODING_NANOSECONDS = "decoding"  # of the processor's time
KEPT_BYTES = "kept bytes"  # that a cache would hold of each file that was loaded


def count(name: str, amount: int = 1) -> None:
    if not current.checking:
        fast_paths.tally(name, amount)


def by_library(decode: Callable[..., _T], *arguments: Any) -> _T:
    """Time a library's own decoder. If it is slow, the ops stay on, so that it is timed again."""
    started = thread_time_ns()
    with stock_libraries():
        result = decode(*arguments)
    nanoseconds = thread_time_ns() - started
    count(DECODING_NANOSECONDS, nanoseconds)
    costs.save(costs.SHARE_FOR_TIMING * nanoseconds / 1000)
    return result
