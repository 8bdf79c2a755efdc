"""The experiments without a model: bytes a second to the device, and scaling with workers."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from bench.gpu_common import CONTENDERS, ON_DEVICE, TORCH, Experiment, Setting

BARE_COPY, NO_COPY = "bare pinned copy", "shmloader, no copy"


class Ready(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """Images that cost nothing to make, and are too many for the processor's cache."""

    def __init__(self, count: int) -> None:
        self.images = torch.rand(count, 3, 224, 224)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.images[index], 0


def deliver(batches: Iterable[Any], setting: Setting, *, copy: bool = True) -> dict[str, Any]:
    count = size = 0
    setting.synchronize()
    started = time.perf_counter()
    for images, _ in batches:
        if copy:
            images.to(setting.device, non_blocking=True, copy=setting.small)
        count, size = count + len(images), size + images.nbytes
    setting.synchronize()
    seconds = time.perf_counter() - started
    return {"images/s": count / seconds, "GB/s": size / seconds / 1e9}


def transfer(setting: Setting) -> Experiment:
    """The row without a copy shows whether the workers or the bus set the limit."""
    count, size, batches = (16, 4, 8) if setting.small else (1024, 64, 400)
    dataset = Ready(count)
    pinned = torch.zeros(size, 3, 224, 224, pin_memory=not setting.small)
    experiment: Experiment = {BARE_COPY: partial(deliver, [(pinned, None)] * batches, setting)}
    for name in CONTENDERS:
        experiment[name] = partial(deliver, setting.loader(name, dataset, size, batches), setting)
    on_host = setting.loader(ON_DEVICE, dataset, size, batches)
    on_host.device = None
    return experiment | {NO_COPY: partial(deliver, on_host, setting, copy=False)}


def scaling(setting: Setting) -> Experiment:
    """timm's default recipe. Each worker has equally many batches, so epochs are equally long."""
    size, each = (2, 2) if setting.small else (32, 8)
    dataset, cores = setting.timm_photos(), setting.cores
    experiment: Experiment = {}
    for workers in sorted({1, min(2, cores), max(1, cores // 4), max(1, cores // 2), cores}):
        for name in TORCH, ON_DEVICE:
            loader = setting.loader(name, dataset, size, each * workers, workers)
            experiment[f"{name}, {workers}"] = partial(_with_workers, loader, setting)
    # Its first epoch, in which it finds its size, is the round that warms up.
    loader = setting.loader(ON_DEVICE, dataset, size, 4 * each * cores, "auto")
    return experiment | {f"{ON_DEVICE}, auto": partial(_with_workers, loader, setting)}


def _with_workers(loader: Any, setting: Setting) -> dict[str, Any]:
    figures = deliver(loader, setting)
    workers = loader.stats()["workers"] if loader.num_workers == "auto" else loader.num_workers
    return figures | {"workers": workers}
