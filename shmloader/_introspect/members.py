"""What an object refers to, read without running any of its code.

`isinstance`, `getattr`, `vars` and `hash` can all run a user's code, so only `type` and the
interpreter's own descriptors are used on users' objects.
"""

from __future__ import annotations

import dis
import functools
import gc
import itertools
import sys
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any

Member = tuple[str, Any]  # what it adds to a path, such as ".rng" or "[3]", and its value

# A set is left out: its order differs between processes.
CONTAINERS: tuple[Any, ...] = list, tuple, dict, deque
_MOST_SORTED = 256  # keys of a dict
_MOST_ATTRIBUTES = 4096
_STORE = dis.opmap["STORE_ATTR"]
# The methods through which a loader comes to run an object's code.
ENTRY_POINTS = "__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward"

_bases_of = vars(type)["__mro__"].__get__
_namespace_of = vars(type)["__dict__"].__get__
_module_of = vars(type)["__module__"].__get__


def entries(container: Any, start: int, stop: int) -> list[Member]:
    """A slice of one of the `CONTAINERS`, or of a subclass."""
    base = next(base for base in CONTAINERS if issubclass(type(container), base))
    if base is not dict:
        values = list(itertools.islice(base.__iter__(container), start, stop))
        return [(f"[{index}]", value) for index, value in enumerate(values, start)]
    items = list(itertools.islice(dict.items(container), max(stop, _MOST_SORTED + 1)))
    if len(items) <= _MOST_SORTED and all(type(key) is str for key, _ in items):
        items.sort()  # equal dicts may have been filled in another order
    return [
        (f"[{key!r}]" if type(key) is str or type(key) is int else f"[<key {index}>]", value)
        for index, (key, value) in enumerate(items[start:stop], start)
    ]


class ClassReader:
    """Reads the attributes of one class's instances."""

    def __init__(self, kind: type) -> None:
        self._namespaces = namespaces_of(kind)
        self._dict = None
        self._slots = {}  # C classes have them too: a partial's `func`, `args` and `keywords`
        for namespace in reversed(self._namespaces):
            for name, value in list(namespace.items()):
                if type(value) is MemberDescriptorType and name != "__dict__":
                    self._slots[name] = value
            descriptor: Any = namespace.get("__dict__")
            if issubclass(type(descriptor), MemberDescriptorType | GetSetDescriptorType):
                self._dict = descriptor

    def attributes(self, instance: Any) -> list[Member]:
        """In the order of their names."""
        found = {}
        # An empty slot raises the first, and a descriptor borrowed from another class the second.
        for name, slot in self._slots.items():
            with suppress(AttributeError, TypeError):
                found[name] = slot.__get__(instance)
        if (by_name := self._read_by_name(instance, found)) is not None:
            found = by_name
        elif self._dict is not None:
            with suppress(AttributeError, TypeError):
                items = itertools.islice(dict.items(self._dict.__get__(instance)), _MOST_ATTRIBUTES)
                found.update(item for item in list(items) if type(item[0]) is str)
        return [(f".{name}", found[name]) for name in sorted(found)]

    def _read_by_name(self, instance: Any, slots: dict[str, Any]) -> dict[str, Any] | None:
        """All that it stores, or None if that is more than its class's methods assign.

        Before Python 3.13, an object's attributes and methods are slower by half, for good,
        once anything has asked for its `__dict__`.
        """
        if not self._assigned:
            return None
        found = dict(slots)
        for name in self._assigned:
            with suppress(AttributeError):
                found[name] = object.__getattribute__(instance, name)
        unnamed = Counter(map(id, gc.get_referents(instance)))
        unnamed.subtract(map(id, (type(instance), *found.values())))
        for name in sorted(found.keys() - slots.keys()):
            if unnamed[id(found[name])] < 0 and any(name in space for space in self._namespaces):
                # It came from the class, and the instance does not store it.
                unnamed[id(found.pop(name))] += 1
        return None if any(unnamed.values()) else found

    @functools.cached_property
    def _assigned(self) -> set[str]:
        """What its methods assign, less the names whose reading would call a descriptor."""
        spaces = self._namespaces[:-1]
        if any(type(space.get("__new__")) is BuiltinMethodType for space in spaces):
            return set()  # built on a C class, whose instances always have a dict
        members = [unwrapped(value) for space in spaces for value in list(space.values())]
        codes = [each.__code__ for each in members if type(each) is FunctionType]
        return {
            name
            for name in set().union(*map(assigned_in, codes))
            if not any(_is_descriptor(space[name]) for space in self._namespaces if name in space)
        }

    def named_by_methods(self) -> Iterator[Member]:
        """The class attributes and methods that its entry points name, directly or not."""
        names, seen = deque(ENTRY_POINTS), set(ENTRY_POINTS)
        while names:
            name = names.popleft()
            for value in [unwrapped(space[name]) for space in self._namespaces if name in space]:
                if type(value) is FunctionType:
                    new = [each for each in names_in(value.__code__) if each not in seen]
                    seen.update(new)
                    names.extend(new)
                yield f".{name}", value


