"""Runs a torchvision transform, natively where the result is the same and unchanged elsewhere."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from PIL import Image

from shmloader.vision import _steps
from shmloader.vision._decode import Decode
from shmloader.vision._pending import Pending
from shmloader.vision._reader import Reader
from shmloader.vision._values import Values
from shmloader.vision._view import ArraySource, View

if TYPE_CHECKING:
    from shmloader.vision._torchvision.describe import Description
    from shmloader.vision._torchvision.forms import Form


class _Program:
    """The steps of a transform as they were at one moment.

    While steps are native the image is a `View` and a `Form`, which stands for the object that
    torchvision would be holding. That object is only made when an unknown step needs it.
    """

    def __init__(self, descriptions: list[Description]) -> None:
        from shmloader.vision._torchvision import describe as _transforms
        from shmloader.vision._torchvision import forms as _image_forms

        self.descriptions, self.default_dtype = descriptions, _transforms.default_dtype()
        self._forms = _image_forms.Forms()
        self._dice = _image_forms.TorchDice()
        self._geometry = [
            _steps.BY_NAME[each.kind](**each.options) if each.kind in _steps.BY_NAME else None
            for each in descriptions
        ]
        self._values: dict[Form, Values] = {}
        self.native, last = self._foresee()
        # Whether the samples can be written straight into a batch.
        self.batches = self.native[-1:] == [True] and last.numpy_has_dtype

    def _foresee(self) -> tuple[list[bool], Form]:
        """Which steps are native, if unknown steps return the kind of object that they get."""
        native, form, live = [], self._forms.pillow, True
        for position, description in enumerate(self.descriptions):
            after = form.after(position, description) if live else None
            native.append(after is not None)
            live = after is not None or (live and form.holds_bytes)
            form = after or form
        return native, form

    def __call__(self, image: Any, reader: Reader | None) -> Any:
        held, form = self._run(image, reader)
        return held if form is None else self._realise(held, form)

    def plan(self, image: Any, reader: Reader) -> Pending | NDArray[Any]:
        held, form = self._run(image, reader)
        return self._forms.to_numpy(held) if form is None else self._pending(held, form)

    def _run(self, image: Any, reader: Reader | None) -> tuple[Any, Form | None]:
        """Return a view and its form, or a real object and None. No reader: `image` is decoded."""
        form: Form | None = None
        if reader is not None:
            if isinstance(image, Image.Image) or self.native[:1] != [True]:
                image = reader(image)
            else:
                image, form = reader.view(image), self._forms.pillow
        for position, description in enumerate(self.descriptions):
            before = form or self._forms.of(image)
            after = before and before.after(position, description)
            if before is None or after is None:
                image = description.step(image if form is None else self._realise(image, form))
            else:
                if form is None:
                    image = View(ArraySource(before.pixels(image)))
                if step := self._geometry[position]:
                    step(image, self._dice, before.is_tensor)
            form = after
        return image, form

    def _pending(self, view: View, form: Form) -> Pending:
        if form not in self._values:
            self._values[form] = Values.of(form.table(), form.mean, form.std)
        return Pending(view, form.is_tensor, self._values[form])

    def _realise(self, view: View, form: Form) -> Any:
        return form.wrap(self._pending(view, form).array())


class Fused:
    """What `fuse` returns."""

    def __init__(self, transform: Callable[[Any], Any] | None, reader: Reader) -> None:
        self._transform, self._reader = transform, reader
        self._compiled: _Program | None = None

    def __call__(self, image: Any) -> Any:
        if isinstance(self._transform, Decode):
            return self._transform._plan(image, self._reader).array()
        if program := self._program():
            return program(image, self._reader)
        decoded = self._reader(image)
        return decoded if self._transform is None else self._transform(decoded)

    def _apply(self, sample: Any) -> Any:
        """Transform an object exactly as given: what a custom loader returned."""
        if program := self._program():
            return program(sample, None)
        return sample if self._transform is None else self._transform(sample)

    def _planner(self) -> Callable[[Any], Pending | NDArray[Any]] | None:
        """A function that stops short of writing the pixels, if the results are plain arrays."""
        transform, reader = self._transform, self._reader
        if isinstance(transform, Decode):
            return lambda image: transform._plan(image, reader)
        program = self._program()
        if program is None or not program.batches:
            return None
        return lambda image: program.plan(image, reader)

    def _program(self) -> _Program | None:
        """Compile again if the transform was edited, as progressive resizing does."""
        package = type(self._transform).__module__.partition(".")[0]
        if package not in ("torch", "torchvision"):
            return None
        from shmloader.vision._torchvision.describe import default_dtype, describe

        descriptions, old = describe(self._transform), self._compiled
        if old is None or old.descriptions != descriptions or old.default_dtype != default_dtype():
            self._compiled = _Program(descriptions)
        return self._compiled

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None}

    def __repr__(self) -> str:
        lines = []
        if program := self._program():
            names = (type(description.step).__name__ for description in program.descriptions)
            marked = zip(program.native, names, strict=True)
            for native, group in itertools.groupby(marked, key=lambda pair: pair[0]):
                label = "native" if native else "unchanged"
                lines.append(f"{label}: {', '.join(name for _, name in group)}")
        elif isinstance(self._transform, Decode):
            lines.append(f"native: {self._transform!r}")
        elif self._transform is not None:
            name = getattr(self._transform, "__name__", type(self._transform).__name__)
            lines.append(f"unchanged: {name}")
        lines += [f"{option}=True" for option, on in vars(self._reader).items() if on]
        return "fuse(" + "".join(f"\n    {line}" for line in lines) + ("\n)" if lines else ")")


def fuse(
    transform: Callable[[Any], Any] | None,
    *,
    exif_orientation: bool = False,
    scaled_decode: bool = False,
) -> Fused:
    """Return a function that decodes an image and applies a torchvision transform to it, fast.

    It takes a path, encoded bytes, a binary file, a PIL image or a uint8 HWC array. For a path it
    returns what `transform(Image.open(path).convert("RGB"))` would, random draws included.
    Print it to see which steps run natively.

    Args:
        transform: a `Compose` of torchvision v1 or v2, one of its steps, or any other callable.
        exif_orientation: turn photographs upright first.
        scaled_decode: decode large JPEGs at 1/2, 1/4 or 1/8 of their size; faster, not exact.
    """
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be callable, not {type(transform).__name__}")
    reader = Reader(bool(exif_orientation), bool(scaled_decode))
    if isinstance(transform, Fused):
        return Fused(transform._transform, transform._reader.merged(reader))
    return Fused(transform, reader)
