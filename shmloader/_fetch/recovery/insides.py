"""Compares what a stream holds inside with what it held at the same batch before.

A part of its position that `state_dict()` leaves out may show only long after the batches that a
recovery compares. These measures are stored, so their names must stay as they are.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import warnings
import zlib
from collections import deque
from collections.abc import Container, Iterator
from types import CodeType, GeneratorType
from typing import Any

from shmloader._fetch.job import Job
from shmloader._fetch.recovery.contents import MOST_ENTRIES, Buffers, outline
from shmloader._transport.pass_record import Measures

# Each begins the name of a measure. That of a list's length is its path alone.
_SIZE, _COUNT, _STATE, _PASSES = "the size of ", "the count of ", "the state of ", "the value of "


def insides(job: Job, iterator: Any, counters: Container[str]) -> dict[str, float]:
    """`counters` are the paths of the dataset's numbers that may count its passes."""
    walk = Buffers({**job.roots(), "iterator": iterator})
    found = walk.lengths()
    for node in walk.nodes:
        value, path, kind = node.value, node.path, type(node.value)
        if kind is set:
            found[_SIZE + path] = len(value)
        elif issubclass(kind, dict):
            if path.endswith(">"):  # a local variable; an attribute is more often a cache
                found[_SIZE + path] = dict.__len__(value)
            if dict.__len__(value) > MOST_ENTRIES:  # the walk has not gone into it
                found[path + "[...]"] = _held_in_buckets(value)
        elif kind is GeneratorType:
            paths = (f"{path}.<local {name}>" for name in _compared_locals(value.gi_code))
            found |= {
                _COUNT + p: walk.numbers[p] for p in paths if type(walk.numbers.get(p)) is int
            }
        elif kind is itertools.islice:
            found[_COUNT + path] = -_left_in_slice(value)
        elif not node.is_container and (generator := job.framework.as_generator(value, path)):
            found[_STATE + path] = zlib.crc32(generator.snapshot())
    numbers = outline(job.roots()).numbers if counters else {}
    return found | {_PASSES + path: value for path, value in numbers.items() if path in counters}


def local_lists(measures: Measures) -> Measures:
    """The lengths of those that running generators hold in variables."""
    others = _SIZE, _COUNT, _STATE, _PASSES
    return tuple(m for m in measures if m[0].endswith(">") and not m[0].startswith(others))


def first_loss(before: Measures, now: dict[str, float], samples: int, passes: int) -> str | None:
    """What a stream has lost by loading its state, which it took after so many `samples`."""
    for name, value in before:
        present = now.get(name, 0 if name.endswith("]") else value)
        lack = value - present
        if name.startswith(_STATE):
            if lack:
                return f"{name} was another"
        elif name.startswith((_SIZE, _COUNT, _PASSES)):
            # One that lacks another amount counts something else, such as samples for a log.
            lacks_passes = passes and lack in (passes, passes + 1)
            if lacks_passes if name.startswith(_PASSES) else lack > 0:
                return f"{name} fell short by {lack}"
        elif 0 < lack < samples:  # a list that lacks an entry for every sample is a log of them
            return f"{name} held {present} items in place of {value}"
    return None


def _held_in_buckets(buckets: dict[Any, Any]) -> int:
    if type(next(iter(dict.values(buckets)), None)) not in (list, deque):
        return 0
    return sum(len(each) for each in list(dict.values(buckets)) if type(each) in (list, deque))


def _left_in_slice(items: Iterator[Any]) -> int:
    """0 if it has no end. Only pickling tells, which Python 3.14 has dropped."""
    if sys.version_info >= (3, 14):
        return 0
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        reduced: Any = items.__reduce__()
    _, arguments, taken = reduced
    stop = arguments[2] if len(arguments) > 2 else None
    return 0 if stop is None else int(stop - taken)


@functools.lru_cache(maxsize=256)
def _compared_locals(code: CodeType) -> list[str]:
    """Those that the code compares directly, as a count with its limit, and not with 0 or 1."""
    names: set[str] = set()
    loads: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname == "COMPARE_OP" and all(each.argval not in (0, 1) for each in loads):
            for load in (each.argval for each in loads if "FAST" in each.opname):
                names.update([load] if type(load) is str else load)
        loads = [*loads, step] if "LOAD_" in step.opname else []
    return sorted(names)
