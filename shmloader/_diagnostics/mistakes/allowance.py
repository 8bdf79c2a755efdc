"""Bounds what a check may cost."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_FREE_SECONDS = 0.004
_SHARE = 0.001


class Allowance:
    """A little processor time at once, and then a small share of the time that passes."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._spent = 0.0
        self._started: float | None = None  # while it is being spent

    def remains(self, extra_seconds: float = 0) -> bool:
        running = 0 if self._started is None else time.thread_time() - self._started
        earned = _FREE_SECONDS + _SHARE * (time.monotonic() - self._since)
        return self._spent + running < earned + extra_seconds

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        self._started = started = time.thread_time()
        try:
            yield
        finally:
            self._spent += time.thread_time() - started
            self._started = None
