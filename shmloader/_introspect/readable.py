"""Lists the values that a dataset's loading code can read, and never assigns."""

from __future__ import annotations

import enum
import functools
import pathlib
import sys
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from shmloader._introspect.members import (
    ENTRY_POINTS,
    Member,
    assigned_in,
    bound_values,
    entries,
    globals_read_by,
    is_installed,
    names_in,
    namespaces_of,
    package_of,
    unwrapped,
)
from shmloader._introspect.walk import FIRST_ENTRIES, Node, Walk

PLAIN = (int, float, complex, type(None), np.number, np.bool_, range, pathlib.PurePath)
_MOST_MEMBERS = 1000
_OF_DATA = 12  # entries of a longer list
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"shmloader"}  # beside the installed ones


class Value(NamedTuple):
    attribute: str  # such as "dataset.steps"
    steps: str  # from there into its containers, such as "[0]"
    value: Any


def readable_values(roots: Mapping[str, Any]) -> list[Value]:
    """Nearest first. Of a long list there is only a spread, and of a long dict the start."""
    search = _Search()
    search.run(roots, _MOST_MEMBERS)
    return search.found


class _Search(Walk):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Value] = []
        self._places: dict[str, tuple[str, str]] = {}  # by the path of each visited object
        self._names = set(ENTRY_POINTS)  # that the code found so far mentions

    def visit(self, node: Node) -> bool:
        step = node.path.removeprefix(node.parent.path if node.parent else "")
        self.pass_over(node.parent, step, node.value)
        self._places[node.path] = self.found[-1][:2]
        return not issubclass(type(node.value), (*PLAIN, enum.Enum))

    def pass_over(self, parent: Node | None, step: str, value: Any) -> None:
        attribute, steps = self._places[parent.path] if parent else ("", "")
        place = (attribute, steps + step) if step[0] == "[" else (attribute + steps + step, "")
        self.found.append(Value(*place, value))

    def next_entries(self, node: Node) -> tuple[list[Member], bool]:
        value = node.value
        if (type(value) is list or type(value) is tuple) and len(value) > FIRST_ENTRIES:
            last = len(value) - 1
            spread = (last * step // (_OF_DATA - 1) for step in range(_OF_DATA))
            return [(f"[{index}]", value[index]) for index in spread], False
        return entries(value, 0, FIRST_ENTRIES), False

    def members(self, value: Any) -> tuple[list[Member], list[Member]]:
        """The attributes that the code mentions, or the methods that it mentions do."""
        if (bound := bound_values(value)) is not None:
            return bound + (self._enter(value) if type(value) is FunctionType else []), []
        names, spaces = self._names, namespaces_of(type(value))[:-1]
        in_class: dict[str, Any] = {}
        assigned: set[str] = set()
        read_globals: list[Member] = []
        while new := {name for space in spaces for name in names & space.keys()} - in_class.keys():
            for name, space in ((n, s) for n in sorted(new) for s in reversed(spaces) if n in s):
                in_class[name] = space[name]
                if type(method := unwrapped(space[name])) is FunctionType:
                    read_globals += self._enter(method)
                    assigned.update(() if name == "__init__" else assigned_in(method.__code__))
        defaults = {f".{n}": v for n, v in in_class.items() if issubclass(type(v), (*PLAIN, str))}
        is_partial = issubclass(type(value), functools.partial)
        stored = self.reader_of(value).attributes(value)
        read = {step: member for step, member in stored if is_partial or step[1:] in names}
        kept = sorted(item for item in (defaults | read).items() if item[0][1:] not in assigned)
        return kept + read_globals, []

    def _enter(self, function: FunctionType) -> list[Member]:
        """Take note of the names in its code, and return the globals that it reads.

        Those of a library are its own business.
        """
        code, space = function.__code__, function.__globals__
        self._names.update(names_in(code))
        if is_installed(code) or package_of(function) in _LIBRARIES:
            return []
        return [(f".<global {n}>", space[n]) for n in sorted(globals_read_by(code)) if n in space]
