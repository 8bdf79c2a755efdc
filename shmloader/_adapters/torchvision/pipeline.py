"""Runs the steps of a transform on one image: known ones natively, and the rest as they are."""

from __future__ import annotations

import copy
import functools
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from shmloader._accel import costs
from shmloader._accel.compare import GROWS, against, difference, report
from shmloader._accel.fast_paths import declined
from shmloader._accel.guards import find
from shmloader._accel.ops import INEXACT, PATCHED, Op
from shmloader._accel.thread import current
from shmloader._adapters.pillow.arguments import LARGEST
from shmloader._adapters.pillow.lazy import any_view, lazy, lazy_view
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision import examples
from shmloader._adapters.torchvision.colours import ColorJitter, GaussianBlur, can_blur
from shmloader._adapters.torchvision.describe import (
    Description,
    StepClass,
    children,
    describe_step,
    recognise,
)
from shmloader._adapters.torchvision.draws import DRAWS, private_generator
from shmloader._adapters.torchvision.erasing import RandomErasing, TimmErasing, Write, index_of
from shmloader._adapters.torchvision.image_types import (
    ImageType,
    PendingTensor,
    start,
    type_of_tensor,
)
from shmloader._adapters.torchvision.policies import Policy
from shmloader._adapters.torchvision.settings import Container, Conversion
from shmloader._image.sources import ArraySource
from shmloader._image.steps import CenterCrop, Flip, Pad, RandomResizedCrop, Resize
from shmloader._image.view import View

OTHER_DRAWS = "it draws other random numbers"
_SMALL_PIXELS = 128 * 128  # any step is worth a copy of so few
_ERASINGS = RandomErasing, TimmErasing
_NEVER_DRAW = Conversion, Resize, CenterCrop, Pad


