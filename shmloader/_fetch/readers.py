"""The registry of datasets whose batches can be read whole, with no Python for each sample.

A reader stands in for `[dataset[i] for i in indices]`, and must give the same values and make the
same random draws. Where it cannot, and wherever a sample would raise, it raises `Declined`. The
batch is then loaded sample by sample, which is where errors are named and skipped.
A dataset that has no reader here is left to `shmloader._batched`, which traces its `__getitem__`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader import _core
from shmloader._accel import libraries
from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import is_own

Indices = NDArray[np.int64]  # one-dimensional, contiguous and never empty


OVERRIDDEN = Reason("the dataset overrides how samples are read")
UNKNOWN_MEMBER = Reason("one of the joined datasets is of a type that is read sample by sample")
UNLIKE_MEMBERS = Reason("the joined datasets give unlike samples")
MANY_MEMBERS = Reason("the batch takes only a few samples from each of many datasets")
FEW_ROWS = Reason("the batches are too small to gain")
NOT_INTEGERS = Reason("the indices are not plain integers")
OUT_OF_RANGE = Reason("an index is out of range")
UNUSUAL_ARRAY = Reason("the data is not a plain array of numbers in main memory")
FINISHED_IMAGES = Reason("the transform ends in a step that makes its own result")
UNLIKE_IMAGES = Reason("the images differ in shape or dtype")
UNUSUAL_LABELS = Reason("the labels are not plain integers")


class Declined(Exception):
    """This batch cannot be read whole. Raise it only before any random draw or user's code."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class Rows(NamedTuple):
    """What a reader makes of some indices."""

    # One sample's tuples, lists and dicts, with a batch-sized `Deferred` for each leaf.
    # None if the rows exist only as `samples`.
    columns: Any
    # Makes the random draws of the next so many rows. All rows are drawn before any is filled.
    draw: Callable[[int], object] | None = None
    # The samples for a `collate_fn`, where splitting the columns would not give them.
    samples: Callable[[], list[Any]] | None = None
    no_samples: Reason | None = None  # why a `collate_fn` must get the dataset's own samples


class Part(NamedTuple):
    """The rows of a batch that one dataset holds."""

    dataset: Any
    indices: Indices
    positions: NDArray[np.intp] | None = None  # in the batch, ascending; None for all of it
    # Makes the index that the dataset would have got, such as an int. None if they are unlike.
    index_type: Callable[[Any], Any] | None = int
    asked_for_batches: bool = True  # whether its `__getitems__` would be called, if it has one


class Wrapper(NamedTuple):
    """A dataset that only passes indices on to others."""

    members: Callable[[Any], Iterable[Any]]
    route: Callable[[Part], list[Part]]  # with positions in the part that it is given


class Planner(NamedTuple):
    """For a dataset that must be read sample by sample, but can leave the pixels for later.

    `prepare(dataset)` declines, or returns a stand-in for its `__getitem__`. The stand-in returns
    (image, target), where the image may be of the type `unwritten`. That has a `shape`, a `dtype`,
    the `nbytes` that it holds, `write(out)`, and `real()` for what the dataset would have returned.
    """

    prepare: Callable[[Any], Callable[[int], tuple[Any, Any]]]
    unwritten: type


Reader = Callable[[Any, Indices], Rows]
Handler = Reader | Wrapper | Planner

_handlers: dict[type, tuple[Handler, tuple[Any, Any] | None]] = {}
_fewest_rows: dict[Handler, int] = {}
_LOOKUP_METHODS = frozenset({"__getitem__", "__getitems__", "__getattribute__"})
_INTEGER_TYPES = frozenset(
    {int, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32}
)


def register(kind: type, handler: Handler, *, fewest_rows: int = 1) -> None:
    """Use `handler` for datasets of this type, and of subclasses that read samples as it does.

    With a `batch_size` below `fewest_rows`, reading sample by sample is as fast or faster.
    """
    _fewest_rows[handler] = fewest_rows
    _handlers[kind] = handler, None if _is_patched(kind) else _methods(kind)


def is_registered(dataset: Any) -> bool:
    return type(dataset) in _handlers or _register_subclass(type(dataset))


