"""Resizing images, and masks of any integer dtype. A resized crop is a view and then this."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode

from shmloader._accel.compare import against
from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import find
from shmloader._accel.ops import ARGUMENTS, Op
from shmloader._adapters.torchvision.tensors.examples import images
from shmloader._adapters.torchvision.tensors.render import (
    FEW_PIXELS,
    FUNCTIONAL,
    SHAPE,
    adapter,
    geometry,
    image_pairs,
    is_below,
    is_usable_size,
    new_result,
    refusal,
    render,
)
from shmloader._image import _native

_GEOMETRY = f"{FUNCTIONAL}._geometry:"
_RESIZE = _GEOMETRY + "resize_image"
_FILTERS = {"bilinear": _native.BILINEAR, "bicubic": _native.BICUBIC, "lanczos": _native.LANCZOS}
_RULES = {"nearest": _native.TORCH, "nearest-exact": _native.TORCH_EXACT}
_PICKED = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_SIZES = [23, 100], [90, 30]

AMBIGUOUS = Reason("torch's own kernels disagree on the nearest pixel at this size")


def _examples() -> Iterator[tuple[Any, ...]]:
    labels = images()[0].long() * 1_000_001
    for mode in InterpolationMode.NEAREST, InterpolationMode.NEAREST_EXACT:
        yield images()[1], [23, 50], mode, None, True
        yield labels, [101], mode, 105, True


@adapter.replaces(_RESIZE, "tensor resize", _examples)
def resize(image: Any, size: Any, interpolation: Any, max_size: Any, antialias: Any) -> Any:
    mode = geometry("_check_interpolation")(interpolation)
    picks = mode.value in _RULES
    refused = refusal(image, _PICKED, any_channels=True) if picks else refusal(image)
    if refused is not None:
        return refused
    if not picks and (mode.value not in _FILTERS or antialias is not True):
        return ARGUMENTS
    height, width = geometry("_compute_resized_output_size")(
        tuple(image.shape[-2:]), size, max_size
    )
    if not is_usable_size(height, width):
        return SHAPE
    if (height, width) == image.shape[-2:]:
        return NotImplemented
    if picks:
        return _nearest(image, height, width, mode)
    return _filtered(image, height, width, mode) if _op_for(mode.value).usable() else NotImplemented


@functools.cache
def _op_for(name: str) -> Op:
    """Each filter is checked apart: torch has one in fixed point and another not, or not at all."""
    mode = InterpolationMode(name)

    def agrees(image: torch.Tensor, size: list[int]) -> bool:
        ours = _filtered(image, size[0], size[1], mode)
        return against(lambda: find(_RESIZE)(image, size, mode), ours) is None

    def check() -> bool:
        return all(agrees(image, size) for image in images() for size in _SIZES)

    return Op(f"tensor resize ({name})", check, made_by=(f"{__name__}:_op_for", name))


def _filtered(image: torch.Tensor, height: int, width: int, mode: InterpolationMode) -> Any:
    rows, columns = (
        (0, length, False, 0.0, length / resized, resized, 0, resized, False)
        for length, resized in zip(image.shape[-2:], (height, width), strict=True)
    )
    step = "resize", rows, columns, _FILTERS[mode.value], True, False
    return render(image, (_RESIZE, ((5, 7), mode)), step, shape=(*image.shape[:-2], height, width))


def _nearest(image: torch.Tensor, height: int, width: int, mode: InterpolationMode) -> Any:
    if is_below(max(image.shape[-2] * image.shape[-1], height * width), FEW_PIXELS):
        return NotImplemented
    rule = _RULES[mode.value]
    if rule == _native.TORCH_EXACT and any(map(_is_ambiguous, image.shape[-2:], (height, width))):
        return AMBIGUOUS
    out = new_result(image, (_RESIZE, ((5, 7), mode)), (*image.shape[:-2], height, width))
    if out is None:
        return SHAPE
    for source, target in image_pairs(image, out):
        for plane, resized in zip(source, target, strict=True):
            _native.resize_nearest(plane, resized, rule)
    if out.dtype in (torch.int32, torch.int64):
        out.copy_(out.float())  # torchvision goes through float32, which rounds large labels
    return out


@functools.lru_cache(maxsize=4096)
def _is_ambiguous(length: int, resized: int) -> bool:
    """One of torch's kernels takes a half off each centre and adds it again, which can round."""
    exact = (np.arange(resized) + 0.5) * float(np.float32(length) / np.float32(resized))
    centres, half = exact.astype(np.float32), np.float32(0.5)
    detours = (exact - 0.5).astype(np.float32) + half, centres - half + half
    return any((detour.astype(int) != centres.astype(int)).any() for detour in detours)
