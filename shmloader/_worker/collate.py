"""Default collation, with a fast way that leaves each sample where it is until the slot is known.

The fast way takes plain containers of regular leaves. Everything else, and every error, is left to
`Collator.eager`, which defines what the batch is.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from .. import _core
from .._fast_paths import declined, ran
from .._wire.arrays import Pending, write_array
from .._wire.deferred import Deferred, write_deferred

STACKING = "stacking in shared memory"  # counted for each field of arrays or numbers

_NUMBER_DTYPES = {int: np.dtype("int64"), float: np.dtype("float64"), bool: np.dtype("bool")}


class Reason(StrEnum):
    CUSTOMISED = "default collation has been changed"
    NOT_A_LIST = "the dataset gave no list of samples"
    UNLIKE = "the samples differ in type, dtype or shape"
    UNUSUAL = "the samples are not plain numbers in main memory"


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


class Collator:
    """Default collation to numpy. The torch layer overrides what differs for tensors.

    `eager` defines the batch. `defer` and `adopt` give the same one, with a `Pending` in place of
    each leaf that can be written straight into the slot. Writing those raises nothing new.
    """

    tuple_type: Callable[[list[Any]], Any] = tuple

    def eager(self, samples: Any) -> Any:
        return default_collate(samples)

    def is_standard(self) -> bool:
        """Whether `eager` is still what `defer` imitates."""
        return True

    def takes_columns(self) -> bool:
        """Whether `eager` is still what `adopt` imitates."""
        return True

    def can_defer(self, samples: Any) -> bool:
        if not self.is_standard():
            declined(STACKING, Reason.CUSTOMISED)
        elif type(samples) is not list or not samples:
            declined(STACKING, Reason.NOT_A_LIST)
        else:
            return True
        return False

    def pending(
        self, dtype: Any, shape: tuple[int, ...], size: int, write: Any, source: Any
    ) -> Pending | None:
        """A leaf of this numpy dtype, or None if only `eager` knows what to make of it."""
        return Pending(dtype, shape, size, write, source) if dtype.kind in "biufc" else None

    def finish(self, array: Any) -> Any:
        """The leaf that the user gets for an array that a reader filled in this process."""
        return array

    def defer(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        kind = type(first)
        if kind is np.ndarray or kind is np.memmap:
            return self._stacked(samples, self._stack_arrays(tuple(samples)))
        if kind is dict:
            return {key: self.defer([sample[key] for sample in samples]) for key in first}
        if kind is tuple or kind is list or (kind.__base__ is tuple and "_fields" in vars(kind)):
            if _all_are(kind, samples) and len(set(map(len, samples))) == 1:
                return self._sequence(kind, [self.defer(c) for c in zip(*samples, strict=True)])
            return self._stacked(samples, Reason.UNLIKE)
        if kind in _NUMBER_DTYPES or isinstance(first, np.number):
            return self._stacked(samples, self._stack_numbers(kind, samples))
        return self.eager(samples)

    def adopt(self, columns: Any, *, in_slot: bool) -> Any:
        """The batch for a reader's columns."""
        kind = type(columns)
        if kind is Deferred:
            leaf = in_slot and self.pending(
                columns.dtype, columns.shape, columns.nbytes, write_deferred, columns
            )
            return leaf or self.finish(columns.array())
        if kind is dict:
            return {key: self.adopt(field, in_slot=in_slot) for key, field in columns.items()}
        return self._sequence(kind, [self.adopt(field, in_slot=in_slot) for field in columns])

    def _stacked(self, samples: Sequence[Any], leaf: Pending | Reason) -> Any:
        if isinstance(leaf, Pending):
            ran(STACKING)
            return leaf
        declined(STACKING, leaf)
        return self.eager(samples)

    def _stack_arrays(self, samples: tuple[Any, ...]) -> Pending | Reason:
        first = samples[0]
        write: Any
        source: Any
        if addresses := _core.locate_arrays(samples):
            write, source = _core.copy_rows, (samples, addresses, first.nbytes)
        elif all(_is_like(sample, first) for sample in samples):
            write, source = _write_strided, samples
        else:
            return Reason.UNLIKE
        shape, size = (len(samples), *first.shape), len(samples) * first.nbytes
        return self.pending(first.dtype, shape, size, write, source) or Reason.UNUSUAL

    def _stack_numbers(self, kind: type, samples: Sequence[Any]) -> Pending | Reason:
        if not _all_are(kind, samples):
            return Reason.UNLIKE
        try:
            array = np.array(samples, _NUMBER_DTYPES.get(kind))
        except OverflowError:
            return Reason.UNUSUAL
        leaf = self.pending(array.dtype, array.shape, array.nbytes, write_array, array)
        return leaf or Reason.UNUSUAL

    def _sequence(self, kind: type, fields: list[Any]) -> Any:
        if kind is list:
            return fields
        return type(self).tuple_type(fields) if kind is tuple else kind(*fields)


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
