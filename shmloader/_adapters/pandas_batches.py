"""pandas in a `__getitem__` that runs once for each batch.

A selection is only noted until its numbers are needed. They are then gathered from the arrays in
which pandas keeps the columns, and converted to each dtype that the real selection went through.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shmloader._accel import costs
from shmloader._batched import steps
from shmloader._batched.column import (
    Column,
    array_of,
    cast,
    derived,
    described,
    of_array,
    use_method,
)
from shmloader._batched.containers import TEXT, Held
from shmloader._batched.indexing import integers, moved, part_of
from shmloader._batched.numbers import Numbers, held_array
from shmloader._batched.objects import Fixed, fixed
from shmloader._batched.program import guard, load, named, refuse, saves, step
from shmloader._batched.runtime import Unprovable
from shmloader._batched.values import LIFTERS, Method, Value, constant, outer, value_of, varies
from shmloader._fetch.readers import OUT_OF_RANGE, Indices

_BY_LABEL, _BY_POSITION = ("loc", "at"), ("iloc", "iat")
_ALL = slice(None)


def _arrangement(table: Any) -> tuple[Any, ...]:
    """Which block holds each column, and where; the blocks' dtypes; and what the rows are."""
    manager, index = table._mgr, table.index
    places = (manager.blknos.tobytes(), manager.blklocs.tobytes()) if table.ndim == 2 else ()
    return places, [block.dtype for block in manager.blocks], len(index), type(index), index.dtype


def _positions(index: Any, labels: Any) -> Indices:
    if type(index) is pd.RangeIndex and index.start == 0 and index.step == 1:
        found = np.where(labels < len(index), labels, -1)
    elif index.is_unique:
        found = index.get_indexer(labels)
    else:
        raise Unprovable("the table's index has a label twice")
    if found.min() < 0:
        raise Unprovable(OUT_OF_RANGE)
    return np.ascontiguousarray(found, np.int64)


