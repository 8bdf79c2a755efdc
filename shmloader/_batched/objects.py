"""Stand-ins for the dataset itself and the other objects, functions and modules that it reaches."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._accel.guards import is_own
from shmloader._batched import bytecode
from shmloader._batched.containers import Held, Record, fields_of
from shmloader._batched.numbers import MOST_ITEMS
from shmloader._batched.program import (
    MISSING,
    TracedGlobals,
    guard,
    load,
    named,
    refuse,
    saves,
    tracing,
)
from shmloader._batched.runtime import Unprovable
from shmloader._batched.values import (
    LIFTERS,
    RULES,
    Method,
    Value,
    constant,
    lift,
    outer,
)
from shmloader._introspect.members import ClassReader

_PLAIN_LOOKUPS = object.__getattribute__, types.SimpleNamespace.__getattribute__
_RANDOM_PACKAGES = "random.", "_random.", "numpy.random."
DRAWS = "it draws random numbers"


class Opaque(Value):
    """An object that can only be passed around."""

    def __init__(self, real: Any) -> None:
        self.example = real


class Fixed(Opaque):
    """A class, a dtype, or a library's function: it is known by its identity."""

    def label(self) -> str:
        if not callable(self.example):
            return super().label()
        return f"`{getattr(self.example, '__name__', type(self.example).__name__)}`"

    def constant(self) -> Any:
        return self.example

    def truth(self) -> bool:
        return type(self.example) in (type, types.BuiltinFunctionType) or super().truth()

    def operate(self, sign: str, left: Any, right: Any) -> Any:
        first, second = constant(left), constant(right)
        are_plain = all(type(each) is type or not callable(each) for each in (first, second))
        if sign not in ("==", "!=") or not are_plain or type(first == second) is not bool:
            return super().operate(sign, left, right)
        return (first == second) is (sign == "==")

    def attribute(self, name: str) -> Any:
        if not isinstance(self.example, type) or name in dir(type(self.example)):
            return super().attribute(name)
        return bind(tracing.program.class_attribute(self.example, name), None, self.example, name)

    def call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        function = self.example
        if rule := _rule_for(function):
            return rule(function, arguments, options)
        if isinstance(function, type) and (names := fields_of(function)):
            # Making a real one checks the arguments, and runs no code of the user's.
            if function.__new__.__defaults__ and len(arguments) + len(options) < len(names):
                refuse("it leaves a field of a named tuple to its default")
            return Record(function, tuple(function(*arguments, **options)))
        _refuse_draws(function, *type(getattr(function, "__self__", None)).__mro__)
        return super().call(arguments, options)


def _refuse_draws(*things: Any) -> None:
    """They would be declined in any case, for a reason that tells the user less."""
    if any(f"{getattr(each, '__module__', '')}.".startswith(_RANDOM_PACKAGES) for each in things):
        refuse(DRAWS)


def _rule_for(function: Any) -> Any:
    name = getattr(function, "__name__", "")
    for module, rule in RULES.get(name, {}).items():
        if vars(sys.modules[module]).get(name) is function and is_own(function, module):
            return rule
    return None


class Module(Opaque):
    def attribute(self, name: str) -> Any:
        space = vars(self.example)
        if name not in space:
            refuse(f"it uses {self.example.__name__}.{name}")
        return lift(load(f"{named(space)}.get({name!r}, MISSING)"), space[name])


class _Globals(TracedGlobals):
    """Python asks a subclass of dict for each global, also for those that are built in."""

    def __init__(self, name: str, function: Any) -> None:
        super().__init__(__builtins__={"__import__": _import})
        self._name, self._function = name, function

    def __missing__(self, key: str) -> Any:
        for space in "__globals__", "__builtins__":
            name = load(f"{self._name}.{space}.get({key!r}, MISSING)")
            if key in getattr(self._function, space):
                return lift(name, getattr(self._function, space)[key])
            guard(f"{name} is MISSING")
        refuse(f"`{key}` is not defined")


def _import(name: str, _globals: Any, _locals: Any, wanted: Any, level: int) -> Any:
    if level or name not in sys.modules:
        refuse(f"it imports {name}")
    name = name if wanted else name.partition(".")[0]
    return lift(load(f"{named(sys.modules)}.get({name!r})"), sys.modules[name])


class Function(Opaque):
    """One written in Python. Its own code runs, with stand-ins for all that it can reach."""

    def __init__(self, name: str, real: Any, first: tuple[Any, ...] = ()) -> None:
        self.name, self.example, self._first = name, real, first

    def truth(self) -> bool:
        return True

    def call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, real, program = self.name, self.example, tracing.program
        code, arguments = real.__code__, (*self._first, *arguments)
        program.site = program.site or f"{code.co_filename}, line {code.co_firstlineno}"
        guard(f"{name}.__code__ is {named(code)}")
        if rule := _rule_for(real) or METHOD_RULES.get(code):
            return rule(real, arguments, options)
        _refuse_draws(real)
        obstacle, compares_to_booleans = bytecode.examine(code, code.co_freevars)
        if obstacle:
            raise Unprovable(obstacle[1], (code.co_filename, obstacle[0]))
        program.compares_to_booleans |= compares_to_booleans
        cells = tuple(
            types.CellType(lift(load(f"{name}.__closure__[{n}].cell_contents"), cell.cell_contents))
            for n, cell in enumerate(real.__closure__ or ())
        )
        copy = types.FunctionType(code, _Globals(name, real), real.__name__, None, cells)
        if len(arguments) < code.co_argcount and real.__defaults__:
            copy.__defaults__ = tuple(lift(load(f"{name}.__defaults__"), real.__defaults__))
        if real.__kwdefaults__:
            copy.__kwdefaults__ = dict(lift(load(f"{name}.__kwdefaults__"), real.__kwdefaults__))
        saves(costs.ROW_PYTHON)
        return copy(*arguments, **options)


