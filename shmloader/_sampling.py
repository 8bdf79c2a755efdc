"""The samplers that `Loader` makes for itself."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

_CHUNK = 4096  # indices turned into Python ints at a time, which take four times the memory


def draw_seed(random: np.random.RandomState | None) -> int:
    return int((random or np.random).randint(1 << 62, dtype=np.int64))


class SequentialSampler:
    def __init__(self, dataset: Sized) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self._dataset)))


class RandomSampler(SequentialSampler):
    def __init__(self, dataset: Sized, random: np.random.RandomState | None) -> None:
        super().__init__(dataset)
        self._random = random

    def __iter__(self) -> Iterator[int]:
        # RandomState, because numpy promises never to change its streams.
        random = np.random.RandomState(np.random.MT19937(draw_seed(self._random)))
        order = random.permutation(len(self))
        chunks = (order[start : start + _CHUNK].tolist() for start in range(0, len(order), _CHUNK))
        return itertools.chain.from_iterable(chunks)


class BatchSampler:
    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __len__(self) -> int:
        length, size = len(self.sampler), self.batch_size
        return length // size if self.drop_last else -(-length // size)

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch
