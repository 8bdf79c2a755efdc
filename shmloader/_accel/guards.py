"""Whether the functions that a fast path skips are still the library's own.

A path is "module:name" or "module:Class.name". The module must have been imported.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xxhash import xxh3_128_hexdigest

from shmloader._accel import hooks, libraries
from shmloader._accel.hooks import own_code, unhooked
from shmloader._accel.thread import current
from shmloader._accel.watch import Names, watch

_CACHED = type(functools.cache(len))
_WRITTEN_IN_C = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)


def is_own(function: Any, package: str, name: str | None = None) -> bool:
    """Whether a function or class was written in that top-level package, under `name` if given.

    It takes functions in Python or C, and a library's own kinds of callable, such as numpy's.
    """
    function = unhooked(function)
    if _package_of(function) not in (package, ""):
        return False
    return name is None or getattr(function, "__name__", None) == name


def _package_of(function: Any) -> str | None:
    """None for what anyone could have made, and "" for C code that names no module."""
    kind = type(function)
    if kind in (staticmethod, classmethod, types.MethodType):
        return _package_of(function.__func__)
    if kind is _CACHED:
        return _package_of(function.__wrapped__)
    if kind is types.FunctionType or hasattr(kind, "func_globals"):  # or one compiled by Cython
        # A wrapper copies the names of what it wraps, but not its globals.
        module = function.__globals__.get("__name__")
        if getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__:
            return None
        package: str = module.partition(".")[0]
        wrapped = vars(function).get("__wrapped__")
        if wrapped is None:
            return package
        is_context_manager = package == "contextlib" and inspect.isgeneratorfunction(wrapped)
        return _package_of(wrapped) if is_context_manager or package in _libraries() else None
    if kind in _WRITTEN_IN_C:
        return (getattr(function, "__objclass__", function).__module__ or "").partition(".")[0]
    if issubclass(kind, type):
        return str(function.__module__).partition(".")[0]
    package = str(kind.__module__).partition(".")[0]
    return package if package in _libraries() or package == "typing" else None


@functools.cache
def _libraries() -> frozenset[str]:
    return frozenset(library.module.partition(".")[0] for library in libraries.table())


def _is_from_a_library(function: Any) -> bool:
    # A worker wraps `os.read` in this way, without changing what it gives.
    if type(function) is functools.partial and is_own(function.func, "shmloader"):
        return all(map(_is_from_a_library, function.args))
    package = _package_of(function)
    return package == "" or package in _libraries() or package in sys.stdlib_module_names


def find(path: str) -> Any:
    """What is there now, without the binding that a class gives it. None if there is nothing."""
    found: Any = sys.modules.get(path.partition(":")[0])
    for name in path.partition(":")[2].split("."):
        spaces = found.__mro__ if isinstance(found, type) else [found] if found else []
        found = next((vars(space)[name] for space in spaces if name in vars(space)), None)
    return _plain(found)


_own: dict[str, Any] = {}


def find_own(path: str) -> Any:
    """The library's own function, even if it is patched by now. None until it has been there."""
    if path not in _own and is_own(function := find(path), package_in(path)):
        _own[path] = function
    return _own.get(path)


def _plain(value: Any) -> Any:
    return value.__func__ if type(value) in (staticmethod, classmethod) else unhooked(value)


def package_in(path: str) -> str:
    return path.partition(":")[0].partition(".")[0]


class Guard:
    """Some functions of a library, and all that they may call in the same packages.

    What they call is found from the names in their code, so it follows the installed version. A
    path to a class adds no function, but lets names be found among its methods. `leads_to` gives
    the functions that one reaches in another way, such as through a table that it reads
    with `watch.read`.
    """

    def __init__(self, *paths: str, leads_to: Callable[[Any], Iterable[Any]] | None = None) -> None:
        self.paths, self._leads_to = paths, leads_to
        self._packages = set(map(package_in, paths))
        self._names, self._generation, self._holds = Names(), -1, False
        self.functions: list[Any] = []  # all that were reached

    def holds(self) -> bool:
        """While the ops are on, it goes by the last `watch.refresh`."""
        if not current.on and self._names.have_changed():
            watch.refresh()
        if self._generation != watch.generation:
            with hooks.lock:
                generation = watch.generation
                names = watch.of_guard = Names()
                self.functions, self._holds = self._walk()
                self._names, self._generation = names, generation
        return self._holds

    def digest(self) -> str:
        """Equal in two processes of one program if the guard has reached the same functions."""
        names = [
            [getattr(function, name, None) for name in ("__module__", "__qualname__")]
            for function in self.functions
        ]
        return xxh3_128_hexdigest(repr(names).encode())

    def _walk(self) -> tuple[list[Any], bool]:
        classes: list[type] = []
        reached: list[Any] = []
        for path in self.paths:
            module, _, names = path.partition(":")
            found: Any = sys.modules.get(module)
            for name in names.split("."):
                found = _read_attribute(found, name) if found is not None else None
                if isinstance(found, type):
                    classes += self._followed_bases(found)
            if found is None or not _is_from_a_library(found):
                return reached, False
            reached.append(found)
        seen = set(map(id, reached))
        for function in reached:  # it grows
            for called in self._called_by(function, classes):
                if id(called) not in seen:
                    seen.add(id(called))
                    reached.append(called)
                    if not _is_from_a_library(called):
                        libraries.log.info("%r is not the library's own", called)
                        return reached, False
        return reached, all(map(watch.has_own_body, filter(self._is_followed, reached)))

    def _is_followed(self, function: Any) -> bool:
        return type(function) is types.FunctionType and _package_of(function) in self._packages

    def _followed_bases(self, kind: type) -> list[type]:
        bases = [base for base in kind.__mro__ if _package_of(base) in self._packages]
        for base in bases:
            watch.count_names(base)
        return bases

    def _called_by(self, function: Any, classes: list[type]) -> Iterator[Any]:
        if not self._is_followed(function):
            return
        if self._leads_to:
            yield from self._leads_to(function)
        if "__wrapped__" in vars(function):
            yield vars(function)["__wrapped__"]
        names = _names_in(own_code(function))
        owners = [sys.modules[function.__globals__["__name__"]], *dict.fromkeys(classes)]
        for owner in owners:  # it grows
            for name in names & vars(owner).keys():
                value = _plain(vars(owner).get(name))
                if callable(value):
                    watch.read(owner, name)
                    yield value
                if issubclass(type(value), types.ModuleType) and value not in owners:
                    owners.append(value)
                elif issubclass(type(value), type) and value not in owners:
                    bases = self._followed_bases(value)
                    owners += bases
                    yield from filter(None, [watch.read(base, "__init__") for base in bases])


class Guards(Guard):
    """Several as one, which outside a fetch is faster than to ask each."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        super().__init__()
        self._guards = list(guards)

    def _walk(self) -> tuple[list[Any], bool]:
        names, verdicts = watch.of_guard, [guard.holds() for guard in self._guards]
        for guard in self._guards:
            names.include(guard._names)
        return [], all(verdicts)


def _read_attribute(owner: Any, name: str) -> Any:
    for space in owner.__mro__ if isinstance(owner, type) else [owner]:
        if (value := watch.read(space, name)) is not None:
            return _plain(value)
    return None


@functools.cache
def _names_in(code: types.CodeType) -> frozenset[str]:
    nested = [_names_in(each) for each in code.co_consts if type(each) is types.CodeType]
    return frozenset(code.co_names).union(*nested)
