"""Reads a torchvision transform into plain descriptions of its steps.

Only exact types with ordinary settings are recognised. Everything else is described as unknown
and later runs as it is, which also leaves the reporting of bad settings to torchvision.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2


class Description(NamedTuple):
    step: Any
    kind: str  # "values" for a step that maps each byte on its own, "unknown", or a geometric step
    options: dict[str, Any]
    # v1 resizes a uint8 tensor as floats, and either version may leave out antialiasing there.
    resizes_bytes: bool = False


class _Unusual(Exception):
    """A setting that the native pass does not reproduce."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unusual


def _integers(value: Any, lengths: tuple[int, ...], least: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    _require(len(values) in lengths and all(type(n) is int and n >= least for n in values))
    return values


def _numbers(value: Any) -> tuple[float, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    values = value if isinstance(value, tuple | list) else (value,)
    _require(all(isinstance(n, int | float) or getattr(n, "ndim", 1) == 0 for n in values))
    return tuple(map(float, values))


def _is_bicubic(step: Any) -> bool:
    mode = getattr(step.interpolation, "value", step.interpolation)
    names = {"bilinear": False, "bicubic": True, 2: False, 3: True}  # the numbers are Pillow's
    _require(mode in names)
    return names[mode]


def _resize(step: Any) -> dict[str, Any]:
    size = () if step.size is None else _integers(step.size, (1, 2), 1)
    if step.max_size is not None:
        _require(type(step.max_size) is int and len(size) < 2 and step.max_size > sum(size))
    _require(size or step.max_size)
    return {"size": size, "max_size": step.max_size, "bicubic": _is_bicubic(step)}


def _center_crop(step: Any) -> dict[str, Any]:
    return {"size": (_integers(step.size, (1, 2), 1) * 2)[:2]}


def _random_crop(step: Any) -> dict[str, Any]:
    is_v1 = type(step) is v1.RandomCrop
    padding = (_integers(step.padding or 0, (1, 2, 4), 0) * 4)[:4]
    if not is_v1:  # it stores left, right, top, bottom
        padding = (padding[0], padding[2], padding[1], padding[3])
    fill = _integers(step.fill or 0, (1, 3), 0)
    _require(max(fill) < 256 and step.padding_mode in ("constant", "edge", "reflect", "symmetric"))
    return {
        "size": _integers(step.size, (2,), 1),
        "padding": padding,
        "pad_if_needed": bool(step.pad_if_needed),
        "mode": step.padding_mode,
        "fill": fill,
        "v1": is_v1,
    }


def _random_resized_crop(step: Any) -> dict[str, Any]:
    scale, ratio = _numbers(step.scale), _numbers(step.ratio)
    _require(len(scale) == 2 and 0 <= scale[0] <= scale[1])
    _require(len(ratio) == 2 and 0 < ratio[0] <= ratio[1])
    # torchvision takes the logarithm in the type of the bounds: numpy's would make it float64.
    _require(all(type(bound) in (int, float) for bound in step.ratio))
    if (
        type(step) is v2.RandomResizedCrop
    ):  # it goes on drawing from the ratio that it was made with
        _require(tuple(step._log_ratio.tolist()) == log_bounds(*ratio, torch.get_default_dtype()))
    size = _integers(step.size, (2,), 1)
    return {"size": size, "scale": scale, "ratio": ratio, "bicubic": _is_bicubic(step)}


def _flip(horizontal: bool) -> Callable[[Any], dict[str, Any]]:
    return lambda step: {"horizontal": horizontal, "probability": _numbers(step.p)[0]}


def _normalize(step: Any) -> dict[str, Any]:
    mean, std = _numbers(step.mean), _numbers(step.std)
    _require(len(mean) in (1, 3) and len(std) in (1, 3))
    return {"mean": mean, "std": std}


def _conversion(step: Any) -> dict[str, Any]:
    """Nothing reads these; they differ when the step has been edited."""
    dtype = vars(step).get("dtype")
    return {
        "dtype": dict(dtype) if isinstance(dtype, dict) else dtype,
        "scale": vars(step).get("scale"),
    }


@functools.lru_cache(maxsize=64)
def log_bounds(low: float, high: float, dtype: torch.dtype) -> tuple[float, ...]:
    return tuple(torch.tensor([low, high], dtype=dtype).log().tolist())


_READERS: dict[str, tuple[str, Callable[[Any], dict[str, Any]]]] = {
    "Resize": ("Resize", _resize),
    "CenterCrop": ("CenterCrop", _center_crop),
    "RandomCrop": ("RandomCrop", _random_crop),
    "RandomResizedCrop": ("RandomResizedCrop", _random_resized_crop),
    "RandomHorizontalFlip": ("Flip", _flip(horizontal=True)),
    "RandomVerticalFlip": ("Flip", _flip(horizontal=False)),
    "Normalize": ("values", _normalize),
    "ToTensor": ("values", _conversion),
    "PILToTensor": ("values", _conversion),
    "ToImage": ("values", _conversion),
    "ToPureTensor": ("values", _conversion),
    "ToDtype": ("values", _conversion),
    "ConvertImageDtype": ("values", _conversion),
    "RGB": ("values", _conversion),
}
_KNOWN = {
    getattr(module, name): reader
    for name, reader in _READERS.items()
    for module in (v1, v2)
    if hasattr(module, name)
}
_METHODS = frozenset({"forward", "transform", "get_params", "make_params"})


def _is_stock(step: Any) -> bool:
    """Neither hooked nor patched."""
    state = vars(step)
    hooked = state.get("_forward_hooks") or state.get("_forward_pre_hooks")
    return not hooked and _METHODS.isdisjoint(state)


def _flatten(transform: Any) -> Iterator[Any]:
    kind = type(transform)
    if kind in (v1.Compose, v2.Compose, torch.nn.Sequential) and _is_stock(transform):
        for step in transform if kind is torch.nn.Sequential else transform.transforms:
            yield from _flatten(step)
    else:
        yield transform


def _describe_step(step: Any) -> Description:
    if type(step) in _KNOWN and _is_stock(step):
        kind, read = _KNOWN[type(step)]
        resizes_bytes = isinstance(step, v2.Transform) and bool(vars(step).get("antialias"))
        with contextlib.suppress(_Unusual):
            return Description(step, kind, read(step), resizes_bytes)
    return Description(step, "unknown", {})


def default_dtype() -> torch.dtype:
    """It decides both what ToTensor gives and how random numbers are drawn."""
    return torch.get_default_dtype()


def describe(transform: Any) -> list[Description]:
    """The steps in order, with nested `Compose`s opened. Equal lists mean equal behaviour."""
    return [_describe_step(step) for step in _flatten(transform)]
