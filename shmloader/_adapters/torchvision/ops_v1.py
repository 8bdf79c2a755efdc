"""The functions of torchvision's v1 transforms, as they run during a fetch.

Most of its steps end in Pillow and need nothing here. These are the ones that go through numpy or
torch, and `Compose`, which sees several steps at once. v2 and timm call them too.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import functional

from shmloader._accel.compare import by_result
from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import ARGUMENTS, INEXACT, PATCHED, Adapter
from shmloader._accel.thread import current
from shmloader._accel.watch import watch
from shmloader._adapters.pillow.arguments import are_numbers
from shmloader._adapters.pillow.examples import GREY, IMAGE_CLASS, on_images, sample_image
from shmloader._adapters.pillow.lazy import any_view, is_pillows, lazy, lazy_view
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision import colours
from shmloader._adapters.torchvision.describe import describe_step, unusual_torch
from shmloader._adapters.torchvision.image_types import start
from shmloader._adapters.torchvision.pipeline import Pipeline
from shmloader._adapters.torchvision.settings import V1
from shmloader._image import _native
from shmloader._image import colours as _colours

adapter = Adapter(IMAGE_CLASS, unless=unusual_torch)
replaces = adapter.replaces

_TO_TENSOR, _TO_BYTES = v1.ToTensor(), v1.PILToTensor()


def compare_compose(stock: Any, fast: Any, *arguments: Any) -> Any:
    """The user's own steps must run once, so on real data `Pipeline` compares step by step."""
    return by_result()(stock, fast, *arguments) if current.checking else (fast(*arguments), None)


@replaces(
    f"{V1}:Compose.__call__",
    "Compose",
    lambda: [(v1.Compose([v1.Compose([v1.PILToTensor()]), torch.neg]), sample_image())],
    compare=compare_compose,
    counted=False,
)
def compose(self: Any, img: Any) -> Any:
    watch.refresh_within_fetch()
    return Pipeline(img).run(self.transforms).real()


def _presets() -> list[tuple[Any, ...]]:
    preset = sys.modules[f"{V1}._presets"].ImageClassification
    return [(preset(crop_size=9, resize_size=14, mean=(0.4,), std=(0.3,)), sample_image())]


@replaces(f"{V1}._presets:ImageClassification.forward", "Weights.transforms()", _presets)
def classify(self: Any, img: Any) -> Any:
    if not is_pillows(type(img)):
        return NotImplemented
    if not all(are_numbers(each, 3) or are_numbers(each, 1) for each in (self.mean, self.std)):
        return ARGUMENTS
    img = functional.resize(img, self.resize_size, self.interpolation, antialias=self.antialias)
    img = functional.center_crop(img, self.crop_size)
    return Pipeline(img).run(_normalising(tuple(self.mean), tuple(self.std))).real()


@functools.lru_cache(maxsize=16)
def _normalising(mean: Any, std: Any) -> list[Any]:
    return [v1.PILToTensor(), v1.ConvertImageDtype(torch.float), v1.Normalize(mean, std)]


@replaces(f"{V1}.functional:to_tensor", "to_tensor", on_images(()))
def to_tensor(pic: Any) -> Any:
    return _convert(pic, _TO_TENSOR)


@replaces(f"{V1}.functional:pil_to_tensor", "pil_to_tensor", on_images(()))
def pil_to_tensor(pic: Any) -> Any:
    """v2's `to_image` and `tv_tensors.Mask` end here too."""
    return _convert(pic, _TO_BYTES)


def _convert(image: Any, step: Any) -> Any:
    if not isinstance(image, Image.Image):
        return NotImplemented
    if isinstance(view := any_view(image), Reason):
        return view
    description = describe_step(step)
    held = description and start(view.channels).after(description)
    return held.tensor(view) if held else PATCHED


@replaces(
    f"{V1}._functional_tensor:normalize",
    "normalize",
    lambda: [(_TO_TENSOR(sample_image()), (0.485, 0.456, 0.406), [0.229, 0.3, 7])],
)
def normalize(tensor: Any, mean: Any, std: Any, inplace: Any = False) -> Any:
    """For a tensor that the user's own code has had in hand since its conversion."""
    if type(tensor) is not torch.Tensor or tensor.dtype != torch.float32 or tensor.ndim != 3:
        return NotImplemented
    if inplace or tensor.requires_grad or not (tensor.is_cpu and tensor.is_contiguous()):
        return NotImplemented
    if not (are_numbers(mean, len(tensor)) and are_numbers(std, len(tensor)) and tensor.numel()):
        return ARGUMENTS
    if min(map(abs, std)) < 1e-30 or tensor.is_neg() or tensor.is_nested:
        return ARGUMENTS
    out = torch.empty_like(tensor)
    _native.normalize(as_array(tensor), as_array(out), *np.array([mean, std], np.float32))
    return out


@replaces(f"{V1}._functional_pil:adjust_hue", "adjust_hue", on_images((0.23,), (-0.41,)))
def adjust_hue(img: Any, hue_factor: Any) -> Any:
    if type(hue_factor) not in (int, float, np.float64) or not -0.5 <= hue_factor <= 0.5:
        return ARGUMENTS
    if getattr(img, "mode", None) == "L":
        return NotImplemented
    if isinstance(view := any_view(img), Reason):
        return view
    _colours.shift_hue(view, hue_factor)
    return lazy(view)


@replaces(f"{V1}._functional_pil:to_grayscale", "to_grayscale", on_images((1,), (3,)))
def to_grayscale(img: Any, num_output_channels: Any) -> Any:
    if num_output_channels not in (1, 3) or (view := lazy_view(img)) is None or not GREY.usable():
        return NotImplemented
    _colours.make_grey(view, num_output_channels)
    return lazy(view)


BLURS = on_images(([5, 9], [0.7, 1.9]), ([3, 3], None))


@replaces(f"{V1}.functional:gaussian_blur", "GaussianBlur", BLURS, compare=by_result(tolerance=1))
def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    if not isinstance(img, Image.Image):
        return NotImplemented
    if not current.checking and (current.fetch is None or current.fetch.native != "close"):
        return INEXACT
    return _blur(img, kernel_size, sigma)


def _blur(image: Any, size: Any, sigma: Any) -> Any:
    size = (size, size) if type(size) is int else size
    if not are_numbers(size, 2, (int,)) or not all(side > 0 and side % 2 for side in size):
        return ARGUMENTS
    sigma = [side * 0.15 + 0.35 for side in size] if sigma is None else sigma
    sigma = (sigma, sigma) if isinstance(sigma, int | float) else sigma
    if not are_numbers(sigma, 2) or min(sigma) < 1e-3:
        return ARGUMENTS
    if isinstance(view := any_view(image), Reason):
        return view
    if not colours.can_blur(view, size):
        return ARGUMENTS
    colours.blur(view, size, sigma)
    return lazy(view)
