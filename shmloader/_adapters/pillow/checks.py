"""Compares a replacement with the library's own function on small images."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from PIL import Image

from shmloader._accel.fast_paths import Reason
from shmloader._accel.registry import Check, Function
from shmloader._adapters.pillow.lazy import lazy
from shmloader._image.sources import ArraySource, sample_pixels
from shmloader._image.view import View


def sample_images() -> Iterator[tuple[Image.Image, Image.Image]]:
    """A colour and a grey image, each as a real one and as a lazy one."""
    for channels in (3, 1):
        pixels = sample_pixels(channels)
        pair = Image.fromarray(pixels.squeeze()), lazy(View(ArraySource(pixels)))
        for image in pair:
            image.info["comment"] = b"some operations keep this"
        yield pair


def same_image(theirs: Any, ours: Any, tolerance: int = 0) -> bool:
    if type(theirs) is not type(ours) or not isinstance(theirs, Image.Image):
        return bool(theirs == ours)
    if (theirs.mode, theirs.size, theirs.info) != (ours.mode, ours.size, ours.info):
        return False
    if not tolerance:
        return bool(theirs.tobytes() == ours.tobytes())
    pairs = zip(theirs.tobytes(), ours.tobytes(), strict=True)
    return all(abs(one - other) <= tolerance for one, other in pairs)


def on_images(*calls: tuple[Any, ...], same: Function = same_image) -> Check:
    """A check of `function(image, *call)` for each call that the replacement takes."""

    def check(stock: Function, fast: Function) -> bool:
        verdicts = []
        for call in calls:
            for real, noted in sample_images():
                ours = fast(noted, *call)
                if ours is not NotImplemented and not isinstance(ours, Reason):
                    verdicts.append(same(stock(real, *call), ours))
        return bool(verdicts) and all(verdicts)

    return check
