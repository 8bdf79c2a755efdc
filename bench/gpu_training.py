"""The experiments that train a model, end to end, from each loader and from no loader at all."""

from __future__ import annotations

import copy
import hashlib
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import timm
import torch
from torch import nn
from torchvision import datasets, transforms

from bench.gpu_common import CONTENDERS, Experiment, Setting

NO_LOADING = "no loading"
_EPOCH_SECONDS = 3  # at most, for the model's own work
_RECIPES: dict[str, dict[str, Any]] = {
    "resnet18": {"interpolation": "random"},  # the defaults of timm's train.py
    "resnet50": {
        "interpolation": "bicubic",
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "re_prob": 0.25,
        "re_mode": "pixel",
    },
}


class _HostEvent:
    """torch.cuda.Event for the CPU, on which work is done as soon as it is issued."""

    def record(self) -> None:
        self.at = time.perf_counter()

    def elapsed_time(self, end: _HostEvent) -> float:
        return (end.at - self.at) * 1000


class Trainer:
    """Trains from the same weights in each epoch, so that equal batches give equal losses."""

    def __init__(self, model: nn.Module, setting: Setting) -> None:
        torch.backends.cudnn.deterministic = True
        self._setting = setting
        self._model = model.to(setting.device, memory_format=torch.channels_last)
        self._weights = copy.deepcopy(model.state_dict())
        self._bfloat16 = not setting.small and torch.cuda.is_bf16_supported(False)

    def epoch(self, batches: Iterable[Any]) -> dict[str, Any]:
        model, setting = self._model, self._setting
        model.load_state_dict(self._weights)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        losses, sums, spans, count = [], [], [], 0
        setting.synchronize()
        started = time.perf_counter()
        for batch in batches:
            images, labels = (part.to(setting.device, non_blocking=True) for part in batch)
            begin = self._now()
            with torch.autocast(images.device.type, torch.bfloat16, enabled=self._bfloat16):
                scores = model(images.contiguous(memory_format=torch.channels_last))
                loss = nn.functional.cross_entropy(scores, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            sums.append(images.view(torch.int32).sum(dtype=torch.int32) + labels.sum())
            spans.append((begin, self._now()))
            count += len(images)
        setting.synchronize()
        seconds = time.perf_counter() - started
        return {
            "images/s": count / seconds,
            "idle": 1 - sum(begin.elapsed_time(end) for begin, end in spans) / 1000 / seconds,
            "losses": _digest(losses),
            "batches": _digest(sums),
        }

    def _now(self) -> Any:
        event = _HostEvent() if self._setting.small else torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def _digest(values: list[torch.Tensor]) -> str:
    return hashlib.sha256(repr(torch.stack(values).tolist()).encode()).hexdigest()[:16]


def _compare(model: nn.Module, dataset: Any, size: int, steps: int, setting: Setting) -> Experiment:
    trainer = Trainer(model, setting)
    images = torch.randn(size, *dataset[0][0].shape, device=setting.device)
    ready = images, torch.zeros(size, dtype=torch.int64, device=setting.device)
    trainer.epoch([ready])  # chooses and loads the kernels
    rate = trainer.epoch([ready] * min(steps, 8))["images/s"]
    steps = min(steps, max(2, int(_EPOCH_SECONDS * rate / size)))
    if steps > setting.workers:
        steps -= steps % setting.workers  # or some workers would idle at the end
    sources = {name: setting.loader(name, dataset, size, steps) for name in CONTENDERS}
    sources[NO_LOADING] = [ready] * steps
    return {name: partial(trainer.epoch, source) for name, source in sources.items()}


def resnet(name: str, setting: Setting) -> Experiment:
    size, steps = (2, 2) if setting.small else (128, 6 * setting.workers)
    dataset = setting.timm_photos(**_RECIPES[name])
    model = timm.create_model(name, num_classes=max(1000, len(dataset.classes)))
    return _compare(model, dataset, size, steps, setting)


def cifar(setting: Setting) -> Experiment:
    """torchvision's CIFAR10 with the usual augmentation, filled with noise."""
    size, steps = (16, 4) if setting.small else (512, 98)
    random = np.random.default_rng(0)
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor wants the real files
    dataset.data = random.integers(256, size=(size * steps, 32, 32, 3), dtype=np.uint8)
    dataset.targets = random.integers(10, size=size * steps).tolist()
    transform = transforms.Compose(
        [
            transforms.RandomCrop(32, padding=4),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26)),
        ]
    )
    datasets.VisionDataset.__init__(dataset, transform=transform)
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128):
        layers += nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))
    return _compare(model, dataset, size, steps, setting)
