"""The colour kernels. Those that torch does in one cheap pass, such as `invert`, stay its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shmloader._accel.compare import against
from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import find
from shmloader._accel.ops import ARGUMENTS, Op
from shmloader._adapters.torchvision.tensors.examples import images, on_images
from shmloader._adapters.torchvision.tensors.precision import convolves_in_float32
from shmloader._adapters.torchvision.tensors.render import (
    FEW_PIXELS,
    FUNCTIONAL,
    PRECISION,
    SHAPE,
    adapter,
    refusal,
    render,
)

_COLOR = f"{FUNCTIONAL}._color:"
_GREY = _COLOR + "rgb_to_grayscale_image", (1,)
_FACTORS = (0.1,), (1.2,), (0.4,)  # many of their results lie next to a whole number
_LEVELS = bytes(range(256))

AMBIGUOUS = Reason("torch's own result for a level depends on where the pixel lies")


def _replaces(function: str, name: str, *calls: tuple[Any, ...]) -> Callable[[Any], Any]:
    return adapter.replaces(_COLOR + function, f"tensor {name}", on_images(*calls))


def _is_factor(factor: Any) -> bool:
    """An int would make torch multiply in uint8."""
    return type(factor) is float and 0 <= factor <= 1024


@_replaces("rgb_to_grayscale_image", "grayscale", (1,), (3,))
def grayscale(image: Any, num_output_channels: Any) -> Any:
    if (refused := refusal(image, least_pixels=FEW_PIXELS)) is not None:
        return refused
    if image.shape[-3] == 1:
        return NotImplemented
    if type(num_output_channels) is not int or num_output_channels not in (1, 3):
        return ARGUMENTS
    grey = _grey(image)
    return grey if grey is SHAPE or num_output_channels == 1 else grey.expand(image.shape)


def _grey(image: torch.Tensor) -> Any:
    return render(image, _GREY, ("torch grey",), shape=(*image.shape[:-3], 1, *image.shape[-2:]))


def _luma_agrees(image: torch.Tensor) -> bool:
    return against(lambda: find(_GREY[0])(image), _grey(image)) is None


# Contrast's own self-check sees only the mean luma, which would hide a few wrong pixels.
_LUMA = Op("tensor luma", lambda: all(map(_luma_agrees, images()[:2])))


@_replaces("adjust_brightness_image", "brightness", *_FACTORS)
def brightness(image: Any, brightness_factor: Any) -> Any:
    if (refused := refusal(image, least_pixels=FEW_PIXELS)) is not None:
        return refused
    if not _is_factor(brightness_factor):
        return ARGUMENTS
    probe = _COLOR + "adjust_brightness_image", (0.5,)
    return render(image, probe, ("brightness", brightness_factor))


@_replaces("adjust_saturation_image", "saturation", *_FACTORS)
def saturation(image: Any, saturation_factor: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    if image.shape[-3] == 1:
        return NotImplemented
    if not _is_factor(saturation_factor):
        return ARGUMENTS
    probe = _COLOR + "adjust_saturation_image", (0.5,)
    return render(image, probe, ("torch saturation", saturation_factor))


@adapter.replaces(
    _COLOR + "adjust_contrast_image", "tensor contrast", on_images(*_FACTORS), skips=[_GREY[0]]
)
def contrast(image: Any, contrast_factor: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    if not _is_factor(contrast_factor):
        return ARGUMENTS
    if not _LUMA.usable():
        return NotImplemented
    steps: list[tuple[Any, ...]] = [("torch contrast", contrast_factor)]
    if image.shape[-2] * image.shape[-1] * 255 > 1 << 24:
        # So large a float32 sum depends on its order, so torch takes the means.
        grey = image if image.shape[-3] == 1 else _grey(image)
        if grey is SHAPE:
            return SHAPE
        means = grey.to(torch.float32).mean(dim=(-3, -2, -1), keepdim=True)
        steps = [(*steps[0], mean) for mean in means.view(-1).tolist()]
    try:
        return render(image, (_COLOR + "adjust_contrast_image", (0.5,)), *steps)
    except ArithmeticError:
        return AMBIGUOUS


@_replaces("adjust_sharpness_image", "sharpness", *_FACTORS)
def sharpness(image: Any, sharpness_factor: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    if min(image.shape[-2:]) <= 2:
        return NotImplemented
    if not _is_factor(sharpness_factor):
        return ARGUMENTS
    if not convolves_in_float32():
        return PRECISION
    probe = _COLOR + "adjust_sharpness_image", (0.5,)
    return render(image, probe, ("torch sharpness", sharpness_factor))


@_replaces("adjust_hue_image", "hue", (0.23,), (-1 / 3,))
def hue(image: Any, hue_factor: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    if image.shape[-3] == 1:
        return NotImplemented
    if type(hue_factor) is not float or not -0.5 <= hue_factor <= 0.5:
        return ARGUMENTS
    return render(image, (_COLOR + "adjust_hue_image", (0.1,)), ("torch hue", hue_factor))


@_replaces("solarize_image", "solarize", (128,), (99.000001,), (30.5,))
def solarize(image: Any, threshold: Any) -> Any:
    if (refused := refusal(image, least_pixels=FEW_PIXELS)) is not None:
        return refused
    if type(threshold) not in (int, float) or not 0 <= threshold <= 255:
        return ARGUMENTS
    first = math.ceil(np.float32(threshold))  # torch compares in float32
    table = _LEVELS[:first] + _LEVELS[::-1][first:]
    return render(image, (_COLOR + "solarize_image", (128,)), ("table", table))


def _narrow_ranges() -> Any:
    """The division by a range rounds the brightest level down for some ranges only."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(256, (8, 3, 16, 17), generator=generator)
    yield ((noise % torch.arange(1, 241, 10).view(8, 3, 1, 1) + 9).to(torch.uint8),)


@adapter.replaces(_COLOR + "autocontrast_image", "tensor autocontrast", _narrow_ranges)
def autocontrast(image: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    return render(image, (_COLOR + "autocontrast_image", ()), ("torch autocontrast",))


@adapter.replaces(_COLOR + "equalize_image", "tensor equalize", _narrow_ranges)
def equalize(image: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    return render(image, (_COLOR + "equalize_image", ()), ("equalize",))


@_replaces("permute_channels_image", "permute_channels", ([2, 0, 1],))
def permute_channels(image: Any, permutation: Any) -> Any:
    if (refused := refusal(image, least_pixels=FEW_PIXELS)) is not None:
        return refused
    if type(permutation) is torch.Tensor and permutation.dtype is torch.int64:
        permutation = permutation.tolist()
    if type(permutation) not in (list, tuple) or len(permutation) != 3 or image.shape[-3] != 3:
        return ARGUMENTS
    if not all(type(channel) is int and 0 <= channel < 3 for channel in permutation):
        return ARGUMENTS
    probe = _COLOR + "permute_channels_image", ((2, 0, 1),)
    return render(image, probe, ("permute", permutation))