@dataclass(frozen=True, eq=False)
class _Selection(Value):
    """Its example is a frame, a series or an array."""

    example: Any
    name: str = ""  # of the table that the dataset holds
    table: Any = None
    columns: Any = 0  # an array of positions in that table, or one
    rows: tuple[Any, ...] = ()  # keys by position, each applied to the result of the last
    has_rows: bool = True  # as an axis
    dtypes: tuple[np.dtype[Any], ...] = ()

    @property
    def varies(self) -> bool:  # type: ignore[override]
        return varies(self.rows)

    def _then(self, example: Any, **changes: Any) -> Any:
        saves(costs.ROW_TABLE)
        dtype = getattr(example, "dtype", None) if type(example) is not pd.DataFrame else None
        if dtype is not None and not isinstance(dtype, np.dtype):
            refuse(f"it reads a column of dtype {dtype}")
        more = (dtype,) if dtype is not None and dtype.kind in "biufc" else ()
        if more and np.ndim(self.columns) and np.ndim(example) and self._has_numeric_categories():
            refuse("it reads a row of numbers of which one is a category")
        result = replace(self, example=example, dtypes=self.dtypes + more, **changes)
        if not result.has_rows and np.ndim(result.columns) == 0:
            return result._scalar()
        is_whole_matrix = not result.rows and np.ndim(result.columns)
        if type(example) is np.ndarray and more and not is_whole_matrix:
            return Numbers(result.column())
        return result

    def _has_numeric_categories(self) -> bool:
        """pandas then makes rows of integers, and raises for one whose category is missing."""
        blocks = self.table._mgr.blocks
        dtypes = [blocks[self._block_of(column)[0]].dtype for column in self.columns]
        return any(
            type(each) is pd.CategoricalDtype and each.categories.dtype.kind in "biu"
            for each in dtypes
        )

    def attribute(self, name: str) -> Any:
        kind = type(self.example)
        is_pandas = kind is not np.ndarray
        use_method(kind, name, "pandas")
        if name in _BY_LABEL + _BY_POSITION and is_pandas:
            use_method(type(getattr(self.example, name)), "__getitem__", "pandas")
            return _Indexer(partial(self._select, name))
        if name == "values" and is_pandas:
            return self._then(self.example.values)
        if name in ("astype", "copy") or (name == "to_numpy" and is_pandas):
            return Method(partial(self._convert, name))
        if name in ("tolist", "to_list") and np.ndim(self.example) == 1:
            return Method(lambda: Numbers(self._numeric()).attribute("tolist").call((), {}))
        if name == "drop" and is_pandas:
            return Method(self._drop)
        if name == "shape":
            return self.example.shape
        if name == "columns" and kind is pd.DataFrame:
            return _Labels(self.example.columns)
        if is_pandas and np.ndim(self.columns) and not hasattr(kind, name):
            is_label = name not in vars(self.example) and name in self._numbered().index
            return self.index(name) if is_label else super().attribute(name)
        return super().attribute(name)

    def length(self) -> int:
        return len(self.example)

    def index(self, key: Any) -> Any:
        if type(self.example) is np.ndarray:
            return self._select("", key)
        use_method(type(self.example), "__getitem__", "pandas")
        if self.has_rows and type(key) is slice:
            are_plain = all(type(bound) is int or bound is None for bound in _bounds(key))
            if self.table.index.dtype.kind not in "iM" or not are_plain:
                refuse("it takes a slice that could be one of labels")
            return self._select("iloc", key)
        if self.has_rows:
            return self._select("loc", (_ALL, key) if np.ndim(self.columns) else key, plain=key)
        labels, real = self.example.index, constant(key)
        # pandas warns that it takes this for a position, which must be of the user's line.
        is_position = type(real) is int and labels.inferred_type == "string"
        return self._select("iloc", key) if is_position else self._columns(lambda row: row[real])

    def _numbered(self) -> Any:
        """A series like a row, that holds the position of each column."""
        example = self.example
        if type(example) is np.ndarray:
            return self.columns
        return pd.Series(self.columns, example.columns if example.ndim == 2 else example.index)

    def _columns(self, select: Callable[[Any], Any]) -> Any:
        return self._then(select(self.example), columns=np.asarray(select(self._numbered()))[()])

    def _select(self, how: str, key: Any, plain: Any = None) -> Any:
        """`example.<how>[key]`, or with `plain`, the `example[plain]` that means the same."""

        def apply(target: Any, key: Any, how: str = how) -> Any:
            return (getattr(target, how) if how else target)[key]

        if not self.has_rows:
            return self._columns(partial(apply, key=constant(key)))
        has_two = type(key) is tuple and len(key) == 2 and np.ndim(self.columns)
        row_key, *column_key = key if has_two else [key]
        column_key, rows, columns = list(map(constant, column_key)), self.rows, self.columns
        if type(row_key) is slice and not varies(row_key) and constant(row_key) == _ALL:
            example_key = _ALL
        elif how in _BY_LABEL:
            example_key, position = self._position(row_key)
            rows = (position,)
        else:
            part = part_of(row_key)
            example_key, rows = part.example, (*rows, row_key)
            if part.start:
                part.place(len(self.example))  # pandas checks it though no number may be read
            if type(example_key) is not slice and not isinstance(example_key, int | np.integer):
                refuse("an index is not a plain integer")
        if column_key:
            columns = np.asarray(apply(self._numbered(), column_key[0]))[()]
        if plain is None:
            example = apply(self.example, (example_key, *column_key) if has_two else example_key)
        elif has_two and not _are_labels(column_key[0]):
            refuse("it selects from a table by something other than names")
        else:
            example = self.example[column_key[0] if has_two else example_key]
        return self._then(example, rows=rows, columns=columns, has_rows=type(example_key) is slice)

    def _position(self, label: Any) -> tuple[Any, Any]:
        index, value = self.table.index, value_of(label)
        if self.rows or value is None or not value.varies or type(index) not in _INDEXES:
            refuse("it selects rows by something other than one label of each sample")
        if value.real_type() in TEXT and index.dtype == object:
            example, labels = value.example, value.name  # type: ignore[attr-defined]
        elif index.dtype == np.int64:
            example, labels = integers(label)
        else:
            refuse(f"it looks a row up in an index of dtype {index.dtype}")
        first = _positions(index, np.array([example], index.dtype)).item()
        found = step(f"{named(_positions)}({self.name}.index, {labels})", 8 * costs.PLAN_STEP)
        return example, outer(Numbers(of_array(found, first, varies=True)))

    def _convert(self, name: str, *arguments: Any, **options: Any) -> Any:
        if len(arguments) > 1 or not {"dtype", "copy"}.issuperset(options):
            refuse(f"it passes more than a dtype to `{name}`")
        rest, more = steps.settings(arguments, options)
        example = steps.quietly(getattr(self.example, name), *rest, **more)
        made = set(example.dtypes if type(example) is pd.DataFrame else [example.dtype])
        if name == "copy" or not (rest or "dtype" in more):
            return self._then(example)
        dtype = made.pop()
        if made or not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
            refuse(f"it converts a table to {dtype}")
        converted = replace(self, dtypes=(*self.dtypes, dtype))
        array_of(converted.column())  # it can fail in a column that is never read
        return converted._then(example)

    def _drop(self, *arguments: Any, **options: Any) -> Any:
        rest, more = steps.settings(arguments, options)
        if self.has_rows:
            by_axis = more.pop("axis", None) in (1, "columns")
            rest = [more.pop("columns")] if "columns" in more else rest if by_axis else []
        if len(rest) != 1 or more or not np.ndim(self.columns):
            refuse("it drops something other than columns")
        example = self.example.drop(rest[0], axis=self.example.ndim - 1)
        return self._then(example, columns=self._numbered().drop(rest[0]).to_numpy())

    def _block_of(self, column: int) -> tuple[int, int]:
        manager = self.table._mgr
        if self.table.ndim == 1:
            return 0, 0
        return int(manager.blknos[column]), int(manager.blklocs[column])

    def _take(self, number: int, places: Any) -> Any:
        """The selected rows of one block's columns, with the columns first."""
        values = self.table._mgr.blocks[number].values
        if type(values) is not np.ndarray:
            refuse(f"it reads a column of dtype {values.dtype}")
        name = load(f"{self.name}._mgr.blocks[{number}].values")
        guard(f"type({name}) is np.ndarray")
        if values.dtype == object and type(places) is int and len(self.rows) == 1:
            one = places if values.ndim == 2 else _ALL
            return Held(load(f"{name}[{named(one)}]"), values[one]).index(self.rows[0])
        taken = held_array(name, values)
        taken = taken.index(places) if values.ndim == 2 else taken
        for key in self.rows:
            taken = taken.index((_ALL, key) if type(places) is slice else key)
        return taken

    def _scalar(self) -> Any:
        taken = self._take(*self._block_of(self.columns))
        if not isinstance(taken, Numbers):
            return super().attribute("astype") if self.dtypes else taken
        column = cast(self._converted(taken.column()), described(self.example).dtype)
        # A cell may hold an array, which is then the dataset's own.
        return Numbers(derived(column, self.example, None)._replace(memory=None))

    def _converted(self, column: Column) -> Column:
        for dtype in self.dtypes:
            column = cast(column, dtype)
        return column

    def _numeric(self) -> Column:
        """As the array that its `values` are."""
        column = self.column()
        return derived(column, np.asarray(self.example), None)

    def column(self) -> Column:
        if np.ndim(self.columns) == 0:
            column = self._converted(self._take(*self._block_of(self.columns)).column())
        else:
            parts = [self._converted(self._take(*run).column()) for run in self._runs()]
            # Where pandas boxes the numbers of unlike columns, this dtype holds them all exactly.
            dtype = np.result_type(*[part.dtype for part in parts])
            shape = (len(self.columns), *parts[0].shape[1:])
            parts = [cast(part, dtype) for part in parts]
            column = steps.joined(parts, shape) if len(parts) > 1 else parts[0]
            column = moved(column._replace(example=np.zeros(1)), np.transpose)
        if column.shape != self.example.shape:
            refuse("pandas gives another shape than was foreseen")
        return column._replace(example=self.example, memory=None)

    def _runs(self) -> list[tuple[int, slice]]:
        """The columns as blocks and slices of them."""
        runs: list[tuple[int, slice]] = []
        for number, place in map(self._block_of, self.columns):
            if runs and runs[-1][0] == number and runs[-1][1].stop == place:
                place, end = runs.pop()[1].start, place + 1
            else:
                end = place + 1
            runs.append((number, slice(place, end)))
        return runs


