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
from torchvision.tv_tensors._torch_function_helpers import _must_return_subclass

from shmloader._accel import costs
from shmloader._accel.thread import stock_libraries
from shmloader._accel.watch import watch
from shmloader._adapters.torch_tensors import NUMPY_TYPES, as_array, as_memory
from shmloader._adapters.torchvision import colours, erasing, policies
from shmloader._adapters.torchvision.describe import Description
from shmloader._adapters.torchvision.settings import V1, Conversion
from shmloader._image import _native, steps
from shmloader._image.pending import Pending
from shmloader._image.values import Values
from shmloader._image.view import View

_MOST_SUCCESSORS = 64  # a program may change a step's settings for every sample


def circumstances() -> tuple[int, bool]:
    """What else decides a conversion's result: what it calls, and `tv_tensors.set_return_type`."""
    return watch.generation, _must_return_subclass()


class ImageType:
    """A Pillow image or a tensor of some class, dtype and layout, after some conversions.

    `ramp` is what the 16 x 16 image of all byte values has become. `mean` and `std` are those of
    the latest Normalize. `is_copy` says whether the latest conversion made new pixels.
    """

    def __init__(
        self,
        ramp: Any,
        mean: Sequence[float] = (0,),
        std: Sequence[float] = (1,),
        is_copy: bool = True,
    ) -> None:
        self.ramp, self.mean, self.std, self.is_copy = ramp, mean, std, is_copy
        self._after: dict[tuple[Description, object], ImageType | None] = {}
        self.is_tensor = isinstance(ramp, torch.Tensor)
        self.is_plain_tensor = type(ramp) is torch.Tensor
        self.channels: int = len(ramp) if self.is_tensor else len(ramp.mode)
        self.channels_last: bool = self.is_tensor and ramp.stride(0) == 1
        self.holds_bytes = not self.is_tensor or (
            ramp.dtype == torch.uint8 and ramp.flatten().tolist() == [*range(256)] * self.channels
        )

    def after(self, description: Description) -> ImageType | None:
        """None if the step must run as it is."""
        key = description, circumstances()
        if key not in self._after:
            if len(self._after) > _MOST_SUCCESSORS:
                self._after.clear()
            if type(description.action) is not Conversion:
                found = self if self._can_take(description) else None
            else:
                found = self._convert(description.action) if description.of.guard.holds() else None
            self._after[key] = found
            return found
        return self._after.get(key)

    def is_unwrapped_by(self, description: Description) -> bool:
        """v1's steps turn a `tv_tensors.Image` into a plain tensor, but only when they act."""
        return self.is_tensor and not self.is_plain_tensor and description.of.module == V1

    def _can_take(self, description: Description) -> bool:
        if self.is_unwrapped_by(description):
            return False
        match action := description.action:
            case steps.Resize() | steps.RandomResizedCrop() if self.is_tensor:
                # Resizing floats does not round or clamp, so it cannot be done on the bytes.
                is_common = action.filter in (_native.BILINEAR, _native.BICUBIC)
                return self.holds_bytes and description.resizes_bytes and is_common
            case steps.RandomCrop(pad_if_needed=False, padding=(0, 0, 0, 0)):
                return True
            case steps.Pad() | steps.RandomCrop() | policies.Policy():
                return not self.is_tensor and len(action.fill) <= self.channels
            case erasing.RandomErasing() | erasing.TimmErasing():
                return self.is_tensor and len(action.value or (0,)) in (1, self.channels)
            case colours.GaussianBlur():
                return self.holds_bytes
            case steps.CenterCrop() | steps.Flip():
                return True
        return not self.is_tensor

    def _convert(self, conversion: Conversion) -> ImageType | None:
        given = self.ramp.clone() if self.is_tensor else self.ramp
        try:
            with stock_libraries():
                ramp = conversion.step(given)
        except (TypeError, ValueError, RuntimeError):
            return None  # the step then runs on the real image, and raises there for the user
        if not isinstance(ramp, torch.Tensor):
            return start(len(ramp.mode)) if ramp is not given else ImageType(ramp, is_copy=False)
        is_copy = not self.is_tensor or ramp.data_ptr() != given.data_ptr()
        mean, std = conversion.mean or self.mean, conversion.std or self.std
        return ImageType(ramp, mean, std, is_copy) if can_render(ramp) else None

    def resized(self, height: int, width: int, has_gaps: bool) -> ImageType:
        """After v2's resize of bytes, which keeps channels last or not by the input's strides."""
        sides = min(height, 2), min(width, 2)  # larger ones make no difference
        keeps = self.channels_last and _resize_keeps_layout(self.channels, *sides, has_gaps)
        return self if keeps else self.planar()

    def planar(self) -> ImageType:
        """For a tensor that `holds_bytes`."""
        return start(self.channels, "tensor" if self.is_plain_tensor else "tv")

    def stacks_as_array(self) -> bool:
        """Whether a batch of these is a plain tensor, of a dtype that numpy has."""
        if not self.is_tensor or self.ramp.dtype not in NUMPY_TYPES:
            return False
        return self.is_plain_tensor or not _must_return_subclass()

    @functools.cached_property
    def values(self) -> Values:
        ramp = as_array(self.ramp.as_subclass(torch.Tensor)).reshape(-1, 256)
        return Values.of(np.broadcast_to(ramp, (3, 256)), self.mean, self.std)

    def empty(self, height: int, width: int) -> torch.Tensor:
        """A plain tensor of this dtype and layout."""
        channels = self.channels
        planar, packed = (height * width, width, 1), (1, width * channels, channels)
        strides = packed if self.channels_last else planar
        return torch.empty_strided((channels, height, width), strides, dtype=self.ramp.dtype)

    def wrap(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.is_plain_tensor else tensor.as_subclass(tv_tensors.Image)

    def tensor(self, view: View, writes: Sequence[erasing.Write] = ()) -> torch.Tensor:
        """The real tensor for a view."""
        costs.save(costs.TENSOR + view.height * view.width * costs.TENSOR_PIXEL)
        tensor = self.empty(view.height, view.width)
        view.render(
            as_memory(tensor), _native.HWC if self.channels_last else _native.CHW, self.values
        )
        for index, value in writes:
            tensor[index] = value
        return self.wrap(tensor)


class PendingTensor(Pending):
    """A CHW tensor of a type that `stacks_as_array`."""

    def __init__(self, view: View, held: ImageType, writes: Sequence[erasing.Write]) -> None:
        super().__init__(view, True, held.values)
        self._type, self._writes = held, writes
        # It may be written after the fetch, when savings no longer count.
        costs.save(costs.TENSOR + view.height * view.width * costs.SLOT_PIXEL)

    def write(self, out: NDArray[Any]) -> None:
        super().write(out)
        for index, value in self._writes:
            torch.from_numpy(out)[index] = value

    def real(self) -> torch.Tensor:
        return self._type.tensor(self._view, self._writes)


@functools.cache
def _resize_keeps_layout(channels: int, height: int, width: int, has_gaps: bool) -> bool:
    from torchvision.transforms import v2

    whole = torch.zeros(height, width + has_gaps, channels, dtype=torch.uint8).permute(2, 0, 1)
    with stock_libraries():
        return bool(v2.functional.resize(whole[..., :width], [3, 3]).stride(0) == 1)


def can_render(tensor: Any) -> bool:
    """Whether it is a dense image of real numbers, like those that the native pass makes."""
    if type(tensor) not in (torch.Tensor, tv_tensors.Image) or tensor.layout is not torch.strided:
        return False
    if tensor.ndim != 3 or len(tensor) not in (1, 3) or not tensor.numel() or not tensor.is_cpu:
        return False
    if tensor.is_complex() or tensor.requires_grad or tensor.is_neg():
        return False
    return bool((tensor.permute(1, 2, 0) if tensor.stride(0) == 1 else tensor).is_contiguous())


@functools.cache
def start(
    channels: int, kind: Literal["pillow", "tensor", "tv"] = "pillow", channels_last: bool = False
) -> ImageType:
    """That of a Pillow image, a uint8 tensor or a `tv_tensors.Image`, of 1 or 3 channels."""
    ramp = np.repeat(np.arange(256, dtype=np.uint8), channels).reshape(16, 16, channels)
    if kind == "pillow":
        with stock_libraries():
            return ImageType(Image.fromarray(ramp.squeeze()))
    tensor = torch.from_numpy(ramp).permute(2, 0, 1)
    tensor = tensor if channels_last else tensor.clone(memory_format=torch.contiguous_format)
    return ImageType(tv_tensors.Image(tensor) if kind == "tv" else tensor)


def type_of_tensor(tensor: Any) -> ImageType | None:
    """None unless it is a dense image of bytes."""
    if not isinstance(tensor, torch.Tensor) or tensor.dtype != torch.uint8:
        return None
    plain = tensor.as_subclass(torch.Tensor) if type(tensor) is tv_tensors.Image else tensor
    if not can_render(plain):
        return None
    return start(len(plain), "tensor" if plain is tensor else "tv", plain.stride(0) == 1)
