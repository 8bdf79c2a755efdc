"""Datasets that sleep, and each library's way to load them in order."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

import shmloader

# How many samples ahead the thread pools may read. Grain's default is 500.
READ_AHEAD = 1024

Epochs = Callable[[int], Iterable[Any]]  # the batches of the dataset's first so many samples


class Sleeping:
    def __init__(self, delays: list[float]) -> None:
        self.delays = delays

    def __len__(self) -> int:
        return len(self.delays)

    def __getitem__(self, index: int) -> tuple[int, np.ndarray]:
        time.sleep(self.delays[index])
        return index, np.random.random(8)


class Awaiting(Sleeping):
    async def __getitem__(self, index: int) -> tuple[int, np.ndarray]:
        await asyncio.sleep(self.delays[index])
        return index, np.random.random(8)


class FirstIndices:
    """A sampler whose length is set before each epoch."""

    count = 0

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.count))


def _persistent(kind: type, dataset: Sleeping, batch_size: int, **options: Any) -> Epochs:
    sampler = FirstIndices()
    loader = kind(dataset, batch_size, sampler=sampler, persistent_workers=True, **options)

    def epoch(count: int) -> Iterable[Any]:
        sampler.count = count
        return loader

    return epoch


def with_torch(dataset: Sleeping, batch_size: int, workers: int) -> Epochs:
    return _persistent(torch.utils.data.DataLoader, dataset, batch_size, num_workers=workers)


def with_shmloader(dataset: Sleeping, batch_size: int, workers: int | str) -> Epochs:
    options = {"num_workers": workers, "seeding": "sample"}
    return _persistent(shmloader.DataLoader, dataset, batch_size, **options)


def with_grain(dataset: Sleeping, batch_size: int, threads: int) -> Epochs:
    import grain

    source = grain.MapDataset.source(dataset)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=READ_AHEAD)
    return lambda count: source[:count].to_iter_dataset(options).batch(batch_size)


def with_spdl(
    dataset: Sleeping, batch_size: int, threads: int, task: int = 8, ahead: int = READ_AHEAD
) -> Epochs:
    """Each of its tasks costs about a millisecond of CPU, so a task is several samples."""
    from spdl.pipeline import PipelineBuilder

    def read(indices: range) -> list[Any]:
        return [dataset[index] for index in indices]

    async def read_at_once(indices: range) -> list[Any]:
        return await asyncio.gather(*read(indices))

    def epoch(count: int) -> Iterator[Any]:
        pipeline = (
            PipelineBuilder()
            .add_source(range(first, first + task) for first in range(0, count, task))
            .pipe(
                read_at_once if isinstance(dataset, Awaiting) else read,
                concurrency=ahead // task,
                output_order="input",
            )
            .aggregate(batch_size // task)
            .add_sink(3)
            .build(num_threads=threads)
        )
        with pipeline.auto_stop():
            for tasks in pipeline.get_iterator(timeout=60):
                yield torch.utils.data.default_collate(list(itertools.chain(*tasks)))

    return epoch
