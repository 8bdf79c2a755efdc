"""Transforms a whole batch of images that are held in one array, in one native call."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import Guard, Guards
from shmloader._accel.ops import PATCHED, self_check
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.torch_tensors import as_memory
from shmloader._adapters.torchvision.batches.reasons import (
    NO_TENSOR,
    OTHER_STEP,
    RAISES,
    STEP_ORDER,
    STRIDED,
)
from shmloader._adapters.torchvision.batches.windows import (
    NotedDraws,
    TabledDraws,
    Windows,
    draw_rows,
)
from shmloader._adapters.torchvision.describe import (
    Description,
    describe,
    is_sequence,
    unusual_torch,
)
from shmloader._adapters.torchvision.draws import DRAWS, private_generator
from shmloader._adapters.torchvision.erasing import RandomErasing, index_of
from shmloader._adapters.torchvision.image_types import ImageType, circumstances, start
from shmloader._adapters.torchvision.settings import Conversion
from shmloader._fetch.readers import Declined, Indices, Rows
from shmloader._image import _native
from shmloader._image.steps import CenterCrop, Flip, Pad, RandomCrop, Resize
from shmloader._image.view import PAD_MODES, NativeStep
from shmloader._transport.deferred import Deferred

_GEOMETRY = Pad, RandomCrop, CenterCrop, Flip, Resize
_CHECKED_IMAGES = 5  # odd, so that both ways of drawing are used
_MOST_PROGRAMS = 64
_FROM_ARRAY = Guard("PIL.Image:fromarray")
_programs: dict[object, Program | Reason] = {}


def read_rows(
    transform: Any, images: NDArray[np.uint8], indices: Indices, labels: Deferred
) -> Rows:
    """`transform(Image.fromarray(images[i]))` for each index, each with its label."""
    if transform is None:
        raise Declined(NO_TENSOR)
    if (reason := unusual_torch()) is not None:
        raise Declined(reason)
    program = program_for([transform], [each for _, each in describe(transform)], images)
    if isinstance(program, Reason):
        raise Declined(program)
    if not program.type.stacks_as_array():
        raise Declined(NO_TENSOR)
    batch = _Batch(program, images, indices)
    column = Deferred(batch.shape, program.type.values.dtype, batch.fill, program.split)
    draw = batch.draw if program.draws.bounds or program.erasing else None
    return Rows((column, labels), draw, no_samples=None if program.is_dense else STRIDED)


def program_for(steps: list[Any], descriptions: list[Any], images: Any) -> Program | Reason:
    """For steps that are described so."""
    if None in descriptions:
        return OTHER_STEP
    if not _guard_of(*descriptions).holds():
        return PATCHED
    key = circumstances(), images.shape[1:], *descriptions
    if (program := _programs.get(key)) is None:
        if len(_programs) > _MOST_PROGRAMS:
            _programs.clear()
        program = _programs[key] = _compile(steps, descriptions, images.shape[1:])
    return program


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _guard_of(*descriptions: Description) -> Guard:
    return Guards([_FROM_ARRAY, *[each.of.guard for each in descriptions]])


class Program:
    """A transform, for images of one shape: a window on each, a table of values, then erasing."""

    def __init__(self, descriptions: list[Description], shape: tuple[int, ...]) -> None:
        self.steps: list[Any] = []
        self.erasing: RandomErasing | None = None
        self.is_dense = True  # torch's crop is a view, which a row of a batch is not
        held, noted = start(shape[2] if len(shape) == 3 else 1), NotedDraws()
        channels, windows = held.channels, Windows(*shape[:2])
        for description in descriptions:
            action = description.action
            if self.erasing:
                raise Declined(STEP_ORDER)
            if type(action) in _GEOMETRY and not held.is_unwrapped_by(description):
                padded_before, size = windows.is_padded, windows.size
                windows.run([action], noted)
                if windows.is_padded and not padded_before and not _can_pad(held, windows):
                    raise Declined(STEP_ORDER)
                self.steps.append(action)
                self.is_dense &= not held.is_tensor or (
                    windows.size == size and not windows.is_padded
                )
            elif type(action) in (Conversion, RandomErasing) and (after := held.after(description)):
                self.is_dense |= type(action) is Conversion and after.is_copy
                held, self.erasing = after, action if type(action) is RandomErasing else None
            else:
                raise Declined(OTHER_STEP)
        if not held.stacks_as_array():
            raise Declined(NO_TENSOR)
        if held.channels != channels:
            raise Declined(OTHER_STEP)
        self.type, self.draws, self._size = held, noted, shape[:2]
        self.shape = (channels, *windows.size)
        self.padding = PAD_MODES[windows.mode], (windows.fill * 3)[:3]
        self.split: Any = None  # set by `agrees`
        self._steps_of = functools.lru_cache(maxsize=4096)(self._native_steps)

    def windows(self, table: NDArray[np.int64]) -> NDArray[np.int32] | None:
        """For a table with a row of draws for each image."""
        if not self.steps:
            return None
        return Windows(*self._size).run(self.steps, TabledDraws(table)).table(len(table))

    def makes_single_tensors(self) -> bool:
        return self.is_dense and not self.erasing and self.split is _splitter(True, False)

    def single_tensor(self, images: NDArray[np.uint8], index: int) -> torch.Tensor:
        steps = self._steps_of(self.draws.draw_row())
        tensor = torch.empty(*self.shape, dtype=self.type.ramp.dtype)
        _, table, formula = self.type.values
        _native.apply(images[index], steps, as_memory(tensor), _native.CHW, table, formula)
        return tensor

    def _native_steps(self, draws: tuple[int, ...]) -> tuple[NativeStep, ...]:
        if (windows := self.windows(np.array([draws]))) is None:
            return ()
        top, left, horizontal, vertical = windows[0].tolist()
        flips = [("flip", True)] * horizontal + [("flip", False)] * vertical
        return ("window", top, left, *self.shape[1:], *self.padding), *flips

    def agrees(self, images: NDArray[np.uint8], expected: list[Any], state: torch.Tensor) -> bool:
        """Whether it gives these samples, and leaves the generator of seed 0 in that state."""
        batch = _Batch(self, images, np.arange(len(images)))
        with private_generator(0) as generator:
            batch.draw(len(images))
        found = Deferred(batch.shape, self.type.values.dtype, batch.fill).array()
        self.split = _splitter(
            self.type.is_plain_tensor, expected[0].stride(0) < expected[0].stride(1)
        )
        stacked = torch.stack(expected)
        same = found.shape == stacked.shape and found.tobytes() == stacked.numpy().tobytes()
        return same and torch.equal(generator.get_state(), state)


@functools.cache  # joined datasets are taken for alike only if this is the same object
def _splitter(is_plain: bool, channels_last: bool) -> Any:
    """What makes a `collate_fn`'s samples. Their layout decides what `rand_like` gives them."""

    def split(batch: NDArray[Any]) -> list[torch.Tensor]:
        rows = torch.from_numpy(batch)
        rows = rows.contiguous(memory_format=torch.channels_last) if channels_last else rows
        samples = [row.clone() for row in rows.unbind()]
        return samples if is_plain else [each.as_subclass(tv_tensors.Image) for each in samples]

    return split


