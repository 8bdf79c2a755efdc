"""NumPy's two kinds: the legacy `RandomState`, and a `Generator`, whose state is its bits'."""

from __future__ import annotations

import functools
import json
import struct
from typing import Any, cast

import numpy as np

from shmloader import _core
from shmloader._random.generator import (
    TWISTER_BYTES,
    TWISTER_POSITION,
    TWISTER_WORDS,
    Generator,
    StateMemory,
    find_in_object,
    memory_agrees,
    native_int,
)

_TWISTER = struct.Struct(f"<{TWISTER_WORDS}Ii")  # words, position; a normal variate may follow
_VARIATE = struct.Struct("<d")
_PCG = struct.Struct("<16s16siI")  # state, increment, whether half a word is cached, that half
_PCG_KINDS = np.random.PCG64, np.random.PCG64DXSM
_PCG_INCREMENT = 0x5851F42D4C957F2D14057B7EF767814F  # PCG's default
_OTHER_ALGORITHM = b"json"


class BitGenerator(Generator):
    """A `np.random.BitGenerator`, which holds all the state of a `np.random.Generator`."""

    def __init__(self, source: Any, path: str = "", *, direct: bool = True) -> None:
        super().__init__(source, path)
        self._kind = cast(Any, type(source))
        if direct and (offsets := _bits_offsets(self._kind)):
            self.memory = _bits_memory(source, *offsets)

    def snapshot(self) -> bytes:
        if self.memory is not None:
            return b"".join([_core.bytes_at(*span) for span in self.memory.spans])
        state = self.source.state
        if self._kind is np.random.MT19937:
            return _pack_twister(state)
        if self._kind in _PCG_KINDS:
            numbers = [native_int(state["state"][name], 16) for name in ("state", "inc")]
            return _PCG.pack(*numbers, state["has_uint32"], state["uinteger"])
        return _pack_json(state)

    def restore(self, snapshot: bytes) -> None:
        if self._kind is np.random.MT19937:
            self.source.state = _unpack_twister(snapshot)
        elif self._kind in _PCG_KINDS:
            self.source.state = _unpack_pcg(self._kind, snapshot)
        else:
            self.source.state = _unpack_json(snapshot)

    def seed(self, key: int) -> None:
        self.source.state = _seeded_state(self._kind, key)

    def draw_bytes(self, size: int) -> bytes:
        return np.random.Generator(self.source).bytes(size)


class NumpyGenerator(Generator):
    """A `RandomState`; by default the one behind `np.random`."""

    def __init__(self, source: Any = None, path: str = "", *, direct: bool = True) -> None:
        default = np.random.get_state.__self__  # type: ignore[attr-defined]
        super().__init__(default if source is None else source, path)
        self._bits = bits_of_random_state(self.source)
        if direct and type(self._bits) is np.random.MT19937 and (offsets := _legacy_offsets()):
            self.memory = _legacy_memory(self.source, *offsets)

    def snapshot(self) -> bytes:
        # np.random.set_bit_generator may have swapped the bits that `memory` points to.
        if self.memory is not None and self.source._bit_generator is self._bits:
            twister, cache = self.memory.spans
            words, cached = _core.bytes_at(*twister), _core.bytes_at(*cache)
            return words + cached[8:] if cached[0] else words
        state: Any = np.random.RandomState.get_state(self.source, legacy=False)
        if state["bit_generator"] != "MT19937":
            return _pack_json(state)
        return _pack_twister(state) + (_VARIATE.pack(state["gauss"]) if state["has_gauss"] else b"")

    def restore(self, snapshot: bytes) -> None:
        if len(snapshot) == _TWISTER.size:
            self._set(_unpack_twister(snapshot))
        elif len(snapshot) == _TWISTER.size + _VARIATE.size:
            (variate,) = _VARIATE.unpack_from(snapshot, _TWISTER.size)
            self._set({**_unpack_twister(snapshot), "has_gauss": 1, "gauss": variate})
        else:
            self._set(_unpack_json(snapshot))

    def seed(self, key: int) -> None:
        self._set(_seeded_state(type(bits_of_random_state(self.source)), key))

    def draw_bytes(self, size: int) -> bytes:
        return np.random.RandomState.bytes(self.source, size)

    def _set(self, state: dict[str, Any]) -> None:
        whole: Any = {"has_gauss": 0, "gauss": 0.0, **state}
        np.random.RandomState.set_state(self.source, whole)


def bits_of_random_state(source: Any) -> Any:
    return vars(np.random.RandomState)["_bit_generator"].__get__(source)


