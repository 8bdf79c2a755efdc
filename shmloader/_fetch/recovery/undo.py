"""Takes back what a failed recovery has done to a dataset's attributes."""

from __future__ import annotations

import contextlib
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from shmloader._fetch.recovery.contents import OwnObjects, is_standard
from shmloader._random.rng import Generator, restore_all, snapshot_all

_SEQUENCES = list, deque, bytearray
_OTHER_CONTAINERS = dict, defaultdict, OrderedDict, set


class Undo:
    """Remembers attributes and the entries of containers, and copies nothing deeper.

    What it misses, such as an array's elements, makes the next check fail. It never makes one pass.
    """

    def __init__(self, roots: dict[str, Any], generators: Sequence[Generator] = ()) -> None:
        self._generators, self._rng = generators, snapshot_all(generators)
        self._walk = OwnObjects(roots)
        self._containers: list[tuple[Any, Any]] = []
        self._objects: list[tuple[Any, dict[str, Any]]] = []
        for value in (node.value for node in self._walk.nodes):
            kind = type(value)
            if kind in _SEQUENCES or kind in _OTHER_CONTAINERS:
                self._containers.append((value, value.copy()))
            elif kind is SimpleNamespace or not is_standard(kind):
                self._objects.append((value, self._attributes(value)))

    def __call__(self) -> None:
        restore_all(self._generators, self._rng)
        for container, entries in self._containers:
            if _are_alike(container, entries):
                continue  # another thread may be reading it
            container.clear()
            (container.extend if type(container) in _SEQUENCES else container.update)(entries)
        for value, before in self._objects:
            now = self._attributes(value)
            for name in now.keys() | before.keys():
                with contextlib.suppress(AttributeError):  # a compiled class's may be read-only
                    if name not in before:
                        object.__delattr__(value, name)
                    elif name not in now or now[name] is not before[name]:
                        object.__setattr__(value, name, before[name])

    def _attributes(self, value: Any) -> dict[str, Any]:
        return {step[1:]: each for step, each in self._walk.reader_of(value).attributes(value)}


def _are_alike(one: Any, other: Any) -> bool:
    """By identity, since comparing a user's values would run their code."""
    views = (
        [(one, other), (one.values(), other.values())] if isinstance(one, dict) else [(one, other)]
    )
    return len(one) == len(other) and all(all(map(operator.is_, *pair)) for pair in views)
