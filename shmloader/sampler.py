"""`ShardedSampler`: one order of the dataset, dealt out to the ranks like cards."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from shmloader._fetch.sharding import Remainder, check_remainder, checked_ranks
from shmloader._frameworks import active_framework
from shmloader._permutation import Permutation
from shmloader._warnings import DataWarning

__all__ = ["ShardedSampler"]

_VERSION = 1
_CHUNK = 4096  # indices computed at a time
_MAX_LENGTH = 1 << 62


class ShardedSampler:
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
        ranks = checked_ranks(rank, world_size) or active_framework().rank_and_world_size()
        self.rank, self.world_size = ranks
        self.shuffle, self.seed, self.remainder = bool(shuffle), operator.index(seed), remainder
        self.epoch = 0
        # These count samples of all ranks: where the next pass starts, where the latest one
        # started, and where that one stands.
        self._start = self._pass_start = self._position = 0
        self._needs_set_epoch = False

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. Naming the epoch of a state that was just loaded keeps its position."""
        if epoch != self.epoch:
            self.epoch = operator.index(epoch)
            self._start = self._position = 0
        self._needs_set_epoch = False

    def __len__(self) -> int:
        return self._share(self.length)

    def __iter__(self) -> Iterator[int]:
        # A generator: torch calls iter() twice, and only the pass that runs may use up the state.
        if self._needs_set_epoch and self.shuffle:
            warnings.warn(
                "ShardedSampler repeats the order of the last epoch: call set_epoch() before each",
                DataWarning,
                stacklevel=2,
            )
        start, self._start = self._start, 0
        self._pass_start = self._position = start
        order = Permutation(self.length, self.seed, self.epoch) if self.shuffle else None
        steps = self._share(self.length - start)
        for first in range(0, steps, _CHUNK):
            turns = np.arange(first, min(first + _CHUNK, steps), dtype=np.uint64)
            places = turns * np.uint64(self.world_size) + np.uint64(start + self.rank)
            places %= np.uint64(self.length)
            for index in order.at(places) if order else places.tolist():
                self._position += self.world_size
                yield index
        self._position = 0
        self._needs_set_epoch = True

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank that has taken as many steps."""
        position = min(self._position, self.length)
        return {"version": _VERSION, **self._order(), "epoch": self.epoch, "position": position}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from there at the next pass, at whatever world size this sampler has."""
        if state_dict.get("version") != _VERSION:
            raise ValueError(
                f"this sampler state has version {state_dict.get('version')!r}, and ShardedSampler "
                f"reads version {_VERSION}"
            )
        for name, value in self._order().items():
            if state_dict[name] != value:
                raise ValueError(
                    f"this state does not fit the sampler: {name} was {state_dict[name]!r} and is "
                    f"now {value!r}"
                )
        self.epoch = state_dict["epoch"]
        self._start = self._position = state_dict["position"]
        self._needs_set_epoch = False

    def _begin_pass(self) -> None:
        """Make the state and `_positions()` those of the pass that the next `iter()` makes."""
        self._pass_start = self._position = self._start

    def _positions(self) -> tuple[int, int]:
        """`(first, stride)`: the k-th index of this pass is at `first + k * stride` in the epoch.

        That is its place in the order of all ranks, which no world size changes. A sample that
        padding repeats has a place of its own, from `length` on.
        """
        return self._pass_start + self.rank, self.world_size

    def _order(self) -> dict[str, Any]:
        return {"length": self.length, "shuffle": self.shuffle, "seed": self.seed}

    def _share(self, samples: int) -> int:
        whole, extra = divmod(samples, self.world_size)
        if self.remainder == "drop":
            return whole
        return whole + (extra > (self.rank if self.remainder == "keep" else 0))
