"""Runs the steps of a transform on one image: known ones natively, and the rest as they are."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch
from PIL import Image
from torch.overrides import has_torch_function_unary

from shmloader._accel.costs import save
from shmloader._accel.fast_paths import declined
from shmloader._accel.ops import INEXACT, Op
from shmloader._accel.thread import current
from shmloader._adapters.pillow.lazy import any_view, lazy, lazy_view
from shmloader._adapters.torchvision import examples
from shmloader._adapters.torchvision.colours import can_blur
from shmloader._adapters.torchvision.describe import Description, children, describe_step, known
from shmloader._adapters.torchvision.draws import torch_dice
from shmloader._adapters.torchvision.erasing import Write
from shmloader._adapters.torchvision.forms import Form, PendingTensor, form_of_tensor, start
from shmloader._image.sources import ArraySource
from shmloader._image.steps import Resize
from shmloader._image.view import View

# The steps that save more than it costs to begin from real pixels.
_WORTH_A_COPY = frozenset({"values", "Resize", "ColorJitter", "GaussianBlur"})
_SMALL_PIXELS = 128 * 128  # any step is worth a copy of so few
_STEP_MICROSECONDS = 15  # saved in torchvision's own Python
_MODULES = vars(torch.nn.modules.module)


def is_intercepted() -> bool:
    """Whether something watches every module or every call of torch, such as a default device."""
    if torch.compiler.is_compiling():
        return True
    hooked = _MODULES["_global_forward_hooks"] or _MODULES["_global_forward_pre_hooks"]
    return bool(hooked) or has_torch_function_unary(None)


class Pipeline:
    """One sample on its way through a transform. Only for a thread whose scope is on.

    While steps are native, the image is a `View` and a `Form`, which stands for the object that
    torchvision would be holding. That object is made when an unknown step needs it, and at the end.
    """

    __slots__ = (
        "_checked",
        "_dice",
        "_form",
        "_has_gaps",
        "_real",
        "_real_form",
        "_view",
        "_writes",
    )

    _view: View | None
    _form: Form | None
    _real_form: Form | None  # the form that `_real` has
    _writes: list[Write] | None  # of erasing

    def __init__(self, sample: Any, *, checked: bool = True) -> None:
        """`sample` may be a `View`, for a Pillow image. The checks themselves run unchecked."""
        self._checked, self._dice = checked, torch_dice()
        self._hold(sample)
        if type(sample) is View:
            self._view, self._form = sample, start(sample.channels)

    def _hold(self, real: Any) -> None:
        self._real = real
        self._view = self._form = self._real_form = self._writes = None
        self._has_gaps = False  # between the rows of the tensor that torchvision would be holding

    def run(self, steps: Iterable[Any]) -> Pipeline:
        for step in steps:
            description = describe_step(step)
            kind = description.kind
            if kind == "Sequence":
                self.run(children(step))
            elif kind == "RandomApply" and self._is_usable(step, False):
                if self._applies(**description.options):
                    self.run(children(step))
            elif kind == "unknown" or not self._run_natively(description):
                self._hold(step(self.real()))
        return self

    def real(self) -> Any:
        """The object that torchvision would be holding."""
        view, form = self._view, self._form
        if view is None or form is None:
            return self._real
        if form is self._real_form and not view.changed and not self._writes:
            return self._real
        if not form.is_tensor:
            return lazy(view)
        tensor = form.tensor(view, self._writes or ())
        return _with_gaps(tensor) if self._has_gaps and form.holds_bytes else tensor

    def pending(self) -> Any:
        """A `Pending` in its place, if that may be written later and collates alike."""
        view, form = self._view, self._form
        if view is None or form is None or view.source.borrowed or not form.numpy_has_dtype:
            return self.real()
        if not form.is_plain_tensor and type(form.ramp[0]) is not torch.Tensor:
            return self.real()  # tv_tensors.set_return_type() keeps the subclass through stacking
        return PendingTensor(view, form, self._writes or ())

    def _applies(self, probability: float, v1: bool) -> bool:
        return not self._dice.exceeds(probability) if v1 else self._dice.chance(probability)

    def _run_natively(self, description: Description) -> bool:
        """False, before anything is drawn, if the step must run as it is."""
        kind = description.kind
        if self._view is None:
            self._begin(kind)
        view, form = self._view, self._form
        if view is None or form is None or (self._writes and kind != "Erase"):
            return False
        after = form.after(description)
        if after is None or not _fits(description, view, form):
            return False
        if self._has_gaps and kind in ("Resize", "RandomResizedCrop"):
            return False
        if not self._is_usable(description.step, form.is_tensor):
            return False
        if kind == "values":
            view.set_channels(after.channels)
            self._form = after
        elif kind == "Erase":
            arguments = description.step, view.shape(True), form.ramp.dtype, self._dice
            self._writes = (self._writes or []) + description.options["draw"](*arguments)
        elif form.channels_last:
            self._move_channels_last(description, view, form)
        else:
            description.action(view, self._dice, form.is_tensor)
        return True

    def _move_channels_last(self, description: Description, view: View, form: Form) -> None:
        """torch's resize keeps this layout or drops it, by the strides that a crop has left.

        The layout decides a later `rand_like`, and the layout of a batch that no worker stacks.
        """
        action, width = description.action, view.width
        if description.kind == "RandomResizedCrop":
            view.crop(*action.draw(view.height, view.width, self._dice))
            action = Resize(action.size, None, action.filter)
        size, was_changed, view.changed = view.size, view.changed, False
        action(view, self._dice, True)
        flipped = description.kind == "Flip" and view.changed
        view.changed |= was_changed
        if isinstance(action, Resize) and view.size != size:
            self._form = form.resized(min(size[0], 2), min(size[1], 2), size[1] < width)
        else:
            self._has_gaps = (self._has_gaps and not flipped) or view.width < width

    def _begin(self, kind: str) -> None:
        real = self._real
        if isinstance(real, Image.Image):
            if getattr(real, "tile", None):
                return  # a bad file must fail after the step's draws, where the step loads it
            worth_it = kind in _WORTH_A_COPY or real.width * real.height <= _SMALL_PIXELS
            view = any_view(real) if worth_it else lazy_view(real)
            if isinstance(view, View):
                self._view = view
                self._form = self._real_form = start(view.channels)
        elif (kind in _WORTH_A_COPY or kind == "RandomResizedCrop") and (
            form := form_of_tensor(real)
        ):
            self._view = View(ArraySource(real.numpy().transpose(1, 2, 0), borrowed=True))
            self._form = self._real_form = form

    def _is_usable(self, step: Any, on_tensor: bool) -> bool:
        if not self._checked:
            return True
        step_type: type = type(step)
        op = _op_for(step_type, on_tensor)
        if not op.usable():
            return False
        op.count()
        save(_STEP_MICROSECONDS)
        return True


def _with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """The same channels-last tensor, with rows that do not touch, like a crop's."""
    channels, height, width = tensor.shape
    wider = torch.empty(height, width + 1, channels, dtype=tensor.dtype).permute(2, 0, 1)
    return wider[..., :width].copy_(tensor).as_subclass(type(tensor))


def _fits(description: Description, view: View, form: Form) -> bool:
    """What depends on the image at hand."""
    kind, options = description.kind, description.options
    if kind == "CenterCrop" and form.is_tensor:  # torch's padding may change the layout
        return bool(options["size"][0] <= view.height and options["size"][1] <= view.width)
    if kind == "Erase":  # it may be meant to change the user's own tensor
        return not (view.source.borrowed and form.holds_bytes)
    if kind == "GaussianBlur":
        if current.fetch is None or current.fetch.native != "close":
            if form.is_tensor:  # for a Pillow image, torchvision's replaced function counts it
                declined("GaussianBlur", INEXACT)
            return False
        return can_blur(view, options["size"])
    return True


@functools.cache
def _op_for(step_type: type, on_tensor: bool) -> Op:
    entry = known(step_type)
    assert entry is not None

    def natively(step: Any, image: Any) -> Any:
        return Pipeline(image, checked=False).run(step).real()

    return Op(entry.name, lambda: examples.agree(step_type, entry, on_tensor, natively))
