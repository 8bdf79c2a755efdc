"""CIFAR's `__getitem__`, for a transform that cannot run on whole batches.

Its images are so small that making one for Pillow, and noting each step on it, is most of the time.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from torchvision import datasets, transforms

from shmloader._accel import costs
from shmloader._accel.compare import against, report
from shmloader._accel.ops import Adapter
from shmloader._accel.thread import current
from shmloader._adapters.torchvision.batches.small_images import Program, by_library, program_for
from shmloader._adapters.torchvision.describe import (
    Description,
    children,
    describe_step,
    is_sequence,
    unusual_torch,
)
from shmloader._adapters.torchvision.ops_v1 import compare_compose
from shmloader._adapters.torchvision.pipeline import OTHER_DRAWS, Pipeline
from shmloader._adapters.torchvision.settings import Container
from shmloader._image.sources import ArraySource, sample_pixels
from shmloader._image.view import View

adapter = Adapter(unless=unusual_torch)
_NAME = "CIFAR sample"


def _examples() -> list[tuple[Any, ...]]:
    dataset = object.__new__(datasets.CIFAR10)
    dataset.data, dataset.targets, dataset.target_transform = sample_pixels()[None], [3], str
    dataset.transform = transforms.Compose(
        [transforms.CenterCrop(9), transforms.ToTensor(), torch.neg]
    )
    return [(dataset, 0)]


@adapter.replaces(
    "torchvision.datasets:CIFAR10.__getitem__", _NAME, _examples, compare=compare_compose
)
def get_item(self: Any, index: Any) -> Any:
    state = vars(self)  # a subclass's property must run just as often as in torchvision
    images, transform = state.get("data"), state.get("transform")
    if type(images) is not np.ndarray or images.dtype != np.uint8 or images.shape[3:] != (3,):
        return NotImplemented
    if type(index) is not int or not 0 <= index < len(images) or not images.size:
        return NotImplemented
    outer = describe_step(transform)
    if outer is None or not is_sequence(outer) or not outer.of.guard.holds():
        return NotImplemented
    target, steps = self.targets[index], list(children(transform))
    known = list(itertools.takewhile(_is_one_step, map(describe_step, steps)))
    first, rest = steps[: len(known)], steps[len(known) :]
    program = program_for(first, known, images)
    if type(program) is Program and program.makes_single_tensors():
        image = Pipeline(_by_program(program, first, images, index)).run(rest)
    else:
        image = Pipeline(View(ArraySource(images[index].copy()))).run(steps, known)
    costs.save(costs.TENSOR)
    return image.real(), target if self.target_transform is None else self.target_transform(target)


def _is_one_step(description: Description | None) -> bool:
    return description is not None and type(description.action) is not Container


def _by_program(program: Program, steps: list[Any], images: Any, index: int) -> torch.Tensor:
    if not current.verifying:
        return program.single_tensor(images, index)
    before = torch.get_rng_state()
    tensor, after = program.single_tensor(images, index), torch.get_rng_state()
    torch.set_rng_state(before)
    detail = against(lambda: by_library(steps, images[index]), tensor)
    same_draws = torch.get_rng_state().equal(after)
    report(_NAME, detail or (None if same_draws else OTHER_DRAWS))
    return tensor