def _seeded_state(kind: Any, key: int) -> dict[str, Any]:
    if kind is np.random.MT19937:
        words = _core.random_bytes(key, TWISTER_BYTES)
        return _unpack_twister(words + native_int(TWISTER_POSITION))
    if kind in _PCG_KINDS:
        state = _core.random_bytes(key, 16)
        return _unpack_pcg(kind, _PCG.pack(state, native_int(_PCG_INCREMENT, 16), 0, 0))
    numbers = list(struct.unpack("<4Q", _core.random_bytes(key, 32)))
    common = {"bit_generator": kind.__name__, "has_uint32": 0, "uinteger": 0}
    if kind is np.random.SFC64:
        return {**common, "state": {"state": np.array(numbers, np.uint64)}}
    if kind is np.random.Philox:
        inner = {"counter": [0] * 4, "key": numbers[:2]}
        return {**common, "state": inner, "buffer": [0] * 4, "buffer_pos": 4}
    return dict(kind(numbers).state)  # every bit generator can be made from a seed


def _pack_twister(state: dict[str, Any]) -> bytes:
    return _TWISTER.pack(*state["state"]["key"].tolist(), state["state"]["pos"])


def _unpack_twister(snapshot: bytes) -> dict[str, Any]:
    *words, position = _TWISTER.unpack_from(snapshot)
    return {"bit_generator": "MT19937", "state": {"key": words, "pos": position}}


def _unpack_pcg(kind: type, snapshot: bytes) -> dict[str, Any]:
    *numbers, has_half, half = _PCG.unpack(snapshot)
    state, increment = (int.from_bytes(number, "little") for number in numbers)
    return {
        "bit_generator": kind.__name__,
        "state": {"state": state, "inc": increment},
        "has_uint32": has_half,
        "uinteger": half,
    }


def _pack_json(state: dict[str, Any]) -> bytes:
    return _OTHER_ALGORITHM + json.dumps(state, default=np.ndarray.tolist).encode()


def _unpack_json(snapshot: bytes) -> dict[str, Any]:
    return dict(json.loads(snapshot[len(_OTHER_ALGORITHM) :]))


def _bits_memory(bits: Any, state_offset: int, cache_offset: int) -> StateMemory:
    state, cache = id(bits) + state_offset, id(bits) + cache_offset
    if type(bits) is np.random.MT19937:
        position = state + TWISTER_BYTES, native_int(TWISTER_POSITION)
        return StateMemory(((state, _TWISTER.size),), ((state, TWISTER_BYTES),), (position,))
    fixed = (state + 16, native_int(_PCG_INCREMENT, 16)), (cache, bytes(8))
    return StateMemory(((state, 32), (cache, 8)), ((state, 16),), fixed)


@functools.cache
def _bits_offsets(kind: Any) -> tuple[int, int] | None:
    """Where bits of this kind keep their state and any cached half word; None if unknown."""
    if kind is not np.random.MT19937 and kind not in _PCG_KINDS:
        return None
    trial = BitGenerator(kind(0), direct=False)
    draw = functools.partial(np.random.Generator(trial.source).random, dtype=np.float32)
    draw()
    snapshot = trial.snapshot()
    state = find_in_object(trial.source, snapshot[:32] if kind in _PCG_KINDS else snapshot)
    cache = find_in_object(trial.source, snapshot[-8:])
    if state is None or cache is None:
        return None
    agrees = memory_agrees(trial, _bits_memory(trial.source, state, cache), draw)
    return (state, cache) if agrees else None


def _legacy_memory(source: Any, bits_offset: int, cache_offset: int) -> StateMemory | None:
    bits = bits_of_random_state(source)
    twister = BitGenerator(bits).memory
    if twister is None:
        return None
    cache = id(source) + cache_offset  # int has_gauss, padding, double gauss
    return twister._replace(
        spans=(*twister.spans, (cache, 16)),
        fixed=(*twister.fixed, (cache, native_int(0))),
        guard=(id(source) + bits_offset, bits),
    )


@functools.cache
def _legacy_offsets() -> tuple[int, int] | None:
    """Where a RandomState keeps its bits and its cached normal variate; None if unknown."""
    source = np.random.RandomState(0)
    source.standard_normal()
    trial = NumpyGenerator(source, direct=False)
    bits = find_in_object(source, struct.pack("P", id(bits_of_random_state(source))))
    variate = find_in_object(source, trial.snapshot()[_TWISTER.size :])
    if bits is None or variate is None:
        return None
    memory = _legacy_memory(source, bits, variate - 8)
    if memory is None or not memory_agrees(trial, memory, source.standard_normal):
        return None
    return bits, variate - 8
