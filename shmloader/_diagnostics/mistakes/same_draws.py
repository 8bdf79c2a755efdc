"""Workers draw the same numbers as each other, or as in the last epoch.

Each has a copy of a generator that the dataset holds, or `worker_init_fn` gives it a fixed seed.

Equal starting states prove nothing, because a dataset may seed its generator for each sample. So
a worker reports a generator only after some batches have moved it, and says how they did.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch import info
from shmloader._fetch.fetch import listed
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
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


class Drawn(NamedTuple):
    draws: Draws
    seed: int  # the loader's, for this worker
    order: bytes  # a digest of the worker's first indices


class DrawJudge:
    """In the trainer."""

    def __init__(self) -> None:
        self._first_with: dict[tuple[int, Draws], int] = {}  # a worker's id, by launch
        self._earliest: dict[tuple[int, Draws], Drawn] = {}  # by a worker's id

    def check(self, launch: int, worker: int, drawn: Drawn) -> Verdict | None:
        twin = self._first_with.setdefault((launch, drawn.draws), worker)
        earlier = self._earliest.setdefault((worker, drawn.draws), drawn)
        if twin != worker:
            what = (
                f"Workers {min(twin, worker)} and {max(twin, worker)} draw the same random numbers"
            )
        # An evaluation repeats its order on purpose, and a whole run that is repeated its seeds.
        elif earlier.order != drawn.order and earlier.seed != drawn.seed:
            what = f"Worker {worker} draws the same random numbers in each epoch"
        else:
            return None
        if path := drawn.draws.path:
            why = (
                f"each has a copy of the generator {path}. So augmentations repeat. Pass "
                'seeding="sample" to the loader, or seed that generator in a worker_init_fn with '
                "shmloader.worker_info().seed."
            )
        else:
            why = (
                "worker_init_fn sets a fixed seed. So augmentations repeat. Take that call out: "
                "the loader seeds Python, NumPy and torch in each worker, anew in each epoch."
            )
        return Verdict("same draws", f"{what}, because {why}", Severity.WRONG)


class DrawCheck(Hook):
    """In a worker. It reports each generator once, when `moves` batches have drawn from it."""

    def __init__(self, job: Job, moves: int) -> None:
        self._job, self._moves = job, moves
        self._tasks, self._order = 0, b""

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        seeded_by_user = self._job.framework.generators() if self._job.worker_init_fn else []
        self._watched = [*seeded_by_user, *held][:_MOST_GENERATORS]
        self._states: list[bytes] = []
        self.watches_tasks = bool(self._watched)

    def before_task(self) -> None:
        """Not earlier, since a worker that replaces or resumes another is given its states."""
        if not self._states:
            self._tracker = Tracker(self._watched)
            self._states = [generator.snapshot() for generator in self._watched]
            pairs = zip(self._watched, self._states, strict=True)
            self._draws = [Draws(each.path, _digest(state), ()) for each, state in pairs]

    def after_task(self, indices: Any) -> list[Drawn]:
        assert info.current is not None
        self._tasks += 1
        self._order = self._order or _digest(repr(listed(self._job, indices)).encode())
        complete = []
        for place, state in enumerate(self._tracker.changes() or ()):
            draws, earlier = self._draws[place], self._states[place]
            if state is None or state == earlier or len(draws.moves) == self._moves:
                continue
            move = _GOES_ON if _follows(self._watched[place], earlier, state) else _digest(state)
            self._states[place] = state
            self._draws[place] = draws = draws._replace(moves=(*draws.moves, move))
            if len(draws.moves) == self._moves:
                complete.append(Drawn(draws, info.current.seed, self._order))
        # Most datasets use only one of the global generators, so unused ones are not waited for.
        awaited = (each for each in self._draws if each.path or each.moves or self._tasks < 4)
        is_open = any(len(each.moves) < self._moves for each in awaited)
        self.watches_tasks = is_open and self._tasks < _TASKS_WATCHED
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
