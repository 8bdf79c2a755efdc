"""Random erasing. The boxes are drawn in the step's turn, and written once the tensor exists."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from shmloader._adapters.torchvision.draws import TorchDraws
from shmloader._image.encoded import Box

Write = tuple[Any, torch.Tensor]  # tensor[index] = value
_ATTEMPTS = 10


@dataclass(frozen=True)
class RandomErasing:
    """torchvision's, of either version."""

    probability: float
    scale: tuple[float, ...]
    ratio: tuple[float, ...]
    value: tuple[float, ...] | None  # None for noise

    def draw(self, shape: Any, draws: TorchDraws) -> tuple[Box, torch.Tensor | None] | None:
        """The box and its noise, unless nothing is erased."""
        if not draws.chance(self.probability):
            return None
        channels, height, width = shape
        for _ in range(_ATTEMPTS):
            area = height * width * draws.uniform(*self.scale)
            aspect = draws.log_uniform(*self.ratio)
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if rows < height and columns < width:
                noise = None if self.value else torch.empty(channels, rows, columns).normal_()
                top, left = draws.below(height - rows + 1), draws.below(width - columns + 1)
                return (top, left, rows, columns), noise
        return None

    def writes(self, shape: Any, dtype: torch.dtype, draws: TorchDraws) -> list[Write]:
        if (drawn := self.draw(shape, draws)) is None:
            return []
        box, noise = drawn
        return [
            (index_of(box), torch.tensor(self.value)[:, None, None] if noise is None else noise)
        ]


def index_of(box: Box) -> tuple[Any, ...]:
    top, left, height, width = box
    return ..., slice(top, top + height), slice(left, left + width)


@dataclass(frozen=True)
class TimmErasing:
    """timm's own code runs, on a stand-in for the tensor."""

    step: Any
    value = None

    def writes(self, shape: Any, dtype: torch.dtype, draws: TorchDraws) -> list[Write]:
        self.step(recorder := _Recorder(shape, dtype))
        return recorder.writes


class _Recorder:
    """As much of a tensor as timm's step uses."""

    def __init__(self, shape: Any, dtype: torch.dtype) -> None:
        self.shape, self.dtype = torch.Size(shape), dtype
        self.writes: list[Write] = []

    def size(self) -> torch.Size:
        return self.shape

    def __setitem__(self, index: Any, value: torch.Tensor) -> None:
        self.writes.append((index, value))
