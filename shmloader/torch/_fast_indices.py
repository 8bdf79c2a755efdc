"""The indices of torch's own samplers, a batch at a time and with no Python for each index.

The indices are the same, and each generator is drawn from during the same call of `next`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)

from shmloader._fetch.readers import Indices

_REPLACEMENT_CHUNK = 32  # how many indices RandomSampler draws at a time, with replacement
_LARGE_CHUNK = 1 << 16  # where nobody can see when they are made


def fast_index_iterator(index_sampler: Any) -> Iterator[Indices] | None:
    """`iter(index_sampler)` with int64 arrays for lists, or None unless the samplers are stock."""
    if type(index_sampler) is not BatchSampler or not _is_stock(BatchSampler):
        return None
    kind = type(index_sampler.sampler)
    if kind not in _CHUNKS or not _is_stock(kind):
        return None
    return _batches(index_sampler, _CHUNKS[kind](index_sampler.sampler))


def _is_stock(kind: Any) -> bool:
    """Whether `__iter__` is still torch's. A wrapper copies names, but not globals."""
    return getattr(kind.__iter__, "__globals__", None) is vars(sys.modules[kind.__module__])


def _batches(batcher: BatchSampler, chunks: Iterator[Indices]) -> Iterator[Indices]:
    """Like torch, it takes no index before a batch needs it, and follows `batch_size`."""
    size, drop_last = batcher.batch_size, batcher.drop_last
    held, start = np.empty(0, np.int64), 0
    while True:
        size = size if drop_last else batcher.batch_size
        if len(held) - start < size:
            pieces = [held[start:]] if start < len(held) else []
            count = len(held) - start
            while count < size and (chunk := next(chunks, None)) is not None:
                pieces.append(chunk)
                count += len(chunk)
            if not count or (count < size and drop_last):
                return
            held, start = pieces[0] if len(pieces) == 1 else np.concatenate(pieces), 0
        batch = held[start : start + size]
        start += len(batch)
        yield batch


def _sequential(sampler: SequentialSampler) -> Iterator[Indices]:
    length = len(sampler.data_source)
    for start in range(0, length, _LARGE_CHUNK):
        yield np.arange(start, min(start + _LARGE_CHUNK, length), dtype=np.int64)


def _random(sampler: RandomSampler) -> Iterator[Indices]:
    length, generator = len(sampler.data_source), sampler.generator
    private = generator is None
    if private:
        seed = int(torch.empty((), dtype=torch.int64).random_().item())
        generator = torch.Generator().manual_seed(seed)
    if sampler.replacement:
        size = _LARGE_CHUNK if private else _REPLACEMENT_CHUNK
        for _ in range(sampler.num_samples // size):
            yield _array(torch.randint(length, (size,), generator=generator))
        yield _array(torch.randint(length, (sampler.num_samples % size,), generator=generator))
        return
    for _ in range(sampler.num_samples // length):
        yield _array(torch.randperm(length, generator=generator))
    # torch shuffles once more even if it takes nothing from that, which moves a user's generator.
    if not private or sampler.num_samples % length:
        yield _array(torch.randperm(length, generator=generator))[: sampler.num_samples % length]


def _weighted(sampler: WeightedRandomSampler) -> Iterator[Indices]:
    weights, count, generator = sampler.weights, sampler.num_samples, sampler.generator
    yield _array(torch.multinomial(weights, count, sampler.replacement, generator=generator))


def _distributed(sampler: Any) -> Iterator[Indices]:
    length, total = len(sampler.dataset), sampler.total_size
    uneven = len(range(sampler.rank, total, sampler.num_replicas)) != sampler.num_samples
    if uneven or not length or (total > length if sampler.drop_last else total < length):
        # The dataset or the sampler was changed after it was made, and torch knows what to raise.
        yield np.fromiter(sampler, np.int64)
        return
    if sampler.shuffle:
        generator = torch.Generator().manual_seed(sampler.seed + sampler.epoch)
        order = _array(torch.randperm(length, generator=generator))
    else:
        order = np.arange(length, dtype=np.int64)
    yield order.take(np.arange(sampler.rank, total, sampler.num_replicas), mode="wrap")


def _array(indices: torch.Tensor) -> Indices:
    return indices.numpy(force=True)


_CHUNKS: dict[type, Callable[[Any], Iterator[Indices]]] = {
    SequentialSampler: _sequential,
    RandomSampler: _random,
    WeightedRandomSampler: _weighted,
    DistributedSampler: _distributed,
}
