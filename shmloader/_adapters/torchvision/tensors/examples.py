"""Tensors for the self-checks. They show whether torch fuses its multiply-adds, which depends on
the processor and on how it was built: random pixels alone would nearly always hide that.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from shmloader._accel.ops import Examples

# Neither side is a multiple of a vector's length, so torch's loops for the rest run too.
_HEIGHT, _WIDTH = 67, 71
_MEAN = 127  # dividing the sum by the area gives it, but multiplying by the inverse does not


def _colours_of_whole_luma() -> Any:
    """0.2989 r + 0.587 g + 0.114 b is a whole number for these, so its rounding shows."""
    red, blue = np.mgrid[0:256:10, 0:256].reshape(2, -1)
    green = -(2989 * red // 10 + 114 * blue) * pow(587, -1, 1000) % 1000
    return np.stack([red, green, blue], 1)[green < 256]


@functools.cache
def images() -> tuple[torch.Tensor, ...]:
    """Colour in planes and with channels last, and grey with all levels around a whole mean."""
    generator, area = np.random.default_rng(0), _HEIGHT * _WIDTH
    pixels = generator.integers(256, size=(area, 3))
    special = _colours_of_whole_luma()
    pixels[: len(special)] = special
    colour = torch.tensor(generator.permutation(pixels), dtype=torch.uint8)
    colour = colour.view(_HEIGHT, _WIDTH, 3).permute(2, 0, 1)
    half = np.arange(area // 2) % (_MEAN + 1)
    levels = generator.permutation(np.concatenate([_MEAN - half, _MEAN + half, [_MEAN]]))
    grey = torch.tensor(levels, dtype=torch.uint8).view(1, _HEIGHT, _WIDTH)
    return colour.contiguous(), colour, grey


def on_images(*calls: tuple[Any, ...]) -> Examples:
    def examples() -> Iterator[tuple[Any, ...]]:
        return ((image, *call) for call in calls for image in images())

    return examples
