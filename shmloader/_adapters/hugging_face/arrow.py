"""Hugging Face's datasets, read a batch at a time from the buffers of their Arrow table."""

from __future__ import annotations

import weakref
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shmloader import _core
from shmloader._accel import costs
from shmloader._batched import runtime
from shmloader._batched.block import Block, contiguous_strides
from shmloader._batched.column import (
    Column,
    array_of,
    cast,
    derived,
    described,
    of_array,
    use_method,
)
from shmloader._batched.containers import Each, lists_of
from shmloader._batched.indexing import integers
from shmloader._batched.numbers import Numbers
from shmloader._batched.program import guard, load, named, refuse, require, saves, step
from shmloader._batched.runtime import UNLIKE, Unprovable
from shmloader._batched.values import LIFTERS, Value, outer, varies
from shmloader._fetch.readers import Indices

_INT32, _INT64, _BYTE = np.dtype("i4"), np.dtype("i8"), np.dtype("u1")
_MISSING_VALUES = "a column has missing values"
_FORMATS = None, "numpy", "torch"
_chunks: dict[int, dict[str, _Chunks]] = {}  # by the id of a table, which never changes


class _Level:
    """One level of nesting of a column, with an entry for each chunk."""

    def __init__(self, arrays: list[Any]) -> None:
        kind = arrays[0].type
        if any(array.null_count for array in arrays):
            raise Unprovable(_MISSING_VALUES)
        self.is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        self.is_boolean = pa.types.is_boolean(kind)
        self.fixed_size = kind.list_size if pa.types.is_fixed_size_list(kind) else None
        self.is_list = bool(
            self.fixed_size or pa.types.is_list(kind) or pa.types.is_large_list(kind)
        )
        if self.is_list or self.is_text:
            is_large = pa.types.is_large_list(kind) or pa.types.is_large_string(kind)
            self.dtype = _INT64 if is_large else _INT32  # of its offsets
        elif self.is_boolean or pa.types.is_integer(kind) or pa.types.is_floating(kind):
            self.dtype = np.dtype(kind.to_pandas_dtype())
        else:
            raise Unprovable(f"a column has the type {kind}")
        self.offsets = np.array([array.offset for array in arrays], np.int64)
        self.addresses = _addresses(arrays, 0 if self.fixed_size else 1)
        self.texts = _addresses(arrays, 2) if self.is_text else None


def _addresses(arrays: list[Any], number: int) -> Indices:
    buffers = [array.buffers()[number] for array in arrays]
    return np.array([0 if each is None else each.address for each in buffers], np.int64)


def _read(addresses: Indices, dtype: np.dtype[Any], size: int = 1) -> NDArray[Any]:
    """So many elements from each address."""
    layout = Block("", "", dtype, (size,), (dtype.itemsize,), 0, (("", 1),)).layout(dtype)
    return runtime.gathered((len(addresses), size), dtype, None, 0, layout, (addresses,))


class _Chunks:
    """Where a column's buffers are. It is made once, so that no batch looks at every chunk."""

    def __init__(self, column: Any) -> None:
        self._kept = arrays = [chunk for chunk in column.chunks if len(chunk)]
        self._starts = np.cumsum([0, *map(len, arrays[:-1])], dtype=np.int64)
        self.levels = [_Level(arrays)]
        while self.levels[-1].is_list:
            arrays = [array.values for array in arrays]
            self.levels.append(_Level(arrays))

    def _locate(self, rows: Indices, shape: tuple[int, ...]) -> tuple[Indices, Indices]:
        """Each row's chunk, and the place of its first element in the innermost level."""
        chunks = self._starts.searchsorted(rows, "right") - 1
        places, count = rows - self._starts[chunks], 1
        for level, size in zip(self.levels, shape, strict=False):
            places = places + level.offsets[chunks]
            if level.fixed_size:
                places = places * size
            else:
                ends = _read(self._at(level, chunks, places), level.dtype, count + 1)
                if (ends[:, 1:] - ends[:, :-1] != size).any():
                    raise Unprovable(UNLIKE)
                places = ends[:, 0].astype(np.int64)
            count *= size
        return chunks, places + self.levels[-1].offsets[chunks]

    @staticmethod
    def _at(level: _Level, chunks: Indices, places: Indices) -> Indices:
        return level.addresses[chunks] + places * level.dtype.itemsize

    def addresses(self, rows: Indices, shape: tuple[int, ...]) -> Indices:
        return self._at(self.levels[-1], *self._locate(rows, shape))

    def booleans(self, rows: Indices, shape: tuple[int, ...]) -> NDArray[Any]:
        chunks, first = self._locate(rows, shape)
        bits = first[:, None] + np.arange(int(np.prod(shape)))
        addresses = self.levels[-1].addresses[chunks][:, None] + (bits >> 3)
        octets = _read(addresses.ravel(), _BYTE).reshape(bits.shape)
        return np.asarray((octets >> (bits & 7)) & 1, bool).reshape(len(rows), *shape)

    def texts(self, rows: Indices) -> list[str]:
        level, (chunks, places) = self.levels[0], self._locate(rows, ())
        assert level.texts is not None
        ends = _read(self._at(level, chunks, places), level.dtype, 2).tolist()
        spans = zip(level.texts[chunks].tolist(), ends, strict=True)
        return [_core.bytes_at(at + start, stop - start).decode() for at, (start, stop) in spans]

    def numbers(self, rows: Indices) -> Indices:
        return _read(self.addresses(rows, ()), self.levels[0].dtype).ravel().astype(np.int64)


