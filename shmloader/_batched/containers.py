"""Stand-ins for lists, tuples and dicts: one that the dataset holds, or one for each sample."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._batched.block import Block
from shmloader._batched.column import (
    KINDS,
    Column,
    Length,
    cast,
    derived,
    described,
    kind_of,
    of_array,
    with_fixed_length,
)
from shmloader._batched.indexing import index, integers, part_of
from shmloader._batched.numbers import MOST_ITEMS, Numbers, facts_of
from shmloader._batched.program import guard, load, named, refuse, require, saves, step, tracing
from shmloader._batched.runtime import UNLIKE
from shmloader._batched.values import (
    CONSTANTS,
    LIFTERS,
    Method,
    Value,
    constant,
    lift,
    outer,
    value_of,
    varies,
)

TEXT = frozenset({str, bytes, np.str_})
_MAPPINGS = frozenset({dict, collections.OrderedDict})
_CONTAINERS = frozenset({list, tuple, range}) | _MAPPINGS
_LEAVES = {bool: ("b", False), int: ("i", 0), float: ("f", 0.0)}


def fields_of(kind: type) -> tuple[str, ...] | None:
    """Those of a named tuple's class, if it makes, indexes and iterates as any does."""
    if kind.__bases__ != (tuple,) or type(kind) is not type or "_fields" not in vars(kind):
        return None
    for name in ("__init__", "__getitem__", "__iter__", "__len__", "__getattribute__"):
        if tracing.program.class_attribute(kind, name) is not tracing.program.class_attribute(
            tuple, name
        ):
            return None
    maker = tracing.program.class_attribute(kind, "__new__").__func__
    is_generated = "_tuple_new" in getattr(maker, "__globals__", ())
    return tuple(vars(kind)["_fields"]) if is_generated else None


class Container(Value):
    """What is common to both. `name` is the plan's name of the container, or of a list of them."""

    def __init__(self, name: str, example: Any) -> None:
        self.name, self.example = name, example
        self._is_mapping = type(example) in _MAPPINGS

    def _keys(self) -> list[Any]:
        raise NotImplementedError

    def items(self) -> list[Any]:
        if self.length() > MOST_ITEMS:
            return super().items()
        if self._is_mapping:
            return self._keys()
        return [self.index(place) for place in range(self.length())]

    def truth(self) -> bool:
        return super().truth() if type(self.example) is np.ndarray else self.length() > 0

    def contains(self, item: Any) -> bool:
        if not self._is_mapping:
            return super().contains(item)
        return _plain_key(item) in self._keys()

    def attribute(self, name: str) -> Any:
        if name in (fields := fields_of(type(self.example)) or ()):
            return self.index(fields.index(name))
        if not self._is_mapping or name not in ("keys", "values", "items", "get"):
            return super().attribute(name)
        if name == "get":
            return Method(lambda key, other=None: self.index(key) if self.contains(key) else other)
        if name == "keys":
            return Method(dict.fromkeys(self.items()).keys)
        return Method(getattr(self.structure(as_dict=True), name))

    def structure(self, *, as_dict: bool = False) -> Any:
        kind = type(self.example)
        if kind is dict or as_dict:
            return {key: outer(self.index(key)) for key in self.items()}
        if kind in (list, tuple):
            return kind(map(outer, self.items()))
        return Record(kind, tuple(map(outer, self.items()))) if fields_of(kind) else None


class Held(Container):
    """Also a one-dimensional array of objects or text."""

    def length(self) -> int:
        guard(f"len({self.name}) == {len(self.example)}")
        return len(self.example)

    def _keys(self) -> list[Any]:
        return [_plain_key(key) for key in self._frozen()]

    def _frozen(self) -> tuple[Any, ...]:
        guard(f"runtime.are_the_same({self.name}, {named(kept := tuple(self.example))})")
        return kept

    def contains(self, item: Any) -> bool:
        if not self._is_mapping:
            return _plain_key(item) in self.constant()
        found = (key := _plain_key(item)) in self.example
        guard(f"({named(key)} in {self.name}) is {found}")
        return found

    def index(self, key: Any) -> Any:
        if varies(key):
            example, keys = _keys_of(key)
            return each(step(f"[{self.name}[key] for key in {keys}]"), self.example[example])
        real = _plain_key(key)
        item = self.example[real]
        if self._is_mapping:
            return lift(load(f"{self.name}.get({named(real)}, MISSING)"), item)
        self.length()
        return lift(load(f"{self.name}[{named(real)}]"), item)

    def constant(self) -> Any:
        kind = type(self.example)
        if kind is range:
            guard(f"{self.name} == {named(self.example)}")
            return self.example
        if kind not in (list, tuple):
            return super().constant()
        if CONSTANTS.issuperset(map(type, self.example)):
            return kind(self._frozen())
        return kind(map(constant, self.items()))

    def column(self) -> Column:
        return _unpacked(load(f"[{self.name}]"), self.example, varies=False)


class Each(Container):
    """Also a text for each sample. All have the type of the example."""

    varies = True

    def length(self) -> int:
        size = len(self.example)
        saves(-costs.ROW_OBJECT)
        require(f"set(map(len, {self.name})) == {{{size}}}", UNLIKE)
        return size

    def _keys(self) -> list[Any]:
        keys = list(self.example)
        if not {str}.issuperset(map(type, keys)):
            self.decline("iterates over")
        saves(-4 * costs.ROW_OBJECT)
        require(f"set(map(tuple, {self.name})) == {{{named(tuple(keys))}}}", UNLIKE)
        return keys

    def index(self, key: Any) -> Any:
        if not varies(key):
            real = _plain_key(key)
            return each(step(f"[row[{named(real)}] for row in {self.name}]"), self.example[real])
        example, keys = _keys_of(key)
        name = step(f"[row[key] for row, key in zip({self.name}, {keys})]")
        return each(name, self.example[example])

    def column(self) -> Column:
        return _unpacked(self.name, self.example, varies=True)


