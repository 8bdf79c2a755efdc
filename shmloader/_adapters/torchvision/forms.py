"""Follows what torchvision would be holding between steps.

Conversions and normalisations are not reimplemented. The user's own step is run once on an image
that has every byte value in every channel, and the result is the table for all other images.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from shmloader._accel.costs import save
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision.describe import Description, children, describe, is_v1
from shmloader._adapters.torchvision.erasing import Write
from shmloader._image import _native
from shmloader._image.pending import Pending
from shmloader._image.values import Values
from shmloader._image.view import View

_NUMPY_DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64),
)
_MOST_SUCCESSORS = 64  # a program may change a step's settings for every sample
_TENSOR_MICROSECONDS, _TENSOR_PIXEL_MICROSECONDS = 50, 0.004  # saved, against torchvision
_PENDING_PIXEL_MICROSECONDS = 0.02


class Form:
    """A Pillow image or a tensor of some type, dtype and layout, after some steps on its values.

    `ramp` is what the 16 x 16 image of all byte values has become.
    """

    def __init__(
        self, ramp: Any, mean: Sequence[float] = (0,), std: Sequence[float] = (1,)
    ) -> None:
        self.ramp = ramp
        self._after: dict[object, Form | None] = {}
        self.mean, self.std = mean, std  # of the latest Normalize
        self.is_tensor = isinstance(ramp, torch.Tensor)
        self.is_plain_tensor = type(ramp) is torch.Tensor
        self.channels: int = len(ramp) if self.is_tensor else len(ramp.mode)
        self.channels_last: bool = self.is_tensor and ramp.stride(0) == 1
        self.numpy_has_dtype = self.is_tensor and ramp.dtype in _NUMPY_DTYPES
        self.holds_bytes = not self.is_tensor or (
            ramp.dtype == torch.uint8 and ramp.flatten().tolist() == [*range(256)] * self.channels
        )

    def after(self, description: Description) -> Form | None:
        """The form after a step, or None if the step must run unchanged."""
        key = description.key
        try:
            return self._after[key]
        except KeyError:
            if len(self._after) > _MOST_SUCCESSORS:
                self._after.clear()
        if description.kind == "values":
            form = self._convert(description)
        else:
            form = self if self._can_take(description) else None
        self._after[key] = form
        return form

    def is_unwrapped_by(self, step: Any) -> bool:
        """v1's steps turn a `tv_tensors.Image` into a plain tensor, but only when they act."""
        return self.is_tensor and not self.is_plain_tensor and is_v1(step)

    def _can_take(self, description: Description) -> bool:
        kind, options = description.kind, description.options
        if self.is_unwrapped_by(description.step):
            return False
        if kind in ("Resize", "RandomResizedCrop"):
            # Resizing floats does not round or clamp, so it cannot be done on the bytes.
            return self.holds_bytes and (not self.is_tensor or description.resizes_bytes)
        if kind == "Pad" or (
            kind == "RandomCrop" and (any(options["padding"]) or options["pad_if_needed"])
        ):
            return not self.is_tensor and len(options["fill"]) <= self.channels
        if kind == "Erase":
            return self.is_tensor and len(options["value"] or (0,)) in (1, self.channels)
        if kind == "GaussianBlur":
            return self.holds_bytes
        if kind in ("ColorJitter", "RandomGrayscale", "RandomSolarize"):
            return not self.is_tensor
        return kind in ("CenterCrop", "RandomCrop", "Flip")

    def _convert(self, description: Description) -> Form | None:
        try:
            with stock_libraries():
                ramp = description.step(self.ramp.clone() if self.is_tensor else self.ramp)
        except (TypeError, ValueError, RuntimeError):
            return None  # it raises again, for the user to see, on the real image
        options = description.options
        return _form_of_ramp(ramp, options.get("mean", self.mean), options.get("std", self.std))

    def resized(self, height: int, width: int, has_gaps: bool) -> Form:
        """The form of channels-last bytes after v2's resize. Sides above 2 make no difference."""
        keeps = _resize_keeps_channels_last(self.channels, height, width, has_gaps)
        return start(self.channels, "tensor" if self.is_plain_tensor else "tv", keeps)

    @functools.cached_property
    def values(self) -> Values:
        """A dtype that numpy lacks, such as bfloat16, comes as integers of its size."""
        ramp = self.ramp.as_subclass(torch.Tensor).reshape(-1, 256).expand(3, 256).contiguous()
        if self.numpy_has_dtype:
            return Values.of(ramp.numpy(), self.mean, self.std)
        return Values.of(ramp.view(torch.int8).numpy().view(f"i{ramp.itemsize}"))

    def tensor(self, view: View, writes: Sequence[Write] = ()) -> torch.Tensor:
        """The real tensor for a view."""
        save(_TENSOR_MICROSECONDS + view.height * view.width * _TENSOR_PIXEL_MICROSECONDS)
        tensor = torch.empty(view.shape(not self.channels_last), dtype=self.ramp.dtype)
        view.render(
            as_array(tensor), _native.HWC if self.channels_last else _native.CHW, self.values
        )
        tensor = tensor.permute(2, 0, 1) if self.channels_last else tensor
        for index, value in writes:
            tensor[index] = value
        return tensor if self.is_plain_tensor else tensor.as_subclass(tv_tensors.Image)


