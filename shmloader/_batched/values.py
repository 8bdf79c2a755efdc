"""What the dataset's code holds during a trace: constants, its own containers, and stand-ins.

A `StandIn` passes all that is done to it on to a `Value`, which refuses what it does not know.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from shmloader._batched.column import Column, Rule, of_constant
from shmloader._batched.program import guard, named, refuse

CONSTANTS = frozenset({type(None), type(...), bool, int, float, str, bytes})
NUMBERS = frozenset({bool, int, float})
WRITES = "it writes to an object"


class Value:
    """Its methods take what the dataset's code holds, and return that or a `Value`."""

    example: Any = None  # the real object, for the first sample
    varies = False  # from sample to sample

    def real_type(self) -> type:
        return type(self.example)

    def decline(self, what: str) -> NoReturn:
        refuse(f"it {what} {self.label()}")

    def label(self) -> str:
        return f"an object of type {self.real_type().__name__}"

    def attribute(self, name: str) -> Any:
        self.decline(f"uses `{name}` of")

    def has_attribute(self, name: str) -> bool:
        self.decline(f"asks for `{name}` of")

    def call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        self.decline("calls")

    def index(self, key: Any) -> Any:
        self.decline("indexes")

    def sample_of_batch(self, key: Any) -> Any:
        """As `index`, for a dataset whose `__getitems__` the loader would call if it had one."""
        return self.index(key)

    def items(self) -> list[Any]:
        """What iterating gives."""
        self.decline("iterates over")

    def length(self) -> int:
        self.decline("takes the length of")

    def truth(self) -> bool:
        self.decline("branches on")

    def contains(self, item: Any) -> bool:
        self.decline("searches")

    def operate(self, sign: str, left: Any, right: Any) -> Any:
        """An operator, of whose operands this is one."""
        self.decline(f"applies `{sign.removeprefix('in place ')}` to")

    def constant(self) -> Any:
        """The real object, to pass to a library. A guard ensures that it stays the same."""
        self.decline("needs a constant, and has")

    def column(self) -> Column:
        self.decline("needs numbers, and has")

    def structure(self) -> Any:
        """As part of a sample: the tuple, list or dict that it is. None if it is a leaf."""
        return None


class Method(Value):
    """A method of a library's object, or of a container."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self.example = self._run = run

    def call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self._run(*arguments, **options)


class StandIn:
    __slots__ = ("value",)
    __array_ufunc__ = None

    def __init__(self, value: Value) -> None:
        object.__setattr__(self, "value", value)

    def __getattribute__(self, name: str) -> Any:
        return outer(inner(self).attribute(name))

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return outer(inner(self).call(arguments, options))

    def __getitem__(self, key: Any) -> Any:
        return outer(inner(self).index(key))

    def __iter__(self) -> Iterator[Any]:
        return map(outer, inner(self).items())

    def __reversed__(self) -> Iterator[Any]:
        return map(outer, reversed(inner(self).items()))

    def __len__(self) -> int:
        return int(inner(self).length())

    def __bool__(self) -> bool:
        return bool(inner(self).truth())

    def __contains__(self, item: Any) -> bool:
        return bool(inner(self).contains(item))

    def __index__(self) -> Any:
        return inner(self).constant().__index__()

    def __neg__(self) -> Any:
        return outer(inner(self).operate("negative", self, None))

    def __divmod__(self, other: Any) -> Any:
        return outer(inner(self).operate("divmod", self, other))

    def __rdivmod__(self, other: Any) -> Any:
        return outer(inner(self).operate("divmod", other, self))


def _operator(sign: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        return outer(inner(self).operate(sign, *operands))

    return method


def _declining(what: str) -> Callable[..., NoReturn]:
    def method(self: Any, *_: Any) -> NoReturn:
        value: Value = inner(self)
        value.decline(what)

    return method


ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_OTHERS = {"**": "pow", "@": "matmul", "&": "and", "|": "or", "^": "xor"}
for _sign, _name in (ARITHMETIC | _OTHERS | {"<<": "lshift", ">>": "rshift"}).items():
    setattr(StandIn, f"__{_name}__", _operator(_sign))
    setattr(StandIn, f"__r{_name}__", _operator(_sign, reflected=True))
    setattr(StandIn, f"__i{_name}__", _operator(f"in place {_sign}"))
for _sign, _name in COMPARISONS.items():
    setattr(StandIn, f"__{_name}__", _operator(_sign))
for _what, _names in {
    "writes to": ("setattr", "delattr", "setitem", "delitem"),
    "makes text of": ("repr", "str", "format"),
    "makes a key of": ("hash",),
    "computes with": ("int", "float", "pos", "invert"),
}.items():
    for _name in _names:
        setattr(StandIn, f"__{_name}__", _declining(_what))


def inner(held: Any) -> Any:
    """The `Value` of a stand-in, and anything else as it is."""
    return object.__getattribute__(held, "value") if type(held) is StandIn else held


def outer(result: Any) -> Any:
    return StandIn(result) if issubclass(type(result), Value) else result


def value_of(held: Any) -> Value | None:
    value = inner(held)
    return value if issubclass(type(value), Value) else None


def varies(held: Any) -> bool:
    if type(held) is slice:
        return any(map(varies, (held.start, held.stop, held.step)))
    if type(held) in (tuple, list):
        return any(map(varies, held))
    return (value := value_of(held)) is not None and value.varies


def constant(held: Any) -> Any:
    """The real object, which must be the same for all samples."""
    kind = type(held)
    if kind in CONSTANTS or kind is range:
        return held
    if kind is slice:
        return slice(*map(constant, (held.start, held.stop, held.step)))
    if kind in (tuple, list):
        return kind(map(constant, held))
    if issubclass(kind, tuple):  # a library's own type of shape, since no other is ever real
        return held
    return (value_of(held) or refuse(f"it needs a constant, and has a {kind.__name__}")).constant()


def column_of(held: Any) -> Column:
    if type(held) in NUMBERS:
        return of_constant(held)
    value = value_of(held) or refuse(f"it needs numbers, and has a {type(held).__name__}")
    return value.column()


# By exact type, what makes a `Value` of an object that the plan reads under a name. The entry for
# `object` takes the rest. Each is called with a guard on the type in place.
LIFTERS: dict[type, Callable[[str, Any], Any]] = {}
# By name and module, what the functions of libraries do.
RULES: dict[str, dict[str, Rule]] = {}


def define(module: str, names: str, rule: Rule) -> None:
    for name in names.split():
        RULES.setdefault(name, {})[module] = rule


def lift(name: str, real: Any) -> Any:
    """What the dataset's code gets for `real`, which the plan reads as `name`."""
    kind = type(real)
    if kind not in CONSTANTS:
        guard(f"type({name}) is {named(kind)}")
        return outer(LIFTERS.get(kind, LIFTERS[object])(name, real))
    same = f"{name} is {named(real)}"
    if kind in (int, str, bytes) or (kind is float and real and not math.isnan(real)):
        same += f" or (type({name}) is {named(kind)} and {name} == {named(real)})"
    guard(same)
    return real
