"""Counts how often each fast path ran, and why it declined, for `stats()` and `explain()`.

Each thread counts for itself, so loaders on several threads need no lock and do not mix.
"""

from __future__ import annotations

import os
import threading
from typing import Any, Literal

# (step, "") counts runs, and (step, reason) counts refusals. ("", name) is a tally.
# Only built-in types, to pickle fast.
Counts = dict[tuple[str, str], int]
Native = bool | Literal["close", "verify"]
_NOTE = "-"  # in place of a step
_NAMED: dict[str, Native] = {"close": "close", "verify": "verify"}


class Reason(str):
    """Why a fast path declined, as a plain phrase that users read."""

    __slots__ = ()


class _ThreadCounts(threading.local):
    """What the current thread has counted since it last called `take`."""

    def __init__(self) -> None:
        self.counts: Counts = {}


_thread = _ThreadCounts()


def ran(step: str, count: int = 1) -> None:
    counts, key = _thread.counts, (step, "")
    counts[key] = counts.get(key, 0) + count


def declined(step: str, reason: Reason, count: int = 1) -> None:
    counts, key = _thread.counts, (step, str(reason))
    counts[key] = counts.get(key, 0) + count


def tally(name: str, amount: int) -> None:
    """Add to a total that travels with the counts, and belongs to no step."""
    counts, key = _thread.counts, ("", name)
    counts[key] = counts.get(key, 0) + amount


def note(text: str) -> None:
    """Send a text along with the counts."""
    _thread.counts[_NOTE, text] = 1


def tallies(total: Counts | None = None) -> dict[str, int]:
    """By default, the current thread's."""
    counts = _thread.counts if total is None else total
    return {name: amount for (step, name), amount in counts.items() if not step}


def notes(total: Counts) -> list[str]:
    return [text for step, text in total if step == _NOTE]


def take() -> Counts | None:
    """Return the current thread's counts and clear them. None if there are none."""
    counts = _thread.counts
    if not counts:
        return None
    _thread.counts = {}
    return counts


def add(total: Counts, counts: Counts | None) -> None:
    if counts:
        for key, count in counts.items():
            total[key] = total.get(key, 0) + count


def report(total: Counts) -> dict[str, dict[str, Any]]:
    """`{step: {"ran": n, "declined": {reason: n}}}`"""
    steps: dict[str, dict[str, Any]] = {}
    for (step, reason), count in total.items():
        if step in ("", _NOTE):
            continue
        entry = steps.setdefault(step, {"ran": 0, "declined": {}})
        if reason:
            entry["declined"][reason] = count
        else:
            entry["ran"] = count
    return steps


def resolve_native(native: object) -> Native:
    """Check a loader's `native` argument, and apply SHMLOADER_NATIVE to it."""
    if not isinstance(native, bool) and not (isinstance(native, str) and native in _NAMED):
        raise ValueError(f'native must be True, "close", "verify" or False, not {native!r}')
    switch = os.environ.get("SHMLOADER_NATIVE", "")
    if switch not in ("", "0", "1", *_NAMED):
        raise ValueError(f"SHMLOADER_NATIVE must be 0, 1, close or verify, not {switch!r}")
    if native is False or switch == "0":
        return False
    return _NAMED.get(switch) or (True if native is True else _NAMED[str(native)])
