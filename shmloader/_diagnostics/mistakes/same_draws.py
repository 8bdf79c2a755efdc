"""Workers draw the same numbers from their copies of a generator that the dataset holds.

Equal starting states prove nothing, because a dataset may seed its generator for each sample. So
a worker reports a generator only after some batches have moved it, and says how they did.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from shmloader._random.rng import Generator, Tracker

_TASKS_WATCHED = 64
_MOST_GENERATORS = 64
_SEARCHED_BYTES = 1 << 12, 1 << 16, 1 << 20
_GOES_ON = b""


class Draws(NamedTuple):
    """Equal in two workers only if they drew the same numbers."""

    path: str
    start: bytes
    moves: tuple[bytes, ...]  # _GOES_ON along the same stream, or else a digest of the new state

    def describe(self, workers: str) -> str:
        return (
            f"{workers} draw the same random numbers, because each has a copy of the generator "
            f'{self.path}. So augmentations repeat. Pass seeding="sample" to the loader, or seed '
            "that generator in a worker_init_fn with shmloader.worker_info().seed."
        )


class DrawProbe:
    """In a worker. It reports each generator once, when `moves` batches have drawn from it."""

    def __init__(self, held: Sequence[Generator], moves: int) -> None:
        self._held, self._moves = held[:_MOST_GENERATORS], moves
        self._tracker = Tracker(self._held)
        self._states = [generator.snapshot() for generator in self._held]
        self._draws = [
            Draws(generator.path, _digest(state), ())
            for generator, state in zip(self._held, self._states, strict=True)
        ]
        self._tasks = 0
        self.done = not held

    def after_task(self) -> list[Draws]:
        self._tasks += 1
        self.done = self._tasks >= _TASKS_WATCHED
        complete = []
        for place, state in enumerate(self._tracker.changes() or ()):
            draws, earlier = self._draws[place], self._states[place]
            if state is None or state == earlier or len(draws.moves) == self._moves:
                continue
            move = _GOES_ON if _follows(self._held[place], earlier, state) else _digest(state)
            self._states[place] = state
            self._draws[place] = draws = draws._replace(moves=(*draws.moves, move))
            if len(draws.moves) == self._moves:
                complete.append(draws)
        return complete


def _follows(generator: Generator, earlier: bytes, state: bytes) -> bool:
    """Whether the generator, which is at `state`, came there from `earlier` by drawing alone."""
    try:
        upcoming = generator.draw_bytes(24)[8:]  # the first bytes may be a leftover half word
        for size in _SEARCHED_BYTES:
            generator.restore(earlier)
            if upcoming in generator.draw_bytes(size):
                return True
        return False
    finally:
        generator.restore(state)


def _digest(state: bytes) -> bytes:
    return hashlib.sha256(state).digest()[:12]
