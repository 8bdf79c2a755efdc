"""torchvision's random colour steps, acting on the `View` of a Pillow image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shmloader._adapters.torchvision.draws import TorchDraws
from shmloader._image import colours as _colours
from shmloader._image.view import View

_JITTERED = ("brightness", "contrast", "saturation", "hue")


@dataclass(frozen=True)
class ColorJitter:
    """Brightness, contrast, saturation and hue in a random order; a range may be None."""

    ranges: tuple[tuple[float, float] | None, ...]

    def __call__(self, view: View, draws: TorchDraws, like_torch: bool) -> None:
        order = draws.order(4)
        factors = [None if bounds is None else draws.uniform(*bounds) for bounds in self.ranges]
        for index in order:
            factor = factors[index]
            if factor is not None and index == 3:
                _colours.shift_hue(view, factor)
            elif factor is not None:
                _colours.enhance(view, _JITTERED[index], factor)


@dataclass(frozen=True)
class RandomGrayscale:
    """Keeps the number of channels."""

    probability: float

    def __call__(self, view: View, draws: TorchDraws, like_torch: bool) -> None:
        if draws.chance(self.probability):
            _colours.make_grey(view, view.channels)


@dataclass(frozen=True)
class RandomSolarize:
    """`table` is what each level becomes."""

    table: bytes
    probability: float
    v1: bool  # v1 compares its draw as a Python float

    def __call__(self, view: View, draws: TorchDraws, like_torch: bool) -> None:
        if draws.fraction() < self.probability if self.v1 else draws.chance(self.probability):
            view.add("table", self.table)


@dataclass(frozen=True)
class GaussianBlur:
    """Within one level of torchvision's, whose rounding depends on torch's convolution."""

    size: tuple[int, int]  # width, height
    sigma: tuple[float, float]  # the range

    def __call__(self, view: View, draws: TorchDraws, like_torch: bool) -> None:
        sigma = draws.uniform(*self.sigma)
        blur(view, self.size, (sigma, sigma))


def can_blur(view: View, size: Any) -> bool:
    """torch refuses to reflect by more than the image has."""
    return bool(size[0] // 2 < view.width and size[1] // 2 < view.height)


def blur(view: View, size: Any, sigma: Any) -> None:
    view.add("gaussian", *size, *sigma)
    view.info = dict
