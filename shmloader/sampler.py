"""`ShardedSampler`, and what all samplers have in common that deal one order out to the ranks."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping, Sized
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from shmloader._fetch.sharding import Remainder, check_remainder, checked_ranks
from shmloader._frameworks import active_framework
from shmloader._permutation import Permutation
from shmloader._warnings import DataWarning

__all__ = ["ShardedSampler"]

T = TypeVar("T")

_CHUNK = 4096  # indices computed at a time
_MAX_LENGTH = 1 << 62


class _RankSampler(Generic[T]):
    """Keeps the epoch and a position in an order that no world size changes.

    A subclass defines `__len__`, `_order` and `_pass`, and adds what else moves to the state.
    """

    _VERSION: ClassVar[int] = 1
    shuffle = True

    def __init__(self, seed: int, rank: int | None, world_size: int | None) -> None:
        ranks = checked_ranks(rank, world_size) or active_framework().rank_and_world_size()
        self.rank, self.world_size = ranks
        self.seed = operator.index(seed)
        self.epoch = 0
        # These count for all ranks: where the next pass starts, where the latest one started, and
        # where that one stands.
        self._start = self._pass_start = self._position = 0
        self._needs_set_epoch = False

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Naming the epoch of a state that was just loaded keeps its position."""
        if epoch != self.epoch:
            self._move_to(operator.index(epoch))
        self._needs_set_epoch = False

    def __iter__(self) -> Iterator[T]:
        # A generator: torch calls iter() twice, and only the pass that runs may use up the state.
        if self._needs_set_epoch and self.shuffle:
            warnings.warn(
                f"{type(self).__name__} repeats the order of the last epoch: call set_epoch() "
                "before each",
                DataWarning,
                stacklevel=2,
            )
        start, self._start = self._start, 0
        self._pass_start = self._position = start
        yield from self._pass(start)
        self._position = 0
        self._needs_set_epoch = True

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank that has taken as many steps."""
        place = {"epoch": self.epoch, "position": self._position}
        return {"version": self._VERSION, **self._order(), **place, **self._own_state()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from there at the next pass, at whatever world size this sampler has."""
        kind = type(self).__name__
        if state_dict.get("version") != self._VERSION:
            raise ValueError(
                f"this sampler state has version {state_dict.get('version')!r}, and {kind} reads "
                f"version {self._VERSION}"
            )
        if lacking := [name for name in _RankSampler.state_dict(self) if name not in state_dict]:
            raise ValueError(f"this is not the state of a {kind}: it lacks {lacking}")
        for name, value in self._order().items():
            if state_dict[name] != value:
                raise ValueError(
                    f"this state does not fit the sampler: {name} was {state_dict[name]!r} and is "
                    f"now {value!r}"
                )
        self._load_own_state(state_dict)
        self.epoch = state_dict["epoch"]
        self._start = self._position = state_dict["position"]
        self._needs_set_epoch = False

    def _order(self) -> dict[str, Any]:
        """What a state must have in common with this sampler."""
        raise NotImplementedError

    def _pass(self, start: int) -> Iterator[T]:
        """This rank's share from `start` on. It moves `_position` before it yields."""
        raise NotImplementedError

    def _own_state(self) -> dict[str, Any]:
        return {}

    def _load_own_state(self, state: Mapping[str, Any]) -> None:
        """Raises before it changes anything."""

    def _move_to(self, epoch: int) -> None:
        self.epoch = epoch
        self._start = self._position = 0

    def _begin_pass(self) -> None:
        """Make the state and `_positions()` those of the pass that the next `iter()` makes."""
        self._pass_start = self._position = self._start

    def _positions(self) -> tuple[int, int]:
        """`(first, stride)`: the k-th index of this pass is at `first + k * stride` in the epoch.

        That is its place in the order of all ranks, which no world size changes. A sample that
        evens out the ranks has a place of its own, past the epoch's length.
        """
        return self._pass_start + self.rank, self.world_size

    def _places(self, start: int, steps: int) -> Iterator[NDArray[np.int64]]:
        """This rank's places from `start` on, a chunk at a time."""
        for first in range(0, steps, _CHUNK):
            turns = np.arange(first, min(first + _CHUNK, steps), dtype=np.int64)
            yield turns * self.world_size + (start + self.rank)


class ShardedSampler(_RankSampler[int]):
    """Yields this rank's indices, in constant memory. Call `set_epoch` before each epoch.

    The order does not depend on the world size, so a state can be resumed at another.

    Args:
        length: the dataset, or its length.
        rank, world_size: by default from torch.distributed, else from RANK and WORLD_SIZE.
        remainder: what to do when the ranks cannot have equal shares. "pad" repeats the first
            samples and "drop" leaves out the last, so that all ranks take equally many steps;
            "keep" gives each sample exactly once, for evaluation.
    """

    def __init__(
        self,
        length: int | Sized,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Remainder = "pad",
    ) -> None:
        self.length = len(length) if isinstance(length, Sized) else operator.index(length)
        if not 0 <= self.length <= _MAX_LENGTH:
            raise ValueError(f"length must be from 0 to 2**62, not {self.length}")
        check_remainder(remainder)
        super().__init__(seed, rank, world_size)
        self.shuffle, self.remainder = bool(shuffle), remainder

    def __len__(self) -> int:
        return self._share(self.length)

    def _pass(self, start: int) -> Iterator[int]:
        order = Permutation(self.length, self.seed, self.epoch) if self.shuffle else None
        for places in self._places(start, self._share(self.length - start)):
            places %= self.length
            for index in order.at(places.astype(np.uint64)) if order else places.tolist():
                self._position += self.world_size
                yield index

    def _order(self) -> dict[str, Any]:
        return {"length": self.length, "shuffle": self.shuffle, "seed": self.seed}

    def _own_state(self) -> dict[str, Any]:
        return {"position": min(self._position, self.length)}

    def _share(self, samples: int) -> int:
        whole, extra = divmod(samples, self.world_size)
        if self.remainder == "drop":
            return whole
        return whole + (extra > (self.rank if self.remainder == "keep" else 0))
