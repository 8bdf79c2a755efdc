"""Lets the trainer do, once, the preparing that each newly forked worker would do again.

Loading adapters and running self-checks takes a worker about a tenth of a second. So a worker notes
each such call among its counts, and the trainer makes those calls before it forks further workers.
"""

from __future__ import annotations

import glob
import json
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from shmloader._accel import fast_paths
from shmloader._accel.guards import find
from shmloader._accel.libraries import log

_SECONDS_TO_EXIT = 0.5


def note(function: Callable[..., None], *arguments: str | bool) -> None:
    """This process has prepared what that call would. It must import no library."""
    fast_paths.note(json.dumps([f"{function.__module__}:{function.__name__}", *arguments]))


def repeat(notes: Sequence[str]) -> None:
    """Make the calls that workers have noted, in their order. Only the first time is slow.

    They get a thread of their own, which has none of the trainer's torch modes, and with which its
    OpenMP pool ends. The fork of a thread that has such a pool hangs when it next uses it.
    """
    if not notes:
        return
    before, done = _threads(), threading.Event()
    try:
        threading.Thread(target=_call_all, args=(notes, done), name="shmloader-prepare").start()
    except RuntimeError:
        log.info("No thread could be started to prepare for the workers.", exc_info=True)
        return
    try:
        done.wait()
    finally:
        done.wait()  # after Ctrl-C too: a fork must not find an import half done
        # Threads take the libraries' locks as they exit.
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while _threads() - before and time.monotonic() < deadline:
            time.sleep(0.0001)


def _threads() -> set[str]:
    return set(glob.glob("/proc/self/task/*"))


def _call_all(notes: Sequence[str], done: threading.Event) -> None:
    # Unlike `catch_warnings`, this filter leaves other threads their warnings.
    thread = threading.current_thread()
    from_here = SimpleNamespace(match=lambda _: threading.current_thread() is thread)
    filters: Any = warnings.filters
    filters.insert(0, ignoring := ("ignore", from_here, Warning, None, 0))
    try:
        for call in notes:
            path, *arguments = json.loads(call)
            find(path)(*arguments)
    except Exception:  # each worker then prepares for itself, and reports what goes wrong
        log.info("Preparing for the workers failed.", exc_info=True)
    finally:
        if ignoring in filters:
            filters.remove(ignoring)
        done.set()
