"""Padding, affine maps and rotations. Crops are views and flips are fast in torch already."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode

from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import ARGUMENTS
from shmloader._adapters.torchvision.tensors.examples import on_images
from shmloader._adapters.torchvision.tensors.precision import grid_is_fused
from shmloader._adapters.torchvision.tensors.render import (
    FEW_PIXELS,
    FUNCTIONAL,
    SHAPE,
    adapter,
    geometry,
    is_usable_size,
    refusal,
    render,
)
from shmloader._image import _native

_GEOMETRY = f"{FUNCTIONAL}._geometry:"
_ROTATE = _GEOMETRY + "rotate_image"
_NEAREST, _BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
_PAD_MODES = {
    "constant": _native.CONSTANT,
    "edge": _native.EDGE,
    "reflect": _native.REFLECT,
    "symmetric": _native.SYMMETRIC,
}

GRID = Reason("torch's matrix product rounds in a way that has no native form")


def _colour(fill: Any, channels: int) -> tuple[int, ...] | None:
    """Three levels, if the fill is plainly one level or one for each channel. No fill is black."""
    levels = fill if type(fill) in (list, tuple) else [0 if fill is None else fill]
    if len(levels) not in (1, channels):
        return None
    if not all(type(level) in (int, float) and 0 <= level <= 255 for level in levels):
        return None
    return None if any(level % 1 for level in levels) else (*map(int, levels * 3),)[:3]


_PADS = ([1, 2, 3, 4], [9, 8, 7], "constant"), *(([5, 3], 6, mode) for mode in _PAD_MODES)


@adapter.replaces(_GEOMETRY + "pad_image", "tensor pad", on_images(*_PADS))
def pad(image: Any, padding: Any, fill: Any, padding_mode: Any) -> Any:
    if (refused := refusal(image, least_pixels=FEW_PIXELS)) is not None:
        return refused
    left, right, top, bottom = sides = geometry("_parse_pad_padding")(padding)
    channels, height, width = image.shape[-3:]
    colour = _colour(fill, channels)
    if colour is None or type(padding_mode) is not str or padding_mode not in _PAD_MODES:
        return ARGUMENTS
    if not all(type(side) is int and side >= 0 for side in sides):
        return ARGUMENTS
    is_vector = type(fill) in (list, tuple) and len(fill) > 1
    if padding_mode == "constant":
        if not is_vector and image.stride(-1) == 1:
            return NotImplemented
    elif is_vector or max(left, right) >= width or max(top, bottom) >= height:
        return ARGUMENTS
    size = top + height + bottom, left + width + right
    if not any(sides) or not is_usable_size(*size):
        return NotImplemented
    probe = _GEOMETRY + "pad_image", (1, (0, 0, 0) if is_vector else 0, padding_mode)
    step = "window", -top, -left, *size, _PAD_MODES[padding_mode], colour
    return render(image, probe, step, shape=(*image.shape[:-2], *size))


# Half a pixel puts many results, and all nearest pixels, next to a tie.
_MAPS = (
    (0.0, [0.5, 0.5], 1.0, [0.0, 0.0], _BILINEAR, None, None),
    (0.0, [0.5, -1.5], 1.0, [0.0, 0.0], _NEAREST, 9, None),
    (0.0, [3.5, 0.0], 1.0, [45.0, 0.0], _BILINEAR, [99.0], [0, 0]),
)


@adapter.replaces(_GEOMETRY + "affine_image", "tensor affine", on_images(*_MAPS), skips=[_ROTATE])
def affine(
    image: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any,
    fill: Any,
    center: Any,
) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    mode = geometry("_check_interpolation")(interpolation)
    parse = geometry("_affine_parse_args")
    angle, translate, shear, center = parse(angle, translate, scale, shear, mode, center)
    if not _are_numbers([angle, scale, *translate, *shear]) or not _is_centre(center):
        return ARGUMENTS
    matrix = _matrix(image, center, angle, [*map(float, translate)], scale, shear)
    return _sample(image, matrix, mode, fill, expand=False)


_TURNS = (
    (90.0, _BILINEAR, False, [20.5, 30], 7),
    (90.0, _NEAREST, False, [20.5, 30], None),
    (-33.0, _BILINEAR, True, None, None),
)


@adapter.replaces(_ROTATE, "tensor rotate", on_images(*_TURNS))
def rotate(image: Any, angle: Any, interpolation: Any, expand: Any, center: Any, fill: Any) -> Any:
    if (refused := refusal(image)) is not None:
        return refused
    if not _are_numbers([angle]) or type(expand) is not bool or not _is_centre(center):
        return ARGUMENTS
    angle %= 360
    if center is None and angle % 90 == 0:  # torchvision may only swap axes
        return NotImplemented
    mode = geometry("_check_interpolation")(interpolation)
    matrix = _matrix(image, center, -angle, [0.0, 0.0], 1.0, [0.0, 0.0])
    return _sample(image, matrix, mode, fill, expand)


def _are_numbers(values: Any) -> bool:
    return all(type(value) in (int, float) and abs(value) < 1e9 for value in values)


def _is_centre(centre: Any) -> bool:
    if centre is None:
        return True
    return type(centre) in (list, tuple) and len(centre) == 2 and _are_numbers(centre)


def _matrix(image: torch.Tensor, centre: Any, *arguments: Any) -> Any:
    height, width = image.shape[-2:]
    offset = [0.0, 0.0] if centre is None else [centre[0] - width / 2, centre[1] - height / 2]
    return geometry("_get_inverse_affine_matrix")(offset, *arguments)


def _sample(image: torch.Tensor, matrix: Any, mode: Any, fill: Any, expand: bool) -> Any:
    channels, height, width = image.shape[-3:]
    colour = _colour(fill, channels)
    if colour is None or mode not in (_NEAREST, _BILINEAR) or not _are_numbers(matrix):
        return ARGUMENTS
    size = height, width
    if expand:
        size = geometry("_compute_affine_output_size")(matrix, width, height)[::-1]
    if not is_usable_size(*size):
        return SHAPE
    if (fused := grid_is_fused(size[0] * size[1])) is None:
        return GRID
    halves = np.array([width / 2] * 3 + [height / 2] * 3, np.float32)
    scaled = (np.array(matrix, np.float32) / halves).tolist()
    step = "torch affine", *size, scaled, fused, mode is _BILINEAR, fill is not None, colour
    probe = _ROTATE, (1.0, mode, False, None, None if fill is None else 0)
    return render(image, probe, step, shape=(*image.shape[:-2], *size))
