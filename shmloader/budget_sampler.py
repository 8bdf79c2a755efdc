"""`BudgetSampler`: batches of similar lengths, each as large as a budget allows."""

from __future__ import annotations

import operator
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

from shmloader._packing.buckets import Buckets, Deal
from shmloader._packing.keys import key_of
from shmloader._packing.lengths import check_longest, checked_lengths
from shmloader._warnings import DataWarning
from shmloader.sampler import _RankSampler

__all__ = ["BudgetSampler"]


class BudgetSampler(_RankSampler[list[int]]):
    """A batch sampler: a batch's size times its longest sample is within `budget`.

    Each sample comes once in an epoch, all ranks take equally many steps, and padding to the
    longest in each batch is under 10%. Call `set_epoch` before each epoch. A state can be resumed
    at another world size.

    Args:
        lengths: of each sample, in tokens, frames, nodes or whatever `budget` counts. Samples of
            length 0 are left out.
        rank, world_size: by default from torch.distributed, else from RANK and WORLD_SIZE.
    """

    def __init__(
        self,
        lengths: Any,
        budget: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.budget = operator.index(budget)
        if self.budget < 1:
            raise ValueError(f"budget must be positive, not {budget}")
        super().__init__(seed, rank, world_size)
        lengths = checked_lengths(lengths)
        check_longest(lengths, self.budget, "the budget", "Raise the budget, or shorten them.")
        self._buckets = buckets = Buckets(lengths, self.budget)
        made = f"{buckets.samples} samples make {buckets.batches} batches within the budget"
        if buckets.batches < self.world_size:
            raise ValueError(
                f"{made}, fewer than the {self.world_size} ranks. Use more samples, a lower budget "
                "or fewer ranks."
            )
        if buckets.samples < len(self) * self.world_size:
            raise ValueError(
                f"{made}, too small to split into equally many for {self.world_size} ranks. Raise "
                "the budget, or use a number of samples that the ranks can share equally."
            )
        # The world size for which the epoch's last batches were split, and from which position.
        self._dealt = self.world_size, 0
        self._slot = 0  # of the batch that was yielded last

    def __len__(self) -> int:
        return -(-self._buckets.batches // self.world_size)

    def _pass(self, start: int) -> Iterator[list[int]]:
        ranks, key = self.world_size, key_of("batches", self.seed, self.epoch)
        if not start or self._dealt[0] != ranks:
            self._dealt = ranks, start
        deal = Deal(self._buckets, key, self._dealt[1], ranks)
        if deal.lacking:
            warnings.warn(
                f"the {deal.parts} samples that are left of this epoch cannot give {ranks} ranks "
                f"equally many batches, so BudgetSampler repeats {deal.lacking}",
                DataWarning,
                stacklevel=3,
            )
        firsts = range(0, deal.steps * ranks, ranks)
        for first in firsts[bisect_left(firsts, start, key=deal.position) :]:
            _, self._slot, size = deal.part((first + self.rank) % deal.parts)
            self._position = deal.position(first + ranks)
            yield self._buckets.members(key, self._slot, size)

    def _move_to(self, epoch: int) -> None:
        self._dealt = self.world_size, 0
        super()._move_to(epoch)

    def _batch_place(self) -> int:
        """A number for the last batch's first sample, which no world size changes."""
        return self._slot

    def _order(self) -> dict[str, Any]:
        return {
            "samples": self._buckets.samples,
            "checksum of lengths": self._buckets.checksum,
            "budget": self.budget,
            "seed": self.seed,
        }

    def _own_state(self) -> dict[str, Any]:
        return {"dealt": self._dealt}

    def _load_own_state(self, state: Mapping[str, Any]) -> None:
        ranks, position = state["dealt"]
        self._dealt = ranks, position
