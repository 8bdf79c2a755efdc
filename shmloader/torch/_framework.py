"""What torch adds to a worker: its generator, its tensors, `get_worker_info()` and DataPipes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import (
    IterDataPipe,
    MapDataPipe,
    Subset,
    WeightedRandomSampler,
    graph_settings,
)

from shmloader._fetch.framework import Framework, Gather, rank_from_environment
from shmloader._fetch.info import WorkerInfo
from shmloader._random.rng import Generator
from shmloader._transport.arrays import ArrayLeaves
from shmloader._transport.codec import Codec
from shmloader.torch import _compat
from shmloader.torch._collate import keep_collation_private
from shmloader.torch._generator import TorchGenerator
from shmloader.torch._tensors import PLAIN, TensorLeaves


def distributed_rank() -> tuple[int, int] | None:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def seed_datapipe(dataset: Any, shared_seed: int | None) -> None:
    if shared_seed is not None:
        graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(shared_seed))


@contextmanager
def _gloo_group() -> Iterator[Gather]:
    # A rank that is already dead must not be waited for with the long timeout below.
    if "gloo" in str(dist.get_backend()):
        dist.all_reduce(torch.zeros(1, device="cpu"))
    else:
        dist.destroy_process_group(dist.new_group(backend="gloo"))
    # A group of its own needs no GPU, and may wait for as long as a cache takes to build.
    # A rank that dies meanwhile closes its connections, which is an error at once.
    group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=1))

    def gather(value: Any) -> list[Any]:
        values = [None] * dist.get_world_size()
        dist.all_gather_object(values, value, group=group)
        return values

    try:
        yield gather
    finally:
        dist.destroy_process_group(group)


def _seed_torch(seed: int) -> None:
    """torch formats the stack for each kind of GPU that it will seed later, which takes 10 ms."""
    before = {name: value for name, value in vars(sys).items() if name == "tracebacklimit"}
    sys.tracebacklimit = 0
    try:
        torch.manual_seed(seed)
    finally:
        del sys.tracebacklimit
        vars(sys).update(before)


class TorchFramework(Framework):
    def __init__(self) -> None:
        # DataPipes shard by torch.distributed alone, which a spawned worker cannot ask.
        self._distributed = distributed_rank()

    def codec(self, *, by_value: bool = False) -> Codec:
        return Codec(PLAIN, ArrayLeaves(), TensorLeaves(by_value=by_value))

    def generators(self) -> list[Generator]:
        return [*super().generators(), TorchGenerator(torch.default_generator)]

    def as_generator(self, value: Any, path: str) -> Generator | None:
        if issubclass(type(value), torch.Generator) and value.device.type == "cpu":
            return TorchGenerator(value, path)
        return super().as_generator(value, path)

    def as_array(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or not value.is_cpu or value.layout is not torch.strided:
            return None
        if value.is_nested or not value.numel() or value.is_shared():
            return None
        size = value.element_size()
        # Not numpy(), after which the tensor could never grow, and which lacks some types.
        interface = {
            "data": (value.data_ptr(), True),
            "shape": tuple(value.shape),
            "strides": tuple(stride * size for stride in value.stride()),
            "typestr": f"f{size}" if value.dtype in (torch.float32, torch.float64) else f"V{size}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=value))

    def count_weights(self, sampler: Any) -> int | None:
        is_weighted = getattr(type(sampler), "__iter__", None) is WeightedRandomSampler.__iter__
        return len(sampler.weights) if is_weighted else None

    def rank_and_world_size(self) -> tuple[int, int]:
        return self._distributed or rank_from_environment()

    def stock_worker(self) -> tuple[int, int]:
        info = torch.utils.data.get_worker_info()
        return (0, 1) if info is None else (info.id, info.num_workers)

    def open_collective(self) -> AbstractContextManager[Gather]:
        return _gloo_group() if self._distributed else super().open_collective()

    def enter_worker(self, info: WorkerInfo, dataset: Any, shared_seed: int | None) -> None:
        torch.set_num_threads(1)
        super().enter_worker(info, dataset, shared_seed)
        _seed_torch(info.seed)
        seed_datapipe(dataset, shared_seed)
        _compat.set_worker_info(info.id, info.num_workers, info.seed, dataset)
        keep_collation_private()
        _compat.keep_storages_private()
        self.shard_datapipe(dataset, info.id, info.num_workers)

    def shard_datapipe(self, dataset: Any, worker: int, workers: int) -> None:
        if isinstance(dataset, IterDataPipe | MapDataPipe):
            rank, world_size = self._distributed or (0, 1)
            graph_settings.apply_sharding(dataset, workers * world_size, worker * world_size + rank)

    def begin_later_epoch(self, dataset: Any, shared_seed: int | None) -> None:
        seed_datapipe(dataset, shared_seed)

    def unwrap(self, dataset: Any, indices: Any) -> tuple[Any, Any]:
        while type(dataset) is Subset:
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
        return dataset, indices
