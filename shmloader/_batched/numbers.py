"""The stand-in for a number or an array, whether the dataset holds it or a sample does."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from shmloader._batched import arithmetic, indexing
from shmloader._batched.block import Block
from shmloader._batched.column import (
    KINDS,
    Column,
    Kind,
    Length,
    array_of,
    described,
    kind_of,
    of_array,
    use_operation,
    with_fixed_length,
)
from shmloader._batched.program import guard, load, named, refuse, require, step
from shmloader._batched.runtime import BRANCHES
from shmloader._batched.values import CONSTANTS, LIFTERS, WRITES, Method, Value, outer

MOST_ITEMS = 512
_LARGEST_CONSTANT = 1 << 16


class Numbers(Value):
    def __init__(self, column: Column) -> None:
        self._column, self.example, self.varies = column, column.example, column.varies

    def column(self) -> Column:
        return self._column

    def attribute(self, name: str) -> Any:
        kind = kind_of(self.example)
        if name not in kind.attributes and name not in kind.methods:
            return super().attribute(name)
        use_operation(self.example, name)
        if name in kind.attributes:
            return kind.attributes[name](operator.attrgetter(name), (self,), {})

        def method(example: Any, /, *arguments: Any, **options: Any) -> Any:
            return getattr(example, name)(*arguments, **options)

        rule = kind.methods[name]
        return Method(lambda *arguments, **options: rule(method, (self, *arguments), options))

    def has_attribute(self, name: str) -> bool:
        return hasattr(type(self.example), name) or super().has_attribute(name)

    def index(self, key: Any) -> Any:
        return Numbers(indexing.index(self._column, key))

    def length(self) -> int:
        use_operation(self.example, "__len__")
        with_fixed_length(self._column)
        return len(self.example)

    def items(self) -> list[Any]:
        use_operation(self.example, "__iter__")
        if self.length() > MOST_ITEMS:
            return super().items()
        return [self.index(place) for place in range(self.length())]

    def truth(self) -> bool:
        """The first sample's. A batch in which another goes the other way is declined."""
        use_operation(self.example, "__bool__")
        truth, name = bool(self.example), array_of(self._column)
        condition = f"{name}.all()" if truth else f"not {name}.any()"
        if self.varies:
            require(condition, BRANCHES)
        else:
            guard(condition)
        return truth

    def operate(self, sign: str, left: Any, right: Any) -> Any:
        if sign == "negative":
            return Numbers(arithmetic.negative(left))
        if sign == "divmod":
            if kind_of(self.example).from_array:
                return super().operate(sign, left, right)
            return tuple(outer(self.operate(each, left, right)) for each in ("//", "%"))
        if sign.startswith("in place") and kind_of(self.example).from_array:
            refuse(WRITES)
        return Numbers(arithmetic.operate(sign.removeprefix("in place "), left, right))

    def constant(self) -> Any:
        array = described(self.example)
        if self.varies or array.nbytes > _LARGEST_CONSTANT:
            refuse("it uses a sample where only a constant is understood")
        guard(f"{array_of(self._column)}.tobytes() == {named(array.tobytes())}")
        return self.example


def register(array_type: type, kind: Kind) -> None:
    """Make a type of array or number known."""
    KINDS[array_type] = kind
    if array_type not in CONSTANTS:
        LIFTERS[array_type] = held_array if kind.from_array else _held_number


def facts_of(example: Any) -> str:
    """The name of what `Kind.facts` gives for this array."""
    return named(eval(kind_of(example).facts.format("array"), {"array": example}))


def held_array(name: str, real: Any) -> Numbers:
    kind, array = kind_of(real), described(real)
    guard(f"{kind.facts.format(name)} == {facts_of(real)}")
    # Asking a numpy array for its address costs more than borrowing its buffer.
    address = "None" if isinstance(real, np.ndarray) else load(kind.address.format(name))
    length = Length(load(kind.length.format(name)), per_sample=False) if array.ndim else None
    block = Block(name, address, array.dtype, array.shape, array.strides)
    return Numbers(Column(real, block, array.dtype, length))


def _held_number(name: str, real: Any) -> Numbers:
    return Numbers(of_array(step(f"np.array([{name}])"), real, varies=False))