class Pipeline:
    """One sample on its way through a transform. Only for a thread whose ops are on.

    While steps are native, the image is a `View` and an `ImageType`, which stand for the object
    that torchvision would be holding. That object is made when an unknown step needs it, and at
    the end. `sample` may be a `View` too, for a Pillow image.
    """

    __slots__ = ("_cropped_from", "_real", "_type", "_view", "_writes")

    _view: View | None
    _type: ImageType
    _writes: Sequence[Write]  # of erasing
    _cropped_from: tuple[int, int] | None  # torch's crop is a view, with the strides of this size

    def __init__(self, sample: Any) -> None:
        self._hold(sample)
        if type(sample) is View:
            self._view, self._type, sample.changed = sample, start(sample.channels), True

    def _hold(self, real: Any) -> None:
        self._real, self._view, self._writes, self._cropped_from = real, None, (), None

    def run(self, steps: Iterable[Any], described: Iterable[Description | None] = ()) -> Pipeline:
        """`described` are the first steps' descriptions, if the caller has just read them."""
        ready = iter(described)
        for step in steps:
            description = next(ready, None) or describe_step(step)
            if description is None:
                self._hold(step(self.real()))
            elif type(action := description.action) is Container:
                if not op_for(description.of, False).usable():
                    self._hold(step(self.real()))
                    continue
                if current.verifying:
                    report(description.of.name, _applies_otherwise(step, action))
                if action.applies(DRAWS):
                    self.run(children(step))
            elif (after := self._prepare(description)) is None:
                self._hold(step(self.real()))
            elif current.verifying and self._view and self._view.source.shrinks == (1,):
                detail = self._act_and_compare(step, action, after, torch.default_generator)
                report(description.of.name, detail)
            else:
                self._act(action, after)
        return self

    def real(self) -> Any:
        """The object that torchvision would be holding."""
        view = self._view
        if view is None or not view.changed:
            return self._real
        if not self._type.is_tensor:
            return lazy(view.copy())
        tensor = self._type.tensor(view, self._writes)
        if self._cropped_from is None:
            return tensor
        corner = self._type.empty(*self._cropped_from)[:, : view.height, : view.width]
        return self._type.wrap(corner.copy_(tensor.as_subclass(torch.Tensor)))

    def pending(self) -> Any:
        """A `Pending` in its place, if that may be written later and collates alike."""
        view = self._view
        if view is None or view.source.borrowed or not self._type.stacks_as_array():
            return self.real()
        pending = PendingTensor(view, self._type, self._writes)
        if current.verifying:
            pending.write(written := np.empty(pending.shape, pending.dtype))
            expected = as_array(self.real().as_subclass(torch.Tensor))
            report("whole batches", difference(expected, written, ignore=("strides", GROWS)))
        return pending

    def _prepare(self, description: Description) -> ImageType | None:
        """The type after the step. None, before anything is drawn, if it must run as it is."""
        action = description.action
        if self._view is None:
            self._begin(action)
        if (view := self._view) is None:
            return None
        op, after = op_for(description.of, self._type.is_tensor), self._type.after(description)
        if after is None and not description.of.guard.holds():
            declined(op.name, PATCHED)
        if after is None or not self._fits(action, view, after) or not op.usable():
            return None
        op.count()
        costs.save(costs.TRANSFORM_STEP)
        return after

    def _begin(self, action: Any) -> None:
        """Take up a real image, if the step saves more than that costs."""
        real, kind = self._real, type(action)
        if isinstance(real, Image.Image):
            if getattr(real, "tile", None):
                return  # a bad file must fail after the step's draws, where the step loads it
            reads_all = kind in (ColorJitter, GaussianBlur) or (
                action.result(real.height, real.width) != (real.height, real.width)
                if kind is Resize
                else kind is Conversion and action.makes_tensor
            )
            worth_it = reads_all or real.width * real.height <= _SMALL_PIXELS
            if isinstance(view := any_view(real) if worth_it else lazy_view(real), View):
                self._view, self._type = view, start(view.channels)
        elif kind in (Conversion, Resize, RandomResizedCrop, GaussianBlur) and (
            held := type_of_tensor(real)
        ):
            pixels = as_array(real.as_subclass(torch.Tensor)).transpose(1, 2, 0)
            self._view, self._type = View(ArraySource(pixels, borrowed=True)), held

    def _fits(self, action: Any, view: View, after: ImageType) -> bool:
        """What depends on the image at hand."""
        kind, is_tensor = type(action), self._type.is_tensor
        if kind is Conversion:
            # Where it would not copy the user's tensor, later steps may be meant to change that.
            return not self._writes and (after.is_copy or view.changed)
        if is_tensor and not view.changed and kind not in (Resize, RandomResizedCrop, GaussianBlur):
            return False  # it would give a view of the user's own tensor, or change that
        if kind in _ERASINGS:
            return self._cropped_from is None
        if self._writes:
            return False
        if kind is CenterCrop and is_tensor:  # torch's padding may change the layout
            return bool(action.size[0] <= view.height and action.size[1] <= view.width)
        if kind is GaussianBlur:
            if not current.checking and (current.fetch is None or current.fetch.native != "close"):
                if is_tensor:  # for a Pillow image, torchvision's replaced function counts it
                    declined("GaussianBlur", INEXACT)
                return False
            return can_blur(view, action.size)
        return not isinstance(action, Policy) or (action.is_current() and max(view.size) < LARGEST)

    def _act(self, action: Any, after: ImageType) -> None:
        view, kind = self._view, type(action)
        assert view is not None
        if kind is Conversion:
            view.set_channels(after.channels)
            self._type = after
            if after.is_copy:
                view.changed, self._cropped_from = True, None
        elif kind in _ERASINGS:
            self._writes = [
                *self._writes,
                *action.writes(view.shape(True), after.ramp.dtype, DRAWS),
            ]
        elif after.is_tensor:
            self._act_on_tensor(action, view)
        else:
            action(view, DRAWS, False)

    def _act_on_tensor(self, action: Any, view: View) -> None:
        """Follows the strides, which decide a later `view` or `rand_like`."""
        whole = self._cropped_from or view.size
        if type(action) is RandomResizedCrop:
            box = action.draw(*view.size, DRAWS)
            if box[2:] == action.size and not view.changed:
                return self._hold(self._real[index_of(box)].as_subclass(type(self._real)))
            view.crop(*box)
            action = Resize(action.size, None, action.filter)
        size, was_changed, view.changed = view.size, view.changed, False
        action(view, DRAWS, True)
        is_copy = view.changed and type(action) in (Resize, Flip, GaussianBlur)
        view.changed |= was_changed
        self._cropped_from = None if is_copy or view.size == whole else whole
        if is_copy and type(action) is Resize:
            self._type = self._type.resized(*size, has_gaps=size[1] < whole[1])
        elif type(action) is GaussianBlur:
            self._type = self._type.planar()
        return None

    def _act_and_compare(
        self, step: Any, action: Any, after: ImageType, generator: torch.Generator
    ) -> str | None:
        """Also run the step itself, from the same state of the generators."""
        given, before = self._real, self.real()
        state = _generator_state(action, generator)
        self._act(action, after)
        our_state = _generator_state(action, generator)
        _set_generator_state(state, generator)
        tolerance = int(type(action) is GaussianBlur)
        detail = against(lambda: step(before), self.real(), [given], tolerance)
        same_draws = difference(_generator_state(action, generator), our_state) is None
        return detail or (None if same_draws else OTHER_DRAWS)


