"""Normalising floats. In a `Compose`, it and the conversion before it are one pass already."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual

from shmloader._accel.ops import ARGUMENTS
from shmloader._adapters.torchvision.tensors.examples import images
from shmloader._adapters.torchvision.tensors.render import (
    FEW_PIXELS,
    FUNCTIONAL,
    KIND,
    SHAPE,
    adapter,
    image_pairs,
    new_result,
    refusal,
)
from shmloader._image import _native

_NORMALIZE = f"{FUNCTIONAL}._misc:normalize_image"
# torch makes two passes where we make one, which costs it little until the floats leave the cache.
_MANY_PIXELS = 256 * 256


def _floats() -> Iterator[tuple[Any, ...]]:
    yield images()[1] / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], False


@adapter.replaces(_NORMALIZE, "tensor normalize", _floats)
def normalize(image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    if inplace is not False:
        return NotImplemented
    if (refused := refusal(image, (torch.float32,), least_pixels=FEW_PIXELS)) is not None:
        return refused
    if unpack_dual(image).tangent is not None:
        return KIND
    channels, height, width = image.shape[-3:]
    planar = image.stride()[-3:] == (height * width, width, 1)
    if planar and height * width < _MANY_PIXELS:
        return NotImplemented
    if not planar and (channels, *image.stride()[-3:]) != (3, 1, 3 * width, 3):
        return SHAPE
    if not _are_settings(mean, channels) or not _are_settings(std, channels) or not all(std):
        return ARGUMENTS
    out = new_result(image, (_NORMALIZE, ((0.5,) * len(mean), (0.5,) * len(std))))
    if out is None or out.stride(-1) != image.stride(-1):
        return SHAPE
    settings = [np.array((numbers * 3)[:channels], np.float32) for numbers in (mean, std)]
    axes, layout = ((0, 1, 2), _native.CHW) if planar else ((1, 2, 0), _native.HWC)
    for source, target in image_pairs(image, out):
        arrays = source.transpose(axes), target.transpose(axes)
        _native.normalize(*arrays, settings[0], settings[1], layout)
    return out


def _are_settings(numbers: Any, channels: int) -> bool:
    if type(numbers) not in (list, tuple) or len(numbers) not in (1, channels):
        return False
    return all(type(number) in (int, float) and abs(number) < 1e9 for number in numbers)
