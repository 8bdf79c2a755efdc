"""Default collation, with a fast way that leaves each sample where it is until the slot is known.

The fast way takes plain containers of regular leaves. Everything else, and every error, is left to
`Collator.eager`, which defines what the batch is.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shmloader import _core
from shmloader._accel.fast_paths import Reason, declined, ran
from shmloader._batched import runtime
from shmloader._transport.arrays import Pending, write_array
from shmloader._transport.deferred import Deferred, write_deferred
from shmloader._transport.plain import DTYPE_NAMES

STACKING = "stacking in shared memory"  # counted for each field of arrays or numbers


CUSTOMISED = Reason("default collation has been changed")
NOT_A_LIST = Reason("the dataset gave no list of samples")
UNLIKE = Reason("the samples differ in type, dtype or shape")
UNUSUAL = Reason("the samples are not plain numbers in main memory")


def default_collate(samples: Sequence[Any]) -> Any:
    """Stack arrays and numbers, keep text in lists, and keep the samples' containers."""
    first = samples[0]
    if isinstance(first, str | bytes):
        return list(samples)
    if isinstance(first, int | float | complex | np.generic):
        batch = np.array(samples)
        if batch.dtype.kind in "OSU" or _loses_digits(samples, batch):
            raise TypeError("the numbers of this field have no exact common dtype")
        return batch
    if isinstance(first, np.ma.MaskedArray):
        return np.ma.stack(samples)
    if hasattr(first, "__array__"):
        return np.ascontiguousarray(np.stack([np.asarray(sample) for sample in samples]))
    if isinstance(first, Mapping):
        fields = {key: default_collate([sample[key] for sample in samples]) for key in first}
        if not isinstance(first, MutableMapping):
            return fields
        clone = copy.copy(first) if isinstance(first, dict) else {}
        clone.update(fields)
        return clone
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in samples):
            raise RuntimeError("each element in list of batch should be of equal size")
        columns = [default_collate(column) for column in zip(*samples, strict=True)]
        if hasattr(first, "_fields"):
            return type(first)(*columns)
        return tuple(columns) if isinstance(first, tuple) else columns
    raise TypeError(
        f"default collation takes arrays, numbers, text, dicts and sequences; found {type(first)}"
    )


def _loses_digits(samples: Sequence[Any], batch: Any) -> bool:
    """numpy turns integers on both sides of 2**63 into floats."""
    return batch.dtype.kind == "f" and all(isinstance(x, int | np.integer) for x in samples)


class PlainRules(NamedTuple):
    """What csrc/transport/defer.c needs to know of a collator, in the order that it reads."""

    array_types: tuple[type, ...]
    tensor_type: type | None
    pending_type: type[Pending]
    dtypes: dict[Any, Any]  # from a sample's dtype, or from int and float, to the batch's
    tuples_become_lists: bool
    copy_rows: Any = _core.copy_rows
    copy_in: Any = _core.copy_in


def plain_dtypes(by_name: Callable[[str], Any]) -> dict[Any, Any]:
    """A framework's dtypes for numpy's, and for Python's numbers."""
    numbers = {int: by_name("int64"), float: by_name("float64")}
    return {np.dtype(name): by_name(name) for name in DTYPE_NAMES} | numbers


