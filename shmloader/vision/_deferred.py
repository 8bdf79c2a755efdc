"""Applies a transform to one image, and can stop short of writing the pixels."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from PIL import Image

from shmloader._accel.thread import current
from shmloader._adapters.pillow.files import jpeg_view
from shmloader._adapters.pillow.lazy import lazy
from shmloader._image.view import View

Transform = Callable[..., Any] | None


def apply(transform: Transform, image: Any, *, defer: bool = False) -> Any:
    """`transform(image)`. In a scope that is on, `image` may be a `View`, for a Pillow image."""
    is_view = type(image) is View
    may_join = current.on and transform is not None and "torchvision.transforms" in sys.modules
    if may_join and (is_view or isinstance(image, Image.Image)):
        from shmloader._adapters.torchvision.pipeline import Pipeline, is_intercepted

        if not is_intercepted():
            pipeline = Pipeline(image).run((transform,))
            return pipeline.pending() if defer else pipeline.real()
    image = lazy(image) if is_view else image
    return image if transform is None else transform(image)


def plan(transform: Transform, image: Any) -> Any:
    """Make the transform's random draws, and return a `Pending` or else its real result."""
    return apply(transform, image, defer=True)


def plan_file(transform: Transform, path: Any) -> Any:
    """`plan` for the file as torchvision's `pil_loader` opens it."""
    with open(path, "rb", buffering=0) as file:
        image: Any = jpeg_view(file.readall()) if current.on else None
    if image is None:
        with open(path, "rb") as file:
            image = Image.open(file).convert("RGB")
    return plan(transform, image)
