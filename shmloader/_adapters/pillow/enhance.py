"""`ImageEnhance`, whose classes make a "degenerate" image first and blend with it later.

Here the degenerate image is lazy, and is never made unless the user looks at it or edits the image
between the two calls.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from PIL import ImageEnhance

from shmloader._accel.compare import against, difference, is_handed_back
from shmloader._accel.fast_paths import Reason, ran
from shmloader._accel.hooks import Function
from shmloader._accel.ops import ARGUMENTS
from shmloader._accel.thread import current
from shmloader._adapters.pillow.arguments import are_numbers
from shmloader._adapters.pillow.examples import GREY, sample_image
from shmloader._adapters.pillow.lazy import any_view, lazy, lazy_view, noted_view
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
    if kind in ("contrast", "saturation") and not GREY.usable():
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
    if not are_numbers((factor,), 1) or not -1000 < factor < 1000:
        return ARGUMENTS
    if not _is_unedited(self.image, prepared):
        return NotImplemented
    view = prepared.view.fork()
    view.add(ENHANCERS[type(self)], float(factor))
    view.info = self.degenerate.info.copy
    if not current.checking:
        ran(f"ImageEnhance.{type(self).__name__}")
    return lazy(view)


def _is_unedited(image: Any, prepared: _Prepared) -> bool:
    if prepared.noted is not None:
        return noted_view(image) is prepared.noted
    now = any_view(image)
    return isinstance(now, View) and now.source == prepared.view.source


def unprepared(enhancer: Any) -> Iterator[tuple[Any, ...]]:
    """Examples for `prepare`."""
    return ((enhancer.__new__(enhancer), sample_image(channels)) for channels in (3, 1))


def compare_prepared(stock: Function, fast: Function, self: Any, image: Any) -> tuple[Any, Any]:
    """On real data there is nothing to compare until `enhance`."""
    result = fast(self, image)
    if is_handed_back(result) or not current.checking:
        return result, None
    theirs = type(self)(_lazy_copy(image))
    # These put many results beside a whole number, where a fused multiply-add rounds otherwise.
    details = [
        against(partial(theirs.enhance, factor), enhance(self, factor))
        for factor in (0.4, 0.7, 1.2, 1.6)
    ]
    return result, next(filter(None, details), None) or difference(vars(theirs), vars(self))


def compare_enhanced(stock: Function, fast: Function, self: Any, factor: Any) -> tuple[Any, Any]:
    """Our degenerate image is no evidence, so Pillow makes its own."""
    ours = fast(self, factor)
    if is_handed_back(ours):
        return ours, None
    return ours, against(lambda: stock(type(self)(_lazy_copy(self.image)), factor), ours)


def _lazy_copy(image: Any) -> Any:
    """A copy that Pillow can read without making the image itself real."""
    view = lazy_view(image)
    return image if view is None else lazy(view)


def prepared_examples() -> Iterator[tuple[Any, ...]]:
    """Examples for `enhance`. Each enhancer's arithmetic is checked with its `prepare`."""
    for self, image in unprepared(ImageEnhance.Brightness):
        prepare(self, image)
        yield self, 0.5
