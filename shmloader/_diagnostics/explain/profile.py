"""Adds up sampled stacks, and ranks the functions in them."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from shmloader._diagnostics.explain.sampler import Notes
from shmloader._diagnostics.explain.stacks import Place
from shmloader._diagnostics.explain.usage import share

# Generated code could otherwise add places without end.
_MAX_PLACES = 5000
_FEWEST_SAMPLES = 5


class Function(NamedTuple):
    """One function's share of the loading time, which includes that of its `callees`."""

    name: str  # with its file and its slowest line
    share: float
    callees: list[tuple[str, float]]  # transforms and library functions, slowest first
    by_user: bool
    library: str  # the package that takes most of its time, or ""


class Profile:
    """The totals of `StackSampler`'s notes, from any number of processes, in bounded memory."""

    def __init__(self) -> None:
        self.samples = 0
        self._seconds: dict[Place, float] = {}
        self._total = self._timed = self._blocked = 0.0

    def add(self, notes: Notes) -> None:
        self._timed += notes.timed_seconds
        self._blocked += notes.blocked_seconds
        self.samples += len(notes.places)
        for place, seconds in notes.places:
            self._total += seconds
            if place in self._seconds or len(self._seconds) < _MAX_PLACES:
                self._seconds[place] = self._seconds.get(place, 0.0) + seconds

    @property
    def blocked_share(self) -> float | None:
        """The share of the loading time that needed no core, if any task was timed."""
        return share(self._blocked, self._timed) if self._timed else None

    def functions(self) -> list[Function]:
        """Slowest first. Empty until there are enough samples to mean something."""
        if self.samples < _FEWEST_SAMPLES:
            return []
        groups = defaultdict(list)
        for place, seconds in self._seconds.copy().items():  # another thread may be loading
            groups[place.function, place.file].append((place, seconds / self._total))
        return sorted(map(_function, groups.values()), key=lambda each: -each.share)


def _function(places: list[tuple[Place, float]]) -> Function:
    lines: dict[int, float] = defaultdict(float)
    callees: dict[str, float] = defaultdict(float)
    libraries: dict[str, float] = defaultdict(float)
    for place, part in places:
        libraries[place.library] += part
        lines[place.line] += part
        if place.callee:
            callees[place.callee] += part
    name = place.function
    if place.file:
        name += f" ({os.path.basename(place.file)}:{max(lines, key=lines.__getitem__)})"
    ranked = sorted(callees.items(), key=lambda callee: -callee[1])
    library = max(libraries, key=libraries.__getitem__)
    return Function(name, sum(lines.values()), ranked, place.by_user, library)
