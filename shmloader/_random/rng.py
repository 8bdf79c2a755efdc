"""Snapshots of random generators, cheap enough to take after every batch.

The official calls take 10 us for Python's generator and 45 us for numpy's, which is more than a
small batch costs. So their memory is read directly, where a trial at start-up shows that this gives
the same bytes. A snapshot's format does not depend on the way it was taken; checkpoints store it.
"""

from __future__ import annotations

import functools
import json
import random
import struct
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .. import _core

RngState = tuple[bytes | None, ...]  # a snapshot for each generator; None if it has not moved

_WORDS = 624  # of a Mersenne Twister
_PYTHON = struct.Struct(f"<i{_WORDS}I")  # position, words; a cached normal variate may follow
_NUMPY = struct.Struct(f"<{_WORDS}Ii")  # words, position; the same
_VARIATE = struct.Struct("<d")
_OTHER_ALGORITHM = b"json"


class Generator(Protocol):
    source: Any  # the library's own object

    def snapshot(self) -> bytes: ...

    def restore(self, snapshot: bytes) -> None: ...


class PythonGenerator:
    def __init__(self, source: Any = None, *, direct: bool | None = None) -> None:
        self.source = source or random.random.__self__  # type: ignore[attr-defined]
        self._address = None
        if _python_is_readable() if direct is None else direct:
            self._address = id(self.source) + object.__basicsize__

    def snapshot(self) -> bytes:
        if self._address is not None:
            state = _core.bytes_at(self._address, _PYTHON.size)
        else:
            *words, position = self.source.getstate()[1]
            state = _PYTHON.pack(position, *words)
        variate = self.source.gauss_next
        return state if variate is None else state + _VARIATE.pack(variate)

    def restore(self, snapshot: bytes) -> None:
        position, *words = _PYTHON.unpack_from(snapshot)
        rest = snapshot[_PYTHON.size :]
        self.source.setstate((3, (*words, position), _VARIATE.unpack(rest)[0] if rest else None))


@functools.cache
def _python_is_readable() -> bool:
    if random.Random.__base__.__basicsize__ < object.__basicsize__ + _PYTHON.size:  # type: ignore[union-attr]
        return False
    trial = random.Random(1)
    trial.random()
    ways = [PythonGenerator(trial, direct=direct).snapshot() for direct in (True, False)]
    return ways[0] == ways[1]


class NumpyGenerator:
    """A `RandomState`; by default the one behind `np.random`."""

    def __init__(self, source: Any = None, *, direct: bool = True) -> None:
        self.source = source or np.random.get_state.__self__  # type: ignore[attr-defined]
        self._bits = None
        bits = getattr(self.source, "_bit_generator", None)
        offset = _numpy_variate_offset() if direct else None
        if offset is not None and type(bits) is np.random.MT19937:
            self._bits = bits
            self._words, self._cache = _numpy_addresses(self.source, offset)

    def snapshot(self) -> bytes:
        # np.random.set_bit_generator may have swapped the memory at these addresses.
        if self._bits is not None and self.source._bit_generator is self._bits:
            return _read_numpy(self._words, self._cache)
        state = self.source.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":
            return _OTHER_ALGORITHM + json.dumps(state, default=np.ndarray.tolist).encode()
        words = _NUMPY.pack(*state["state"]["key"].tolist(), state["state"]["pos"])
        return words + _VARIATE.pack(state["gauss"]) if state["has_gauss"] else words

    def restore(self, snapshot: bytes) -> None:
        if len(snapshot) not in (_NUMPY.size, _NUMPY.size + _VARIATE.size):
            self.source.set_state(json.loads(snapshot[len(_OTHER_ALGORITHM) :]))
            return
        *words, position = _NUMPY.unpack_from(snapshot)
        rest = snapshot[_NUMPY.size :]
        variate = _VARIATE.unpack(rest)[0] if rest else 0.0
        key = np.array(words, np.uint32)
        self.source.set_state(("MT19937", key, position, int(bool(rest)), variate))


def _numpy_addresses(source: Any, offset: int) -> tuple[int, int]:
    return source._bit_generator.ctypes.state_address, id(source) + offset - 8


def _read_numpy(words: int, cache: int) -> bytes:
    state = _core.bytes_at(words, _NUMPY.size)
    cached = _core.bytes_at(cache, 16)  # int has_gauss, padding, double gauss
    return state + cached[8:] if cached[0] else state


@functools.cache
def _numpy_variate_offset() -> int | None:
    """Where a RandomState keeps its cached normal variate, or None if it cannot be read."""
    trial: Any = np.random.RandomState(1)
    trial.standard_normal()
    official = NumpyGenerator(trial, direct=False)
    memory = _core.bytes_at(id(trial), type(trial).__basicsize__)
    offset: int = memory.find(official.snapshot()[_NUMPY.size :])
    if offset < 8 or not hasattr(trial, "_bit_generator"):
        return None
    for _ in range(2):  # with a variate in the cache, and without
        if _read_numpy(*_numpy_addresses(trial, offset)) != official.snapshot():
            return None
        trial.standard_normal()
    return offset


def snapshot_all(generators: Sequence[Generator]) -> list[bytes]:
    return [generator.snapshot() for generator in generators]


def restore_all(generators: Sequence[Generator], state: Sequence[bytes | None] | None) -> None:
    for generator, snapshot in zip(generators, state or (), strict=False):
        if snapshot is not None:
            generator.restore(snapshot)


def merge(old: RngState | None, changes: RngState | None) -> RngState | None:
    if old is None or changes is None:
        return changes or old
    return tuple([new or before for before, new in zip(old, changes, strict=False)])


class Tracker:
    """Reports which generators have moved since it last looked."""

    def __init__(self, generators: Sequence[Generator]) -> None:
        self._generators = generators
        self._last = snapshot_all(generators)

    def changes(self) -> RngState | None:
        last, now = self._last, snapshot_all(self._generators)
        if now == last:
            return None
        self._last = now
        return tuple([None if new == old else new for old, new in zip(last, now, strict=True)])
