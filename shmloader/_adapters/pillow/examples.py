"""The images and calls on which the self-checks compare ops with Pillow."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from shmloader._accel.guards import Guard
from shmloader._accel.ops import Examples, Op
from shmloader._adapters.pillow.lazy import lazy
from shmloader._image.sources import ArraySource, sample_pixels
from shmloader._image.view import View

IMAGE_CLASS = "PIL.Image:Image"
_pixels = functools.cache(sample_pixels)


def sample_image(channels: int = 3) -> Image.Image:
    """A new lazy image."""
    image = lazy(View(ArraySource(_pixels(channels))))
    image.info["comment"] = b"some operations keep this"
    return image


def on_images(*calls: tuple[Any, ...]) -> Examples:
    """`function(image, *call)` for each call, on a colour and on a grey image."""

    def examples() -> Iterator[tuple[Any, ...]]:
        return ((sample_image(channels), *call) for call in calls for channels in (3, 1))

    return examples


def _greys_alike() -> bool:
    """Pillow-SIMD's weights differ from Pillow's in about one colour of a thousand."""
    colours = np.random.default_rng(0).integers(0, 256, (128, 256, 3), np.uint8)
    view = View(ArraySource(colours))
    view.set_channels(1)
    return view.array().tobytes() == Image.fromarray(colours).convert("L").tobytes()


# Contrast needs it too, but takes only a mean from it, which its own examples could not tell apart.
GREY = Op("conversion to grey", _greys_alike, Guard(f"{IMAGE_CLASS}.convert"))
