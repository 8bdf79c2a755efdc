"""`ImageEnhance`, whose classes make a "degenerate" image first and blend with it later.

Here the degenerate image is lazy, and is never made unless the user looks at it or edits the image
between the two calls.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageEnhance

from shmloader._accel.fast_paths import Reason
from shmloader._accel.registry import ARGUMENTS, Function
from shmloader._adapters.pillow.checks import same_image, sample_images
from shmloader._adapters.pillow.lazy import any_view, lazy, noted_view
from shmloader._image import colours as _colours
from shmloader._image.view import View

ENHANCERS: dict[Any, str] = {
    ImageEnhance.Brightness: "brightness",
    ImageEnhance.Contrast: "contrast",
    ImageEnhance.Color: "saturation",
    ImageEnhance.Sharpness: "sharpness",
}


class _Prepared(NamedTuple):
    """What an enhancer's two images were when it was made."""

    view: View  # of the image, ours to fork
    noted: View | None  # the image's own, if it was lazy
    degenerate: View


_prepared: weakref.WeakKeyDictionary[Any, _Prepared] = weakref.WeakKeyDictionary()


def prepare(self: Any, image: Any) -> Any:
    kind = ENHANCERS.get(type(self))
    if kind is None or (kind == "saturation" and getattr(image, "mode", None) != "RGB"):
        return NotImplemented
    if isinstance(view := any_view(image), Reason):
        return view
    degenerate = view.copy()
    _colours.enhance(degenerate, kind, 0.0)
    self.image = image
    if kind == "saturation":
        self.intermediate_mode = "L"
    self.degenerate = lazy(degenerate)
    _prepared[self] = _Prepared(view, noted_view(image), degenerate)
    return None


def enhance(self: Any, factor: Any) -> Any:
    prepared = _prepared.get(self) if type(self) in ENHANCERS else None
    if prepared is None or noted_view(self.degenerate) is not prepared.degenerate:
        return NotImplemented
    if not isinstance(factor, int | float | np.floating) or not -1000 < factor < 1000:
        return ARGUMENTS
    if not _is_unedited(self.image, prepared):
        return NotImplemented
    view = prepared.view.fork()
    view.add(ENHANCERS[type(self)], float(factor))
    view.info = self.degenerate.info.copy
    return lazy(view)


def _is_unedited(image: Any, prepared: _Prepared) -> bool:
    if prepared.noted is not None:
        return noted_view(image) is prepared.noted
    now = any_view(image)
    return isinstance(now, View) and now.source == prepared.view.source


def enhances_alike(enhancer: Any, stock: Function, fast: Function) -> bool:
    for real, noted in sample_images():
        theirs, ours = enhancer(real), enhancer.__new__(enhancer)
        if prepare(ours, noted) is not None:
            continue
        for factor in (0.37, 1.62):
            if not same_image(theirs.enhance(factor), enhance(ours, factor)):
                return False
        if vars(theirs) != vars(ours):
            return False
    return True
