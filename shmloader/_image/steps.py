"""torchvision's geometric transforms, acting on a `View`.

Each makes the same random draws in the same order as torchvision's step of that name.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

from shmloader._image.view import View


class Draws(Protocol):
    """A source of random numbers."""

    def uniform(self, low: float, high: float) -> float: ...
    def log_uniform(self, low: float, high: float) -> float: ...
    def below(self, bound: int) -> int: ...
    def chance(self, probability: float) -> bool: ...


class Step(Protocol):
    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        """`like_torch`: torchvision would be holding a tensor here, not a PIL image."""


@dataclass(frozen=True)
class Resize:
    size: tuple[int, ...]  # (height, width), (shorter side,), or () to go by max_size alone
    max_size: int | None
    filter: int

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        view.resize(*self.result(*view.size), self.filter, like_torch)

    def result(self, height: int, width: int) -> tuple[int, int]:
        if len(self.size) == 2:
            return self.size[0], self.size[1]
        short, long = sorted((height, width))
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size is not None and (long > self.max_size or not self.size):
            short, long = int(self.max_size * short / long), self.max_size
        return (long, short) if width <= height else (short, long)


@dataclass(frozen=True)
class Cover:
    """The smallest resize that keeps the shape and covers `size`; Resize(side) for a square."""

    size: tuple[int, int]
    filter: int

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        (height, width), (rows, columns) = view.size, self.size
        size = max(rows, columns * height // width), max(columns, rows * width // height)
        view.resize(*size, self.filter, like_torch)


@dataclass(frozen=True)
class CenterCrop:
    size: tuple[int, int]

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        height, width = self.size
        rows, columns = max(height - view.size[0], 0), max(width - view.size[1], 0)
        view.pad(columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2, "constant", (0,))
        top, left = round((view.size[0] - height) / 2), round((view.size[1] - width) / 2)
        view.crop(top, left, height, width)


@dataclass(frozen=True)
class Pad:
    padding: tuple[int, int, int, int]  # left, top, right, bottom
    mode: str
    fill: tuple[int, ...]

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        view.pad(*self.padding, self.mode, self.fill)
        view.changed, view.info = True, dict  # a new image, even with nothing to add


@dataclass(frozen=True)
class RandomCrop:
    size: tuple[int, int]
    padding: tuple[int, int, int, int]  # left, top, right, bottom
    pad_if_needed: bool
    mode: str
    fill: tuple[int, ...]
    v1: bool  # v1 pads in stages, and draws for both directions even if one has no room

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        self._pad(view)
        spare = view.size[0] - self.size[0], view.size[1] - self.size[1]
        if min(spare) < 0:
            padded = "padded " if any(self.padding) and not self.v1 else ""
            text = f"Required crop size {self.size} is larger than {padded}input image size"
            raise ValueError(f"{text} {view.size}{'' if self.v1 else '.'}")
        draw_both = self.v1 and any(spare)
        top, left = (draws.below(room + 1) if room or draw_both else 0 for room in spare)
        if self.v1 or any(spare):  # or else v2 returns the image itself
            view.crop(top, left, *self.size)

    def _pad(self, view: View) -> None:
        left, top, right, bottom = self.padding
        rows = columns = 0
        if self.pad_if_needed:
            rows = max(self.size[0] - view.size[0] - top - bottom, 0)
            columns = max(self.size[1] - view.size[1] - left - right, 0)
        if self.v1:
            stages = [self.padding, (columns, 0, columns, 0), (0, rows, 0, rows)]
        else:
            stages = [(left + columns, top + rows, right + columns, bottom + rows)]
        for stage in stages:
            view.pad(*stage, self.mode, self.fill)


@dataclass(frozen=True)
class RandomResizedCrop:
    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    filter: int

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        view.crop(*self.draw(*view.size, draws))
        view.resize(*self.size, self.filter, like_torch)

    def draw(self, height: int, width: int, draws: Draws) -> tuple[int, int, int, int]:
        for _ in range(10):
            area = height * width * draws.uniform(*self.scale)
            aspect = draws.log_uniform(*self.ratio)
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                return (
                    draws.below(height - rows + 1),
                    draws.below(width - columns + 1),
                    rows,
                    columns,
                )
        # Nothing fitted: take the largest central part of an allowed shape.
        rows, columns = height, width
        if width / height < min(self.ratio):
            rows = max(round(width / min(self.ratio)), 1)
        elif width / height > max(self.ratio):
            columns = max(round(height * max(self.ratio)), 1)
        return (height - rows) // 2, (width - columns) // 2, rows, columns


@dataclass(frozen=True)
class Flip:
    horizontal: bool
    probability: float

    def __call__(self, view: View, draws: Draws, like_torch: bool) -> None:
        if draws.chance(self.probability):
            view.flip(self.horizontal)
