"""Finds the random generators that a dataset, its transforms or a `collate_fn` hold."""

from __future__ import annotations

import heapq
import itertools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, Protocol

import numpy as np

from shmloader._introspect.members import (
    CONTAINERS,
    ClassReader,
    Member,
    bound_values,
    entries,
    named_globals,
)
from shmloader._random.generator import Generator
from shmloader._random.numpy_random import NumpyGenerator, bits_of_random_state

# The search is bounded by counts and not by a clock, so that every process finds the same.
MOST_HELD_MEMBERS = 50_000  # looked at through attributes, containers and closures
MOST_NAMED_MEMBERS = 3_000  # looked at through the globals and class attributes that code names
FIRST_ENTRIES = 32  # of a container are looked at first; each later slice doubles that
MOST_PLAIN_ENTRIES = 256  # a container is taken for data if these lead to no generator

_NEVER_HOLD = (str, bytes, int, float, type(None), np.ndarray, np.generic)
_LEAD_EVERYWHERE = (type, ModuleType, logging.Logger)
_NOT_SEARCHED = _NEVER_HOLD + _LEAD_EVERYWHERE


class GeneratorKinds(Protocol):
    """The part of a framework that the search needs."""

    def generators(self) -> list[Generator]: ...

    def as_generator(self, value: Any, path: str) -> Generator | None: ...


def held_generators(roots: Mapping[str, Any], framework: GeneratorKinds) -> list[Generator]:
    """The generators within reach of `roots`, less the global ones. No user code runs.

    Each root's name starts the paths below it. Equal roots give the same order in any process.
    Generators that objects hold come before those in module globals and class attributes,
    because a spawned worker may lack the latter.
    """
    search = _Search(framework)
    search.run([(None, name, value) for name, value in roots.items()], MOST_HELD_MEMBERS)
    search.follow_names = True
    search.run(search.named, MOST_NAMED_MEMBERS)
    return search.found


@dataclass(slots=True)
class _Node:
    """An object that the search has reached, and the way there."""

    value: Any
    path: str
    parent: _Node | None
    is_container: bool
    entries_read: int = 0
    leads_to_generator: bool = False


class _Search:
    """Breadth first, except that what looks like data waits, so that it cannot use up the budget.

    An object's delay grows with each container directly inside another, and with each further
    slice of a container. The object with the least delay is read next.
    """

    def __init__(self, framework: GeneratorKinds) -> None:
        self._framework = framework
        self.found: list[Generator] = []
        self.named: list[tuple[_Node | None, str, Any]] = []  # put off until `follow_names`
        self.follow_names = False
        self._readers: dict[int, ClassReader] = {}  # by the id of a class
        self._waiting: list[tuple[int, int, _Node]] = []
        self._arrivals = itertools.count()
        self._budget = 0
        self._seen: dict[int, Any] = {}  # holds the objects, so that no id is used twice
        for generator in framework.generators():
            self._note_seen(generator)

    def run(self, starts: Iterable[tuple[_Node | None, str, Any]], budget: int) -> None:
        self._waiting, self._budget = [], budget
        for parent, step, value in starts:
            self._reach(parent, [(step, value)], 0)
        while self._waiting and self._budget > 0:
            delay, _, node = heapq.heappop(self._waiting)
            if node.is_container:
                self._read_entries(node, delay)
            else:
                self._read_attributes(node, delay)

    def _reach(self, parent: _Node | None, members: list[Member], delay: int) -> None:
        self._budget -= len(members)
        for step, value in members:
            kind = type(value)
            if id(value) in self._seen or issubclass(kind, _NOT_SEARCHED):
                continue
            path = parent.path + step if parent else step
            is_container = issubclass(kind, CONTAINERS)
            generator = None if is_container else self._framework.as_generator(value, path)
            if generator is not None:
                self._note_found(generator, parent)
            else:
                nested = is_container and parent is not None and parent.is_container
                self._wait(_Node(value, path, parent, is_container), delay + nested)
            self._seen[id(value)] = value

    def _wait(self, node: _Node, delay: int) -> None:
        heapq.heappush(self._waiting, (delay, next(self._arrivals), node))

    def _read_entries(self, node: _Node, delay: int) -> None:
        start = node.entries_read
        if start >= MOST_PLAIN_ENTRIES and not node.leads_to_generator:
            return
        if start == 0 and not any(type(node.value) is base for base in CONTAINERS):
            self._read_attributes(node, delay)
        node.entries_read = stop = start + min(max(start, FIRST_ENTRIES), max(self._budget, 1))
        members = entries(node.value, start, stop)
        self._reach(node, members, delay)
        if len(members) == stop - start:
            self._wait(node, delay + 1)

    def _read_attributes(self, node: _Node, delay: int) -> None:
        value, named = node.value, []
        members = bound_values(value)
        if members is None:
            reader = self._readers.get(id(type(value)))
            if reader is None:
                reader = self._readers[id(type(value))] = ClassReader(type(value))
                named = list(reader.named_by_methods())
            members = reader.attributes(value)
        elif type(value) is FunctionType:
            named = named_globals(value)
        self._reach(node, members, delay)
        if self.follow_names:
            self._reach(node, named, delay)
        elif len(self.named) < MOST_NAMED_MEMBERS // 2:
            self.named += [(node, step, each) for step, each in named]

    def _note_found(self, generator: Generator, holder: _Node | None) -> None:
        if id(generator.source) not in self._seen:
            self._note_seen(generator)
            self.found.append(generator)
        while holder is not None and not holder.leads_to_generator:
            holder.leads_to_generator, holder = True, holder.parent

    def _note_seen(self, generator: Generator) -> None:
        self._seen[id(generator.source)] = generator.source
        if isinstance(generator, NumpyGenerator):
            bits = bits_of_random_state(generator.source)
            self._seen[id(bits)] = bits