class PendingTensor(Pending):
    """A CHW tensor of a dtype that numpy has."""

    def __init__(self, view: View, form: Form, writes: Sequence[Write]) -> None:
        super().__init__(view, True, form.values)
        self.channels_last, self._form, self._writes = form.channels_last, form, writes
        # It may be written after the fetch, when savings no longer count.
        save(view.height * view.width * _PENDING_PIXEL_MICROSECONDS + _TENSOR_MICROSECONDS)

    def write(self, out: NDArray[Any]) -> None:
        super().write(out)
        for index, value in self._writes:
            torch.from_numpy(out)[index] = value

    def real(self) -> torch.Tensor:
        return self._form.tensor(self._view, self._writes)


@functools.cache
def _resize_keeps_channels_last(channels: int, height: int, width: int, has_gaps: bool) -> bool:
    from torchvision.transforms import v2

    whole = torch.zeros(height, width + has_gaps, channels, dtype=torch.uint8).permute(2, 0, 1)
    return bool(v2.functional.resize(whole[..., :width], [3, 3]).stride(0) == 1)


def _form_of_ramp(ramp: Any, mean: Sequence[float], std: Sequence[float]) -> Form | None:
    """None if the native pass cannot make such an object."""
    if isinstance(ramp, Image.Image):
        return start(len(ramp.mode))
    ordinary = type(ramp) in (torch.Tensor, tv_tensors.Image) and ramp.is_cpu
    if not ordinary or ramp.itemsize > 8 or ramp.requires_grad or ramp.is_complex():
        return None
    return Form(ramp, mean, std)


@functools.cache
def start(
    channels: int, kind: Literal["pillow", "tensor", "tv"] = "pillow", channels_last: bool = False
) -> Form:
    """The form of a Pillow image, a uint8 tensor or a `tv_tensors.Image`, of 1 or 3 channels."""
    ramp = np.repeat(np.arange(256, dtype=np.uint8), channels).reshape(16, 16, channels)
    if kind == "pillow":
        return Form(Image.fromarray(ramp.squeeze()))
    tensor = torch.from_numpy(ramp).permute(2, 0, 1)
    tensor = tensor if channels_last else tensor.clone(memory_format=torch.contiguous_format)
    return Form(tv_tensors.Image(tensor) if kind == "tv" else tensor)


def form_of_tensor(tensor: Any) -> Form | None:
    """The form of a real object, if it is a dense image of bytes."""
    if type(tensor) not in (torch.Tensor, tv_tensors.Image) or tensor.dtype != torch.uint8:
        return None
    if tensor.ndim != 3 or tensor.shape[0] not in (1, 3) or not tensor.is_cpu or 0 in tensor.shape:
        return None
    channels_last = tensor.stride(0) == 1
    if not (tensor.permute(1, 2, 0) if channels_last else tensor).is_contiguous():
        return None
    return start(len(tensor), "tensor" if type(tensor) is torch.Tensor else "tv", channels_last)


def foresee(transform: Any) -> list[tuple[bool, Any]]:
    """Each step, and whether it is native if unknown ones return the kind of object they get."""
    marked, form, live = [], start(3), True
    for description in describe(transform):
        inner = describe(*children(description.step)) if description.kind == "RandomApply" else []
        parts = inner or [description]
        after = form if live else None
        for part in parts:
            after = after.after(part) if after and part.kind != "GaussianBlur" else None
        marked.append((after is not None, description.step))
        live = description.kind != "Erase" and (after is not None or (live and form.holds_bytes))
        form = after or form
    return marked
