"""Deals items out to ranks and their workers. Item k goes to rank `k % world_size`.

A round is one item for each rank, and a rank's workers take the rounds in turn. So if all rounds
are whole, the same worker of every rank has equally many items, and makes equally many batches.
"""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeVar

from shmloader._warnings import DataWarning

T = TypeVar("T")
Remainder = Literal["pad", "drop", "keep"]

_MISSING: Any = object()


class Ranks(NamedTuple):
    rank: int
    world_size: int


class StreamSettings(NamedTuple):
    """What a Stream tells the `shard()` calls of its iterator."""

    ranks: Ranks | None = None
    counts_batches: bool = False  # then all ranks take equally many steps, whatever their shares


stream_settings = ContextVar("stream_settings", default=StreamSettings())  # noqa: B039 (immutable)


def checked_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    """A user's two arguments; None if neither was given."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("give both rank and world_size, or neither")
    ranks = Ranks(operator.index(rank), operator.index(world_size))
    if not 0 <= ranks.rank < ranks.world_size:
        raise ValueError(f"rank {rank} is not within a world of size {world_size}")
    return ranks


def check_remainder(remainder: object) -> None:
    if remainder not in ("pad", "drop", "keep"):
        raise ValueError(f'remainder must be "pad", "drop" or "keep", not {remainder!r}')


def share_of(
    items: Iterable[T], worker: int, workers: int, ranks: Ranks, remainder: Remainder | None
) -> Iterator[T]:
    """A `remainder` of None is "keep", with a warning if that leaves the ranks unequal."""
    if remainder is not None:
        check_remainder(remainder)
    source, (rank, world_size) = iter(items), ranks
    if world_size > 1 and remainder in ("pad", "drop"):
        rounds = _padded_rounds if remainder == "pad" else _whole_rounds
        own_rounds = itertools.islice(rounds(source, world_size), worker, None, workers)
        return map(operator.itemgetter(rank), own_rounds)
    if world_size > 1 and remainder is None and not stream_settings.get().counts_batches:
        source = _warning_if_unequal(source, worker, workers, world_size)
    return itertools.islice(source, worker * world_size + rank, None, workers * world_size)


def _whole_rounds(source: Iterator[T], world_size: int) -> Iterator[tuple[T, ...]]:
    return zip(*[source] * world_size, strict=False)


def _padded_rounds(source: Iterator[T], world_size: int) -> Iterator[tuple[T, ...]]:
    first: tuple[T, ...] = ()
    for items in itertools.zip_longest(*[source] * world_size, fillvalue=_MISSING):
        if items[-1] is _MISSING:
            present = tuple(item for item in items if item is not _MISSING)
            padding = itertools.islice(itertools.cycle(first or present), world_size - len(present))
            items = (*present, *padding)
        first = first or items
        yield items


def _warning_if_unequal(
    source: Iterator[T], worker: int, workers: int, world_size: int
) -> Iterator[T]:
    count = 0
    for count, item in enumerate(source, 1):  # noqa: B007
        yield item
    if count % world_size and count // world_size % workers == worker:
        warnings.warn(
            f"shard() gave {world_size} ranks uneven shares of {count} items. Ranks that make "
            "different numbers of batches hang in their next collective call. Pass "
            'remainder="pad" or remainder="drop", or remainder="keep" to allow it.',
            DataWarning,
            stacklevel=2,
        )
