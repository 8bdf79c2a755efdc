"""Reads the steps of a torchvision or timm transform into plain descriptions.

Only exact types with ordinary settings are recognised. Everything else is described as unknown and
runs as it is, which also leaves the reporting of bad settings to torchvision. A step is read again
for each sample, so an edit takes effect at once.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from shmloader._accel.guards import is_own
from shmloader._adapters.torchvision import colours, erasing
from shmloader._adapters.torchvision.draws import log_bounds
from shmloader._image import steps as _steps

V1, V2 = "torchvision.transforms", "torchvision.transforms.v2"
_TIMM, _TIMM_ERASING = "timm.data.transforms", "timm.data.random_erasing"
_ACTIONS: dict[str, Any] = {**_steps.BY_NAME, **colours.BY_NAME}
_MOST_REMEMBERED = 1024


class Description(NamedTuple):
    """One step as it is now."""

    step: Any
    # "values" maps each byte on its own; "Sequence" and "RandomApply" hold other steps; then there
    # are "Erase", "unknown", and the names of the classes in `_steps` and `colours`.
    kind: str
    options: dict[str, Any]
    # v1 resizes a uint8 tensor as floats, and either version may leave out antialiasing there.
    resizes_bytes: bool = False
    action: Any = None  # the object of that class
    key: object = None  # the same object for as long as the type and the settings are the same


class _Unusual(Exception):
    """A setting that the native pass does not reproduce."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unusual


