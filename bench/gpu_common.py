"""What the experiments of bench/gpu.py share: their setting, their data and their loaders."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm.data
import torch
from torchvision.datasets import ImageFolder

import shmloader

# Each contender's name, and a function that runs an epoch and returns its figures.
Experiment = dict[str, Callable[[], dict[str, Any]]]

TORCH, PINNED, ON_DEVICE = "torch, pin_memory", "shmloader, pin_memory", "shmloader, device"
CONTENDERS = TORCH, PINNED, ON_DEVICE


@dataclass(frozen=True)
class Setting:
    """Where the experiments run. On the CPU they are tiny, and only show that they work."""

    device: str
    cores: int
    photos: Path

    @property
    def small(self) -> bool:
        return self.device == "cpu"

    @property
    def workers(self) -> int:
        return max(2, self.cores - 1)

    def synchronize(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)

    def timm_photos(self, **recipe: Any) -> ImageFolder:
        side = 64 if self.small else 224
        return ImageFolder(
            self.photos, timm.data.create_transform(side, is_training=True, **recipe)
        )

    def loader(
        self, contender: str, dataset: Any, batch_size: int, batches: int, workers: Any = None
    ) -> Any:
        """With equal arguments, every contender's loader gives the same batches in each epoch."""
        generator = torch.Generator().manual_seed(0)
        options = {
            "batch_size": batch_size,
            "sampler": torch.utils.data.RandomSampler(
                dataset, num_samples=batches * batch_size, generator=generator
            ),
            "generator": generator,
            "num_workers": workers or self.workers,
            "persistent_workers": True,
        }
        if contender == ON_DEVICE:
            return shmloader.DataLoader(dataset, device=self.device, **options)
        kind = torch.utils.data.DataLoader if contender == TORCH else shmloader.DataLoader
        return kind(dataset, pin_memory=self.device != "cpu", **options)
