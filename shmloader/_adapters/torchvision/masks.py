"""v2's nearest-neighbour resize of a `tv_tensors.Mask`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from shmloader._accel import costs
from shmloader._accel.ops import ARGUMENTS, Examples
from shmloader._adapters.pillow.arguments import are_numbers
from shmloader._adapters.torch_tensors import as_array
from shmloader._image import _native
from shmloader._image.sources import sample_pixels
from shmloader._image.steps import Resize

_DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def resize(
    inpt: Any, size: Any, interpolation: Any = None, max_size: Any = None, **kwargs: Any
) -> Any:
    if type(inpt) is not tv_tensors.Mask:
        return NotImplemented
    mask, mode = inpt.as_subclass(torch.Tensor), getattr(interpolation, "value", interpolation)
    if (
        mode not in (None, "nearest", "nearest-exact", "bilinear", "bicubic")
        or max_size is not None
    ):
        return ARGUMENTS
    if are_numbers(size, 1, (int,)) and mask.ndim > 1 and mask.numel():
        size = Resize(tuple(size), None, _native.BILINEAR).keeping_shape(*mask.shape[-2:])
    return _resize(mask, size, _native.TORCH_EXACT if mode == "nearest-exact" else _native.TORCH)


def resized_crop(
    inpt: Any, top: Any, left: Any, height: Any, width: Any, size: Any, **kwargs: Any
) -> Any:
    if type(inpt) is not tv_tensors.Mask:
        return NotImplemented
    mask, box = inpt.as_subclass(torch.Tensor), (top, left, height, width)
    if not are_numbers(box, 4, (int,)) or min(box) < 0:
        return ARGUMENTS
    part = mask[..., top : top + height, left : left + width]
    return _resize(part, size, _native.TORCH) if part.shape[-2:] == box[2:] else ARGUMENTS


def _resize(mask: torch.Tensor, size: Any, rule: int) -> Any:
    if not are_numbers(size, 2, (int,)) or min(size) < 1:
        return ARGUMENTS
    if mask.shape[-2:] == tuple(size) or mask.ndim not in (2, 3) or not mask.numel():
        return NotImplemented
    # torch gives some stacks of masks another layout.
    plain = mask.ndim == 2 or (min(mask.shape[1:]) > 1 and mask.stride(0) > mask.stride(1) > 1)
    if mask.dtype not in _DTYPES or not mask.is_cpu or not plain:
        return ARGUMENTS
    result = torch.empty((*mask.shape[:-2], *size), dtype=mask.dtype)
    source, out = as_array(mask), as_array(result)
    for index in np.ndindex(source.shape[:-2]):
        _native.resize_nearest(source[index], out[index], rule)
    costs.save(out.size * costs.MASK_PIXEL)
    if out.itemsize > 2:  # torchvision goes through float32, which rounds large labels
        result = result.float().to(mask.dtype)
    return result.as_subclass(tv_tensors.Mask)


def _on_masks(*calls: tuple[Any, ...]) -> Examples:
    def examples() -> list[tuple[Any, ...]]:
        labels = torch.from_numpy(sample_pixels()).permute(2, 0, 1).contiguous()
        masks = tv_tensors.Mask(labels[0]), tv_tensors.Mask(labels.long() * 1_000_001)
        return [(mask, *call) for mask in masks for call in calls]

    return examples


RESIZES = _on_masks(([17, 50],), ([12], InterpolationMode.NEAREST_EXACT))
CROPS = _on_masks((2, 3, 20, 31, [41, 13]))
