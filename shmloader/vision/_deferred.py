"""Applies a transform to one image, and can stop short of writing the pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PIL import Image

from shmloader._accel import libraries
from shmloader._accel.thread import current
from shmloader._adapters.pillow.files import jpeg_view
from shmloader._adapters.pillow.lazy import lazy
from shmloader._image.view import View

Transform = Callable[..., Any] | None


def torchvision_adapter() -> Any:
    """The module `whole_transforms`, if the program uses torchvision and the adapter fits it."""
    if not libraries.is_imported("torchvision.transforms"):
        return None
    library = libraries.row("torchvision.transforms")
    return libraries.load(library, "shmloader._adapters.torchvision.whole_transforms")


def apply(transform: Transform, image: Any, *, defer: bool = False) -> Any:
    """`transform(image)`. While the ops are on, `image` may be a `View`, for a Pillow image.

    With `defer`, the random draws are made, but the result may be a `Pending`.
    """
    is_view = type(image) is View
    may_join = current.on and transform is not None and (is_view or isinstance(image, Image.Image))
    may_join = may_join and not libraries.compiler.is_running()
    if may_join and (adapter := torchvision_adapter()) and adapter.unusual_torch() is None:
        return adapter.apply(transform, image, defer)
    image = lazy(image) if is_view else image
    return image if transform is None else transform(image)


def plan_file(transform: Transform, path: Any) -> Any:
    """A deferred `apply` to the file, as torchvision's `pil_loader` opens it."""
    with open(path, "rb", buffering=0) as file:
        image: Any = jpeg_view(file.readall()) if current.on else None
    if image is None:
        with open(path, "rb") as file:
            image = Image.open(file).convert("RGB")
    return apply(transform, image, defer=True)