def _applies_otherwise(
    step: Any, action: Container, generator: torch.Generator = torch.default_generator
) -> str | None:
    """How a container's choice differs. The steps in it do not run, and nothing stays drawn."""
    if action.probability is None:
        return None
    state, twin = generator.get_state(), copy.copy(step)
    vars(twin)["transforms"] = [lambda _: True]
    ours, our_state = action.applies(DRAWS), generator.get_state()
    generator.set_state(state)
    theirs, their_state = twin(False), generator.get_state()
    generator.set_state(state)
    return difference(theirs, ours) or (None if our_state.equal(their_state) else OTHER_DRAWS)


def _generator_state(action: Any, generator: torch.Generator) -> tuple[Any, Any]:
    """Only of those that the step draws from, since another thread may be using the rest."""
    of_torch = None if type(action) in _NEVER_DRAW else generator.get_state()
    return of_torch, random.getstate() if type(action) is TimmErasing else None


def _set_generator_state(state: tuple[Any, Any], generator: torch.Generator) -> None:
    if state[0] is not None:
        generator.set_state(state[0])
    if state[1] is not None:
        random.setstate(state[1])


@functools.cache
def op_for(of: StepClass, on_tensor: bool) -> Op:
    made_by = f"{__name__}:_op_of_class", f"{of.module}:{of.name}", on_tensor
    return Op(of.name, functools.partial(_agrees, of, on_tensor), of.guard, made_by)


def _op_of_class(path: str, on_tensor: bool) -> Op | None:
    of = (kind := find(path)) and recognise(kind)
    return op_for(of, on_tensor) if of else None


class _Unchecked(Pipeline):
    """For a self-check, which cannot ask whether it has passed."""

    __slots__ = ()

    def differs(self, step: Any, generator: torch.Generator) -> bool:
        description = describe_step(step)
        assert description is not None
        action = description.action
        if type(action) is Container:
            return _applies_otherwise(step, action, generator) is not None
        if self._view is None:
            self._begin(action)
        after = self._view and self._type.after(description)
        if not after or not self._view or not self._fits(action, self._view, after):
            return False
        _, of_python = _generator_state(action, generator)
        detail = self._act_and_compare(step, action, after, generator)
        _set_generator_state((None, of_python), generator)  # timm's step uses the global one
        return detail is not None


def _agrees(of: StepClass, on_tensor: bool) -> bool:
    for seed, (steps, image) in enumerate(examples.examples(of, on_tensor)):
        pipeline = _Unchecked(image)
        with private_generator(seed) as generator:
            if any(pipeline.differs(step, generator) for step in steps):
                return False
    return on_tensor or examples.arithmetic_agrees(of)
