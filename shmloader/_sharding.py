"""`shard()`, for code that runs in workers or without them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from shmloader._fetch.info import worker_info
from shmloader._fetch.sharding import Ranks, Remainder, checked_ranks, share_of, stream_settings
from shmloader._frameworks import active_framework

T = TypeVar("T")


def shard(
    items: Iterable[T],
    *,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: Remainder | None = None,
) -> Iterator[T]:
    """The caller's share of `items`: every item goes to one worker of one rank.

    Outside a worker it is the rank's whole share, so it works at any `num_workers`.

    Args:
        rank, world_size: by default the Stream's, else from torch.distributed, else from RANK
            and WORLD_SIZE. Ranks that must see the same data pass their data-parallel group's.
        remainder: as for `ShardedSampler`. The default is "keep", with a `DataWarning` if the
            ranks' shares turn out unequal.
    """
    ranks = checked_ranks(rank, world_size) or stream_settings.get().ranks
    if (info := worker_info()) is not None:
        ranks = ranks or Ranks(info.rank, info.world_size)
        return share_of(items, info.id, info.num_workers, ranks, remainder)
    framework = active_framework()
    ranks = ranks or Ranks(*framework.rank_and_world_size())
    return share_of(items, *framework.stock_worker(), ranks, remainder)
