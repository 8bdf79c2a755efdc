"""What every kind of random generator offers, and the trial that permits work on its memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from shmloader import _core

# A Mersenne Twister has 624 words. It is seeded with random words and the position 1, so it
# yields them without first computing 624 more. torch's cannot be set to the position 0.
TWISTER_WORDS = 624
TWISTER_BYTES = 4 * TWISTER_WORDS
TWISTER_POSITION = 1


class StateMemory(NamedTuple):
    """Where one generator's state lies, in the form that `_core.GeneratorStates` reads."""

    spans: tuple[tuple[int, int], ...]  # address and size of each part of the state
    random: tuple[tuple[int, int], ...]  # what seeding fills from `_core.random_bytes`, in order
    fixed: tuple[tuple[int, bytes], ...]  # what seeding sets to constants
    guard: tuple[int, Any] | None = None  # valid only while this address points to this object
    variate_owner: Any = None  # an object whose `gauss_next` attribute is part of the state


class Generator(ABC):
    """One library's generator, as the loader uses it. It is valid in this process and its forks.

    The library's own calls are the reference, but take up to 100 us. `memory` is set where a
    trial has shown that reading and writing the state directly gives the same results.
    """

    def __init__(self, source: Any, path: str) -> None:
        self.source = source  # the library's own object
        self.path = path  # how it was reached, such as "dataset.rng"; empty for a global one
        self.memory: StateMemory | None = None

    @abstractmethod
    def snapshot(self) -> bytes:
        """The whole state. Checkpoints store it, so its format is final."""

    @abstractmethod
    def restore(self, snapshot: bytes) -> None:
        """Return to a snapshot, which may come from another process."""

    @abstractmethod
    def seed(self, key: int) -> None:
        """Through the library's own calls, set the whole state from `_core.random_bytes(key)`."""

    @abstractmethod
    def draw_bytes(self, size: int) -> bytes:
        """Its next raw output, which moves it. `size` is a multiple of 4."""

    def __reduce__(self) -> Any:
        raise TypeError("a Generator holds addresses, so it cannot be copied or pickled")


def native_int(value: int, size: int = 4) -> bytes:
    """As a little-endian machine stores it. On any other, the trial fails."""
    return value.to_bytes(size, "little")


def find_in_object(value: Any, wanted: bytes) -> int | None:
    """The offset of some bytes in an object's own memory."""
    offset = _core.bytes_at(id(value), type(value).__basicsize__).find(wanted)
    return None if offset < 0 else offset


def memory_agrees(trial: Generator, memory: StateMemory, draw: Callable[[], object]) -> bool:
    """Whether seeding, saving and restoring `trial` through `memory` equal the library's calls.

    `trial` has no `memory` of its own yet. `draw` uses it, and leaves values in all its caches.
    """
    # Nothing is written before reading has shown that the addresses are right.
    trial.seed(1)
    filled = b"".join(_core.bytes_at(address, size) for address, size in memory.random)
    if filled != _core.random_bytes(1, len(filled)):
        return False
    if any(_core.bytes_at(address, len(value)) != value for address, value in memory.fixed):
        return False

    direct = _core.GeneratorStates(((trial, 0, memory),))
    draw()
    drawn, saved = trial.snapshot(), direct.save()
    direct.seed(2, 3)
    seeded = trial.snapshot()
    _core.GeneratorStates(((trial, 0, None),)).seed(2, 3)
    if trial.snapshot() != seeded:
        return False
    direct.restore(saved)
    return trial.snapshot() == drawn
