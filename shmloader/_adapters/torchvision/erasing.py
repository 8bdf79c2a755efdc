"""Random erasing, as writes to make once the tensor exists. The step's own code draws them."""

from __future__ import annotations

from typing import Any

import torch

from shmloader._adapters.torchvision.draws import TorchDice

Write = tuple[Any, torch.Tensor]  # tensor[index] = value


def draw_v1(step: Any, shape: Any, dtype: torch.dtype, dice: TorchDice) -> list[Write]:
    if not dice.chance(step.p):
        return []
    value = None if isinstance(step.value, str) else torch.tensor(step.value, dtype=torch.float64)
    blank = torch.empty(()).expand(shape)
    top, left, height, width, fill = step.get_params(
        blank, step.scale, step.ratio, None if value is None else value.view(-1).tolist()
    )
    return [] if fill is blank else [_box(top, left, height, width, fill)]


def draw_v2(step: Any, shape: Any, dtype: torch.dtype, dice: TorchDice) -> list[Write]:
    if not dice.chance(step.p):
        return []
    drawn = step.make_params([torch.empty(()).expand(shape)])
    return [] if drawn["v"] is None else [_box(*(drawn[name] for name in "ijhwv"))]


def _box(top: int, left: int, height: int, width: int, fill: torch.Tensor) -> Write:
    return (..., slice(top, top + height), slice(left, left + width)), fill


class _Recorder:
    """As much of a tensor as timm's step uses."""

    def __init__(self, shape: Any, dtype: torch.dtype) -> None:
        self.shape, self.dtype = torch.Size(shape), dtype
        self.writes: list[Write] = []

    def size(self) -> torch.Size:
        return self.shape

    def __setitem__(self, index: Any, value: torch.Tensor) -> None:
        self.writes.append((index, value))


def draw_timm(step: Any, shape: Any, dtype: torch.dtype, dice: TorchDice) -> list[Write]:
    step(recorder := _Recorder(shape, dtype))
    return recorder.writes
