"""Reads batches by their plans, and remembers for each dataset its plan or why it has none."""

from __future__ import annotations

import collections
import contextlib
import sys
import weakref
from typing import Any

import numpy as np

from shmloader._accel import compare
from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import DIFFERS
from shmloader._batched.column import KINDS
from shmloader._batched.runtime import COLUMNS, Maker
from shmloader._batched.trace import Plan, trace
from shmloader._fetch.readers import FEW_ROWS, NOT_INTEGERS, Declined, Part, Rows
from shmloader._transport.deferred import Deferred

WATCHED = Reason("a debugger or a tracer is watching the dataset's code")
CHANGING = Reason("the dataset keeps changing")
TELLING = Reason("the collate_fn could tell copies of the samples from the real ones")
NO_GAIN = Reason("the samples are ready-made, so there is nothing to gain")

_FREE_TRACES = 3  # the first batch may open a file, or fill a cached property
_LONGEST_WAIT = 256  # in batches, between two traces
_BATCHES_BETWEEN_CHECKS = 256
_FAILURES_TO_TRACE_AGAIN = 8
# The debugger's and the coverage tool's, since Python 3.12.
_MONITORING: Any = getattr(sys, "monitoring", None)
_WATCHERS = (_MONITORING.DEBUGGER_ID, _MONITORING.COVERAGE_ID) if _MONITORING else ()


class _Memory:
    """Of one dataset object. Guards check each plan, so a wrong memory costs only speed."""

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self.refusal = CHANGING
        self.asked = self.next_trace = self.traces = 0
        self.served = self.failures = 0  # with this plan; the failures are in a row


_memories: dict[int, _Memory] = {}  # by the id of a living dataset
# Datasets that are alike, such as the members of a ConcatDataset, need only one trace.
_recent: collections.deque[tuple[Any, Plan]] = collections.deque(maxlen=16)


def _forget(key: int) -> None:
    """A plan holds the dataset's class, and all that its methods enclose."""
    plan = _memories.pop(key).plan
    for entry in [entry for entry in _recent.copy() if entry[1] is plan]:
        with contextlib.suppress(ValueError):  # another thread has pushed it out
            _recent.remove(entry)


class TracedReader:
    """For the datasets of one loader that have no reader of their own."""

    def __init__(self) -> None:
        self._memories: dict[int, _Memory] = {}  # of lists and the like, whose end nobody is told

    def read(self, part: Part, usual_rows: float) -> Rows:
        """`usual_rows` is how many a batch tends to take from one dataset."""
        columns, plan = self.make(part, usual_rows, COLUMNS)
        if plan.fewest_rows_to_split is None:
            return Rows(columns, no_samples=TELLING)
        return Rows(columns, no_samples=NO_GAIN if usual_rows < plan.fewest_rows_to_split else None)

    def make(self, part: Part, usual_rows: float, maker: Maker) -> tuple[Any, Plan]:
        """What `maker` makes of the rows, and by which plan."""
        if sys.gettrace() or (_WATCHERS and any(map(_MONITORING.get_tool, _WATCHERS))):
            raise Declined(WATCHED)
        memory = _memories.get(id(part.dataset)) or self._remember(part.dataset)
        memory.asked += 1
        plan = memory.plan
        if plan is None or (made := _run(plan, part, memory, maker)) is None:
            plan = _renew(part, memory)
            if (made := _run(plan, part, memory, maker)) is None:
                raise Declined(CHANGING)
        if usual_rows < plan.fewest_rows:
            raise Declined(FEW_ROWS if plan.fewest_rows < np.inf else NO_GAIN)
        if not memory.served % _BATCHES_BETWEEN_CHECKS:
            _check(plan, part, memory)
        memory.served += 1
        memory.failures = 0
        return made, plan

    def has_plan(self, dataset: Any) -> bool:
        """Whether its first sample can be traced. None of its code has any effect meanwhile."""
        memory = _memories.get(id(dataset)) or self._remember(dataset)
        try:
            return bool(memory.plan or _renew(Part(dataset, np.zeros(1, np.int64)), memory))
        except Declined:
            return False

    def _remember(self, dataset: Any) -> _Memory:
        if not type(dataset).__weakrefoffset__:
            return self._memories.setdefault(id(dataset), _Memory())
        memory = _Memory()
        if _memories.setdefault(id(dataset), memory) is memory:
            weakref.finalize(dataset, _forget, id(dataset)).atexit = False
        return memory


