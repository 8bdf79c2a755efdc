"""What Python's own numbers and built-in functions do during a trace."""

from __future__ import annotations

import abc
import builtins
from collections.abc import Mapping
from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._batched.column import Kind, use_method
from shmloader._batched.numbers import Numbers, register
from shmloader._batched.objects import METHOD_RULES, Fixed, bind
from shmloader._batched.program import MISSING, refuse, traced_frames, tracing
from shmloader._batched.steps import Arguments, Options, converts, settings
from shmloader._batched.values import Value, constant, define, inner, outer, value_of

_BY_CLASS_ALONE: tuple[Any, ...] = type.__instancecheck__, abc.ABCMeta.__instancecheck__
_CONVERSIONS = {int: "__int__", float: "__float__", bool: "__bool__"}


def _as_it_is(function: Any, arguments: Arguments, options: Options) -> Any:
    """It works through operators and iteration alone, which stand-ins see."""
    return function(*arguments, **options)


def _on_constants(function: Any, arguments: Arguments, options: Options) -> Any:
    rest, options = settings(arguments, options)
    if any(type(each) not in (bool, int, float, str) for each in rest):
        refuse(f"it calls `{function.__name__}`")
    return function(*rest, **options)


def _number(function: Any, arguments: Arguments, options: Options) -> Any:
    value = value_of(arguments[0]) if arguments else None
    if value is None:
        return _on_constants(function, arguments, options)
    if not isinstance(value, Numbers) or (
        isinstance(value.example, np.ndarray) and value.example.ndim
    ):
        value.decline(f"calls `{function.__name__}` on")
    if not isinstance(value.example, int | float):
        kind = type(value.example)
        use_method(kind, _CONVERSIONS[function], kind.__module__.partition(".")[0])
    return converts(function, arguments, options)


def _real_type(held: Any) -> type:
    value = value_of(held)
    return type(held) if value is None else value.real_type()


def _is_instance(_: Any, arguments: Arguments, options: Options) -> bool:
    held, classes = arguments
    classes = constant(classes)
    for kind in classes if type(classes) is tuple else [classes]:
        if type(kind).__instancecheck__ not in _BY_CLASS_ALONE:
            refuse(f"it asks whether something is a {kind}")
    return issubclass(_real_type(held), classes)


def _type(_: Any, arguments: Arguments, options: Options) -> Any:
    return Fixed(_real_type(*arguments))


def _has_attribute(_: Any, arguments: Arguments, options: Options) -> bool:
    held, name = arguments
    value = value_of(held)
    return hasattr(held, constant(name)) if value is None else value.has_attribute(constant(name))


def _get_attribute(_: Any, arguments: Arguments, options: Options) -> Any:
    held, name, *default = arguments
    value = value_of(held) or refuse("it calls `getattr` on a constant")
    if default and not value.has_attribute(constant(name)):
        return default[0]
    return value.attribute(constant(name))


def _callable(_: Any, arguments: Arguments, options: Options) -> bool:
    return tracing.program.class_attribute(_real_type(*arguments), "__call__") is not MISSING


class _Super(Value):
    def __init__(self, after: type, instance: Any) -> None:
        self._after, self._instance = after, instance

    def attribute(self, name: str) -> Any:
        kind = _real_type(self._instance)
        found = tracing.program.class_attribute(kind, name, self._after)
        return bind(found, self._instance, kind, name)


def _super(_: Any, arguments: Arguments, options: Options) -> Any:
    if not arguments:
        frame = traced_frames()[0][0]
        arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(constant(arguments[0]), arguments[1])


def _mapping_view(function: Any, arguments: Arguments, options: Options) -> Any:
    """`items()` and the like of a mapping that is written in Python, such as a `UserDict`."""
    (mapping,) = map(inner, arguments)
    pairs = {key: outer(mapping.index(key)) for key in mapping.items()}
    return getattr(pairs, function.__name__)()


def _describe(number: Any) -> Any:
    return np.asarray(number, np.int64 if type(number) is int else None)


def _split(_: Any) -> tuple[Any, bool]:
    return np.ndarray.tolist, True


def load() -> None:
    for kind in _CONVERSIONS:
        register(kind, Kind(builtins.__name__, costs.ROW_PYTHON, _describe, _split))
    for names, rule in {
        "len range slice divmod min max all any iter next": _as_it_is,
        "tuple list dict zip enumerate reversed map": _as_it_is,
        "str abs round": _on_constants,
        "int float bool": _number,
        "isinstance": _is_instance,
        "type": _type,
        "hasattr": _has_attribute,
        "getattr": _get_attribute,
        "callable": _callable,
        "super": _super,
    }.items():
        define(builtins.__name__, names, rule)
    for view in Mapping.keys, Mapping.values, Mapping.items:
        METHOD_RULES[view.__code__] = _mapping_view
