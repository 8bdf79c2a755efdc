"""The one way to walk nested samples and batches: dicts, lists, tuples and other objects."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

_TEXT = (str, bytes, bytearray)


def keys(value: Any) -> Iterator[tuple[str, Any]]:
    """Each key of a mapping or sequence, after its step in a path, such as `[0]` or `.label`."""
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", key) for key in value)
    elif _is_named_tuple(value):
        yield from ((f".{name}", number) for number, name in enumerate(value._fields))
    elif isinstance(value, Sequence) and not isinstance(value, _TEXT):
        yield from ((f"[{number}]", number) for number in range(len(value)))


def parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Each item of a mapping, list or tuple, or attribute of another object, after its step."""
    if isinstance(value, Mapping | list | tuple):
        yield from ((step, value[key]) for step, key in keys(value))
    elif not isinstance(value, type):
        yield from ((f".{name}", part) for name, part in attributes(value).items())


def attributes(value: Any) -> dict[str, Any]:
    """What an object stores in its `__dict__` and `__slots__`. No code of its class runs."""
    state = object.__getstate__(value)
    stored, slots = state if isinstance(state, tuple) else (state, None)
    return {**(stored or {}), **(slots or {})}


def map_leaves(
    function: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Copies of the dicts, lists, tuples and dataclasses, with `function(leaf)` for all else."""
    if is_leaf and is_leaf(value):
        return function(value)
    if isinstance(value, dict | UserDict | list):
        clone = copy.copy(value)
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            clone[key] = map_leaves(function, item, is_leaf)
        return clone
    if type(value) is tuple or _is_named_tuple(value):
        items = [map_leaves(function, item, is_leaf) for item in value]
        return tuple(items) if type(value) is tuple else type(value)(*items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        instance = copy.copy(value)
        for field in dataclasses.fields(value):
            item = map_leaves(function, getattr(value, field.name), is_leaf)
            object.__setattr__(instance, field.name, item)  # it may be frozen
        return instance
    return function(value)


def leaves(value: Any) -> list[Any]:
    """What `map_leaves` would give to its function, in order."""
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")