def _run(plan: Plan, part: Part, memory: _Memory, maker: Maker = COLUMNS) -> Any:
    if plan.index_type is not part.index_type or plan.for_batches != part.asked_for_batches:
        return None
    try:
        return plan.run(part.dataset, part.indices, maker)
    except MemoryError:
        raise
    except Exception as error:  # if it is the user's own, the sample will raise it
        memory.refusal = plan.reason_for(error)
        memory.failures += 1
        if memory.failures >= _FAILURES_TO_TRACE_AGAIN or not memory.served:
            memory.plan = None  # the sample that it was traced on may be an unusual one
        raise Declined(memory.refusal) from None


def _renew(part: Part, memory: _Memory) -> Plan:
    if part.index_type is None:
        raise Declined(NOT_INTEGERS)
    if memory.plan is not None:
        memory.refusal = CHANGING
    if memory.served >= _LONGEST_WAIT:
        memory.traces = 0
    memory.plan, memory.served, memory.failures = None, 0, 0
    if memory.asked < memory.next_trace:
        raise Declined(memory.refusal)
    memory.traces += 1
    if memory.traces >= _FREE_TRACES:
        memory.next_trace = memory.asked + min(4 ** min(memory.traces - 2, 8), _LONGEST_WAIT)
    try:
        plan = memory.plan = _borrow(part) or trace(part)
    except Declined as refusal:
        memory.refusal = refusal.reason
        raise
    if not any(plan is known for _, known in _recent.copy()):
        _recent.appendleft((type(part.dataset), plan))
    return plan


def _borrow(part: Part) -> Plan | None:
    for kind, plan in _recent.copy():
        with contextlib.suppress(Declined):  # a trace finds out whether it would for this one too
            if kind is type(part.dataset) and _run(plan, part, _Memory()) is not None:
                return plan
    return None


def _check(plan: Plan, part: Part, memory: _Memory) -> None:
    """Compare two rows with real samples, which the trace has shown to be free of effects.

    That finds a patch deep inside a library, and gives the warnings of the user's own lines.
    """
    assert part.index_type is not None
    dataset, ends = part.dataset, part.indices[[0, -1]]
    indices = list(map(part.index_type, ends))
    get_many = part.asked_for_batches and getattr(type(dataset), "__getitems__", None)
    try:
        samples = get_many(dataset, indices) if get_many else [dataset[each] for each in indices]
        reason = None if _agree(plan.run(dataset, ends, COLUMNS), samples) else DIFFERS
    except (MemoryError, Warning, Declined):  # torch gives some warnings only once
        raise
    except Exception as error:
        reason = Reason(f"a sample raises {type(error).__name__}")
    if reason:
        memory.plan, memory.refusal = None, reason
        raise Declined(reason)


def _agree(columns: Any, samples: list[Any]) -> bool:
    if type(columns) is Deferred:
        ours = columns.array()
        if ours.dtype.hasobject:
            return compare.difference(samples, ours.tolist()) is None
        theirs = np.stack([KINDS[type(sample)].as_array(sample) for sample in samples])
        return compare.difference(np.array(theirs, order="C"), ours) is None
    keys = list(columns if type(columns) is dict else range(len(columns)))
    return all(
        type(sample) is type(columns) and len(sample) == len(keys) for sample in samples
    ) and all(_agree(columns[key], [sample[key] for sample in samples]) for key in keys)
