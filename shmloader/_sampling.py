"""The samplers that `Loader` makes for itself."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK = 4096  # indices turned into Python ints at a time, which take four times the memory


def draw_seed(random: np.random.RandomState | None) -> int:
    return int((random or np.random).randint(1 << 62, dtype=np.int64))


class SequentialSampler:
    """Every index of `dataset`, in order."""

    def __init__(self, dataset: Sized) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.dataset)))

    def slices(self, size: int) -> Iterator[NDArray[np.int64]]:
        """The same indices, as arrays of `size` or, at the end, fewer."""
        length = len(self)
        return (np.arange(at, min(at + size, length)) for at in range(0, length, size))


class RandomSampler(SequentialSampler):
    """Every index of `dataset`, in an order drawn from `random` or else from `np.random`."""

    def __init__(self, dataset: Sized, random: np.random.RandomState | None) -> None:
        super().__init__(dataset)
        self._random = random

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(chunk.tolist() for chunk in self.slices(_CHUNK))

    def slices(self, size: int) -> Iterator[NDArray[np.int64]]:
        # RandomState, because numpy promises never to change its streams.
        random = np.random.RandomState(np.random.MT19937(draw_seed(self._random)))
        order = random.permutation(len(self))
        return (order[start : start + size] for start in range(0, len(order), size))


class BatchSampler:
    """Cuts any sampler's indices into batches, and draws none before its batch is asked for."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __len__(self) -> int:
        length, size = len(self.sampler), self.batch_size
        return length // size if self.drop_last else -(-length // size)

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            is_short = len(batch) < self.batch_size
            if not (is_short and self.drop_last):
                yield batch
            if is_short:
                return  # a sampler that is its own iterator would start again

    def arrays(self) -> Iterator[NDArray[np.int64]]:
        """The same batches as arrays, for the two samplers above."""
        for batch in self.sampler.slices(self.batch_size):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch
