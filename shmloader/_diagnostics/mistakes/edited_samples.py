"""A dataset edits its stored samples in place, so each epoch starts from the last one's result.

A value counts if loading its index has changed it on two visits, and it held data before the first.
A cache changes once, a counter starts at zero, and a scratch buffer changes for any index.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._introspect.members import entries
from shmloader._introspect.outline import private_array
from shmloader._introspect.readable import readable_values

_ROWS_WATCHED = 8
_EPOCHS_WATCHED = 4
_MOST_STORES = 8
_MOST_FIELDS, _MOST_DEPTH, _MOST_ELEMENTS = 16, 3, 4096
_ATOMS = frozenset({int, float, str, bytes, bool})


@dataclass(frozen=True)
class _Leaf:
    number: int  # changes with the value, but not with its order
    identity: int = field(compare=False)


_Contents = dict[str, _Leaf]  # by the steps into a row


class EditCheck(Hook):
    """Watches the first few indices. If one of them is edited, it waits for that to come again."""

    watches_tasks = True

    def __init__(self, job: Job) -> None:
        self._job: Job | None = job  # None once it has finished
        self._stores: dict[str, Any] | None = None  # the sequences that may hold samples, by path
        self._rows_left, self._epochs = _ROWS_WATCHED, 0
        self._before: dict[tuple[str, int], _Contents] = {}  # of this task's rows
        self._controls: dict[tuple[str, int], _Contents] = {}  # of rows that it does not load
        self._edited: dict[tuple[str, int], set[str]] = {}  # the steps that one visit has changed

    def on_begin(self) -> None:
        self._epochs += 1
        if self._epochs > _EPOCHS_WATCHED:
            self._finish()

    def before_load(self, indices: Any) -> None:
        job = self._job
        rows = _rows(job, indices) if job else []
        if not job or not rows:
            return self._finish()
        if self._stores is None:
            self._stores = _stores(job)
        new, loaded = rows[: self._rows_left], set(rows)
        self._rows_left -= len(new)
        for path in self._stores if new else ():
            if max(rows) < len(store := self._store(path)):
                self._before |= {(path, row): self._contents(path, row) for row in new}
                half = len(store) // 2
                others = ((new[0] + half + step) % len(store) for step in range(len(loaded) + 1))
                if (other := next((row for row in others if row not in loaded), None)) is not None:
                    self._controls[path, other] = self._contents(path, other)
        self._before |= {key: self._contents(*key) for key in self._edited if key[1] in loaded}
        return None

    def after_task(self, indices: Any) -> list[Verdict]:
        before, controls, self._before, self._controls = self._before, self._controls, {}, {}
        others = {path: contents for (path, _), contents in controls.items()}
        scratch = {key[0] for key, earlier in controls.items() if self._contents(*key) != earlier}
        for (path, row), earlier in before.items():
            now = self._contents(path, row)
            changed = {steps for steps, value in earlier.items() if now.get(steps) != value}
            number = self._number_type(path, row) if changed else None
            if again := changed & self._edited.get((path, row), set()):
                self._finish()
                # A whole number may be a label, but also a cursor that is meant to move.
                is_whole = number is not None and issubclass(number, int | np.integer | np.void)
                # A value that is replaced may be made afresh each time, and not from the old one.
                kept = {s for s in again & now.keys() if now[s].identity == earlier[s].identity}
                steps = min(kept or again)
                return [_verdict(f"{path}[{row}]{steps}", is_certain=bool(kept) and not is_whole)]
            # A field that rows lack until they are loaded is a result, left by an earlier look.
            if other := others.get(path):
                changed &= other.keys()
            # A record of each sample starts out as equal numbers.
            is_filler = number is not None and others.get(path, earlier) == earlier
            if changed and path not in scratch and not is_filler:
                self._edited.setdefault((path, row), changed)
        if not self._rows_left and not self._edited:
            self._finish()
        return []

    def _store(self, path: str) -> Any:
        """Viewed anew each time, since a tensor may have been given other memory."""
        assert self._job is not None and self._stores is not None
        return _as_sequence(self._stores[path], self._job)

    def _number_type(self, path: str, row: int) -> type | None:
        """None unless the row is a single value."""
        store = self._store(path)
        if type(store) is np.ndarray:
            return store.dtype.type if store.ndim == 1 else None
        return type(store[row]) if row < len(store) and type(store[row]) in _ATOMS else None

    def _contents(self, path: str, row: int) -> _Contents:
        assert self._job is not None
        store = self._store(path)
        if row >= len(store):
            return {}
        value = store[row : row + 1] if type(store) is np.ndarray else store[row]
        return dict(_leaves(value, "", self._job, is_private=type(store) is np.ndarray))

    def _finish(self) -> None:
        self._job = self._stores = None
        self.watches_tasks = False


def _verdict(path: str, *, is_certain: bool) -> Verdict:
    text = (
        f"The dataset edits its stored samples: {path} changes each time that it is loaded, so "
        "each epoch starts from the last one's result. In __getitem__, copy the sample before you "
        "change it, with .copy(), .clone() or copy.deepcopy()."
    )
    return Verdict("edited samples", text, Severity.WRONG if is_certain else Severity.SUSPECT)


def _rows(job: Job, indices: Any) -> list[int]:
    """Those of the dataset under any Subsets. Empty unless they are plain positions."""
    if type(indices) is np.ndarray:
        indices = indices.tolist()
    indices = indices if job.batched else [indices]
    if type(indices) is not list or not all(type(index) is int for index in indices):
        return []
    try:
        rows = job.framework.unwrap(job.dataset, indices)[1]
    except LookupError:  # loading is about to say so
        return []
    return [int(row) for row in rows if isinstance(row, int | np.integer) and row >= 0]


def _stores(job: Job) -> dict[str, Any]:
    values = readable_values({"dataset": job.dataset})
    found = {at + steps: value for at, steps, value in values if steps.count("[") < 2}
    lengths = {path: len(_as_sequence(value, job)) for path, value in found.items()}
    longest = sorted(filter(lengths.get, found), key=lambda path: -lengths[path])
    return {path: found[path] for path in longest[:_MOST_STORES]}


def _as_sequence(value: Any, job: Job) -> Any:
    if type(value) is list or type(value) is tuple:
        return value
    array = private_array(value, job.framework.as_array)
    return () if array is None or not array.ndim else array


def _leaves(value: Any, steps: str, job: Job, *, is_private: bool) -> Iterator[tuple[str, _Leaf]]:
    """Those that are not blank."""
    kind = type(value)
    array = value if is_private else private_array(value, job.framework.as_array)
    number = 0
    if array is not None:
        data = array.flat[:_MOST_ELEMENTS]
        if data.dtype.kind != "f" or not np.isnan(data).all():
            number = int(np.frombuffer(data.tobytes(), np.uint8).sum())
    elif kind in _ATOMS:
        number = hash(repr(value)) if value and value == value else 0
    elif kind is list and _ATOMS.issuperset(map(type, first := value[:_MOST_ELEMENTS])):
        number = sum(hash((each,)) for each in first) + len(value) if any(first) else 0
    elif issubclass(kind, dict | list | tuple) and steps.count("[") < _MOST_DEPTH:
        for step, entry in entries(value, 0, _MOST_FIELDS):
            yield from _leaves(entry, steps + step, job, is_private=False)
    if number:
        yield steps, _Leaf(number, 0 if is_private else id(value))
