"""Lets the trainer do, once, the preparing that each newly forked worker would do again.

Loading adapters, reading their guards and running self-checks takes a worker about a tenth of a
second. So a worker notes among its counts what it has prepared, and the trainer does the loading
and reading before it forks further workers.

It only takes over the verdicts of the self-checks. To run them would show in its torch modes and
generators, and would start thread pools, which hang in a fork.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable

from shmloader._accel import fast_paths
from shmloader._accel.guards import find


def note(function: Callable[..., None], *arguments: str | bool) -> None:
    """This process has prepared what that call would. It must import no library."""
    fast_paths.note(json.dumps([f"{function.__module__}:{function.__name__}", *arguments]))


def repeat(notes: Iterable[str]) -> None:
    """Make the calls that workers have noted, in their order. Only the first time is slow."""
    for call in notes:
        path, *arguments = json.loads(call)
        find(path)(*arguments)
