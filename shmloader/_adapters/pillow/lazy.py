"""Pillow images whose pixels do not exist yet.

A lazy image is an ordinary `Image.Image` or opened file that lacks the attribute in which Pillow
keeps its pixels. The class gets a stand-in for that attribute, which makes the pixels when anything
reads it. So code that we know nothing of always finds real pixels, and `type(image)` is what it
would have been: torchvision looks its fill colours up by exact type. When the fetch ends, every
lazy image that is still alive is made real.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from shmloader._accel import libraries
from shmloader._accel.compare import properties
from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import is_own
from shmloader._accel.libraries import once_per_class
from shmloader._accel.thread import current
from shmloader._image.sources import CopySource
from shmloader._image.view import View

MODE = Reason("the image is neither RGB nor grey")
SUBCLASS = Reason("the image's class is not one of Pillow's, or is patched")

_PIXELS = "_im" if "_im" in vars(Image.Image()) else "im"  # renamed in Pillow 11
_NOTED = "_shmloader_noted"
_MODES = {1: "L", 3: "RGB"}
_BLANK = Image.Image()
# The methods that ops skip. Guards watch them in `Image.Image`, and not in each format's class.
_SKIPPED = frozenset({
    "_new", "convert", "copy", "crop", "filter", "histogram", "point", "resize", "rotate", "split",
    "tobytes", "transform", "transpose", "__array_interface__",
})  # fmt: skip


class _Noted:
    """What a lazy image holds in place of pixels: a `View`, until `core` turns it into Pillow's."""

    __slots__ = ("__weakref__", "_cores", "_image", "mode", "size", "view")

    def __init__(self, view: View) -> None:
        self.view: View | None = view
        self.mode, self.size = _MODES[view.channels], (view.width, view.height)
        self._cores: list[Any] = []  # two threads may both make one; all use the first

    def attach(self, image: Image.Image) -> None:
        self._image = weakref.ref(image)
        state = image.__dict__
        state.pop(_PIXELS, None)
        if (earlier := state.get(_NOTED)) is not None:
            earlier._image = lambda: None
        # On the instance, so that real images keep Pillow's own `load`, which runs for each pixel.
        state[_NOTED], state["load"] = self, self._load
        if current.fetch is not None:
            current.fetch.unfinished.append(weakref.ref(self))

    def core(self) -> Any:
        return libraries.compiler.exempt(self._core)()

    def _core(self) -> Any:
        if (view := self.view) is not None:
            self._cores.append(view.fork().image().im)
            self.view = None
        if (image := self._image()) is not None:
            image.__dict__.setdefault(_PIXELS, self._cores[0])
            self._detach(image)
        return self._cores[0]

    def finish(self) -> None:
        if (image := self._image()) is not None:
            if _PIXELS not in image.__dict__:  # else it was closed, or given other pixels
                self.core()
            self._detach(image)

    def _detach(self, image: Image.Image) -> None:
        image.__dict__.pop(_NOTED, None)
        image.__dict__.pop("load", None)

    def _load(self) -> Any:
        image = self._image()
        if image is None or noted_view(image) is not None:
            return _PixelAccess(self)
        self.finish()
        return image.load()


class _PixelAccess:
    """What `load()` returns. Most callers drop it, so only its first use makes the pixels."""

    __slots__ = ("_noted", "_real")

    def __init__(self, noted: _Noted) -> None:
        self._noted, self._real = noted, None

    def __getitem__(self, position: Any) -> Any:
        return (self._real or self._open())[position]

    def __setitem__(self, position: Any, colour: Any) -> None:
        (self._real or self._open())[position] = colour

    def _open(self) -> Any:
        self._real = self._noted.core().pixel_access(0)
        return self._real


class _MissingPixels:
    """Found on the class only by an image that lacks the attribute itself."""

    def __get__(self, image: Image.Image | None, owner: type | None = None) -> Any:
        state = {} if image is None else image.__dict__
        if (noted := state.get(_NOTED)) is not None:
            state.setdefault(_PIXELS, noted.core())
        if _PIXELS not in state:
            raise AttributeError(_PIXELS)
        return state[_PIXELS]


setattr(Image.Image, _PIXELS, _MissingPixels())


def lazy(view: View) -> Image.Image:
    """A new image for a view, which nobody may change from now on."""
    view.decode_unscaled()
    noted: Any = _Noted(view)
    image = _BLANK._new(noted)
    image.info = view.info()
    noted.attach(image)
    return image


def make_lazy(image: Image.Image, view: View) -> Any:
    """Let a view stand for the image's pixels from now on. Returns what `load()` does."""
    noted = _Noted(view)
    noted.attach(image)
    return _PixelAccess(noted)


def lazy_view(image: Any) -> View | None:
    """A fork of a lazy image's view, for a caller that Pillow would have loaded the image for."""
    if type(image) in (JpegImageFile, PngImageFile) and image.tile:
        image.load()
    view = noted_view(image) if is_pillows(type(image)) else None
    if view is None or "transparency" in image.info:
        return None
    view = view.fork()
    view.info = partial(copy_info, image.info)
    return view


def any_view(image: Any) -> View | Reason:
    """The same, or else a view of a copy: for operations that save more than the copy costs."""
    if (view := lazy_view(image)) is not None:
        return view
    if not is_pillows(type(image)):
        return SUBCLASS
    image.load()
    if (view := lazy_view(image)) is not None:  # a file of any format, if there is a cache
        return view
    if image.mode not in ("RGB", "L") or not all(image.size) or "transparency" in image.info:
        return MODE
    return View(CopySource(image), partial(copy_info, image.info))


def is_pillows(kind: type) -> bool:
    """Whether it is one of Pillow's own image classes, and inherits the methods that ops skip."""
    if kind is Image.Image:
        return True
    namespaces = _namespaces_below_image(kind)
    return bool(namespaces) and all(map(_SKIPPED.isdisjoint, namespaces))


@once_per_class
def _namespaces_below_image(kind: type) -> list[Any]:
    """Empty unless it is Pillow's own subclass of `Image.Image`."""
    if not (issubclass(kind, Image.Image) and is_own(kind, "PIL")):
        return []
    return [vars(base) for base in kind.__mro__[: kind.__mro__.index(Image.Image)]]


def noted_view(image: Image.Image) -> View | None:
    """The image's own view, for as long as it is lazy and unedited."""
    state = image.__dict__
    noted: _Noted | None = state.get(_NOTED)
    if noted is None or _PIXELS in state or image.mode != noted.mode or image.size != noted.size:
        return None
    return noted.view


def copy_info(info: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value.copy() if type(value) is list else value for key, value in info.items()}


@properties.register
def _(image: Image.Image) -> dict[str, Any]:
    view = noted_view(image)
    return {
        "mode": image.mode,
        "size": image.size,
        "values": np.asarray(image if view is None else view.copy().image()),
        "palette": image.getpalette(None) if image.mode in ("P", "PA") else None,
        "info": repr(image.info),  # a resolution may be NaN
        "attributes": vars(image).keys() - {_PIXELS, _NOTED, "load", "_PngImageFile__idat"},
    }
