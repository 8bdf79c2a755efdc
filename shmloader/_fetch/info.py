"""What a dataset may ask about the worker that it runs in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from shmloader._fetch.sharding import Ranks, Remainder, checked_ranks, share_of

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's place among its loader's workers and among the ranks, and its seed."""

    id: int
    num_workers: int
    seed: int
    rank: int
    world_size: int

    def shard(
        self,
        items: Iterable[T],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Remainder | None = None,
    ) -> Iterator[T]:
        """This worker's share of `items`. The arguments are those of `shmloader.shard`."""
        ranks = checked_ranks(rank, world_size) or Ranks(self.rank, self.world_size)
        return share_of(items, self.id, self.num_workers, ranks, remainder)


current: WorkerInfo | None = None


def worker_info() -> WorkerInfo | None:
    """The worker's id, seed and place among workers and ranks; None outside a worker."""
    return current
