"""What `shmloader.vision` needs to know of a torchvision transform."""

from __future__ import annotations

from typing import Any

from torchvision.transforms import ToPILImage

from shmloader._adapters.torchvision.colours import GaussianBlur
from shmloader._adapters.torchvision.describe import children, describe, is_sequence, unusual_torch
from shmloader._adapters.torchvision.image_types import ImageType, start
from shmloader._adapters.torchvision.pipeline import Pipeline
from shmloader._adapters.torchvision.settings import Container, Conversion

__all__ = ["apply", "foresee", "takes_only_arrays", "takes_only_images", "unusual_torch"]


def apply(transform: Any, image: Any, defer: bool) -> Any:
    pipeline = Pipeline(image).run((transform,))
    return pipeline.pending() if defer else pipeline.real()


def takes_only_arrays(transform: Any) -> bool:
    return isinstance(_first_step(transform)[0], ToPILImage)


def takes_only_images(transform: Any) -> bool:
    description = _first_step(transform)[1]
    return description is not None and type(description.action) is not Conversion


def _first_step(transform: Any) -> tuple[Any, Any]:
    return next((pair for pair in describe(transform) if not is_sequence(pair[1])), (None, None))


def foresee(transform: Any) -> list[tuple[bool, Any]]:
    """Each step, and whether it is native if unknown ones return the kind of object they get."""
    marked, held, is_live = [], start(3), unusual_torch() is None
    for step, description in describe(transform):
        if is_sequence(description):
            continue
        is_container = description is not None and type(description.action) is Container
        after: ImageType | None = held if is_live else None
        for _, part in describe(*children(step)) if is_container else [(step, description)]:
            if part is None or not part.of.guard.holds() or type(part.action) is GaussianBlur:
                after = None
            elif after is not None and not is_sequence(part):
                after = after.after(part)
        marked.append((after is not None, step))
        erases = description is not None and hasattr(description.action, "writes")
        is_live = not erases and (after is not None or (is_live and held.holds_bytes))
        held = after or held
    return marked
