"""Default collation, with a fast way that leaves each sample where it is until the slot is known.

The fast way takes plain containers of regular leaves. Everything else, and every error, is left to
`Collator.eager`, which defines what the batch is.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from .._wire.arrays import Pending, size_of, write_deferred, write_stack
from .._wire.deferred import Deferred

_NUMBER_DTYPES = {int: np.dtype("int64"), float: np.dtype("float64"), bool: np.dtype("bool")}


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
    """Collates to numpy. The torch layer overrides what differs for tensors."""

    tuple_type: Callable[[list[Any]], Any] = tuple

    def eager(self, samples: Any) -> Any:
        return default_collate(samples)

    def is_standard(self) -> bool:
        """Whether `eager` is still what the fast ways imitate."""
        return True

    def pending(
        self, dtype: Any, shape: tuple[int, ...], size: int, write: Any, source: Any
    ) -> Pending | None:
        """A leaf of this numpy dtype, or None if only `eager` knows what to make of it."""
        return Pending(dtype, shape, size, write, source) if dtype.kind in "biufc" else None

    def finish(self, array: Any) -> Any:
        """The leaf that the user gets for an array that a dataset filled in this process."""
        return array

    def defer(self, samples: Sequence[Any]) -> Any:
        """The batch, with a `Pending` for each leaf that can go straight to the slot."""
        first = samples[0]
        kind = type(first)
        leaf = None
        if kind is np.ndarray or kind is np.memmap:
            shape, size = (len(samples), *first.shape), len(samples) * first.nbytes
            leaf = self.pending(first.dtype, shape, size, write_stack, samples)
        elif kind is dict:
            return {key: self.defer([sample[key] for sample in samples]) for key in first}
        elif kind is tuple or kind is list or (kind.__base__ is tuple and "_fields" in vars(kind)):
            if len(set(map(len, samples))) == 1:
                return self._sequence(kind, [self.defer(c) for c in zip(*samples, strict=True)])
        elif (kind in _NUMBER_DTYPES or isinstance(first, np.number)) and _all_are(kind, samples):
            array = np.array(samples, _NUMBER_DTYPES.get(kind))
            leaf = self.pending(array.dtype, array.shape, array.nbytes, write_stack, [array])
        return leaf or self.eager(samples)

    def adopt(self, structure: Any, *, in_slot: bool) -> Any:
        """The batch for what a dataset's `_shmloader_batch` returned."""
        if isinstance(structure, Deferred):
            dtype, shape = np.dtype(structure.dtype), tuple(map(int, structure.shape))
            if in_slot and (
                leaf := self.pending(dtype, shape, size_of(structure), write_deferred, structure)
            ):
                return leaf
            array = np.empty(shape, dtype)
            structure.fill(array)
            return self.finish(array)
        if isinstance(structure, dict):
            return {key: self.adopt(field, in_slot=in_slot) for key, field in structure.items()}
        fields = [self.adopt(field, in_slot=in_slot) for field in structure]
        return self._sequence(type(structure), fields)

    def _sequence(self, kind: type, fields: list[Any]) -> Any:
        if kind is list:
            return fields
        return type(self).tuple_type(fields) if kind is tuple else kind(*fields)


def _all_are(kind: type, samples: Sequence[Any]) -> bool:
    return set(map(type, samples)) == {kind}