def _can_pad(held: ImageType, windows: Windows) -> bool:
    """Whether padding the image as it is by now gives the same as padding its bytes."""
    if held.holds_bytes or windows.mode != "constant":
        return True
    return not any(windows.fill) and not held.ramp[:, 0, 0].any()


class _Batch:
    """One run of a program. `draw` must cover all rows, in order, before `fill`."""

    def __init__(self, program: Program, images: NDArray[np.uint8], indices: Indices) -> None:
        self._program, self._images, self._indices = program, images, indices
        self.shape = (len(indices), *program.shape)
        self._table = np.empty((len(indices), len(program.draws.bounds)), np.int64)
        self._erased: dict[int, Any] = {}  # a box and its noise, by row
        self._drawn = 0

    def draw(self, count: int) -> None:
        first, bounds, erasing = self._drawn, self._program.draws.bounds, self._program.erasing
        self._drawn += count
        # Erasing takes a varying number of draws between one row's and the next's.
        together = 0 if erasing else count - count % 2
        if together and bounds:
            draw_rows(np.array(bounds), self._table[first : first + together])
        for row in range(first + together, first + count):
            self._table[row] = DRAWS.below_each(bounds)
            if erasing and (erased := erasing.draw(self.shape[1:], DRAWS)):
                self._erased[row] = erased

    def fill(self, out: NDArray[Any]) -> None:
        program, windows = self._program, self._program.windows(self._table)
        _, table, formula = program.type.values
        source, value = (
            (self._images, self._indices, windows),
            program.erasing and program.erasing.value,
        )
        erased: tuple[Any, ...] = ()
        if value and self._erased:
            boxes = np.zeros((len(out), 4), np.int32)
            boxes[list(self._erased)] = [box for box, _ in self._erased.values()]
            erased = boxes, torch.tensor(value).to(program.type.ramp.dtype).numpy()
        _native.render_batch(*source, *program.padding, out, table, formula, *erased)
        for row, (box, noise) in () if value else self._erased.items():
            torch.from_numpy(out[row])[index_of(box)] = noise


def by_library(steps: list[Any], pixels: NDArray[np.uint8]) -> Any:
    return functools.reduce(lambda image, step: step(image), steps, Image.fromarray(pixels))


def _compile(steps: list[Any], descriptions: list[Any], shape: tuple[int, ...]) -> Program | Reason:
    """The program, once it has given the transform's own results on a few images; or why not."""
    images = np.random.default_rng(0).integers(0, 256, (_CHECKED_IMAGES, *shape), np.uint8)
    try:
        program = Program([each for each in descriptions if not is_sequence(each)], shape)
        with stock_libraries(), private_generator(0) as generator:
            expected = [by_library(steps, image) for image in images]
    except Declined as refusal:
        return refusal.reason
    except (TypeError, ValueError, RuntimeError):
        return RAISES  # it does so again on the first sample, for the user to see
    agrees = functools.partial(program.agrees, images, expected, generator.get_state())
    return self_check("whole batches", agrees) or program
