"""Snapshots of a list of random generators, cheap enough to take after every batch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from shmloader import _core
from shmloader._random.generator import Generator as Generator
from shmloader._random.numpy_random import NumpyGenerator as NumpyGenerator
from shmloader._random.python_random import PythonGenerator as PythonGenerator

RngState = tuple[bytes | None, ...]  # a snapshot for each generator; None if it has not moved


def snapshot_all(generators: Sequence[Generator]) -> list[bytes]:
    return [generator.snapshot() for generator in generators]


def restore_all(generators: Sequence[Generator], state: Sequence[bytes | None] | None) -> None:
    for generator, snapshot in zip(generators, state or (), strict=False):
        if snapshot is not None:
            generator.restore(snapshot)


def merge(old: RngState | None, changes: RngState | None) -> RngState | None:
    if old is None or changes is None:
        return changes or old
    return tuple([new or before for before, new in zip_longest(old, changes)])


class Tracker:
    """Reports which generators have moved since it last looked, and takes no other snapshot."""

    def __init__(self, generators: Sequence[Generator]) -> None:
        self._generators = generators
        self._states = _core.GeneratorStates(tuple((each, 0, each.memory) for each in generators))
        self._last = self._states.save()

    def changes(self) -> RngState | None:
        moved = self._states.moved(self._last)
        if not moved:
            return None
        now = self._states.save()
        snapshots: list[bytes | None] = [None] * len(self._generators)
        for place in moved:
            snapshots[place] = self._generators[place].snapshot()
        changed = tuple(snapshots)
        self._last = now  # last of all, so that an interrupt loses no change
        return changed
