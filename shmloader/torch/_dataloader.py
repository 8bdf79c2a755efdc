"""`DataLoader`: torch's own constructor and attributes, over shmloader's engine."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import IterDataPipe, default_collate, default_convert

from shmloader._accel.fast_paths import resolve_native
from shmloader._engine.base import LoaderBase
from shmloader._engine.configure import (
    AutoWorkers,
    check_against_dataset,
    make_settings,
    worker_count,
)
from shmloader._engine.engine import Engine
from shmloader._fetch.job import Job
from shmloader._options import DEFAULTS, Options, list_options, store_options
from shmloader._runtime.epoch.sampler import SamplerAdapter
from shmloader._runtime.epoch.settings import Opening, Settings
from shmloader._sampler_kinds import describe_sampler
from shmloader.torch import _compat
from shmloader.torch._collate import TorchCollator
from shmloader.torch._device_choice import DeviceAttribute, check_device
from shmloader.torch._framework import TorchFramework, distributed_rank, seed_datapipe
from shmloader.torch._generator import TorchGenerator
from shmloader.torch._iterator import LoaderIterator, worker_handles
from shmloader.torch._stage import make_stage

T_co = TypeVar("T_co", covariant=True)
_DEFAULT_COLLATE_FNS = default_collate, default_convert
_defaults = {"device": None, **DEFAULTS}  # `enable()` changes them


class DataLoader(LoaderBase, torch.utils.data.DataLoader[T_co]):
    """A drop-in for `torch.utils.data.DataLoader` that yields the same batches.

    Args:
        device: where batches are delivered: None, "cpu", "auto" or a CUDA device.
        options: the keyword arguments that follow `device`; see the manual's reference.
    """

    device = DeviceAttribute()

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
        **options: Any,
    ) -> None:
        options = {name: _defaults[name] for name in DEFAULTS} | options
        store_options(self, options)
        # A subclass may have a `device` for its own ends, so only the argument makes it count.
        self._uses_device = device is not None
        if device is not None or not hasattr(self, "device"):
            self.device = check_device(device)
        self._engine = Engine()
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=worker_count(num_workers, options["max_workers"], TorchFramework()),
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
        check_against_dataset(self, iterable=_compat.is_iterable(self))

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
        if isinstance(self.num_workers, str):
            most = Options.of(self).max_workers
            self.num_workers = worker_count(self.num_workers, most, TorchFramework())
        if self.num_workers == 0 and self.timeout != 0:
            raise AssertionError("_SingleProcessDataLoaderIter requires timeout == 0")
        if self.num_workers > 0 and self.prefetch_factor == 0:
            raise AssertionError(
                "prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter"
            )
        if not self._engine.has_workers() and not isinstance(self.num_workers, AutoWorkers):
            self.check_worker_number_rationality()
        device = self.device if self._uses_device else None
        stage = make_stage(self._engine, device, self.pin_memory, self.pin_memory_device)
        settings = dataclasses.replace(self._epoch_settings(), stage=stage)
        engine = self._engine
        return self._iterate(lambda: LoaderIterator(engine.iterate(settings), engine, self))

    def _epoch_settings(self) -> Settings:
        framework = TorchFramework()
        rank, world_size = framework.rank_and_world_size()
        source, iterable = _compat.index_sampler(self), _compat.is_iterable(self)
        options = Options.of(self)
        sampler = describe_sampler(source, arrays=bool(resolve_native(options.native)))
        return make_settings(
            self,
            options,
            sampler,
            partial(_open_epoch, framework, sampler, self.generator),
            [TorchGenerator(each) for each in _own_generators(self.generator, source)],
            has_own_collate_fn=all(self.collate_fn is not each for each in _DEFAULT_COLLATE_FNS),
            iterable=iterable,
            batched=_compat.is_batched(self),
            collator=TorchCollator() if self.collate_fn is default_collate else None,
            framework=framework,
            rank=rank,
            world_size=world_size,
        )


def own_options() -> dict[str, Any]:
    """The arguments that `DataLoader` adds to torch's, with their present defaults."""
    return dict(_defaults)


def set_defaults(defaults: dict[str, Any]) -> None:
    """In the signature too, where the trainers that rebuild loaders look."""
    _defaults.update(defaults)
    init = inspect.unwrap(vars(DataLoader)["__init__"])
    init.__kwdefaults__["device"] = _defaults["device"]
    list_options(init, _defaults)


def _own_generators(generator: torch.Generator | None, sampler: Any) -> list[torch.Generator]:
    found = [generator]
    for _ in range(4):  # batch samplers wrap samplers, and trainers wrap batch samplers
        found.append(getattr(sampler, "generator", None))
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return list({id(g): g for g in found if isinstance(g, torch.Generator)}.values())


def _open_epoch(
    framework: TorchFramework, sampler: SamplerAdapter, generator: Any, job: Job, fresh: bool
) -> Opening:
    """Draw what torch draws, in its order, so that the trainer's generator ends up the same."""
    base_seed = shared_seed = None
    if fresh:
        shared_seed = _share_seed(job.dataset, framework, generator)
        indices = sampler.iterate()
        base_seed = _draw_seed(generator)
    # With sample seeding, the draws must be the same with workers and without.
    if job.num_workers and not job.seeds_samples:
        indices = sampler.iterate()
        later_seed = _share_seed(job.dataset, framework, generator)
        shared_seed = shared_seed if fresh else later_seed
    elif not job.num_workers:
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
