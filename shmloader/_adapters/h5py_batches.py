"""HDF5 files in a `__getitem__` that runs once for each batch. Only the batch's rows are read."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from shmloader._accel import costs
from shmloader._batched import _gather
from shmloader._batched.column import derived, of_array, use_method
from shmloader._batched.indexing import Part, axes_of, parts_of
from shmloader._batched.numbers import Numbers
from shmloader._batched.program import guard, load, named, refuse, saves, step
from shmloader._batched.values import LIFTERS, Value, constant, lift
from shmloader._fetch.readers import UNUSUAL_ARRAY, Indices
from shmloader._transport.plain import ARRAYS

_BYTES_WORTH_SKIPPING = 32 << 10  # of a shorter row, all is read though only a part is wanted
# By the id of an open group or dataset: its members by name, or where its elements are.
_known: dict[int, dict[str, Any]] = {}


def _known_of(item: Any) -> dict[str, Any]:
    """What may be kept for it, since opening a member takes longer than reading a batch."""
    if id(item) not in _known or not item.id.valid:
        if h5py.h5i.get_file_id(item.id).get_intent() != h5py.h5f.ACC_RDONLY:
            return {}  # it may change
        _known[id(item)] = {}
        weakref.finalize(item, _known.pop, id(item), None)
    return _known[id(item)]


def _member(group: Any, name: str) -> Any:
    members = _known_of(group)
    if name not in members or not members[name].id.valid:
        members[name] = group[name]
    return members[name]


def _place_in_file(dataset: Any) -> tuple[int, int] | None:
    """A descriptor and an offset, if the file holds the elements just as an array would."""
    known = _known_of(dataset)
    if "place" not in known:
        file, handle = h5py.File(h5py.h5i.get_file_id(dataset.id)), dataset.id
        is_plain = (
            file.id.get_intent() == h5py.h5f.ACC_RDONLY
            and file.driver == "sec2"
            and handle.get_offset() is not None
            and handle.get_storage_size() == dataset.size * dataset.dtype.itemsize
            and handle.get_type() == h5py.h5t.py_create(dataset.dtype)
        )
        known["place"] = (file.id.get_vfd_handle(), handle.get_offset()) if is_plain else None
    place: tuple[int, int] | None = known["place"]
    return place


def _read_each(dataset: Any, keys: Iterable[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    out = np.empty(shape, dataset.dtype)
    for row, key in enumerate(keys):
        out[row] = dataset[key]
    return out


def _read_rows(dataset: Any, starts: Indices, size: int | None) -> NDArray[Any]:
    """One row at each start, or with `size` that many."""
    row = dataset.shape[1:]
    shape = (len(starts), *([size] if size else []), *row)
    if (place := _place_in_file(dataset)) is None:
        keys = [slice(start, start + size) if size else start for start in starts.tolist()]
        return _read_each(dataset, keys, shape)
    out = np.empty(shape, dataset.dtype)
    _gather.read_rows(*place, math.prod(row) * out.itemsize, starts, out)
    return out


class _Item(Value):
    def __init__(self, name: str, real: Any) -> None:
        use_method(type(real), "__getitem__", "h5py")
        self._name, self.example = name, real

    def truth(self) -> bool:
        guard(f"bool({self._name}) is {bool(self.example)}")
        return bool(self.example)


class _Group(_Item):
    def index(self, key: Any) -> Any:
        if type(name := constant(key)) is not str:
            return super().index(key)
        saves(2 * costs.ROW_TABLE)
        return lift(step(f"{named(_member)}({self._name}, {name!r})"), _member(self.example, name))

    def contains(self, item: Any) -> bool:
        found = (name := constant(item)) in self.example
        guard(f"({named(name)} in {self._name}) is {found}")
        return found


class _Dataset(_Item):
    def __init__(self, name: str, real: Any) -> None:
        super().__init__(name, real)
        if real.dtype not in ARRAYS.codes or real.dtype.metadata or not real.shape:
            refuse(UNUSUAL_ARRAY)
        guard(f"({load(f'{name}.shape')}, {name}.dtype) == {named((real.shape, real.dtype))}")

    def attribute(self, name: str) -> Any:
        return self.example.shape if name == "shape" else super().attribute(name)

    def length(self) -> int:
        return len(self.example)

    def index(self, key: Any) -> Any:
        parts, as_key = parts_of(key)
        if not any(part.start for part in parts):
            refuse("it reads the same part of a file for each sample")
        if any(type(part.fixed) not in (int, slice, type(...)) for part in parts):
            refuse("an index is not a plain integer")
        example = self.example[as_key([part.example for part in parts])]
        saves(costs.ROW_TABLE)
        first, *rest = parts
        shape, dtype = self.example.shape, self.example.dtype
        wants_all = all(part.fixed in (slice(None), ...) for part in rest)
        is_short = math.prod(shape[1:]) * dtype.itemsize < _BYTES_WORTH_SKIPPING
        if not first.start or any(part.start for part in rest) or not (wants_all or is_short):
            return self._each(parts, example)
        name = step(f"{named(_read_rows)}({self._name}, {first.place(shape[0])}, {first.size})")
        block = np.zeros((first.size, *shape[1:]) if first.size else shape[1:], dtype)
        rows = Numbers(of_array(name, block, varies=True))
        picked = rows.index(tuple(part.fixed for part in (parts if first.size else rest)))
        return Numbers(derived(picked.column(), example, None))

    def _each(self, parts: list[Part], example: Any) -> Numbers:
        """h5py reads each sample, and raises for a bad index."""
        keys = []
        for part, axis in zip(parts, axes_of(parts, self.example.ndim), strict=True):
            if not part.start:
                keys.append(f"[{named(part.fixed)}] * count")
            elif part.size is None:
                keys.append(f"{part.start}.tolist()")
            else:
                starts, stride = part.place(self.example.shape[axis]), named(part.fixed.step)
                keys.append(f"[slice(n, n + {part.size}, {stride}) for n in {starts}.tolist()]")
        shape = f"(count, *{np.shape(example)})"
        name = step(f"{named(_read_each)}({self._name}, zip({', '.join(keys)}), {shape})")
        saves(-0.5 * costs.ROW_TABLE)
        return Numbers(of_array(name, example, varies=True))


LIFTERS.update({h5py.File: _Group, h5py.Group: _Group, h5py.Dataset: _Dataset})
