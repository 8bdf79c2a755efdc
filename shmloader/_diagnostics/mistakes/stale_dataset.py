"""The trainer changes the dataset between epochs, and persistent workers keep their old copies.

A change counts only if the loading code reads that attribute and never assigns it, and the workers'
copy of it has not changed too: what changes there is a cache or a counter, or was sent another way.
"""

from __future__ import annotations

import enum
import functools
import logging
import pathlib
import zlib
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shmloader._diagnostics.mistakes.allowance import Allowance
from shmloader._fetch.job import Job
from shmloader._introspect.members import (
    CONTAINERS,
    ENTRY_POINTS,
    ClassReader,
    Member,
    assigned_in,
    bound_values,
    entries,
    names_in,
)

_MOST_MEMBERS = 1000
_FIRST_ENTRIES = 32  # of a container
_FIRST_ELEMENTS = 256  # of an array
_BY_VALUE = (int, float, complex, type(None), np.number, np.bool_, range, pathlib.PurePath)
_BY_IDENTITY = (type, ModuleType, enum.Enum, logging.Logger)

# By the path of an attribute and the steps into its containers, a value that changes with it.
Outline = dict[tuple[str, str], object]


class OwnChanges(NamedTuple):
    """The attributes that have changed in a worker, as of an epoch's first batch."""

    paths: frozenset[str]


class ChangeProbe:
    """In a worker. It reports in each later epoch, unless epochs are too short to pay for that."""

    def __init__(self, job: Job) -> None:
        self._job, self._allowance = job, Allowance()
        self._start = outline(job)

    def report(self) -> list[OwnChanges]:
        if not self._allowance.remains():
            return []
        with self._allowance.spending():
            now = outline(self._job)
            paths = {key[0] for key, _ in self._start.items() ^ now.items()}
        return [OwnChanges(frozenset(paths))]


class ChangeJudge:
    """In the trainer, for one set of persistent workers."""

    def __init__(self, job: Job) -> None:
        self._launch = outline(job)
        self._job: Job | None = None

    def on_later_epoch(self, job: Job) -> None:
        self._job = job

    def check(self, own: OwnChanges) -> str | None:
        """Only the first report of an epoch is looked at."""
        job, self._job = self._job, None
        now = outline(job) if job else {}
        for (path, steps), before in self._launch.items():
            if path in own.paths or now.get((path, steps), before) == before:
                continue
            if steps and before == _token(None):
                continue  # an entry of a cache has been filled
            return (
                f"{path}{steps} has changed since the persistent workers started, and they still "
                "use their old copy. Call loader.close() after such a change, so that the next "
                "epoch starts new workers, or pass persistent_workers=False."
            )
        return None


def outline(job: Job) -> Outline:
    """What the loading code can read of the dataset and the collate_fn. No user code runs."""
    found: Outline = {}
    names: set[str] = set(ENTRY_POINTS)  # that the code found so far mentions
    seen: dict[int, Any] = {}
    readers: dict[int, ClassReader] = {}  # by the id of a class
    waiting = deque([("dataset", "", job.dataset), ("collate_fn", "", job.collate_fn)])
    while waiting and len(found) < _MOST_MEMBERS:
        path, steps, value = waiting.popleft()
        kind = type(value)
        found[path, steps] = token = _token(value)
        if token is not kind or id(value) in seen:
            continue
        seen[id(value)] = value
        if base := next((base for base in CONTAINERS if issubclass(kind, base)), None):
            found[path, steps] = base.__len__(value)
            first = entries(value, 0, _FIRST_ENTRIES)
            waiting += [(path, steps + step, entry) for step, entry in first]
        members = [] if kind in CONTAINERS else list(_members_read(value, names, readers))
        waiting += [(path + steps + step, "", member) for step, member in members]
    return found


def _token(value: Any) -> object:
    """The value's type if it has to be looked into."""
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value), value[:_FIRST_ELEMENTS]
    if issubclass(kind, _BY_VALUE):
        return value if kind is int else str(value)
    if kind is np.ndarray and value.flags.owndata and not value.dtype.hasobject:
        return value.shape, zlib.crc32(value.flat[:_FIRST_ELEMENTS].tobytes())
    if issubclass(kind, np.ndarray):  # its memory may be shared, and then changes do arrive
        return value.shape
    is_tensor = hasattr(kind, "__dlpack__")
    return id(value) if is_tensor or issubclass(kind, _BY_IDENTITY) else kind


def _members_read(value: Any, names: set[str], readers: dict[int, ClassReader]) -> Iterator[Member]:
    """The attributes that `names` mentions, once the methods that it mentions have added theirs."""
    if type(value) is FunctionType:
        names.update(names_in(value.__code__))
        yield "", id(value.__code__)
    if (bound := bound_values(value)) is not None:
        yield from bound
        return
    in_class: dict[str, Any] = {}
    assigned: set[str] = set()
    spaces = [vars(base) for base in type(value).__mro__[:-1]]
    while new := {name for space in spaces for name in names & space.keys()} - in_class.keys():
        for name in new:
            for space in reversed(spaces):
                if name in space:
                    in_class[name] = member = space[name]
                    member = member.fget if type(member) is property else member
                    if type(member) is FunctionType:
                        names.update(names_in(member.__code__))
                        assigned.update(() if name == "__init__" else assigned_in(member.__code__))
    defaults = {f".{n}": v for n, v in in_class.items() if issubclass(type(v), (*_BY_VALUE, str))}
    if id(type(value)) not in readers:
        readers[id(type(value))] = ClassReader(type(value))
    stored = readers[id(type(value))].attributes(value)
    is_partial = issubclass(type(value), functools.partial)
    read = {step: member for step, member in stored if is_partial or step[1:] in names}
    yield from sorted(item for item in (defaults | read).items() if item[0][1:] not in assigned)