def _integers(value: Any, lengths: tuple[int, ...], least: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    _require(len(values) in lengths and all(type(n) is int and least <= n < 30_000 for n in values))
    return values


def _numbers(value: Any) -> tuple[float, ...]:
    value = _untensored(value)
    values = list(map(_untensored, value)) if isinstance(value, tuple | list) else [value]
    _require(all(isinstance(n, int | float | np.floating) and math.isfinite(n) for n in values))
    return tuple(map(float, values))


def _untensored(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        _require(value.is_cpu and not value.requires_grad)
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else value


def _number(value: Any) -> float:
    _require(isinstance(value, int | float))
    return _numbers(value)[0]


def _range(value: Any, least: float, most: float) -> tuple[float, ...]:
    bounds = _numbers(value)
    _require(len(bounds) == 2 and least <= bounds[0] <= bounds[1] <= most)
    return bounds


def _is_bicubic(step: Any) -> bool:
    mode = getattr(step.interpolation, "value", step.interpolation)
    names = {"bilinear": False, "bicubic": True, 2: False, 3: True}  # the numbers are Pillow's
    _require(mode in names and step.antialias is not False)  # False makes torchvision warn
    return names[mode]


def _resize(step: Any, library: str) -> dict[str, Any]:
    size = () if step.size is None else _integers(step.size, (1, 2), 1)
    if step.max_size is not None:
        _require(type(step.max_size) is int and len(size) < 2 and step.max_size > sum(size))
    _require(size or (step.max_size and library == V2))
    return {"size": size, "max_size": step.max_size, "filter": _is_bicubic(step)}


def _center_crop(step: Any, library: str) -> dict[str, Any]:
    return {"size": (_integers(step.size, (1, 2), 1) * 2)[:2]}


def _pad(step: Any, library: str) -> dict[str, Any]:
    fill = _integers(step.fill or 0, (1, 3), 0)
    _require(max(fill) < 256 and step.padding_mode in ("constant", "edge", "reflect", "symmetric"))
    if library == V2:  # it goes on using the fill that it was made with
        _require(list(step._fill) == ["others"] and _numbers(step._fill["others"] or 0) == fill)
    padding = (_integers(step.padding or 0, (1, 2, 4), 0) * 4)[:4]
    return {"padding": padding, "mode": step.padding_mode, "fill": fill}


def _random_crop(step: Any, library: str) -> dict[str, Any]:
    options = _pad(step, library)
    if library == V2:  # it stores left, right, top, bottom
        options["padding"] = tuple(options["padding"][side] for side in (0, 2, 1, 3))
    size, pads = _integers(step.size, (2,), 1), bool(step.pad_if_needed)
    return {**options, "size": size, "pad_if_needed": pads, "v1": library == V1}


def _random_resized_crop(step: Any, library: str) -> dict[str, Any]:
    scale, ratio = _range(step.scale, 0, 1e6), _range(step.ratio, 1e-6, 1e6)
    # torchvision takes the logarithm in the type of the bounds: numpy's would make it float64.
    _require(all(type(bound) in (int, float) for bound in step.ratio))
    if library == V2:  # it goes on drawing from the ratio that it was made with
        _require(tuple(step._log_ratio.tolist()) == log_bounds(*ratio, torch.get_default_dtype()))
    size = _integers(step.size, (2,), 1)
    return {"size": size, "scale": scale, "ratio": ratio, "filter": _is_bicubic(step)}


def _chance(step: Any, library: str) -> dict[str, Any]:
    return {"probability": _number(step.p)}


def _flip(step: Any, library: str, *, horizontal: bool) -> dict[str, Any]:
    return {"horizontal": horizontal, "probability": _number(step.p)}


def _random_apply(step: Any, library: str) -> dict[str, Any]:
    return {"probability": _number(step.p), "v1": library == V1}


def _jitter(step: Any, library: str) -> dict[str, Any]:
    limits = [(step.brightness, 0, 999), (step.contrast, 0, 999), (step.saturation, 0, 999)]
    limits.append((step.hue, -0.5, 0.5))  # type: ignore[arg-type]
    return {"ranges": tuple(None if each[0] is None else _range(*each) for each in limits)}


def _solarize(step: Any, library: str) -> dict[str, Any]:
    threshold = _number(step.threshold)
    table = bytes(level if level < threshold else 255 - level for level in range(256))
    return {"table": table, "probability": _number(step.p), "v1": library == V1}


def _blur(step: Any, library: str) -> dict[str, Any]:
    size = _integers(step.kernel_size, (2,), 1)
    _require(size[0] % 2 and size[1] % 2)
    return {"size": size, "sigma": _range(step.sigma, 1e-3, 1e3)}


def _erase(step: Any, library: str) -> dict[str, Any]:
    if library == _TIMM_ERASING:
        _require(step.device == "cpu")
        return {"draw": erasing.draw_timm, "value": None}
    random = step.value is None if library == V2 else isinstance(step.value, str)
    return {
        "draw": erasing.draw_v1 if library == V1 else erasing.draw_v2,
        "value": None if random else _numbers(step.value),
        "probability": _number(step.p),
    }


def _normalize(step: Any, library: str) -> dict[str, Any]:
    mean, std = _numbers(step.mean), _numbers(step.std)
    _require(len(mean) in (1, 3) and len(std) in (1, 3))
    return {"mean": mean, "std": std}


def _nothing(step: Any, library: str) -> dict[str, Any]:
    return {}


_Read = Callable[[Any, str], dict[str, Any]]
_RESIZING, _PADDING = "size interpolation antialias", "padding padding_mode fill _fill"
# For each name of a class: its kind, how to read it, and the attributes that it depends on.
_READERS: dict[str, tuple[str, _Read, str]] = {
    "Compose": ("Sequence", _nothing, ""),
    "RandomApply": ("RandomApply", _random_apply, "p"),
    "Resize": ("Resize", _resize, f"{_RESIZING} max_size"),
    "CenterCrop": ("CenterCrop", _center_crop, "size"),
    "Pad": ("Pad", _pad, _PADDING),
    "RandomCrop": ("RandomCrop", _random_crop, f"{_PADDING} size pad_if_needed"),
    "RandomResizedCrop": (
        "RandomResizedCrop",
        _random_resized_crop,
        f"{_RESIZING} scale ratio _log_ratio",
    ),
    "RandomHorizontalFlip": ("Flip", functools.partial(_flip, horizontal=True), "p"),
    "RandomVerticalFlip": ("Flip", functools.partial(_flip, horizontal=False), "p"),
    "ColorJitter": ("ColorJitter", _jitter, "brightness contrast saturation hue"),
    "RandomGrayscale": ("RandomGrayscale", _chance, "p"),
    "RandomSolarize": ("RandomSolarize", _solarize, "threshold p"),
    "GaussianBlur": ("GaussianBlur", _blur, "kernel_size sigma"),
    "RandomErasing": ("Erase", _erase, "p value device"),
    "Normalize": ("values", _normalize, "mean std inplace"),
    "ToDtype": ("values", _nothing, "dtype scale"),
    "ConvertImageDtype": ("values", _nothing, "dtype"),
    **dict.fromkeys(
        ("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "RGB"), ("values", _nothing, "")
    ),
    **dict.fromkeys(("MaybeToTensor", "MaybePILToTensor"), ("values", _nothing, "")),
}
_METHODS = frozenset({"forward", "transform", "get_params", "make_params", "_erase"})


class Known(NamedTuple):
    """A class that is recognised."""

    library: str
    name: str
    kind: str
    read: _Read
    attributes: tuple[str, ...]
    code: Callable[[type], tuple[Any, ...]]  # gets the methods that it has now


@functools.lru_cache(maxsize=1024)
def known(step_type: type) -> Known | None:
    """Looks only in the libraries that are loaded, as an instance can come from no other."""
    if step_type is torch.nn.Sequential:
        return Known("torch.nn", "Sequential", "Sequence", _nothing, (), _code_of(step_type))
    for library in (V1, V2, _TIMM, _TIMM_ERASING):
        names = vars(sys.modules[library]) if library in sys.modules else {}
        for name, (kind, read, attributes) in _READERS.items():
            from_timm = name.startswith("Maybe") if library == _TIMM else True
            if from_timm and names.get(name) is step_type:
                return Known(
                    library, name, kind, read, tuple(attributes.split()), _code_of(step_type)
                )
    return None


def _code_of(step_type: type) -> Any:
    names = [name for name in _METHODS if hasattr(step_type, name)]
    return operator.attrgetter("__call__", *names or ["__call__"])  # always a tuple


_SCALARS = frozenset({int, float, bool, str, type(None), torch.dtype})


def _freeze(value: Any) -> Any:
    """Hashable, and equal only for settings that mean the same."""
    kind = type(value)
    if kind in _SCALARS:
        return kind, value
    if kind is tuple or kind is list:
        if value and type(value[0]) is torch.Tensor:  # v2 makes a list of a tensor
            return tuple(map(_freeze, value))
        return *value, *map(type, value)
    if kind is torch.Tensor or kind is np.ndarray:
        content = value.tolist() if value.ndim == 1 else value.flatten().tolist()
        return value.dtype, value.ndim, getattr(value, "requires_grad", False), *content
    if kind is dict:
        return tuple((key, _freeze(each)) for key, each in value.items())
    return kind, value


class _Seen(NamedTuple):
    """What a step was made of when it was last read. To compare it is faster than to freeze it."""

    parts: tuple[Any, ...]
    editable: list[Any]  # those of the parts that can change in place
    frozen: list[Any]  # of these
    description: tuple[Any, ...]  # all fields but the step


_by_settings: dict[Any, tuple[Any, ...]] = {}
_by_id: dict[int, _Seen] = {}
_UNKNOWN: tuple[Any, ...] = ("unknown", {}, False, None, None)


def describe_step(step: Any) -> Description:
    return tuple.__new__(Description, (step, *_recall(step)))


def _recall(step: Any) -> tuple[Any, ...]:
    step_type: type = type(step)
    entry = known(step_type)
    if entry is None:
        return _UNKNOWN
    state = step.__dict__
    hooked = state.get("_forward_hooks") or state.get("_forward_pre_hooks")
    if hooked or not state.keys().isdisjoint(_METHODS):
        return _UNKNOWN
    # The default dtype decides both what ToTensor gives and how random numbers are drawn.
    parts = (torch.get_default_dtype(), *entry.code(step_type), *map(state.get, entry.attributes))
    seen = _by_id.get(id(step))
    if (
        seen
        and seen.parts[-1] is step_type
        and all(map(operator.is_, parts, seen.parts))
        and (not seen.editable or list(map(_freeze, seen.editable)) == seen.frozen)
    ):
        return seen.description
    return _remember(step, entry, (*parts, step_type))


def _remember(step: Any, entry: Known, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(_by_id) + len(_by_settings) > _MOST_REMEMBERED:
        _by_id.clear()
        _by_settings.clear()
    settings = tuple(map(_freeze, parts))
    try:
        found = _by_settings.get(settings)
    except TypeError:  # something unhashable, such as a list of lists
        return _UNKNOWN
    if found is None:
        found = _by_settings[settings] = _read(step, entry)
    editable = [part for part in parts if _is_editable(part)]
    _by_id[id(step)] = _Seen(parts, editable, list(map(_freeze, editable)), found)
    return found


def _is_editable(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_is_editable, value))
    return isinstance(value, list | dict | torch.Tensor | np.ndarray)


def _read(step: Any, entry: Known) -> tuple[Any, ...]:
    try:
        _require(
            all(
                any(is_own(f, p) for p in ("torch", "torchvision", "timm"))
                for f in entry.code(type(step))
            )
        )
        options = entry.read(step, entry.library)
    except _Unusual:
        return _UNKNOWN
    action = _ACTIONS[entry.kind](**options) if entry.kind in _ACTIONS else None
    resizes_bytes = entry.library == V2 and bool(vars(step).get("antialias"))
    return entry.kind, options, resizes_bytes, action, object()


def is_v1(step: Any) -> bool:
    step_type: type = type(step)
    entry = known(step_type)
    return entry is not None and entry.library == V1


def children(step: Any) -> Iterable[Any]:
    """Of a "Sequence" or a "RandomApply"."""
    steps: Iterable[Any] = step if type(step) is torch.nn.Sequential else step.transforms
    return steps


def describe(*transforms: Any) -> list[Description]:
    """The steps in order, with nested `Compose`s opened. Equal lists mean equal behaviour."""
    return [description for transform in transforms for description in _flatten(transform)]


def starts_from_arrays(transform: Any) -> bool:
    first = next(_flatten(transform), None)
    return first is not None and isinstance(first.step, sys.modules[V1].ToPILImage)


def _flatten(transform: Any) -> Iterator[Description]:
    description = describe_step(transform)
    if description.kind == "Sequence":
        for step in children(transform):
            yield from _flatten(step)
    else:
        yield description