class Collator:
    """Default collation to numpy. The torch layer overrides what differs for tensors.

    `eager` defines the batch. `defer` and `adopt` give the same one, with a `Pending` in place of
    each leaf that can be written straight into the slot. Writing those raises nothing new.
    """

    rules = PlainRules(
        (np.ndarray, np.memmap), None, Pending, plain_dtypes(np.dtype), tuples_become_lists=False
    )

    inspect: Callable[[Any], None] | None = None  # is shown the samples of each field `eager` takes

    def eager(self, samples: Any) -> Any:
        if self.inspect:
            self.inspect(samples)
        return self._collate(samples)

    def _collate(self, samples: Any) -> Any:
        return default_collate(samples)

    def is_standard(self) -> bool:
        """Whether `eager` is still what `defer` imitates."""
        return True

    def takes_columns(self) -> bool:
        """Whether `eager` is still what `adopt` imitates."""
        return True

    def can_defer(self, samples: Any) -> bool:
        if not self.is_standard():
            declined(STACKING, CUSTOMISED)
        elif type(samples) is not list or not samples:
            declined(STACKING, NOT_A_LIST)
        else:
            return True
        return False

    def pending(
        self, dtype: Any, shape: tuple[int, ...], size: int, write: Any, source: Any
    ) -> Pending | None:
        """A leaf of this numpy dtype, or None if only `eager` knows what to make of it."""
        return Pending(dtype, shape, size, write, source) if dtype.kind in "biufc" else None

    def make(self, leaf: Deferred) -> Any:
        """The leaf that the user gets in this process."""
        return leaf.array()

    def maker(self) -> runtime.Maker:
        """With it, a plan gives at once what `adopt` would make of its columns in this process."""
        tuples = list if self.rules.tuples_become_lists else tuple
        return runtime.Maker(self._gathered, self._texts, tuples)

    def _gathered(self, shape: tuple[int, ...], dtype: Any, _: Any, *source: Any) -> Any:
        return runtime.gathered(shape, dtype, *source)

    def _texts(self, texts: list[Any], in_sequence: bool) -> Any:
        return self._collate(tuple(texts) if in_sequence else texts)

    def defer(self, samples: Sequence[Any]) -> Any:
        batch, leaves = _core.defer_plain(samples, self._defer_other, self.rules)
        if leaves:
            ran(STACKING, leaves)
        return batch

    def _defer_other(self, samples: Sequence[Any]) -> Any:
        """A field that is not plain: strided, irregular, or of another type."""
        first = samples[0]
        kind = type(first)
        if kind is np.ndarray or kind is np.memmap:
            return self._stacked(samples, self._stack_arrays(samples))
        if kind in (int, float, bool) or isinstance(first, np.number):
            return self._stacked(samples, self._stack_numbers(kind, samples))
        if kind.__base__ is tuple and "_fields" in vars(kind) and _all_are(kind, samples):
            return kind(*[self.defer(field) for field in zip(*samples, strict=True)])
        if kind in (dict, tuple, list):
            return self._stacked(samples, UNLIKE)
        return self.eager(samples)

    def adopt(self, columns: Any, in_slot: bool, in_sequence: bool = False) -> Any:
        """The batch for a reader's columns. A leaf of objects is one of texts."""
        kind = type(columns)
        if kind is dict:
            return {key: self.adopt(field, in_slot) for key, field in columns.items()}
        if kind is not Deferred:
            return self._sequence(kind, [self.adopt(field, in_slot, True) for field in columns])
        shape, dtype = columns[:2]
        if dtype.hasobject:
            return self._texts(columns.array().tolist(), in_sequence)
        leaf = in_slot and self.pending(dtype, shape, columns.nbytes, write_deferred, columns)
        return leaf or self.make(columns)

    def _stacked(self, samples: Sequence[Any], leaf: Pending | Reason) -> Any:
        if isinstance(leaf, Pending):
            ran(STACKING)
            return leaf
        declined(STACKING, leaf)
        return self.eager(samples)

    def _stack_arrays(self, samples: Sequence[Any]) -> Pending | Reason:
        first = samples[0]
        if not all(_is_like(sample, first) for sample in samples):
            return UNLIKE
        shape, size = (len(samples), *first.shape), len(samples) * first.nbytes
        return self.pending(first.dtype, shape, size, _write_strided, samples) or UNUSUAL

    def _stack_numbers(self, kind: type, samples: Sequence[Any]) -> Pending | Reason:
        if not _all_are(kind, samples):
            return UNLIKE
        if kind is int:
            return UNUSUAL  # beyond int64, or they would have been plain
        array = np.array(samples)
        leaf = self.pending(array.dtype, array.shape, array.nbytes, write_array, array)
        return leaf or UNUSUAL

    def _sequence(self, kind: type, fields: list[Any]) -> Any:
        if kind is list or (kind is tuple and self.rules.tuples_become_lists):
            return fields
        return tuple(fields) if kind is tuple else kind(*fields)


def _all_are(kind: type, samples: Sequence[Any]) -> bool:
    return set(map(type, samples)) == {kind}


def _is_like(sample: Any, first: Any) -> bool:
    return (
        type(sample) is type(first)
        and (sample.dtype, sample.shape) == (first.dtype, first.shape)
        and min(sample.strides, default=0) >= 0  # torch refuses negative strides
    )


def _write_strided(buffer: Any, offset: int, samples: Sequence[Any]) -> None:
    first = samples[0]
    out: Any = np.ndarray((len(samples), *first.shape), first.dtype, buffer, offset)
    for position, sample in enumerate(samples):
        out[position] = sample
