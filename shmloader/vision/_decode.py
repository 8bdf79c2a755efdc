"""The native pass for programs without torch."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmloader._image import _native
from shmloader._image import steps as _steps
from shmloader._image.pending import Pending
from shmloader._image.values import BYTES, DIVIDE_BY_255, Values, make_formula, tabulate
from shmloader.vision._reader import Reader


class _NumpyDraws:
    """numpy's global generator, which the loader seeds in each worker and saves in checkpoints."""

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * np.random.random()

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def below(self, bound: int) -> int:
        return int(np.random.random() * bound)

    def chance(self, probability: float) -> bool:
        return np.random.random() < probability


class Decode:
    """Turn a path, encoded bytes, a PIL image or a uint8 HWC array into an RGB array of one size.

    Args:
        size: the side of the result, or its (height, width).
        crop: "center" resizes the image just enough to cover `size` and keeps the middle.
            "random" resizes a random part, as torchvision's RandomResizedCrop does.
        resize: for a centre crop, the length to give the shorter side first, such as 256 for 224.
        scale: for a random crop, the range of its share of the image's area.
        ratio: for a random crop, the range of its width over its height.
        flip: mirror half of the images left to right.
        mean, std: one value or three, applied to values in [0, 1].
        dtype: float32 or float16, scaled to [0, 1] before `mean` and `std`; or uint8.
        layout: "CHW" or "HWC".
        interpolation: "bilinear" or "bicubic", both antialiased.
        exif_orientation: turn photographs upright first.
        scaled_decode: decode large JPEGs at 1/2, 1/4 or 1/8 of their size; faster, not exact.
        scale_16_bit: scale 16-bit grey images to 8 bits. Pillow would clip them to white.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        crop: Literal["center", "random"] = "center",
        resize: int | None = None,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        flip: bool = False,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        dtype: DTypeLike = np.float32,
        layout: Literal["CHW", "HWC"] = "CHW",
        interpolation: Literal["bilinear", "bicubic"] = "bilinear",
        exif_orientation: bool = False,
        scaled_decode: bool = False,
        scale_16_bit: bool = True,
    ) -> None:
        _check_choice("crop", crop, "center", "random")
        _check_choice("layout", layout, "CHW", "HWC")
        _check_choice("interpolation", interpolation, "bilinear", "bicubic")
        _check_choice("flip", flip, False, True)
        self._size = _parse_size(size)
        filter = _native.BICUBIC if interpolation == "bicubic" else _native.BILINEAR
        ranges = _parse_range("scale", scale), _parse_range("ratio", ratio)
        self._steps: list[_steps.Step]
        if crop == "random":
            if resize is not None:
                raise ValueError("resize applies only to crop='center'")
            self._steps = [_steps.RandomResizedCrop(self._size, *ranges, filter)]
        elif resize is None:
            self._steps = [_steps.Cover(self._size, filter), _steps.CenterCrop(self._size)]
        else:
            if not isinstance(resize, int | np.integer) or resize < 1:
                raise ValueError(f"resize must be a positive integer, not {resize!r}")
            shorter = _steps.Resize((int(resize),), None, filter)
            self._steps = [shorter, _steps.CenterCrop(self._size)]
        if flip:
            self._steps.append(_steps.Flip(horizontal=True, probability=0.5))
        self._planar = layout == "CHW"
        self._values = _make_values(np.dtype(dtype), mean, std)
        self._reader = Reader(bool(exif_orientation), bool(scaled_decode), bool(scale_16_bit))
        self._summary = (
            f"{self._size}, crop={crop!r}, resize={resize}, flip={flip}, mean={mean}, std={std}, "
            f"dtype='{self._values.dtype}', layout={layout!r}, interpolation={interpolation!r}"
        )

    def __call__(self, image: Any) -> NDArray[Any]:
        array: NDArray[Any] = self._plan(image, self._reader).real()
        return array

    def __repr__(self) -> str:
        return f"Decode({self._summary})"

    def _plan(self, image: Any, reader: Reader) -> Pending:
        view, draws = self._reader.merged(reader).view(image), _NumpyDraws()
        for step in self._steps:
            step(view, draws, False)
        return Pending(view, self._planar, self._values)


def _check_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def _parse_size(size: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, size if np.ndim(size) else (size, size))
    except (TypeError, ValueError):
        height = width = 0
    if height < 1 or width < 1:
        raise ValueError(f"size must be a positive integer or two of them, not {size!r}")
    return height, width


def _parse_range(name: str, bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1] < math.inf:
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {bounds!r}")
    return float(bounds[0]), float(bounds[1])


def _make_values(dtype: np.dtype[Any], mean: Any, std: Any) -> Values:
    if dtype not in (np.uint8, np.float16, np.float32):
        raise ValueError(f"dtype must be uint8, float16 or float32, not {dtype}")
    if dtype == np.uint8:
        if mean is not None or std is not None:
            raise ValueError("mean and std need a floating-point dtype, not uint8")
        return BYTES
    mean, std = 0.0 if mean is None else mean, 1.0 if std is None else std
    for name, value in (("mean", mean), ("std", std)):
        if np.shape(value) not in ((), (1,), (3,)) or not np.isfinite(value).all():
            raise ValueError(f"{name} must be one finite number or three, not {value!r}")
    table = tabulate(make_formula(DIVIDE_BY_255, mean, std), dtype)
    if not np.isfinite(table).all():
        raise ValueError(f"std {std!r} is zero, or too small for {dtype}")
    return Values.of(table, mean, std)
