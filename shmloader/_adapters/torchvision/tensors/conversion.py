"""Scaling to floats and normalising, where they are called apart from a transform's other steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from shmloader._accel.ops import ARGUMENTS
from shmloader._adapters.torchvision.tensors.examples import images
from shmloader._adapters.torchvision.tensors.render import (
    FEW_PIXELS,
    FUNCTIONAL,
    SHAPE,
    adapter,
    image_pairs,
    new_result,
    refusal,
    render,
)
from shmloader._image import _native
from shmloader._image.values import RAMP, Values

_TO_DTYPE = f"{FUNCTIONAL}._misc:to_dtype_image"
_NORMALIZE = f"{FUNCTIONAL}._misc:normalize_image"
_SCALED = Values.of(RAMP * np.float32(1 / 255))
# torch makes two passes where we make one, which costs it little until the floats leave the cache.
_MANY_PIXELS = 256 * 256


def _large_bytes() -> Iterator[tuple[Any, ...]]:
    yield images()[2].repeat(1, 4, 4), torch.float32, True


@adapter.replaces(_TO_DTYPE, "tensor to_dtype", _large_bytes)
def to_dtype(image: Any, dtype: Any, scale: Any) -> Any:
    if dtype is not torch.float32 or scale is not True:
        return NotImplemented
    if refusal(image, least_pixels=_MANY_PIXELS) is not None:
        return NotImplemented
    return render(image, (_TO_DTYPE, (dtype, True)), dtype=dtype, values=_SCALED)


def _floats() -> Iterator[tuple[Any, ...]]:
    yield images()[1] / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], False


@adapter.replaces(_NORMALIZE, "tensor normalize", _floats)
def normalize(image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    if inplace is not False:
        return NotImplemented
    if (refused := refusal(image, (torch.float32,), least_pixels=FEW_PIXELS)) is not None:
        return refused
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
