"""Python's `random.Random`."""

from __future__ import annotations

import functools
import random
import struct
from typing import Any

from shmloader import _core
from shmloader._random.generator import (
    TWISTER_BYTES,
    TWISTER_POSITION,
    TWISTER_WORDS,
    Generator,
    StateMemory,
    memory_agrees,
    native_int,
)

_STATE = struct.Struct(f"<i{TWISTER_WORDS}I")  # position, words; a cached normal variate may follow
_VARIATE = struct.Struct("<d")
_POSITION = native_int(TWISTER_POSITION)


class PythonGenerator(Generator):
    """A `Random`; by default the one behind the `random` module. No override is called."""

    def __init__(self, source: Any = None, path: str = "", *, direct: bool = True) -> None:
        default = random.random.__self__  # type: ignore[attr-defined]
        super().__init__(default if source is None else source, path)
        # A subclass that skips Random.__init__ lacks the attribute.
        object.__getattribute__(self.source, "__dict__").setdefault("gauss_next", None)
        if direct and _memory_is_known():
            self.memory = _memory_of(self.source)

    def snapshot(self) -> bytes:
        if self.memory is not None:
            state = _core.bytes_at(*self.memory.spans[0])
        else:
            *words, position = random.Random.getstate(self.source)[1]
            state = _STATE.pack(position, *words)
        variate = self.source.gauss_next
        return state if variate is None else state + _VARIATE.pack(variate)

    def restore(self, snapshot: bytes) -> None:
        position, *words = _STATE.unpack_from(snapshot)
        rest = snapshot[_STATE.size :]
        variate = _VARIATE.unpack(rest)[0] if rest else None
        random.Random.setstate(self.source, (3, (*words, position), variate))

    def seed(self, key: int) -> None:
        self.restore(_POSITION + _core.random_bytes(key, TWISTER_BYTES))

    def draw_bytes(self, size: int) -> bytes:
        return random.Random.getrandbits(self.source, 8 * size).to_bytes(size, "little")


def _memory_of(source: random.Random) -> StateMemory:
    position = id(source) + object.__basicsize__
    return StateMemory(
        spans=((position, _STATE.size),),
        random=((position + len(_POSITION), TWISTER_BYTES),),
        fixed=((position, _POSITION),),
        variate_owner=source,
    )


@functools.cache
def _memory_is_known() -> bool:
    if random.Random.__basicsize__ < object.__basicsize__ + _STATE.size:
        return False
    source = random.Random(0)
    trial = PythonGenerator(source, direct=False)
    return memory_agrees(trial, _memory_of(source), lambda: source.gauss(0, 1))
