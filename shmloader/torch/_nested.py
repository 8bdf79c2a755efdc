"""Applies a function to the leaves of a batch, keeping its containers."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from typing import Any

import torch


def moves_itself(value: Any) -> bool:
    """Like PackedSequence or TensorDict, whose own `to` knows what must stay behind."""
    has_method = callable(getattr(type(value), "to", None))
    return has_method and not isinstance(value, torch.Tensor | dict | UserDict)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor | str) or moves_itself(value):
        return function(value)
    if isinstance(value, dict | UserDict | list):
        clone = copy.copy(value)
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            clone[key] = map_leaves(function, item)
        return clone
    if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_fields")):
        items = [map_leaves(function, item) for item in value]
        return tuple(items) if type(value) is tuple else type(value)(*items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        instance = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(
                instance, field.name, map_leaves(function, getattr(value, field.name))
            )
        return instance
    return function(value)