class Lists(Value):
    """Nested lists of Python's numbers for each sample, which the plan keeps as an array."""

    def __init__(self, column: Column) -> None:
        self._column, self.example, self.varies = column, column.example, column.varies

    def column(self) -> Column:
        return self._column

    def length(self) -> int:
        return len(self.example)

    def truth(self) -> bool:
        return True

    def index(self, key: Any) -> Any:
        example = self.example[part_of(key).example]
        like = self._column._replace(example=np.zeros(self._column.shape, self._column.dtype))
        return lists_of(index(like, key), example)

    def items(self) -> list[Any]:
        return [self.index(place) for place in range(self.length())]

    def structure(self) -> Any:
        return list(map(outer, self.items()))


def lists_of(column: Column, example: Any) -> Value:
    """What `tolist()` gives."""
    dtype = {"b": bool, "f": np.float64, "c": np.complex128}.get(column.dtype.kind, np.int64)
    column = cast(with_fixed_length(column), np.dtype(dtype))
    if type(example) is list:
        return Lists(column._replace(example=example))
    return Numbers(derived(column, example, None))


class Record(Value):
    """A named tuple that the dataset's code has made. A real one would let its methods run."""

    def __init__(self, kind: type, fields: tuple[Any, ...]) -> None:
        self.kind, self.fields = kind, fields

    def real_type(self) -> type:
        return self.kind

    def attribute(self, name: str) -> Any:
        names = fields_of(self.kind) or ()
        return self.fields[names.index(name)] if name in names else super().attribute(name)

    def index(self, key: Any) -> Any:
        return self.fields[key]

    def items(self) -> list[Any]:
        return list(self.fields)

    def length(self) -> int:
        return len(self.fields)

    def structure(self) -> Any:
        return self


def each(name: str, example: Any) -> Any:
    """For the plan's list with an object for each sample."""
    kind = type(example)
    saves(costs.ROW_PYTHON - costs.ROW_OBJECT)
    if kind in _LEAVES:
        return Numbers(_unpacked(name, example, varies=True))
    if not (example is None or kind in KINDS or kind in TEXT | _CONTAINERS or fields_of(kind)):
        refuse(f"a sample holds an object of type {kind.__name__}")
    saves(-costs.ROW_OBJECT)
    require(f"set(map(type, {name})) == {{{named(kind)}}}", UNLIKE)
    if kind not in KINDS:
        return None if example is None else Each(name, example)
    if kind_of(example).from_array:
        return Numbers(_arrays(name, example))
    saves(-costs.ROW_OBJECT)
    return Numbers(of_array(step(f"np.array({name})"), example, varies=True))


def _arrays(name: str, example: Any) -> Column:
    """They stay where they are, since a sample may want only a part of a long one."""
    kind, array = kind_of(example), described(example)
    saves(-costs.ROW_ADDRESS)
    facts = kind.facts.format("row")
    require(f"all([{facts} == {facts_of(example)} for row in {name}])", UNLIKE)
    addresses = step(f"np.array([{kind.address.format('row')} for row in {name}], np.int64)")
    length = None
    if array.ndim:
        lengths = step(f"np.array([{kind.length.format('row')} for row in {name}], np.int64)")
        length = Length(lengths, per_sample=True)
    block = Block(name, "0", array.dtype, array.shape, array.strides, 0, ((addresses, 1),))
    return Column(example, block, array.dtype, length)


def _unpacked(name: str, example: Any, *, varies: bool) -> Column:
    """For Python's numbers, or nested lists of them."""
    shape, leaves = [], [example]
    while leaves and type(leaves[0]) in (list, tuple):
        if not {list, tuple}.issuperset(map(type, leaves)):
            refuse(UNLIKE)
        shape.append(len(leaves[0]))
        leaves = [leaf for row in leaves for leaf in row]
    kinds = set(map(type, leaves))
    if shape and kinds in ({float}, {int, float}):
        code, zero = "m", 0.0
    elif len(kinds) == 1 and (kind := kinds.pop()) in _LEAVES:
        code, zero = _LEAVES[kind]
    else:
        refuse("it needs numbers, and has other objects")
    dtype = np.asarray(zero).dtype
    saves(costs.ROW_NUMBER * len(leaves))
    array = step(f"runtime.unpacked({name}, {code!r}, {tuple(shape)}, {named(dtype)})")
    column = of_array(array, np.zeros(shape, dtype) if shape else example, varies=varies)
    return column._replace(example=example)


def _plain_key(held: Any) -> Any:
    """One whose hash and `==` are nobody's own code."""
    key = constant(held)
    if type(key) is tuple:
        return tuple(map(_plain_key, held))
    if not (type(key) in CONSTANTS or type(key) is slice or isinstance(key, np.integer)):
        refuse(f"it makes a key of an object of type {type(key).__name__}")
    return key


def _keys_of(key: Any) -> tuple[Any, str]:
    """The example of a key that varies, and an expression for all of them."""
    if type(key) is slice:
        bounds = [
            _keys_of(bound)
            if varies(bound)
            else (real := constant(bound), f"[{named(real)}] * count")
            for bound in (key.start, key.stop, key.step)
        ]
        examples, names = zip(*bounds, strict=True)
        return slice(*examples), f"map(slice, {', '.join(names)})"
    value = value_of(key)
    if isinstance(value, Each) and value.real_type() in TEXT:
        return value.example, value.name
    example, name = integers(key)
    return example, f"{name}.tolist()"


LIFTERS.update(dict.fromkeys(_CONTAINERS, Held))