def _column(table: Any, name: str) -> _Chunks:
    if id(table) not in _chunks:
        _chunks[id(table)] = {}
        weakref.finalize(table, _chunks.pop, id(table), None)
    columns = _chunks[id(table)]
    if name not in columns:
        columns[name] = _Chunks(table.column(name))
    return columns[name]


def _settings(dataset: Any) -> tuple[Any, ...]:
    """All that decides what a row is, beside its numbers."""
    columns = dataset._format_columns
    return (
        dataset._format_type,
        None if columns is None else tuple(columns),
        bool(dataset._format_kwargs),
        dataset._output_all_columns,
        dataset._indices is None,
        any(dataset._info.features._column_requires_decoding.values()),
    )


class _Dataset(Value):
    def __init__(self, name: str, real: Any) -> None:
        for method in "__getitem__", "__getitems__", "_getitem":
            use_method(type(real), method, "datasets")
            guard(f"{method!r} not in {name}.__dict__")
        format_type, _, has_options, *_, decodes = settings = _settings(real)
        if format_type not in _FORMATS or has_options or "__getitems__" in vars(real):
            refuse("the dataset has a transform, or a format of another library or with options")
        if decodes:
            refuse("the dataset decodes one of its columns")
        guard(f"{named(_settings)}({name}) == {named(settings)}")
        self._name, self.example, self._table = name, real, load(f"{name}._data.table")
        guard(f"{self._table}.schema.equals({named(real._data.table.schema.remove_metadata())})")

    def length(self) -> int:
        guard(f"len({self._name}) == {len(self.example)}")
        return len(self.example)

    def index(self, key: Any) -> Any:
        first, rows = self._rows(key)
        return self._sample(self.example[first], rows)

    def sample_of_batch(self, key: Any) -> Any:
        """Its `__getitems__` formats whole columns, which may give other dtypes than rows get."""
        first, rows = self._rows(key)
        return self._sample(self.example.__getitems__([first])[0], rows)

    def _rows(self, key: Any) -> tuple[Any, str]:
        first, rows = integers(key)
        if not isinstance(first, int | np.integer):
            refuse("an index is not a plain integer")
        if not varies(key):
            refuse("it reads the same row for each sample")
        rows = step(f"runtime.within({rows}, len({self._name}))")
        if (mapping := self.example._indices) is not None:
            column = f"{named(_column)}({self._name}._indices.table, {mapping.column_names[0]!r})"
            rows = step(f"runtime.within({column}.numbers({rows}), len({self._table}))")
        return first, rows

    def _sample(self, row: dict[str, Any], rows: str) -> dict[str, Any]:
        saves(costs.ROW_TABLE * (1 + len(row)))
        return {name: outer(self._field(name, example, rows)) for name, example in row.items()}

    def _field(self, name: str, example: Any, rows: str) -> Value:
        chunks = f"{named(_column)}({self._table}, {name!r})"
        levels = _column(self.example._data.table, name).levels
        format_type = self.example._format_type
        if levels[-1].is_text:
            if len(levels) > 1 or type(example) not in (str, np.str_):
                refuse("a column holds lists of text")
            texts = f"{chunks}.texts({rows})"
            if format_type:  # these go through an array, which drops NULs from the end
                texts = f"np.array({texts})"
                texts = f"list({texts})" if type(example) is np.str_ else f"{texts}.tolist()"
            return Each(step(texts), example)
        array = np.asarray(example) if type(example) is list else described(example)
        shape, stored = array.shape, levels[-1].dtype
        if len(shape) != len(levels) - 1 or not array.size:
            refuse(UNLIKE)
        if levels[-1].is_boolean:
            flags = step(f"{chunks}.booleans({rows}, {shape})", 12 * costs.PLAN_STEP)
            column = of_array(flags, np.zeros(shape, bool), varies=True)
        else:
            addresses = step(f"{chunks}.addresses({rows}, {shape})", 8 * costs.PLAN_STEP)
            strides = contiguous_strides(shape, stored.itemsize)
            block = Block(self._table, "0", stored, shape, strides, 0, ((addresses, 1),))
            column = Column(None, block, stored)
        if format_type == "numpy" and not shape and stored == np.float64:
            # In datasets 4 and older, one NaN changes the dtype that the column is given.
            require(f"not np.isnan({array_of(column)}).any()", _MISSING_VALUES)
        if type(example) is list:
            return lists_of(column, example)
        # The rows of a formatted batch are views of it, and numpy's may be of the table.
        return Numbers(derived(cast(column, array.dtype), example, None)._replace(memory=None))


LIFTERS[datasets.Dataset] = _Dataset
