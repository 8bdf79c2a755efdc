"""`DataLoader`: torch's own constructor and attributes, over shmloader's engine."""

from __future__ import annotations

import dataclasses
import inspect
import multiprocessing
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import IterDataPipe, default_collate

from .._engine.base import LoaderBase
from .._engine.engine import Engine
from .._engine.recipe import Opening, Recipe, check_options
from .._fast_paths import Native, resolve_native
from .._worker.job import Job
from . import _compat
from ._collate import TorchCollator
from ._device_choice import DeviceAttribute, check_device
from ._framework import TorchFramework, distributed_rank, seed_datapipe
from ._generator import TorchGenerator
from ._iterator import LoaderIterator, worker_handles
from ._stage import make_stage

T_co = TypeVar("T_co", covariant=True)


class DataLoader(LoaderBase, torch.utils.data.DataLoader[T_co]):
    """A drop-in for `torch.utils.data.DataLoader` that yields the same batches.

    Args:
        device: where batches are delivered: None, "cpu", "auto" or a CUDA device.
        max_restarts: how many dead workers are replaced in one epoch.
        on_error: "skip" drops a sample that raises, warns, and lists it in `stats()`.
        memory_limit: a cap on shared memory, in bytes or as text such as "2GiB".
        native: speeds up the dataset's own work: True exactly, "close" within one level a step,
            False not at all. SHMLOADER_NATIVE=0 in the environment overrides it with False.
    """

    device = DeviceAttribute()

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: str | int | torch.device | None = None,
        max_restarts: int = 3,
        on_error: Literal["raise", "skip"] = "raise",
        memory_limit: int | str | None = None,
        native: Native = True,
    ) -> None:
        check_options(max_restarts, on_error, memory_limit)
        resolve_native(native)
        # Public and named like the arguments, because Lightning rebuilds loaders from them.
        # A subclass may have a `device` for its own ends, so only the argument makes it count.
        self._uses_device = device is not None
        if device is not None or not hasattr(self, "device"):
            self.device = check_device(device)
        self.max_restarts = max_restarts
        self.on_error = on_error
        self.memory_limit = memory_limit
        self.native = native
        self._engine = Engine()
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )

    @property
    def _iterator(self) -> Any:
        """Scripts commonly call `loader._iterator._shutdown_workers()`."""
        if not self._engine.has_workers():
            return None
        workers = worker_handles(self._engine.worker_pids())
        return SimpleNamespace(_shutdown_workers=self.close, _workers=workers)

    @_iterator.setter
    def _iterator(self, value: Any) -> None:
        """Setting torch's attribute to None is how trainers stop persistent workers."""
        if "_engine" not in vars(self):
            # torch's __init__ sets it too, and a subclass has called that by name and not ours.
            defaults = {n: d for n, d in own_options().items() if not hasattr(self, n)}
            vars(self).update(defaults, _uses_device=defaults.get("device") is not None)
            self._engine = Engine()
        self._engine.release_workers()

    def __iter__(self) -> Any:
        return self._get_iterator()

    def _get_iterator(self) -> Any:
        """Libraries call and override this method of torch's."""
        if self.num_workers == 0 and self.timeout != 0:
            raise AssertionError("_SingleProcessDataLoaderIter requires timeout == 0")
        if self.num_workers > 0 and self.prefetch_factor == 0:
            raise AssertionError(
                "prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter"
            )
        if not self._engine.has_workers():
            self.check_worker_number_rationality()
        device = self.device if self._uses_device else None
        stage = make_stage(self._engine, device, self.pin_memory, self.pin_memory_device)
        recipe = dataclasses.replace(self._recipe(), stage=stage)
        engine = self._engine
        return self._iterate(lambda: LoaderIterator(engine.iterate(recipe), engine, self))

    def _recipe(self) -> Recipe:
        framework = TorchFramework()
        rank, world_size = framework.rank_and_world_size()
        index_sampler, batched = _compat.index_sampler(self), _compat.is_batched(self)
        job = Job(
            dataset=self.dataset,
            iterable=_compat.is_iterable(self),
            batched=batched,
            batch_size=self.batch_size,
            drop_last=self.drop_last,
            collate_fn=self.collate_fn,
            collator=TorchCollator() if self.collate_fn is default_collate else None,
            worker_init_fn=self.worker_init_fn,
            skip_errors=self.on_error == "skip",
            memory_limit=check_options(self.max_restarts, self.on_error, self.memory_limit),
            framework=framework,
            num_workers=self.num_workers,
            rank=rank,
            world_size=world_size,
            native=resolve_native(self.native),
        )
        own = [TorchGenerator(source) for source in _own_generators(self.generator, index_sampler)]
        return Recipe(
            job=job,
            open_epoch=partial(_open_epoch, job, framework, index_sampler, self.generator),
            index_sampler=index_sampler,
            generators=[*own, *framework.generators()],
            own_generators=len(own),
            context=self.multiprocessing_context or multiprocessing,
            prefetch=self.prefetch_factor or 2,
            persistent=self.persistent_workers and self.num_workers > 0,
            in_order=self.in_order,
            timeout=self.timeout,
            max_restarts=self.max_restarts,
        )


def own_options() -> dict[str, Any]:
    """The arguments that `DataLoader` adds to torch's, with their present defaults."""
    stock = inspect.signature(torch.utils.data.DataLoader.__init__).parameters
    ours = inspect.signature(DataLoader.__init__).parameters
    return {name: each.default for name, each in ours.items() if name not in stock}


def _own_generators(generator: torch.Generator | None, sampler: Any) -> list[torch.Generator]:
    found = [generator]
    for _ in range(4):  # batch samplers wrap samplers, and trainers wrap batch samplers
        found.append(getattr(sampler, "generator", None))
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return list({id(g): g for g in found if isinstance(g, torch.Generator)}.values())


def _open_epoch(
    job: Job, framework: TorchFramework, sampler: Any, generator: Any, fresh: bool
) -> Opening:
    """Draw what torch draws, in its order, so that the trainer's generator ends up the same."""
    base_seed = shared_seed = None
    if fresh:
        shared_seed = _share_seed(job.dataset, framework, generator)
        indices = iter(sampler)
        base_seed = _draw_seed(generator)
    if job.num_workers:
        indices = iter(sampler)
        later_seed = _share_seed(job.dataset, framework, generator)
        shared_seed = shared_seed if fresh else later_seed
    else:
        framework.shard_datapipe(job.dataset, 0, 1)
    return Opening(indices, base_seed, shared_seed)


def _draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())


def _share_seed(
    dataset: Any, framework: TorchFramework, generator: torch.Generator | None
) -> int | None:
    """The seed by which all workers of all ranks shuffle a DataPipe alike."""
    if not isinstance(dataset, IterDataPipe):
        return None
    seed = _draw_seed(generator)
    if distributed_rank():
        with framework.open_collective() as gather:
            seed = gather(seed)[0]
    seed_datapipe(dataset, seed)
    return seed