class _Indexer(Value):
    def __init__(self, select: Callable[[Any], Any]) -> None:
        self.example = self._select = select

    def index(self, key: Any) -> Any:
        return self._select(key)


class _Labels(Fixed):
    """The names of some columns. An index never changes."""

    def index(self, key: Any) -> Any:
        found = self.example[constant(key)]
        return found if type(found) in (str, int) else _Labels(found)

    def items(self) -> list[Any]:
        return [self.index(place) for place in range(len(self.example))]

    def length(self) -> int:
        return len(self.example)

    def contains(self, item: Any) -> bool:
        return constant(item) in self.example


def _bounds(key: slice) -> list[Any]:
    """Those that are constants."""
    return [constant(bound) for bound in (key.start, key.stop) if not varies(bound)]


def _are_labels(key: Any) -> bool:
    """And not a mask, which selects rows."""
    labels = list(key) if type(key) is list or isinstance(key, pd.Index | np.ndarray) else [key]
    return all(type(label) in (str, int, np.str_, np.int64) for label in labels)


def _held(name: str, table: Any) -> _Selection:
    guard(f"{named(_arrangement)}({name}) == {named(_arrangement(table))}")
    if table.ndim == 1:
        return _Selection(table, name, table)
    if type(table.columns) not in _INDEXES or not table.columns.is_unique:
        refuse("the table's columns have no plain names")
    guard(f"{name}.columns is {named(table.columns)}")
    return _Selection(table, name, table, np.arange(table.shape[1]))


def _held_labels(name: str, real: Any) -> _Labels:
    return _Labels(fixed(name, real).example)


_INDEXES = pd.Index, pd.RangeIndex
LIFTERS.update({pd.DataFrame: _held, pd.Series: _held, **dict.fromkeys(_INDEXES, _held_labels)})
