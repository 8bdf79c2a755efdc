"""Which worker gets a task that any may take, and how workers share one batch. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from shmloader._runtime.pool.task import Result, Task
from shmloader._runtime.pool.worker import Worker
from shmloader._transport.messages import PART, UNSENDABLE, WHOLE


class Dispatcher:
    """Cuts a batch into parts that load its samples, and then makes the task that collates them."""

    def __init__(self, depth: int, ids: Iterator[int]) -> None:
        """`depth` is how many tasks a worker may have at a time."""
        self.can_split = True
        self._depth, self._ids = depth, ids
        # By the id of a part: the whole task, and all its parts' results, None until they come.
        self._parts: dict[int, tuple[Task, dict[int, Result | None]]] = {}

    def choose(self, task: Task, workers: Iterable[Worker]) -> Worker | None:
        """The least busy worker, or None if the task has to wait."""
        usable = [worker for worker in workers if not worker.retiring]
        # A worker that is still starting would hold up every later batch.
        usable = [worker for worker in usable if worker.process.greeted] or usable
        joins = task.share not in (WHOLE, PART)
        # One is kept for joining, which must not wait behind other work.
        if self._parts and not joins and len(usable) > 1 and not self._needs_all(task, len(usable)):
            del usable[0]
        best = min(usable, key=_load, default=None)
        return best if best and (joins or len(best.in_flight) < self._depth) else None

    def split(self, task: Task) -> list[Task]:
        indices, seed = task.packed, task.draw.seed
        assert seed is not None
        epoch_seed, first, stride = seed
        count = len(task.draw.indices)
        width = len(indices) // count  # an index takes several items of an array's bytes
        parts = []
        for start, stop in pairwise(count * n // task.parts for n in range(task.parts + 1)):
            draw = task.draw._replace(
                indices=task.draw.indices[start:stop],
                seed=(epoch_seed, first + start * stride, stride),
            )
            packed = indices[start * width : stop * width]
            parts.append(Task(next(self._ids), task.epoch, None, draw, packed, share=PART))
        results: dict[int, Result | None] = dict.fromkeys(part.id for part in parts)
        self._parts |= dict.fromkeys(results, (task, results))
        return parts

    def join(self, part: Result) -> Task | None:
        """The task that makes the batch, once this part is the last to come."""
        whole, results = self._parts.pop(part.task.id)
        results[part.task.id] = part
        done = list(filter(None, results.values()))
        if len(done) < len(results):
            return None
        if any(each.outcome == UNSENDABLE for each in done):
            self.can_split = False
            return whole._replace(parts=1)
        share: list[Any] = [(each.outcome, each.payload, len(each.body or b"")) for each in done]
        return whole._replace(share=share, body=b"".join(each.body or b"" for each in done))

    def forget(self, epoch: int) -> None:
        self._parts = {id: part for id, part in self._parts.items() if part[0].epoch != epoch}

    def _needs_all(self, task: Task, workers: int) -> bool:
        """Whether it is a part of the next batch to be joined, and all workers share that one."""
        whole, results = next(iter(self._parts.values()))
        return task.id in results and whole.parts >= workers


def _load(worker: Worker) -> int:
    return sum(2 if task.share is WHOLE else 1 for task, _ in worker.in_flight)
