"""Reads the settings of a torchvision or timm step into an action that does the same.

Only ordinary settings are taken. For the rest a reader raises `Unusual`, and the step runs as it
is, which also leaves the reporting of bad settings to torchvision.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from shmloader._accel.guards import is_own
from shmloader._adapters.pillow.arguments import LARGEST
from shmloader._adapters.torchvision import colours, erasing, policies
from shmloader._adapters.torchvision.draws import TorchDraws, log_bounds
from shmloader._image import steps
from shmloader._image.view import FILTERS

V1, V2 = "torchvision.transforms", "torchvision.transforms.v2"
_PILLOW_NUMBERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}


class Unusual(Exception):
    """A setting that no action reproduces."""


@dataclass(frozen=True)
class Container:
    """A step that runs others in turn, always or with a probability."""

    probability: float | None = None
    v1: bool = True

    def applies(self, draws: TorchDraws) -> bool:
        if self.probability is None:
            return True
        return (draws.at_most if self.v1 else draws.chance)(self.probability)


@dataclass(frozen=True)
class Conversion:
    """A step that maps each byte on its own. `mean` and `std` are those of a Normalize."""

    step: Any
    makes_tensor: bool = False  # of a Pillow image
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


def require(condition: object) -> None:
    if not condition:
        raise Unusual


def _integers(value: Any, lengths: tuple[int, ...], least: int) -> Any:
    values = tuple(value) if type(value) in (tuple, list) else (value,)
    require(len(values) in lengths and all(type(n) is int and least <= n < LARGEST for n in values))
    return values


def _numbers(value: Any) -> Any:
    value = _listed(value)
    values = list(map(_listed, value)) if type(value) in (tuple, list) else [value]
    require(all(isinstance(n, int | float | np.floating) and math.isfinite(n) for n in values))
    return tuple(map(float, values))


def _listed(value: Any) -> Any:
    return value.tolist() if type(value) in (torch.Tensor, np.ndarray) else value


def _number(value: Any) -> float:
    require(isinstance(value, int | float) and math.isfinite(value))
    return float(value)


def _range(value: Any, least: float, most: float) -> Any:
    require(type(value) in (tuple, list) and len(value) == 2)
    low, high = map(_number, value)
    require(least <= low <= high <= most)
    return low, high


def _ratio(step: Any, v1: bool) -> Any:
    ratio = _range(step.ratio, 1e-6, 1e6)
    # torchvision takes the logarithm in the type of the bounds: numpy's would make it float64.
    require(all(type(bound) in (int, float) for bound in step.ratio))
    # v2 goes on drawing from the ratio that it was made with.
    require(v1 or tuple(step._log_ratio.tolist()) == log_bounds(*ratio))
    return ratio


def _resample(step: Any) -> int:
    """Pillow's number for the step's interpolation."""
    mode = getattr(step.interpolation, "value", step.interpolation)
    require(mode in _PILLOW_NUMBERS or mode in _PILLOW_NUMBERS.values())
    return int(_PILLOW_NUMBERS.get(mode, mode))


def _filter(step: Any) -> int:
    require(_resample(step) in FILTERS and step.antialias is not False)  # it would warn
    return FILTERS[_resample(step)]


def _fill(step: Any, v1: bool) -> Any:
    fill = _integers(step.fill or 0, (1, 3), 0)
    # v2 goes on using the fill that it was made with.
    require(v1 or (list(step._fill) == ["others"] and _numbers(step._fill["others"] or 0) == fill))
    require(max(fill) < 256)
    return fill


def _resize(step: Any, v1: bool) -> Any:
    size = () if step.size is None else _integers(step.size, (1, 2), 1)
    if step.max_size is not None:
        require(type(step.max_size) is int and len(size) < 2 and step.max_size > sum(size))
    require(size or (step.max_size and not v1))
    return steps.Resize(size, step.max_size, _filter(step))


def _pad(step: Any, v1: bool) -> steps.Pad:
    require(step.padding_mode in ("constant", "edge", "reflect", "symmetric"))
    padding = (_integers(step.padding or 0, (1, 2, 4), 0) * 4)[:4]
    return steps.Pad(padding, step.padding_mode, _fill(step, v1))


def _random_crop(step: Any, v1: bool) -> Any:
    pad, size = _pad(step, v1), _integers(step.size, (2,), 1)
    require(not v1 or step.padding is None or any(pad.padding))  # padding by 0 drops `info`
    left, second, third, bottom = pad.padding
    padding = pad.padding if v1 else (left, third, second, bottom)  # v2 has right before top
    return steps.RandomCrop(size, padding, bool(step.pad_if_needed), pad.mode, pad.fill, v1)


def _random_resized_crop(step: Any, v1: bool) -> Any:
    size, scale = _integers(step.size, (2,), 1), _range(step.scale, 0, 1e6)
    return steps.RandomResizedCrop(size, scale, _ratio(step, v1), _filter(step))


def _jitter(step: Any, v1: bool) -> Any:
    limits = [(step.brightness, 0, 999), (step.contrast, 0, 999), (step.saturation, 0, 999)]
    every = [*limits, (step.hue, -0.5, 0.5)]
    return colours.ColorJitter(tuple(None if each[0] is None else _range(*each) for each in every))


def _solarize(step: Any, v1: bool) -> Any:
    return colours.RandomSolarize(
        policies.levels("Solarize", _number(step.threshold)), _number(step.p), v1
    )


def _blur(step: Any, v1: bool) -> Any:
    size = _integers(step.kernel_size, (2,), 1)
    require(size[0] % 2 and size[1] % 2)
    return colours.GaussianBlur(size, _range(step.sigma, 1e-3, 1e3))


def _erasing(step: Any, v1: bool) -> Any:
    is_noise = isinstance(step.value, str) if v1 else step.value is None
    require(is_noise or (type(step.value) in (int, float, tuple, list) and _numbers(step.value)))
    value = None if is_noise else _numbers(step.value)
    return erasing.RandomErasing(_number(step.p), _range(step.scale, 0, 1), _ratio(step, v1), value)


def _timm_erasing(step: Any, v1: bool) -> Any:
    require(step.device == "cpu")
    return erasing.TimmErasing(step)


def _normalize(step: Any, v1: bool) -> Any:
    mean, std = _numbers(step.mean), _numbers(step.std)
    require(len(mean) in (1, 3) and len(std) in (1, 3))
    return Conversion(step, False, mean, std)


def _policy(kind: type[policies.Policy]) -> Reader:
    def read(step: Any, v1: bool) -> Any:
        require(_resample(step) in (0, 2, 3))
        bins = _integers(getattr(step, "num_magnitude_bins", 10), (1,), 2)[0]
        require(_integers(getattr(step, "magnitude", 0), (1,), 0)[0] < bins)
        _integers(getattr(step, "num_ops", 0), (1,), 0)
        for name, (make, _) in () if v1 else step._AUGMENTATION_SPACE.items():
            require(name in policies.OPERATIONS and is_own(make, "torchvision"))
        policy = kind(step, v1, _resample(step), _fill(step, v1))
        space = policy.space(1, 1)
        for stages in getattr(step, "policies" if v1 else "_policies", ()):
            require(len(stages) == 2)
            for name, probability, place in stages:
                require(name in space and type(probability) is float)
                require(place is None if space[name][0] is None else place in range(bins))
        return policy

    return read


Reader = Callable[[Any, bool], Any]  # of the step, and whether it is of v1


def _to_tensor(step: Any, v1: bool) -> Any:
    return Conversion(step, makes_tensor=True)


_TORCHVISION: dict[str, Reader] = {
    "Compose": lambda step, v1: Container(),
    "RandomApply": lambda step, v1: Container(_number(step.p), v1),
    "Resize": _resize,
    "CenterCrop": lambda step, v1: steps.CenterCrop((_integers(step.size, (1, 2), 1) * 2)[:2]),
    "Pad": _pad,
    "RandomCrop": _random_crop,
    "RandomResizedCrop": _random_resized_crop,
    "RandomHorizontalFlip": lambda step, v1: steps.Flip(True, _number(step.p)),
    "RandomVerticalFlip": lambda step, v1: steps.Flip(False, _number(step.p)),
    "ColorJitter": _jitter,
    "RandomGrayscale": lambda step, v1: colours.RandomGrayscale(_number(step.p)),
    "RandomSolarize": _solarize,
    "GaussianBlur": _blur,
    "RandAugment": _policy(policies.RandAugment),
    "AutoAugment": _policy(policies.AutoAugment),
    "TrivialAugmentWide": _policy(policies.TrivialAugmentWide),
    "RandomErasing": _erasing,
    "Normalize": _normalize,
    **dict.fromkeys(("ToTensor", "PILToTensor", "ToImage"), _to_tensor),
    **dict.fromkeys(
        ("ToDtype", "ConvertImageDtype", "ToPureTensor", "RGB"), lambda step, v1: Conversion(step)
    ),
}
# For each module, the names of the classes that are recognised in it.
READERS: dict[str, dict[str, Reader]] = {
    V1: _TORCHVISION,
    V2: _TORCHVISION,
    "torch.nn": {"Sequential": lambda step, v1: Container()},
    "timm.data.transforms": dict.fromkeys(("MaybeToTensor", "MaybePILToTensor"), _to_tensor),
    "timm.data.random_erasing": {"RandomErasing": _timm_erasing},
}
