"""The one walk over the objects that a user's dataset or function can reach. No user code runs."""

from __future__ import annotations

import heapq
import itertools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shmloader._introspect.members import (
    CONTAINERS,
    ClassReader,
    Member,
    bound_values,
    entries,
    named_globals,
)

# A walk is bounded by counts and not by a clock, so that every process finds the same.
MOST_HELD_MEMBERS = 50_000  # looked at through attributes, containers and closures
MOST_NAMED_MEMBERS = 3_000  # looked at through the globals and class attributes that code names
FIRST_ENTRIES = 32  # of a container are looked at first; each later slice doubles that
MOST_PLAIN_ENTRIES = 256  # a container is taken for data if these lead to nothing that is sought


class NotWalked:
    """A base for the loader's own machinery, which a dataset may reach through its trainer."""


_NEVER_HOLD = (str, bytes, int, float, type(None), np.ndarray, np.generic)
_LEAD_EVERYWHERE = (type, ModuleType, logging.Logger, NotWalked)
_NOT_ENTERED = _NEVER_HOLD + _LEAD_EVERYWHERE


@dataclass(slots=True)
class Node:
    """An object that the walk has reached, and the way there."""

    value: Any
    path: str
    parent: Node | None
    is_container: bool
    entries_read: int = 0
    leads_to_find: bool = False


class Walk:
    """Breadth first, except that what looks like data waits, so that it cannot use up the budget.

    An object's delay grows with each container directly inside another, and with each further
    slice of a container. The object with the least delay is read next. Generators are stored and
    seeded in this order, so it must stay the same in every release.

    A subclass overrides `visit`, and may narrow the walk by the other public methods.
    """

    def __init__(self) -> None:
        self.seen: dict[int, Any] = {}  # holds the objects, so that no id is used twice
        self._named: list[tuple[Node | None, str, Any]] = []  # put off until `_follows_names`
        self._follows_names = False
        self._readers: dict[int, ClassReader] = {}  # by the id of a class
        self._waiting: list[tuple[int, int, Node]] = []
        self._arrivals = itertools.count()
        self._budget = 0

    def run(self, roots: Mapping[str, Any], most_members: int | None = None) -> None:
        """Each root's name starts the paths below it.

        What objects hold comes before module globals and class attributes, because a spawned
        worker may lack the latter.
        """
        starts = [(None, name, value) for name, value in roots.items()]
        self._run(starts, most_members or MOST_HELD_MEMBERS)
        self._follows_names = True
        self._run(self._named, MOST_NAMED_MEMBERS)

    def visit(self, node: Node) -> bool:
        """Called once for each object that may hold others. Returns whether to look into it."""
        return True

    def pass_over(self, parent: Node | None, step: str, value: Any) -> None:
        """Called for all else: numbers, text, arrays, classes, and objects that were visited."""

    def found_in(self, holder: Node | None) -> None:
        """Tell the walk where a find was made, so that it reads those containers to their end."""
        while holder is not None and not holder.leads_to_find:
            holder.leads_to_find, holder = True, holder.parent

    def next_entries(self, node: Node) -> tuple[list[Member], bool]:
        """A container's next slice, and whether there may be another."""
        start = node.entries_read
        if start >= MOST_PLAIN_ENTRIES and not node.leads_to_find:
            return [], False
        node.entries_read = stop = start + min(max(start, FIRST_ENTRIES), max(self._budget, 1))
        members = entries(node.value, start, stop)
        return members, len(members) == stop - start

    def members(self, value: Any) -> tuple[list[Member], list[Member]]:
        """What an object holds, and the globals or class attributes that its code names."""
        if (bound := bound_values(value)) is not None:
            return bound, named_globals(value) if type(value) is FunctionType else []
        is_new_class = id(type(value)) not in self._readers
        reader = self.reader_of(value)
        return reader.attributes(value), list(reader.named_by_methods()) if is_new_class else []

    def reader_of(self, value: Any) -> ClassReader:
        reader = self._readers.get(id(type(value)))
        if reader is None:
            reader = self._readers[id(type(value))] = ClassReader(type(value))
        return reader

    def _run(self, starts: Iterable[tuple[Node | None, str, Any]], budget: int) -> None:
        self._waiting, self._budget = [], budget
        for parent, step, value in starts:
            self._reach(parent, [(step, value)], 0)
        while self._waiting and self._budget > 0:
            delay, _, node = heapq.heappop(self._waiting)
            if node.is_container:
                self._read_entries(node, delay)
            else:
                self._read_attributes(node, delay)

    def _reach(self, parent: Node | None, members: list[Member], delay: int) -> None:
        self._budget -= len(members)
        for step, value in members:
            kind = type(value)
            if id(value) in self.seen or issubclass(kind, _NOT_ENTERED):
                self.pass_over(parent, step, value)
                continue
            path = parent.path + step if parent else step
            node = Node(value, path, parent, issubclass(kind, CONTAINERS))
            if self.visit(node):
                nested = node.is_container and parent is not None and parent.is_container
                self._wait(node, delay + nested)
            self.seen[id(value)] = value

    def _wait(self, node: Node, delay: int) -> None:
        heapq.heappush(self._waiting, (delay, next(self._arrivals), node))

    def _read_entries(self, node: Node, delay: int) -> None:
        if not node.entries_read and not any(type(node.value) is base for base in CONTAINERS):
            self._read_attributes(node, delay)
        members, has_more = self.next_entries(node)
        self._reach(node, members, delay)
        if has_more:
            self._wait(node, delay + 1)

    def _read_attributes(self, node: Node, delay: int) -> None:
        held, named = self.members(node.value)
        self._reach(node, held, delay)
        if self._follows_names:
            self._reach(node, named, delay)
        elif len(self._named) < MOST_NAMED_MEMBERS // 2:
            self._named += [(node, step, each) for step, each in named]


def reaches(roots: Mapping[str, Any], value: Any) -> bool:
    walk = Walk()
    walk.run(roots)
    return id(value) in walk.seen
