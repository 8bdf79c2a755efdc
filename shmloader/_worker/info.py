"""What a dataset may ask about the worker that it runs in."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    rank: int
    world_size: int

    def shard(self, items: Iterable[T]) -> Iterator[T]:
        """This worker's share of `items`: every item goes to one worker of one rank."""
        first = self.id * self.world_size + self.rank
        return itertools.islice(items, first, None, self.num_workers * self.world_size)


current: WorkerInfo | None = None


def worker_info() -> WorkerInfo | None:
    """The worker's id, seed and place among workers and ranks; None outside a worker."""
    return current
