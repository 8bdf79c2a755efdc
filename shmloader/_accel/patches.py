"""Puts replacements into other libraries while some thread needs them, and takes them out again.

A thread for which `current.on` is false finds the library's own object under each name, so it can
pickle, script or compare it as usual.
"""

from __future__ import annotations

import os
import threading
from types import ModuleType
from typing import Any, Protocol

from shmloader._accel.thread import current

_ABSENT: Any = object()
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


# Another thread may hold it at the moment of a fork.
os.register_at_fork(after_in_child=_renew_lock)


class Patch(Protocol):
    """One change to a library. Both methods leave alone what someone else has put in its place."""

    def install(self) -> None: ...
    def remove(self) -> None: ...


class PatchSet:
    """Patches that are in place from the first `acquire` to the last `release`, of any thread."""

    def __init__(self) -> None:
        self._patches: list[Patch] = []
        self._users = 0

    def add(self, patch: Patch) -> None:
        self._patches.append(patch)

    def acquire(self) -> None:
        with _lock:
            if not self._users:
                for patch in self._patches:
                    patch.install()
            self._users += 1

    def release(self) -> None:
        with _lock:
            self._users -= 1
            if not self._users:
                for patch in self._patches:
                    patch.remove()


class ClassPatch:
    """Sets an attribute of a class, which may have its own, inherit it or lack it."""

    def __init__(self, owner: type, name: str, value: Any) -> None:
        self._owner, self._name, self._value = owner, name, value
        self._original = vars(owner).get(name, _ABSENT)

    def install(self) -> None:
        if self._owner.__dict__.get(self._name, _ABSENT) is self._original:
            setattr(self._owner, self._name, self._value)

    def remove(self) -> None:
        if self._owner.__dict__.get(self._name) is not self._value:
            return
        if self._original is _ABSENT:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._original)


class ItemPatch:
    """Sets an entry of a dict. All threads see it, so `value` must look at `current.on` itself."""

    def __init__(self, table: dict[Any, Any], key: Any, value: Any) -> None:
        self._table, self._key, self._value, self._original = table, key, value, table[key]

    def install(self) -> None:
        if self._table.get(self._key) is self._original:
            self._table[self._key] = self._value

    def remove(self) -> None:
        if self._table.get(self._key) is self._value:
            self._table[self._key] = self._original


class MethodSwitch:
    """The value for a `ClassPatch`: one method for threads that are on, and one for the rest."""

    def __init__(self, stock: Any, fast: Any) -> None:
        self._stock, self._fast = stock.__get__, fast.__get__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return (self._fast if current.on else self._stock)(instance, owner)


class ModulePatch:
    """Gives a module a class whose properties choose by thread. Its globals never change."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._class = type("module", (ModuleType,), {})

    def switch(self, name: str, stock: Any, fast: Any) -> None:
        names = vars(self._module)

        def get(_: ModuleType) -> Any:
            if name not in names:
                raise AttributeError(name)
            return fast if current.on and names[name] is stock else names[name]

        def put(_: ModuleType, value: Any) -> None:
            names[name] = stock if value is fast else value

        setattr(self._class, name, property(get, put, lambda _: names.pop(name)))

    def install(self) -> None:
        if type(self._module) is ModuleType:
            self._module.__class__ = self._class

    def remove(self) -> None:
        if type(self._module) is self._class:
            self._module.__class__ = ModuleType
