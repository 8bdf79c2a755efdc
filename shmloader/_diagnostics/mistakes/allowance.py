"""Bounds what a check may cost."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

_FREE_SECONDS = 0.02
_SHARE = 0.003


class Allowance:
    """A little processor time at once, and then a small share of the time that passes."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._spent = 0.0

    def remains(self, extra_seconds: float = 0) -> bool:
        return self._spent - extra_seconds < _FREE_SECONDS + _SHARE * (
            time.monotonic() - self._since
        )

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self._spent += time.thread_time() - started