# By their code, for functions of the standard library that make an object that is not understood.
METHOD_RULES: dict[types.CodeType, Callable[..., Any]] = {}


def bind(found: Any, instance: Any, owner: type, name: str) -> Any:
    """What a class's attribute gives when it is read from an instance, or from the class."""
    kind = type(found)
    if found is MISSING:
        refuse(f"an object of type {owner.__name__} has no `{name}`")
    if kind is types.FunctionType:
        return Function(named(found), found, () if instance is None else (instance,))
    if kind is staticmethod:
        return lift(named(found.__func__), found.__func__)
    if kind is classmethod:
        return bind(found.__func__, outer(Fixed(owner)), owner, name)
    if kind is property and instance is not None:
        return bind(found.fget, instance, owner, name).call((), {})
    if hasattr(kind, "__get__"):
        refuse(f"it uses `{name}` of an object of type {owner.__name__}")
    return lift(named(found), found)


class Instance(Opaque):
    """An object of a class that is written in Python, such as the dataset."""

    def __init__(self, name: str, real: Any) -> None:
        self._name, self.example = name, real

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        """Not by `vars`, which before Python 3.13 slows the object even if the trace then fails."""
        members = ClassReader(type(self.example)).attributes(self.example)
        return {step.removeprefix("."): value for step, value in members}

    def _of_class(self, name: str) -> Any:
        return tracing.program.class_attribute(type(self.example), name)

    def _own(self, name: str) -> Any:
        """The plan's name for an attribute of the object itself, if it has one."""
        if not any(self._of_class("__getattribute__") is each for each in _PLAIN_LOOKUPS):
            self.decline("uses the attributes of")
        own = load(f"{self._name}.__dict__")
        if name in self._stored:
            return load(f"{own}.get({name!r}, MISSING)")
        guard(f"{name!r} not in {own}")
        return None

    def attribute(self, name: str) -> Any:
        found = self._of_class(name)
        own = self._own(name)
        if own and not hasattr(type(found), "__set__"):
            return lift(own, self._stored[name])
        if found is MISSING and self._of_class("__getattr__") is not MISSING:
            return self._special("__getattr__", name)
        return bind(found, outer(self), type(self.example), name)

    def has_attribute(self, name: str) -> bool:
        if self._own(name) or self._of_class(name) is not MISSING:
            self.attribute(name)  # a property may raise AttributeError
            return True
        return self._of_class("__getattr__") is not MISSING and super().has_attribute(name)

    def _special(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        method = bind(self._of_class(name), outer(self), type(self.example), name)
        return outer(method)(*arguments, **options)

    def call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self._special("__call__", *arguments, **options)

    def index(self, key: Any) -> Any:
        return self._special("__getitem__", key)

    def sample_of_batch(self, key: Any) -> Any:
        if self.has_attribute("__getitems__") and self.attribute("__getitems__") is not None:
            refuse("the dataset has a `__getitems__` of its own")
        return self.index(key)

    def items(self) -> list[Any]:
        items = list(itertools.islice(self._special("__iter__"), MOST_ITEMS + 1))  # it may not end
        return super().items() if len(items) > MOST_ITEMS else items

    def length(self) -> int:
        return len(range(self._special("__len__")))

    def contains(self, item: Any) -> bool:
        return bool(self._special("__contains__", item))

    def truth(self) -> bool:
        if self._of_class("__bool__") is not MISSING:
            return bool(self._special("__bool__"))
        return self._of_class("__len__") is MISSING or self.length() > 0


def fixed(name: str, real: Any) -> Fixed:
    guard(f"{name} is {named(real)}")
    return Fixed(real)


def _module(name: str, real: Any) -> Module:
    guard(f"{name} is {named(real)}")
    return Module(real)


def _method(name: str, real: Any) -> Value:
    function = lift(load(f"{name}.__func__"), real.__func__)
    first = lift(load(f"{name}.__self__"), real.__self__)
    return Method(lambda *arguments, **options: function(first, *arguments, **options))


def _other(name: str, real: Any) -> Any:
    kind = type(real)
    if issubclass(kind, type | np.dtype) or (kind in _LIBRARY_FUNCTIONS):
        return fixed(name, real)
    if fields_of(kind):
        return Held(name, real)
    has_dict = type(tracing.program.class_attribute(kind, "__dict__")) in _SLOTS
    return Instance(name, real) if has_dict else Opaque(real)


_SLOTS = types.GetSetDescriptorType, types.MemberDescriptorType
_LIBRARY_FUNCTIONS = {
    types.BuiltinFunctionType,
    *map(type, (np.stack, np.exp, np.random.RandomState.rand)),
} - {types.FunctionType}
LIFTERS.update(
    {
        object: _other,
        types.FunctionType: Function,
        types.MethodType: _method,
        types.ModuleType: _module,
    }
)
