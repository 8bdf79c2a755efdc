"""torch's generator."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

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
from shmloader.torch._compat import generator_address

# torch.rand(1) is one 32-bit word of the generator, modulo this, divided by this.
FLOAT_STEPS = 1 << 24
DrawBelow = Callable[[tuple[int, ...]], tuple[int, ...] | None]

# `get_state()` holds the seed, the draws left, a flag and the position, then the words in 8 bytes
# each, then the cached normal variates.
_HEADER = struct.Struct("<QiiQ")
_CACHES_BYTES = 40
_LEFT = TWISTER_WORDS + 1 - TWISTER_POSITION
_SEED_BYTES = 7  # so that `initial_seed()` fits an int64, with room for what users add to it

# Offsets from the seed in at::CPUGeneratorImpl, which ends with two std::optional variates.
_LEFT_AT, _POSITION_AT, _WORDS_AT = 8, 16, 20
_HAS_FLOAT_AT, _HAS_DOUBLE_AT, _END = 2524, 2536, 2537
_MOST_BEFORE_SEED = 512


class TorchGenerator(Generator):
    """A `torch.Generator`. Only the CPU's can be seeded, which also sets its `initial_seed()`."""

    def __init__(self, source: torch.Generator, path: str = "", *, direct: bool = True) -> None:
        super().__init__(source, path)
        self._latest = b"", b""  # the memory at the last snapshot, and that snapshot
        if direct and source.device.type == "cpu" and (offset := _seed_offset()) is not None:
            self.memory = _memory_of(source, offset)

    def snapshot(self) -> bytes:
        if self.memory is None:
            return self._state()
        now = _core.bytes_at(*self.memory.spans[0])
        if now != self._latest[0]:
            self._latest = now, self._state()
        return self._latest[1]

    def restore(self, snapshot: bytes) -> None:
        self.source.set_state(torch.frombuffer(bytearray(snapshot), dtype=torch.uint8))

    def draw_bytes(self, size: int) -> bytes:
        words = torch.empty(size // 4, dtype=torch.int32, device=self.source.device)
        return words.random_(generator=self.source).cpu().numpy().tobytes()

    def seed(self, key: int) -> None:
        data = _core.random_bytes(key, TWISTER_BYTES + _SEED_BYTES)
        seed = int.from_bytes(data[TWISTER_BYTES:], "little")
        words = np.frombuffer(data, "<u4", TWISTER_WORDS).astype("<u8").tobytes()
        self.restore(_HEADER.pack(seed, _LEFT, 1, TWISTER_POSITION) + words + bytes(_CACHES_BYTES))

    def _state(self) -> bytes:
        state = self.source.get_state()
        return _core.bytes_at(state.data_ptr(), state.nbytes)


@functools.cache
def direct_draws() -> DrawBelow | None:
    """`torch.randint(bound, ())` for each bound, straight from the global generator's memory.

    It takes no lock, so it is only for a process with one thread. It may give None, and has then
    drawn nothing. There is none unless a trial shows that torch would draw the same.
    """
    if (offset := _seed_offset()) is None:
        return None
    ours, theirs = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    whole, real = (torch.empty(1, dtype=each, device="cpu") for each in (torch.long, torch.float32))
    for source in ours, theirs:  # a new one has no words yet
        whole.random_(2, generator=source)
    bounds = 1, 9, 1000, FLOAT_STEPS - 1, FLOAT_STEPS
    expected = [whole.random_(bound, generator=theirs).item() for bound in bounds]
    expected.append(real.uniform_(generator=theirs).item() * FLOAT_STEPS)
    found = _draws_of(ours, offset)((*bounds, FLOAT_STEPS))
    agrees = found == tuple(expected) and ours.get_state().equal(theirs.get_state())
    return _draws_of(torch.default_generator, offset) if agrees else None


def _draws_of(source: Any, seed_offset: int) -> DrawBelow:
    seed = generator_address(source) + seed_offset
    return functools.partial(
        _core.twister_below, seed + _LEFT_AT, seed + _POSITION_AT, seed + _WORDS_AT
    )


def _memory_of(source: Any, seed_offset: int) -> StateMemory:
    seed = generator_address(source) + seed_offset
    return StateMemory(
        spans=((seed, _END),),
        random=((seed + _WORDS_AT, TWISTER_BYTES), (seed, _SEED_BYTES)),
        fixed=(
            (seed + _SEED_BYTES, b"\0"),
            (seed + _LEFT_AT, native_int(_LEFT)),
            (seed + _POSITION_AT, native_int(TWISTER_POSITION)),
            (seed + _HAS_FLOAT_AT, b"\0"),
            (seed + _HAS_DOUBLE_AT, b"\0"),
        ),
    )


@functools.cache
def _seed_offset() -> int | None:
    """Where the C++ object keeps its seed; None if its layout is not the one above."""
    source = torch.Generator().manual_seed(0x0123456789ABCDEF)
    address = generator_address(source)
    if address is None:
        return None
    offset = _core.bytes_at(address, _MOST_BEFORE_SEED).find(native_int(source.initial_seed(), 8))

    def draw() -> None:
        for dtype in torch.float32, torch.float64:
            torch.randn(1, generator=source, dtype=dtype, device="cpu")

    trial = TorchGenerator(source, direct=False)
    agrees = offset >= 0 and memory_agrees(trial, _memory_of(source, offset), draw)
    return offset if agrees else None
