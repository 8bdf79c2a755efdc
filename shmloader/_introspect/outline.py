"""A summary of what a dataset's loading code can read, by which to tell that it has changed."""

from __future__ import annotations

import enum
import itertools
import logging
import math
import zlib
from collections.abc import Callable, Container, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shmloader._introspect.members import CONTAINERS
from shmloader._introspect.readable import PLAIN, readable_values

# How many elements are looked at, spread over an attribute, and over an entry of a container.
_OF_ATTRIBUTE, _OF_ENTRY = 4096, 256
_MOST_READ_WHOLE = 1 << 21  # takes some milliseconds, and holds ImageNet's labels
_BY_IDENTITY = (type, ModuleType, enum.Enum, logging.Logger)
_ATOMS = frozenset({int, float, str, bool})

AsArray = Callable[[Any], Any]  # a framework's `as_array`
# By the path of an attribute and the steps into its containers, a value that changes with it.
Outline = dict[tuple[str, str], object]


def outline(roots: Mapping[str, Any], as_array: AsArray, *, thorough: bool = False) -> Outline:
    """Comparable only with another of the same process. No user code runs.

    A `thorough` one sees any edit to an array or a list, unless that is very large.
    """
    found: Outline = {}
    for attribute, steps, value in readable_values(roots):
        most = _OF_ENTRY if steps else _OF_ATTRIBUTE
        found[attribute, steps] = _token(value, most, as_array, thorough and not steps)
        if type(value) is list and not steps:
            is_whole = thorough and len(value) <= _MOST_READ_WHOLE
            found[attribute, "[...]"] = _atoms(value, 1 if is_whole else _stride(len(value), most))
    return found


def first_change(before: Outline, now: Outline, ignored: Container[str] = ()) -> str | None:
    """Its path, unless its attribute is `ignored`."""
    for (attribute, steps), token in before.items():
        fills_cache = steps and token is None
        if (
            now.get((attribute, steps), token) != token
            and not fills_cache
            and attribute not in ignored
        ):
            return attribute + steps.removesuffix("[...]")
    return None


def private_array(value: Any, as_array: AsArray) -> np.ndarray[Any, Any] | None:
    """An array or a tensor as an array, unless changes to its memory may reach other processes."""
    if type(value) is not np.ndarray:
        array: np.ndarray[Any, Any] | None = as_array(value)
        return array
    owner = value
    while type(owner.base) is np.ndarray:
        owner = owner.base
    is_private = owner.base is None or as_array(owner.base) is not None
    return value if is_private and not value.dtype.hasobject else None


def _atoms(values: list[Any], stride: int) -> tuple[Any, ...] | None:
    # The first decides most cases. To touch the others would copy their pages after a fork.
    if values and type(values[0]) not in _ATOMS:
        return None
    spread = tuple(values[::stride])
    return spread if _ATOMS.issuperset(map(type, spread)) else None


def _token(value: Any, most: int, as_array: AsArray, thorough: bool) -> object:
    kind = type(value)
    if value is None or kind is int:
        return value
    if kind is str or kind is bytes:
        return len(value), value[:: _stride(len(value), most)]
    if issubclass(kind, _BY_IDENTITY):
        return id(value)
    if issubclass(kind, PLAIN):
        return str(value)
    if kind is FunctionType:
        return value.__code__
    if base := next((base for base in (*CONTAINERS, set) if issubclass(kind, base)), None):
        return base.__len__(value)
    if (array := private_array(value, as_array)) is not None:
        if array.size <= (_MOST_READ_WHOLE if thorough else most):
            return array.shape, zlib.crc32(array.tobytes())
        spread = array.flat[:: _stride(array.size, most)]
        # A new array may differ anywhere, so its address counts.
        return array.shape, array.ctypes.data, zlib.crc32(spread.tobytes())
    if issubclass(kind, np.ndarray):
        return value.shape
    return id(value) if hasattr(kind, "__dlpack__") else kind


def _stride(size: int, most: int) -> int:
    """One that has no factor in common with any axis, and so comes to every column of a table."""
    strides = itertools.count(max(1, math.ceil(size / most)))
    return next(stride for stride in strides if math.gcd(stride, size) == 1)
