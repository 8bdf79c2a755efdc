"""The present state of some generators, at next to no cost while they stand still."""

from __future__ import annotations

from collections.abc import Sequence

from shmloader._random.rng import Generator, RngState, Tracker, merge, snapshot_all


class Snapshots:
    """`now()` returns the very same tuple until a generator moves."""

    def __init__(self, generators: Sequence[Generator]) -> None:
        self._tracker = Tracker(generators)
        self._state: RngState = tuple(snapshot_all(generators))

    def now(self) -> RngState:
        if changes := self._tracker.changes():
            try:
                self._state = merge(self._state, changes) or ()
            except BaseException:  # an interrupt; the tracker will not report these again
                self._state = merge(self._state, changes) or ()
                raise
        return self._state
