"""Compares indices by their values, in ways that hold from process to process."""

from __future__ import annotations

import reprlib
import zlib
from collections.abc import Mapping, Set
from typing import Any

from shmloader import _core
from shmloader._tree import attributes

_INTS = {int}
_MAX_DEPTH = 6  # an index may refer to its dataset, which must not be read through
_TEXT = reprlib.Repr()  # bounded, and never raises
_TEXT.maxother = 1000


def fingerprint(value: Any, so_far: int = 0, *, numbers_only: bool = False) -> int:
    """Version 1 of the loader's state has checksums that are `numbers_only`."""
    if type(value) is not list or numbers_only or _core.checksum_ints(value, 0) is None:
        value = _comparable(value, _MAX_DEPTH, numbers_only)
    checksum = None if numbers_only else _core.checksum_ints(value, so_far)
    return zlib.crc32(repr(value).encode(), so_far) if checksum is None else checksum


def _comparable(value: Any, depth: int, numbers_only: bool) -> Any:
    """The value without addresses, and without the order of sets."""
    if not isinstance(value, type) and hasattr(type(value), "tolist"):
        value = value.tolist()
    if type(value) in (int, float, str, range, slice):
        return value
    if not depth:
        return None
    if isinstance(value, list | tuple):
        if set(map(type, value)) == _INTS:
            return list(value)
        return [_comparable(item, depth - 1, numbers_only) for item in value]
    if numbers_only:
        return None
    if isinstance(value, Set):
        return sorted(repr(_comparable(item, depth - 1, False)) for item in value)
    if isinstance(value, Mapping):
        return _comparable(list(value.items()), depth, False)
    if " at 0x" not in (text := _TEXT.repr(value)):
        return text
    return [_comparable(item, min(depth - 1, 1), False) for item in attributes(value).values()]
