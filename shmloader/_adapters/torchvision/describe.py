"""The one description of a torchvision or timm transform, for samples, `fuse` and whole batches.

Only exact types with ordinary settings are recognised. A step is looked at again for each sample,
so an edit takes effect at once.
"""

from __future__ import annotations

import copy
import enum
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from shmloader import _core
from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import Guard, find, is_own, package_in
from shmloader._accel.libraries import log, once_per_class
from shmloader._accel.watch import watch
from shmloader._adapters.pillow.examples import IMAGE_CLASS
from shmloader._adapters.torch_tensors import interception
from shmloader._adapters.torchvision.settings import (
    READERS,
    V1,
    V2,
    Container,
    Unusual,
    require,
)
from shmloader.torch._compat import MODULE_ATTRIBUTES, module_additions
from shmloader.torch._readers import is_plain

DEFAULT_DTYPE = Reason("torch's default dtype is not float32")

_KERNEL_TABLES = f"{V2}.functional._utils:_KERNEL_REGISTRY"
_PLAIN = (int, float, str, type(None), torch.dtype, np.generic, enum.Enum, type)
_MOST_REMEMBERED = 1024


def unusual_torch() -> Reason | None:
    """Why no step may be native just now, or None. The default dtype decides how steps draw."""
    return interception() or (None if torch.get_default_dtype() is torch.float32 else DEFAULT_DTYPE)


class StepClass(NamedTuple):
    """A class that is recognised."""

    type: type
    module: str
    name: str
    guard: Guard  # of all that calling one of its steps would run


class Description:
    """What a step does. Steps of one class with equal settings get the same object."""

    __slots__ = ("action", "is_sequence", "of", "resizes_bytes")

    def __init__(self, step: Any, of: StepClass) -> None:
        self.of, self.action = of, READERS[of.module][of.name](step, of.module != V2)
        self.is_sequence: bool = type(self.action) is Container and self.action.probability is None
        # v1 resizes a uint8 tensor as floats, and either version may leave out antialiasing there.
        self.resizes_bytes = of.module == V2 and bool(vars(step).get("antialias"))


@once_per_class
def recognise(kind: type) -> StepClass | None:
    """Looks only in the modules that are loaded, as an instance can come from no other."""
    for module, readers in READERS.items():
        path = f"{module}:{kind.__name__}"
        if kind.__name__ in readers and find(path) is kind and is_own(kind, package_in(path)):
            methods = [
                f"{path}.{name}" for name in ("__call__", "forward") if find(f"{path}.{name}")
            ]
            if module == "torch.nn":  # it has no part in the images, so nothing else is followed
                return StepClass(kind, module, kind.__name__, Guard(*methods))
            if module == V2 and find(_KERNEL_TABLES) is None:
                return None
            guard = Guard(*methods, IMAGE_CLASS, f"{V1}:ToTensor", leads_to=_image_kernels)
            return StepClass(kind, module, kind.__name__, guard)
    return None


def _image_kernels(function: Any) -> Iterator[Any]:
    """v2's functions look up in a table what to call for each type of input."""
    kernels = (find(_KERNEL_TABLES) or {}).get(function, {})
    for path in IMAGE_CLASS, "torch:Tensor", "torchvision.tv_tensors:Image":
        if find(path) in kernels:
            yield watch.read(kernels, find(path))


class _Seen:
    """What a step held when it was last described. To compare that is faster than to read it."""

    __slots__ = ("arrays", "contents", "copies", "description", "editable", "type", "values")

    def __init__(self, step: Any) -> None:
        self.type, self.values = type(step), tuple(vars(step).values())
        self.editable: list[Any] = []  # the lists and dicts in it
        self.arrays: list[Any] = []
        try:
            self.description: Description | None = self._describe(step)
        except Unusual:
            self.description = None
        self.copies = [each.copy() for each in self.editable]
        self.contents = [each.tolist() for each in self.arrays]

    def _describe(self, step: Any) -> Description:
        of = recognise(type(step))
        assert of is not None
        additions = module_additions(step)
        self.editable += additions
        require(not any(additions))  # hooks, or settings held as parameters
        settings = vars(step).keys() - MODULE_ATTRIBUTES - {"transforms"}
        key = of.type, *[(name, self._freeze(vars(step)[name])) for name in sorted(settings)]
        if key not in _by_settings:
            # An action may keep the step, so it gets a copy, without any steps inside.
            inner = [vars(step).get("transforms", ()), *getattr(step, "children", list)()]
            kept = copy.deepcopy(step, {id(each): () for each in inner})
            try:
                _by_settings[key] = Description(kept, of)
            except (AttributeError, TypeError, ValueError) as error:  # settings stored otherwise
                log.info("The settings of a %s were not understood.", of.name, exc_info=True)
                raise Unusual from error
        return _by_settings[key]

    def _freeze(self, value: Any) -> Any:
        """Hashable, and equal only for settings that mean the same."""
        kind = type(value)
        if kind in (list, dict):
            self.editable.append(value)
        if kind in (tuple, list, dict):
            return kind, *map(self._freeze, value.items() if kind is dict else value)
        if kind in (np.ndarray, torch.Tensor):
            require(value.dtype != object if kind is np.ndarray else is_plain(value))
            self.arrays.append(value)
            return value.dtype, value.shape, *value.flatten().tolist()
        require(isinstance(value, _PLAIN))
        return kind, value


_by_settings: dict[Any, Description] = {}
_by_id: dict[int, _Seen] = {}


def describe_step(step: Any) -> Description | None:
    """None for a step that must run as it is."""
    seen = _by_id.get(id(step))
    if (
        seen is not None
        and seen.type is type(step)
        and _core.has_values(step.__dict__, seen.values)
        and seen.editable == seen.copies
        and (not seen.arrays or [each.tolist() for each in seen.arrays] == seen.contents)
    ):
        return seen.description
    if recognise(type(step)) is None:
        return None
    if len(_by_id) + len(_by_settings) > _MOST_REMEMBERED:
        _by_id.clear()
        _by_settings.clear()
    seen = _by_id[id(step)] = _Seen(step)
    return seen.description


def children(step: Any) -> Iterable[Any]:
    """Of a step whose action is a `Container`."""
    steps: Iterable[Any] = step if type(step) is torch.nn.Sequential else step.transforms
    return steps


def describe(*transforms: Any) -> list[tuple[Any, Description | None]]:
    """Each step in order. A `Compose` is followed by its own steps."""
    found = []
    for step in transforms:
        found.append((step, description := describe_step(step)))
        if is_sequence(description):
            found += describe(*children(step))
    return found


def is_sequence(description: Description | None) -> bool:
    return description is not None and description.is_sequence
