"""`Loader`: the engine without torch, yielding numpy arrays."""

from __future__ import annotations

import copy
import itertools
import multiprocessing
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np

from shmloader._accel.fast_paths import resolve_native
from shmloader._engine.base import LoaderBase
from shmloader._engine.configure import check_against_dataset, make_settings, worker_count
from shmloader._engine.engine import Engine
from shmloader._fetch.collate import Collator, default_collate
from shmloader._fetch.dataset_state import traits_of
from shmloader._fetch.job import Job
from shmloader._frameworks import active_framework
from shmloader._options import Options, is_count, list_options, store_options
from shmloader._random.rng import NumpyGenerator
from shmloader._runtime.epoch.settings import Opening, Settings
from shmloader._sampler_kinds import describe_sampler
from shmloader._sampling import BatchSampler, RandomSampler, SequentialSampler, draw_seed

__all__ = ["Loader"]


class Loader(LoaderBase):
    """Loads batches of numpy arrays in worker processes. The arguments are those of torch's loader.

    `seed` fixes the order and the workers' seeds; without it, both are drawn from `np.random`.
    The arguments after it, and `num_workers="auto"`, are as in `shmloader.DataLoader`.
    """

    _ranks: tuple[int, int] | None = None  # a Stream's rank and world size, if it was given them

    @list_options
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        *,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        store_options(self, options)
        workers = worker_count(num_workers, options.get("max_workers"), active_framework())
        self._iterable = _is_iterable_style(dataset)
        if self._iterable and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("an iterable dataset takes no shuffle, sampler or batch_sampler")
        _check_batching(batch_size, shuffle, sampler, batch_sampler, drop_last)
        _check_workers(
            workers, timeout, prefetch_factor, persistent_workers, multiprocessing_context
        )
        self._random = None if seed is None else _seeded(seed)
        if sampler is None and batch_sampler is None and not self._iterable:
            sampler = (
                RandomSampler(dataset, self._random) if shuffle else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None and sampler is not None:
            batch_sampler = BatchSampler(sampler, operator.index(batch_size), drop_last)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        self.dataset = dataset
        self.batch_size = None if batch_size is None else operator.index(batch_size)
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = workers
        self.collate_fn = collate_fn or (default_collate if self._batched else _unchanged)
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = 2 if prefetch_factor is None and workers else prefetch_factor
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self.seed = seed
        self._engine = Engine()
        check_against_dataset(self, iterable=self._iterable)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dataset" and "_engine" in vars(self):
            self._change_dataset(value)
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(lambda: self._engine.iterate(self._epoch_settings()))

    def __len__(self) -> int:
        if not self._iterable:
            return len(self._index_sampler)
        length, size = len(self.dataset), self.batch_size or 1
        return length // size if self.drop_last else -(-length // size)

    @property
    def _batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        if self._iterable:
            return itertools.repeat(None)
        return self.batch_sampler if self._batched else self.sampler

    def _change_dataset(self, dataset: Any) -> None:
        if _is_iterable_style(dataset) != self._iterable:
            raise ValueError("a Loader cannot change between map-style and iterable datasets")
        if isinstance(self.sampler, SequentialSampler) and self.sampler.dataset is self.dataset:
            # New objects, since a copy of this loader shares the old ones.
            sampler = copy.copy(self.sampler)
            sampler.dataset = dataset
            if isinstance(batches := self.batch_sampler, BatchSampler):
                self.batch_sampler = BatchSampler(sampler, batches.batch_size, batches.drop_last)
            self.sampler = sampler
        self._engine.release_workers()

    def _epoch_settings(self) -> Settings:
        framework, random = active_framework(), self._random
        rank, world_size = self._ranks or framework.rank_and_world_size()
        options = Options.of(self)
        sampler = describe_sampler(self._index_sampler, arrays=bool(resolve_native(options.native)))

        def open_epoch(job: Job, fresh: bool) -> Opening:
            # Ranks are usually given one seed, and their workers must still draw differently.
            offset = 0 if job.seeds_samples else rank * job.num_workers
            base_seed = draw_seed(random) + offset if fresh else None
            return Opening(sampler.iterate(), base_seed)

        return make_settings(
            self,
            options,
            sampler,
            open_epoch,
            [] if random is None else [NumpyGenerator(random)],
            has_own_collate_fn=all(self.collate_fn is not f for f in (default_collate, _unchanged)),
            iterable=self._iterable,
            batched=self._batched,
            collator=Collator() if self.collate_fn is default_collate else None,
            framework=framework,
            matches_torch=False,
            rank=rank,
            world_size=world_size,
        )


def _unchanged(sample: Any) -> Any:
    return sample


def _seeded(seed: int) -> np.random.RandomState:
    if not is_count(seed, 0):
        raise ValueError(f"seed must be a non-negative integer or None, not {seed!r}")
    return np.random.RandomState(np.random.MT19937(seed))


def _is_iterable_style(dataset: Any) -> bool:
    kind = type(dataset)
    if traits_of(dataset).is_stream:
        return True  # it may have a __getitem__ that is not for samples
    if hasattr(kind, "__getitem__"):
        return hasattr(kind, "__iter__") and not hasattr(kind, "__len__")
    if hasattr(kind, "__iter__"):
        return True
    raise TypeError(f"a dataset needs __getitem__ or __iter__, and {kind.__name__} has neither")


def _check_batching(
    batch_size: object, shuffle: object, sampler: object, batch_sampler: object, drop_last: object
) -> None:
    if sampler is not None and shuffle:
        raise ValueError("sampler and shuffle exclude each other")
    if batch_sampler is not None:
        if batch_size != 1 or shuffle or sampler is not None or drop_last:
            raise ValueError("batch_sampler excludes batch_size, shuffle, sampler and drop_last")
    elif batch_size is None:
        if drop_last:
            raise ValueError("drop_last needs a batch_size")
    elif not is_count(batch_size, 1):
        raise ValueError(f"batch_size must be a positive integer or None, not {batch_size!r}")


def _check_workers(
    num_workers: int, timeout: float, prefetch: object, persistent: bool, context: object
) -> None:
    if not is_count(num_workers, 0):
        raise ValueError(f"num_workers must be a non-negative integer, not {num_workers!r}")
    if timeout < 0:
        raise ValueError(f"timeout must be non-negative, not {timeout!r}")
    if prefetch is not None and not is_count(prefetch, 1):
        raise ValueError(f"prefetch_factor must be a positive integer, not {prefetch!r}")
    if not isinstance(context, str | multiprocessing.context.BaseContext | None):
        raise TypeError(f"multiprocessing_context must be a name or a context, not {context!r}")
    needs_workers = {
        "timeout": timeout,
        "prefetch_factor": prefetch,
        "persistent_workers": persistent,
        "multiprocessing_context": context,
    }
    for name, value in needs_workers.items():
        if value and not num_workers:
            raise ValueError(f"{name} needs num_workers > 0")
