"""Keeps a fork from catching another thread while it loads an adapter or runs a self-check.

Both import modules. A child would wait for ever for one that was half imported at the fork.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

_LONGEST_WAIT_SECONDS = 30.0  # the other thread may itself be waiting for the one that forks
_gate = threading.Condition()
_delayers: dict[object, int] = {}  # the thread of each


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """Other threads' forks wait for the end of this. Any number of threads can be in it."""
    key = object()
    try:
        with _gate:
            _delayers[key] = threading.get_ident()
        yield
    finally:
        with _gate:
            _delayers.pop(key, None)
            _gate.notify_all()


def _before_fork() -> None:
    _gate.acquire()
    forker = {threading.get_ident()}
    _gate.wait_for(lambda: forker.issuperset(_delayers.values()), _LONGEST_WAIT_SECONDS)


def _in_child() -> None:
    global _gate
    _gate = threading.Condition()
    _delayers.clear()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _gate.release(), after_in_child=_in_child
)
