"""Notices when a name or a function that a guard has read is changed."""

from __future__ import annotations

import os
from types import FunctionType
from typing import Any

from shmloader import _core
from shmloader._accel import hooks
from shmloader._accel.hooks import own_code, unhooked

# So many transforms are checked for patches after a change, and as an epoch begins.
_CHECKED_CALLS = 32


class Names:
    """What some names held when they were read, and how many names some namespaces had."""

    def __init__(self) -> None:
        # By the id of the namespace's owner.
        self._held: dict[tuple[int, Any], tuple[Any, Any, Any]] = {}
        self._counted: dict[int, tuple[Any, int]] = {}
        self._flat: tuple[Any, ...] | None = None
        self._lengths: list[int] | None = None  # of the namespaces, when last found unchanged

    def add(self, owner: Any, space: Any, name: Any) -> None:
        self._flat = None
        if name in space:
            self._held.setdefault((id(owner), name), (space, name, unhooked(space[name])))
        else:
            self._counted.setdefault(id(owner), (space, _count(space)))

    def include(self, other: Names) -> None:
        self._flat = None
        self._held.update(other._held)
        self._counted.update(other._counted)

    def have_changed(self) -> bool:
        if self._flat is None:
            self._lengths = None
            rows = tuple(each for row in self._held.values() for each in row)
            counted = self._counted.values()
            self._flat = rows, [space for space, _ in counted], [count for _, count in counted]
        rows, spaces, counts = self._flat
        at = -3
        while (at := _core.first_changed(rows, at + 3)) >= 0:
            space, name, value = rows[at : at + 3]
            if name not in space or unhooked(space[name]) is not value:
                return True
        if (lengths := list(map(len, spaces))) == self._lengths:
            return False
        if list(map(_count, spaces)) != counts:
            return True
        self._lengths = lengths
        return False


def _count(space: Any) -> int:
    """Python leaves this one name on a class when an instance is first copied or pickled."""
    return len(space) - ("__slotnames__" in space)


class _Watch:
    """All that the guards have read. `generation` counts the times that some of it has changed."""

    def __init__(self) -> None:
        self.generation = 0
        self._checks_left = _CHECKED_CALLS
        self._all = Names()
        self._bodies: dict[FunctionType, tuple[Any, ...]] = {}
        self._first: dict[FunctionType, tuple[Any, ...]] = {}  # each body, as it was first read
        self.of_guard = Names()  # of the one that is reading, under the lock

    def read(self, owner: Any, name: Any) -> Any:
        """An attribute of a module or class, or an item of a dict. It is watched from now on."""
        space = owner if type(owner) is dict else vars(owner)
        self._all.add(owner, space, name)
        self.of_guard.add(owner, space, name)
        return unhooked(space.get(name))

    def count_names(self, kind: type) -> None:
        """Watch a class for new attributes, which may hide those that it inherits."""
        self.read(kind, None)

    def has_own_body(self, function: FunctionType) -> bool:
        """Whether its code and defaults are unedited. They are watched from now on."""
        body = self._bodies[function] = _body(function)
        files = body[0].co_filename, function.__globals__.get("__file__")
        written, home = (os.path.basename(str(file)).partition(".")[0] for file in files)
        # The methods of a dataclass have no file.
        return written in (home, "<string>") and self._first.setdefault(function, body) == body

    def refresh(self) -> None:
        """Read the names again."""
        with hooks.lock:
            if self._all.have_changed():
                self._forget()

    def refresh_fully(self) -> None:
        """Read the bodies too, which is too slow for each fetch."""
        with hooks.lock:
            self._checks_left = _CHECKED_CALLS
            edited = any(_body(function) != body for function, body in self._bodies.items())
            if edited or self._all.have_changed():
                self._forget()

    def refresh_within_fetch(self) -> None:
        """For a dataset that patches a function as it runs. One that does not soon stops paying."""
        if self._checks_left > 0:
            self._checks_left -= 1
            self.refresh()

    def _forget(self) -> None:
        self._all, self._bodies, self._checks_left = Names(), {}, _CHECKED_CALLS
        self.generation += 1


def _body(function: FunctionType) -> tuple[Any, ...]:
    return own_code(function), function.__defaults__, function.__kwdefaults__


watch = _Watch()
