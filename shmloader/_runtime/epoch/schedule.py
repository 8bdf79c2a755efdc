"""How far ahead to load, which worker gets a task, and which task is delivered next. No I/O."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Container
from typing import NamedTuple

from shmloader._runtime.pool.task import Task

# Past a slow sample, each worker may load this many times its usual share ahead.
MAX_DEEPENING = 8
# What sharing a batch costs: one more task, and moving its samples through the trainer.
_JOIN_SECONDS = 0.002
_JOIN_SECONDS_PER_BYTE = 5e-9


class Schedule:
    """Owns the tasks that are drawn and not yet delivered, in the order of their drawing."""

    def __init__(self, capacity: int, *, in_order: bool) -> None:
        self.capacity, self.in_order = capacity, in_order
        self.pending: deque[Task] = deque()
        self.cursor = 0  # the worker whose turn it is

    def has_room(self, leaving: int = 0) -> bool:
        """Whether to draw another task, once `leaving` of the pending ones have gone."""
        return len(self.pending) - leaving < self.capacity

    def next_ready(self, ready: Container[int]) -> Task | None:
        """The task to deliver, given the ids of those that have a result."""
        if self.in_order:
            return self.pending[0] if self.pending[0].id in ready else None
        return next((task for task in self.pending if task.id in ready), None)

    def awaited(self) -> list[Task]:
        return [self.pending[0]] if self.in_order else list(self.pending)

    def remove(self, task: Task) -> None:
        if self.pending[0] is task:
            self.pending.popleft()
        else:  # not deque.remove, which would compare the tasks' indices
            del self.pending[[each.id for each in self.pending].index(task.id)]

    def place(self, number: int) -> tuple[int | None, int]:
        """The worker for a new task, or None for any; and how many workers should share it."""
        return None, 1


class RoundRobin(Schedule):
    """torch's rules: workers take turns, because each has a random stream of its own."""

    def __init__(self, workers: int, prefetch: int, *, in_order: bool) -> None:
        super().__init__(workers * prefetch, in_order=in_order)
        self._active = [True] * workers

    def retire(self, worker: int) -> None:
        """The worker has used up its share of an iterable dataset."""
        self._active[worker] = False
        if True not in self._active:
            self.capacity = 0

    def place(self, number: int) -> tuple[int | None, int]:
        active = self._active
        while True:
            worker, self.cursor = self.cursor, (self.cursor + 1) % len(active)
            if active[worker] and (self.in_order or self._has_less_than_its_share(worker)):
                return worker, 1

    def _has_less_than_its_share(self, worker: int) -> bool:
        """Out of order a busy worker is passed over. This holds for at least one worker."""
        share = -(-self.capacity // sum(self._active))
        return sum(task.worker == worker for task in self.pending) < share


class Pace(NamedTuple):
    """Averages of a loader's batches so far."""

    load_seconds: float
    step_seconds: float  # that the trainer spends between two batches
    bytes: float


class AnyWorker(Schedule):
    """For sample seeding, where it does not matter which worker loads a sample."""

    def __init__(
        self, prefetch: int, *, in_order: bool, length: int | None, pace: Callable[[], Pace | None]
    ) -> None:
        """`length` is the epoch's in batches, if known. `pace` gives None until it is known."""
        super().__init__(0, in_order=in_order)
        self.workers = 0
        self._prefetch, self._length, self._pace = prefetch, length, pace
        self._opening = True  # the trainer may still be waiting for the epoch's first batches
        self._placed = 0

    def resize(self, workers: int) -> None:
        self.workers, self.capacity = workers, workers * self._prefetch

    def deepen(self, most_batches: int) -> bool:
        """Allow one more task, as a worker is idle while the trainer waits for an earlier one."""
        if self.capacity >= min(self.workers * self._prefetch * MAX_DEEPENING, most_batches):
            return False
        self.capacity += 1
        return True

    def place(self, number: int) -> tuple[int | None, int]:
        earlier, self._placed = self._placed, self._placed + 1
        left = math.inf if self._length is None else self._length - number
        workers = self.workers
        if workers < 2 or not (self._opening or 0 < left < workers):
            return None, 1
        pace = self._pace()
        parts = self._parts_at_opening(earlier, pace) if self._opening else 1
        self._opening = parts > 1
        if 0 < left < workers:
            parts = max(parts, math.ceil(workers / left))
        if pace:
            cost = _JOIN_SECONDS + _JOIN_SECONDS_PER_BYTE * pace.bytes
            parts = parts if pace.load_seconds * (1 - 1 / parts) > 2 * cost else 1
        return None, parts

    def _parts_at_opening(self, earlier: int, pace: Pace | None) -> int:
        """Enough for the batch to be ready when the trainer comes for it."""
        if not earlier:
            return self.workers
        if pace is None or earlier > 4 * self.workers:
            return 1
        interval = pace.load_seconds / (self.workers - 1)  # one worker is kept for joining
        if pace.step_seconds <= interval:
            return 1  # the trainer waits anyway
        lead = interval + earlier * (pace.step_seconds - interval)
        return max(1, min(self.workers - 1, math.ceil(pace.load_seconds / lead)))