def handler_of(dataset: Any) -> Handler | None:
    if not is_registered(dataset):
        return None
    kind = type(dataset)
    handler, methods = _handlers[kind]
    if methods != _methods(kind) or "__getitems__" in getattr(dataset, "__dict__", ()):
        raise Declined(OVERRIDDEN)
    return handler


def prepare(dataset: Any) -> list[Handler | None]:
    """Import the readers that the dataset needs. Returns one, or None, for each inside wrappers."""
    handlers = [handler for _, handler in innermost(dataset)]
    if None in handlers:
        load_batched_adapters()
    return handlers


def load_batched_adapters() -> None:
    for library in libraries.table():
        if library.batched and libraries.is_imported(library.module):
            libraries.load(library, library.batched)


def standing_refusal(handlers: list[Handler | None], batch_size: int | None) -> Reason | None:
    """Why no batch of a dataset with these handlers is worth trying, if so."""
    if None in handlers:
        return UNKNOWN_MEMBER if any(isinstance(each, Planner) for each in handlers) else None
    if batch_size and all(batch_size < _fewest_rows[each] for each in handlers if each):
        return FEW_ROWS
    return None


def innermost(dataset: Any) -> Iterator[tuple[Any, Handler | None]]:
    """The datasets inside all wrappers."""
    kind = type(dataset)
    if not is_registered(dataset):
        yield dataset, None
    elif isinstance(handler := _handlers[kind][0], Wrapper) and _handlers[kind][1]:
        for member in handler.members(dataset):
            yield from innermost(member)
    else:
        yield dataset, handler


def _register_subclass(kind: type) -> bool:
    """Register a type after its nearest registered base, if it has one."""
    libraries.load_for_type(kind)
    known = next((base for base in kind.__mro__ if base in _handlers), None)
    if known is None:
        return False
    handler, methods = _handlers[known]
    added = [vars(base) for base in kind.__mro__ if base not in known.__mro__]
    # A property could give each sample another `transform` or other `data`.
    overrides = any(
        name in _LOOKUP_METHODS or isinstance(value, property)
        for members in added
        for name, value in members.items()
    )
    _handlers[kind] = handler, None if overrides else methods
    return True


def _methods(kind: Any) -> tuple[Any, Any]:
    return kind.__getitem__, getattr(kind, "__getitems__", None)


def _is_patched(kind: type) -> bool:
    """Whether `__getitem__` was written outside the package of the class that has it."""
    owner = next(base for base in kind.__mro__ if "__getitem__" in vars(base))
    return not is_own(vars(owner)["__getitem__"], owner.__module__.partition(".")[0])


def integers(values: Any, otherwise: Reason) -> Indices:
    """A list, tuple, range or array of integers as `Indices`."""
    return typed_integers(values, otherwise)[0]


def typed_integers(values: Any, otherwise: Reason) -> tuple[Indices, type | None]:
    """As `integers`, with the type that they all have, if there is one."""
    if type(values) is np.ndarray:
        kind = values.dtype.type
        if values.ndim != 1 or not values.size or kind not in _INTEGER_TYPES:
            raise Declined(otherwise)
        return np.ascontiguousarray(values, np.int64), kind
    if type(values) not in (list, tuple, range) or not values:
        raise Declined(otherwise)
    if type(values) is list and _core.pick_ints(values, found := np.empty(len(values), np.int64)):
        return found, int
    if not _INTEGER_TYPES.issuperset(kinds := set(map(type, values))):
        raise Declined(otherwise)
    try:
        return np.array(values, np.int64), kinds.pop() if len(kinds) == 1 else None
    except OverflowError:
        raise Declined(otherwise) from None


def in_range(indices: Indices, length: int) -> Indices:
    """The same rows of a sequence, with negative indices counted from its end."""
    unsigned = indices.view(np.uint64)
    if unsigned.item(unsigned.argmax()) < length:  # `max` takes longer to start than this to run
        return indices
    if indices.min() < -length or indices.max() >= length:
        raise Declined(OUT_OF_RANGE)
    return indices % length
