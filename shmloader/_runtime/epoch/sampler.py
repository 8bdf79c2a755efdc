"""All that the engine knows of a user's sampler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class SharedOrder(NamedTuple):
    """For a sampler that deals one order, made from a seed and an epoch, out to all ranks."""

    seed: int
    share: tuple[int, int]  # its own rank and world size, which need not be the job's
    # The place in that order of this pass's first index, and the distance to the next.
    positions: Callable[[], tuple[int, int]]
    # In place of `positions`, where batches vary in size: the place of the first sample of the
    # batch that was drawn last. Its other samples have the places that follow.
    batch_place: Callable[[], int] | None = None


class SamplerAdapter(NamedTuple):
    """Made by a front end, which alone may look at the sampler's type."""

    source: Iterable[Any]  # yields each batch's indices
    iterate: Callable[[], Iterator[Any]]
    yields_arrays: bool = False  # `iterate` gives int64 arrays where `source` gives lists
    length: Callable[[], int | None] | None = None  # in batches
    # The object whose `state_dict()` says where a pass stands. If it yields single indices,
    # `batch_size` is how many of them `source` takes for one batch.
    stateful: Any = None
    batch_size: int | None = None
    # To call before a pass, or the state would still be that of an abandoned one.
    begin_pass: Callable[[], None] | None = None
    with_epoch: Any = None  # the object with a `set_epoch` and an `epoch`
    needs_set_epoch: bool = False  # it shuffles by its `seed` and `epoch`, and does not warn itself
    random_in_first_draw_only: bool = False
    shared_order: SharedOrder | None = None
    # Whether the sampler would go on from this state of its own in another order than it had.
    reorders: Callable[[Any], bool] | None = None

    def share(self) -> tuple[int, int] | None:
        return self.shared_order.share if self.shared_order else None

    def epoch(self) -> int | None:
        return None if self.with_epoch is None else int(self.with_epoch.epoch)


class SamplerKinds(NamedTuple):
    """What is known of one library's samplers. Only their exact types count."""

    # These draw no further ahead than the batch that they yield.
    batchers: tuple[type, ...]
    random_in_first_draw_only: tuple[type, ...]
    # The same batches as int64 arrays, or None.
    as_arrays: Callable[[Any], Iterator[Any] | None]
    shared_order: Callable[[Any], SharedOrder | None]
    needs_set_epoch: Callable[[Any], bool] = lambda sampler: False
