"""`MixedSampler`: several datasets in fixed proportions."""

from __future__ import annotations

import itertools
import math
import operator
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, SupportsFloat

import numpy as np

from shmloader._packing.keys import key_of
from shmloader._packing.mixture import Mixture
from shmloader.sampler import _MAX_LENGTH, _RankSampler

__all__ = ["MixedSampler"]

# Each value, and how many sources in a row have it. A loader takes the state before each batch, so
# it must stay small for the many sources with one weight that a table of time series has.
Runs = Sequence[Sequence[Any]]


class MixedSampler(_RankSampler[int]):
    """Yields this rank's indices into the sources, end to end. Call `set_epoch` before each epoch.

    The epochs are stretches of one endless order that no world size changes. In every prefix of it
    each source's count is within 2 of its share, and a source gives all its samples, shuffled,
    before any comes again. A state can be resumed with another world size and other weights.

    Args:
        sources: a `ConcatDataset`, or a list of datasets or of their lengths.
        weights: one for each source. Only their proportions count.
        num_samples: of all ranks in an epoch, by default the sources' total. An epoch is rounded up
            to give each rank equally many, and the next one goes on from there.
        rank, world_size: by default from torch.distributed, else from RANK and WORLD_SIZE.
    """

    def __init__(
        self,
        sources: Any,
        weights: Iterable[SupportsFloat],
        *,
        num_samples: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.lengths = _lengths_of(sources)
        self.weights = _checked_weights(weights, self.lengths)
        self.num_samples = sum(self.lengths) if num_samples is None else operator.index(num_samples)
        if not 0 < self.num_samples <= _MAX_LENGTH:
            raise ValueError(f"num_samples must be from 1 to 2**62, not {self.num_samples}")
        super().__init__(seed, rank, world_size)
        self._checksum = zlib.crc32(np.array(self.lengths, "<i8").data)
        self._weight_runs = _runs(self.weights)
        # The order starts anew when the weights change. These are what each source had given by
        # then, and where in that order this epoch starts: before 0, if they changed within it.
        self._taken_runs: Runs = ((0, len(self.lengths)),)
        self._offset = 0
        self._mixture = self._mixture_of(self._weight_runs, self._taken_runs)
        self._end = len(self) * self.world_size  # the position at which this epoch ends
        self._has_ended = False

    def __len__(self) -> int:
        return -(-self.num_samples // self.world_size)

    def counts(self) -> list[float]:
        """The passes that all ranks have made over each source: 1.5 is one and a half.

        It includes what a loader has drawn ahead.
        """
        place = self._offset + (self._end if self._has_ended else self._position)
        counts = self._mixture.counts(max(place, 0))
        return [count / max(length, 1) for count, length in zip(counts, self.lengths, strict=True)]

    def _pass(self, start: int) -> Iterator[int]:
        steps = max(0, -((start - self.num_samples) // self.world_size))
        self._offset = max(self._offset, -start)
        self._end, self._has_ended = start + steps * self.world_size, False
        mixture = self._mixture
        for places in self._places(self._offset + start, steps):
            for index in mixture.indices(places):
                self._position += self.world_size
                yield index
        self._has_ended = True

    def _move_to(self, epoch: int) -> None:
        whole = len(self) * self.world_size
        offset = self._offset + (epoch - self.epoch) * whole
        if epoch > self.epoch:
            offset += self._end - whole
        if offset + whole > _MAX_LENGTH + self.world_size:
            raise ValueError(f"epoch {epoch} would end after more than 2**62 samples")
        self._offset, self._end, self._has_ended = max(offset, 0), whole, False
        super()._move_to(epoch)

    def _order(self) -> dict[str, Any]:
        return {
            "sources": len(self.lengths),
            "checksum of lengths": self._checksum,
            "num_samples": self.num_samples,
            "seed": self.seed,
        }

    def _own_state(self) -> dict[str, Any]:
        return {
            "weights": self._weight_runs,
            "taken": self._taken_runs,
            "offset": self._offset,
            "end": self._end,
            "ended": self._has_ended,
        }

    def _load_own_state(self, state: Mapping[str, Any]) -> None:
        taken, offset = tuple(map(tuple, state["taken"])), state["offset"]
        if self._reorders(state):
            reached = state["end"] if state["ended"] else state["position"]
            counts = self._mixture_of(state["weights"], taken).counts(max(offset + reached, 0))
            taken, offset = _runs(counts), -reached
        if taken != self._taken_runs:
            self._mixture = self._mixture_of(self._weight_runs, taken)
        self._taken_runs, self._offset = taken, offset
        self._end, self._has_ended = state["end"], state["ended"]

    def _reorders(self, state: Mapping[str, Any]) -> bool:
        """Whether the state is a mixture's with other weights."""
        return tuple(map(tuple, state.get("weights", self._weight_runs))) != self._weight_runs

    def _mixture_of(self, *runs: Runs) -> Mixture:
        weights, taken = ([value for value, count in each for _ in range(count)] for each in runs)
        if not len(weights) == len(taken) == len(self.lengths) or min(taken) < 0:
            raise ValueError("this sampler state is damaged: it lacks the numbers of some sources")
        checked = _checked_weights(weights, self.lengths)
        return Mixture(self.lengths, checked, taken, key_of("mixture", self.seed))


def _runs(values: Iterable[Any]) -> tuple[tuple[Any, ...], ...]:
    return tuple((value, len(list(run))) for value, run in itertools.groupby(values))


def _lengths_of(sources: Any) -> tuple[int, ...]:
    # A ConcatDataset, or a class like it where there is no torch.
    members = getattr(sources, "datasets", sources)
    if isinstance(members, Mapping | str) or not hasattr(members, "__iter__"):
        raise TypeError(
            "sources must be a ConcatDataset, or a list of datasets or of their lengths, not "
            f"{type(sources).__name__}"
        )
    lengths = []
    for number, member in enumerate(members):
        is_dataset = isinstance(member, Sized) and getattr(member, "ndim", None) != 0
        if not is_dataset and not hasattr(member, "__index__"):
            raise TypeError(f"source {number} is {member!r:.60}: neither a dataset nor a length")
        lengths.append(len(member) if is_dataset else operator.index(member))
        if lengths[-1] < 0:
            raise ValueError(f"source {number} has the negative length {lengths[-1]}")
    if sum(lengths) > _MAX_LENGTH:
        raise ValueError(f"the sources can have at most 2**62 samples, not {sum(lengths)}")
    return tuple(lengths)


def _checked_weights(given: Iterable[SupportsFloat], lengths: tuple[int, ...]) -> tuple[float, ...]:
    if isinstance(given, Mapping | str):
        raise TypeError(f"weights must be a list in the sources' order, not {type(given).__name__}")
    weights = tuple(map(float, given))
    if len(weights) != len(lengths):
        raise ValueError(f"there are {len(weights)} weights for {len(lengths)} sources")
    for number, (weight, length) in enumerate(zip(weights, lengths, strict=True)):
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"source {number} has the weight {weight}: weights must be finite and not negative"
            )
        if weight and not length:
            raise ValueError(f"source {number} is empty, so its weight must be 0, not {weight}")
    if not any(weights):
        raise ValueError("all weights are zero: at least one source needs a positive weight")
    return weights