def namespaces_of(kind: type) -> list[Mapping[str, Any]]:
    """Its own and its bases', in the order in which an attribute is looked up."""
    return [_namespace_of(base) for base in _bases_of(kind)]


def package_of(defined: type | FunctionType) -> str:
    """The top-level package in which a class or a function was written."""
    if type(defined) is FunctionType:
        module = defined.__globals__.get("__name__")  # a wrapper copies `__module__`, but not this
    else:
        module = _module_of(defined)
    return module.partition(".")[0] if type(module) is str else ""


def class_member(kind: type, name: str) -> Any:
    """As the class or its nearest base stores it; None if none does."""
    return next((space[name] for space in namespaces_of(kind) if name in space), None)


def bound_values(value: Any) -> list[Member] | None:
    """What a function or a bound method carries with it; None for any other object."""
    if type(value) is MethodType:
        return [(".__self__", value.__self__), (".__func__", value.__func__)]
    if issubclass(type(value), BuiltinMethodType):
        return [(".__self__", value.__self__)]
    if type(value) is not FunctionType:
        return None
    found = [(".__defaults__", value.__defaults__), (".__kwdefaults__", value.__kwdefaults__)]
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            found.append((f".<closure {name}>", cell.cell_contents))
    return found + [(f".{name}", each) for name, each in list(vars(value).items())]


def named_globals(function: FunctionType) -> list[Member]:
    """The standard library's are left out: tempfile's generator, for one, must stay random.

    So are the functions that an installed library's function calls, which lead all through it.
    """
    space, code = function.__globals__, function.__code__
    if package_of(function) in sys.stdlib_module_names:
        return []
    installed = is_installed(code)
    return [
        (f".<global {name}>", space[name])
        for name in names_in(code)
        if name in space and not (installed and type(space[name]) is FunctionType)
    ]


def unwrapped(member: Any) -> Any:
    if type(member) is property:
        return member.fget
    is_wrapped = type(member) is staticmethod or type(member) is classmethod
    return member.__func__ if is_wrapped else member


def _is_descriptor(value: Any) -> bool:
    return any("__get__" in _namespace_of(base) for base in _bases_of(type(value)))


@functools.lru_cache(_MOST_ATTRIBUTES)
def assigned_in(code: CodeType) -> tuple[str, ...]:
    """The attributes that the code assigns, on any object. Far quicker than disassembling."""
    steps, arguments = code.co_code[::2], code.co_code[1::2]
    if _STORE not in steps:
        return ()
    if len(code.co_names) > 256:  # a name's number then takes more than one byte
        return code.co_names
    pairs = zip(steps, arguments, strict=True)
    return tuple(code.co_names[number] for step, number in pairs if step == _STORE)


@functools.lru_cache(_MOST_ATTRIBUTES)
def globals_read_by(code: CodeType) -> frozenset[str]:
    """Less those that it also assigns. `names_in` cannot tell them from attributes."""
    steps = list(dis.get_instructions(code))
    inner = [globals_read_by(value) for value in code.co_consts if type(value) is CodeType]
    read = frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL").union(*inner)
    return read - {step.argval for step in steps if step.opname == "STORE_GLOBAL"}


def is_installed(code: CodeType) -> bool:
    return "site-packages" in code.co_filename or "dist-packages" in code.co_filename


@functools.lru_cache(_MOST_ATTRIBUTES)
def names_in(code: CodeType) -> tuple[str, ...]:
    """Sorted, because their order in the code differs between versions of Python."""
    inner = [names_in(value) for value in code.co_consts if type(value) is CodeType]
    return tuple(sorted(set(code.co_names).union(*inner)))
