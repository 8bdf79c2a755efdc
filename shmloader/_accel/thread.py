"""What the current thread is doing, for the replaced functions to read."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from shmloader._accel.fast_paths import Native


class Unfinished(Protocol):
    """Work that was put off, such as decoding a lazy image."""

    def finish(self) -> None: ...


class Fetch:
    """What the ops know of the fetch in which they run, and what they leave for its end."""

    def __init__(self, native: Native, name_sample: Callable[[], str] | None) -> None:
        self.native, self.name_sample = native, name_sample
        self.cache: Any = None  # the loader's store of decoded images, if it has one
        self.saved = 0.0  # microseconds, by the estimates in `costs`
        self.unfinished: list[weakref.ref[Unfinished]] = []
        self.mismatch: RuntimeError | None = None  # the first that native="verify" found


class _Current(threading.local):
    on = False  # this thread gets the replaced functions; it implies a `fetch`
    verifying = False  # on, and each op is to be compared with the library
    checking = False  # a self-check is running, whose calls are not counted
    fetch: Fetch | None = None
    # Turns the ops on. It takes the entry point that is being called, if any.
    wake: Callable[[str | None], None] | None = None


current = _Current()
# A process that a dataset forks never comes to the end of the fetch, where lazy work is finished.
os.register_at_fork(after_in_child=lambda: vars(current).clear())


@contextlib.contextmanager
def stock_libraries() -> Iterator[None]:
    """Give this thread the libraries' own functions."""
    before = current.on, current.verifying, current.wake
    current.on, current.verifying, current.wake = False, False, None
    try:
        yield
    finally:
        current.on, current.verifying, current.wake = before
