"""Decoding and a transform as one function, which is fast outside a loader too."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

from PIL import Image

from shmloader._accel.fast_paths import resolve_native
from shmloader._accel.scope import Scope
from shmloader._accel.thread import current
from shmloader._adapters.pillow.lazy import lazy
from shmloader._image.view import View
from shmloader.vision._decode import Decode
from shmloader.vision._deferred import Transform, apply, torchvision_adapter
from shmloader.vision._reader import Reader, is_byte_image, is_encoded

_scope = functools.cache(Scope)  # to make one takes a tenth as long as an image


class Fused:
    """What `fuse` returns. It follows edits of the transform."""

    def __init__(self, transform: Transform, reader: Reader) -> None:
        self._transform, self._reader = transform, reader

    def __call__(self, image: Any, *others: Any) -> Any:
        if not others:
            return self._run(image, defer=False)
        if self._transform is None:
            raise TypeError("fuse(None) takes one image")
        with self._visit():
            loaded = self._load(image) if is_encoded(image) else self._upright(image)
            return self._transform(lazy(loaded) if type(loaded) is View else loaded, *others)

    def _run(self, image: Any, *, defer: bool) -> Any:
        """With `defer`, the result may be a `Pending`."""
        transform = self._transform
        if isinstance(transform, Decode):
            pending = transform._plan(image, self._reader)
            return pending if defer else pending.real()
        with self._visit():
            return apply(transform, self._input(image), defer=defer)

    def _apply(self, load: Callable[[Any], Any], source: Any, *, defer: bool = False) -> Any:
        """Transform exactly what a custom loader returns."""
        with self._visit():
            return apply(self._transform, load(source), defer=defer)

    def _visit(self) -> contextlib.AbstractContextManager[object]:
        """As the loader's `native` says, if one is fetching. Scaled decoding has no stock form."""
        if current.wake is not None:
            current.wake(None)
            return contextlib.nullcontext()
        native = resolve_native(True) if current.fetch is None else current.fetch.native
        return _scope(native or self._reader.scaled_decode).enter()

    def _load(self, image: Any) -> Any:
        if current.on and not isinstance(image, Image.Image):
            return self._reader.view(image)
        return self._reader(image)

    def _upright(self, image: Any) -> Any:
        return self._reader.upright(image) if isinstance(image, Image.Image) else image

    def _input(self, image: Any) -> Any:
        """What the transform gets."""
        transform = self._transform
        if not is_byte_image(image):
            return (
                self._load(image)
                if transform is None or is_encoded(image)
                else self._upright(image)
            )
        adapter = torchvision_adapter()
        if image.shape[2:] in ((2,), (4,)):
            needs_image = transform is None or (adapter and adapter.takes_only_images(transform))
            return Image.fromarray(image) if needs_image else image
        return image if adapter and adapter.takes_only_arrays(transform) else self._load(image)

    def __repr__(self) -> str:
        lines = []
        if isinstance(self._transform, Decode):
            lines.append(f"native: {self._transform!r}")
        elif name := getattr(self._transform, "__name__", None):
            lines.append(f"unchanged: {name}")
        elif self._transform is not None:
            for native, group in itertools.groupby(self._marked_steps(), key=lambda pair: pair[0]):
                names = (type(step).__name__ for _, step in group)
                lines.append(f"{'native' if native else 'unchanged'}: {', '.join(names)}")
        usual = Reader().options().items()
        lines += [
            f"{name}={on}" for name, on in self._reader.options().items() if (name, on) not in usual
        ]
        return "fuse(" + "".join(f"\n    {line}" for line in lines) + ("\n)" if lines else ")")

    def _marked_steps(self) -> list[tuple[bool, Any]]:
        adapter = torchvision_adapter()
        return list(adapter.foresee(self._transform)) if adapter else [(False, self._transform)]


def fuse(
    transform: Transform,
    *,
    exif_orientation: bool = False,
    scaled_decode: bool = False,
    scale_16_bit: bool = True,
) -> Fused:
    """Return a function that decodes an image and applies a torchvision transform to it, fast.

    For a path, encoded bytes or a binary file it returns what
    `transform(Image.open(path).convert("RGB"))` would, random draws included. A uint8 HWC array of
    one or three bands becomes an RGB image too; one with alpha keeps all its bands. Anything else,
    and any further arguments, go to the transform as they are.
    Print it to see which steps run natively.

    Args:
        transform: a `Compose` of torchvision v1 or v2, one of its steps, or any other callable.
        exif_orientation: turn photographs upright first.
        scaled_decode: decode large JPEGs at 1/2, 1/4 or 1/8 of their size; faster, not exact.
        scale_16_bit: scale 16-bit grey files to 8 bits. Pillow would clip them to white.
    """
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be callable, not {type(transform).__name__}")
    reader = Reader(bool(exif_orientation), bool(scaled_decode), bool(scale_16_bit))
    if isinstance(transform, Fused):
        return Fused(transform._transform, transform._reader.merged(reader))
    return Fused(transform, reader)
