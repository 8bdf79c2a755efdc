"""Transforms a whole batch of images that are held in one array, in one native call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import DIFFERS
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.torch_tensors import INTERCEPTED
from shmloader._adapters.torchvision.batches.erasing import Boxes, Erasing
from shmloader._adapters.torchvision.batches.reasons import (
    DEFAULT_DTYPE,
    NO_TENSOR,
    OTHER_STEP,
    RAISES,
    STEP_ORDER,
)
from shmloader._adapters.torchvision.batches.windows import (
    NotingDice,
    ThrownDice,
    Windows,
    throw_rows,
)
from shmloader._adapters.torchvision.describe import Description, describe
from shmloader._adapters.torchvision.draws import private_generator, torch_dice
from shmloader._adapters.torchvision.forms import Form, start
from shmloader._adapters.torchvision.pipeline import is_intercepted
from shmloader._fetch.readers import Declined, Indices
from shmloader._image import _native
from shmloader._transport.deferred import Deferred
from shmloader.torch._readers import separate_tensors

_GEOMETRY = frozenset({"Pad", "RandomCrop", "CenterCrop", "Flip", "Resize"})
_MODES = {
    "constant": _native.CONSTANT,
    "edge": _native.EDGE,
    "reflect": _native.REFLECT,
    "symmetric": _native.SYMMETRIC,
}
_CHECKED_IMAGES = 5  # odd, so that both ways of throwing dice are used
_MOST_PROGRAMS = 64
_programs: dict[object, _Program | Reason] = {}


def image_column(
    transform: Any, images: NDArray[np.uint8], indices: Indices
) -> tuple[Deferred, Callable[[int], None] | None]:
    """`transform(Image.fromarray(images[i]))` for each index, and what makes its random draws."""
    if transform is None:
        raise Declined(NO_TENSOR)
    if is_intercepted():
        raise Declined(INTERCEPTED)
    descriptions = describe(transform)
    erasing = None
    if descriptions and descriptions[-1].kind == "Erase":
        erasing = Erasing.of(descriptions[-1])
    key = images.shape[1:], erasing, *[description.key for description in descriptions]
    if (program := _programs.get(key)) is None:
        if len(_programs) > _MOST_PROGRAMS:
            _programs.clear()
        program = _programs[key] = _compile(transform, descriptions, erasing, images.shape[1:])
    if not isinstance(program, _Program):
        raise Declined(program)
    form = program.form
    if not form.is_plain_tensor and type(form.ramp[0]) is not torch.Tensor:
        raise Declined(NO_TENSOR)  # tv_tensors.set_return_type() keeps the subclass
    batch = _Batch(program, images, indices)
    split = separate_tensors if form.is_plain_tensor else _separate_images
    column = Deferred(batch.shape, form.values.dtype, batch.fill, split)
    return column, batch.draw if program.bounds or erasing else None


def _separate_images(batch: NDArray[Any]) -> list[Any]:
    return [row.as_subclass(tv_tensors.Image) for row in separate_tensors(batch)]


class _Program:
    """A transform, for images of one shape: a window on each, a table of values, then erasing."""

    def __init__(
        self, descriptions: list[Description], erasing: Erasing | None, shape: tuple[int, ...]
    ) -> None:
        if torch.get_default_dtype() is not torch.float32:
            raise Declined(DEFAULT_DTYPE)  # random numbers would be drawn otherwise
        self.erasing, self.steps = erasing, []
        form, dice = start(shape[2] if len(shape) == 3 else 1), NotingDice()
        channels, windows = form.channels, Windows(*shape[:2])
        for description in descriptions:
            if description.kind in _GEOMETRY and not form.is_unwrapped_by(description.step):
                padded_before = windows.is_padded
                windows.run([description.action], dice)
                if windows.is_padded and not padded_before and not _can_pad(form, windows):
                    raise Declined(STEP_ORDER)
                self.steps.append(description.action)
            elif description.kind == "Erase" and description is not descriptions[-1]:
                raise Declined(STEP_ORDER)
            elif description.kind in ("values", "Erase") and (after := form.after(description)):
                form = after
            else:
                raise Declined(OTHER_STEP)
        if not form.numpy_has_dtype:
            raise Declined(NO_TENSOR)
        if form.channels != channels:
            raise Declined(OTHER_STEP)
        self.form, self.bounds = form, dice.bounds
        self.shape = (channels, *windows.size)
        self.padding = _MODES[windows.mode], (windows.fill * 3)[:3]


def _can_pad(form: Form, windows: Windows) -> bool:
    """Whether padding the image as it is by now gives the same as padding its bytes."""
    if form.holds_bytes or windows.mode != "constant":
        return True
    return not any(windows.fill) and not form.ramp[:, 0, 0].any()


class _Batch:
    """One run of a program. `draw` must cover all rows, in order, before `fill`."""

    def __init__(self, program: _Program, images: NDArray[np.uint8], indices: Indices) -> None:
        self._program, self._images, self._indices = program, images, indices
        self.shape = (len(indices), *program.shape)
        self._throws = np.empty((len(indices), len(program.bounds)), np.int64)
        self._boxes = Boxes(program.erasing, self.shape) if program.erasing else None
        self._drawn = 0

    def draw(self, count: int) -> None:
        first, bounds, boxes = self._drawn, self._program.bounds, self._boxes
        self._drawn += count
        # Erasing takes a varying number of draws between one row's throws and the next's.
        together = 0 if boxes else count - count % 2
        if together:
            throw_rows(np.array(bounds), self._throws[first : first + together])
        if together < count:
            dice = torch_dice()
            for row in range(first + together, first + count):
                self._throws[row] = [dice.below(bound) for bound in bounds]
                if boxes:
                    boxes.draw(row, dice)

    def fill(self, out: NDArray[Any]) -> None:
        program, boxes, windows = self._program, self._boxes, None
        if program.steps:
            moved = Windows(*self._images.shape[1:3]).run(program.steps, ThrownDice(self._throws))
            windows = moved.table(len(out))
        _, table, formula = program.form.values
        erased = boxes.for_renderer(program.form.ramp.dtype) if boxes else ()
        source = self._images, self._indices, windows
        _native.render_batch(*source, *program.padding, out, table, formula, *erased)
        if boxes:
            boxes.write_noise(out)


def _compile(
    transform: Any, descriptions: list[Description], erasing: Erasing | None, shape: tuple[int, ...]
) -> _Program | Reason:
    """The program, once it has given the transform's own results on a few images; or why not."""
    images = np.random.default_rng(0).integers(0, 256, (_CHECKED_IMAGES, *shape), np.uint8)
    try:
        program = _Program(descriptions, erasing, shape)
        with stock_libraries(), private_generator(0) as theirs:
            expected = torch.stack([transform(Image.fromarray(image)) for image in images])
    except Declined as refusal:
        return refusal.reason
    except (TypeError, ValueError, RuntimeError):
        return RAISES  # it does so again on the first sample, for the user to see
    batch = _Batch(program, images, np.arange(len(images)))
    with private_generator(0) as ours:
        if program.bounds or erasing:
            batch.draw(len(images))
    found = Deferred(batch.shape, program.form.values.dtype, batch.fill).array()
    same = found.shape == expected.shape and found.tobytes() == expected.numpy().tobytes()
    if not same or not torch.equal(ours.get_state(), theirs.get_state()):
        return DIFFERS
    return program
