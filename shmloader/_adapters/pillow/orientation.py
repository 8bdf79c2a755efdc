"""Turning an image by right angles, and making a photograph upright by its EXIF orientation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from PIL import ExifTags, Image, ImageOps

from shmloader._accel.compare import against, is_handed_back
from shmloader._accel.hooks import Function
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.pillow.examples import sample_image
from shmloader._adapters.pillow.lazy import lazy, lazy_view, make_lazy

# For each of Image.Transpose: swap rows and columns, flip horizontally, flip vertically.
TURNS = {
    0: (False, True, False),
    1: (False, False, True),
    2: (True, False, True),
    3: (False, True, True),
    4: (True, True, False),
    5: (True, False, False),
    6: (True, True, True),
}
# Which of them makes a photograph upright, for each EXIF orientation.
UPRIGHT = {tag: TURNS[turn] for tag, turn in {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}.items()}


def examples() -> Iterator[tuple[Image.Image]]:
    for orientation in UPRIGHT:
        image, exif = sample_image(), Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image.info["exif"] = exif.tobytes()
        yield (image,)


def compare(
    stock: Function, fast: Function, image: Any, *, in_place: Any = True
) -> tuple[Any, Any]:
    view = lazy_view(image) if in_place else None
    if view is None:
        return NotImplemented, None
    before = lazy(view)
    before.getexif().update(image.getexif())  # the user may have edited it
    if is_handed_back(result := fast(image, in_place=True)):
        return result, None
    after = lazy_view(image)
    return result, against(
        lambda: stock(before, in_place=True) or before.copy(), after and lazy(after)
    )


def exif_transpose(image: Any, *, in_place: Any = False) -> Any:
    """Unless it is in place, Pillow's own code calls only functions that keep an image lazy."""
    if not in_place or (view := lazy_view(image)) is None:
        return NotImplemented
    turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation))
    if turn is None:
        return NotImplemented
    view.orient(*turn)
    image._size = view.width, view.height
    make_lazy(image, view)
    remove_orientation(image.info, image.getexif())
    return None


def remove_orientation(info: dict[Any, Any], exif: Image.Exif) -> None:
    """Have Pillow edit both as it does when it turns their image."""
    with stock_libraries():
        dot = Image.new("L", (1, 1))
        dot.info, dot._exif = info, exif
        ImageOps.exif_transpose(dot, in_place=True)
