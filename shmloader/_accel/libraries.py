"""Loads the adapter of a library that the program uses. One that fails to load only costs speed."""

from __future__ import annotations

import functools
import importlib
import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from shmloader._accel.forking import delaying_forks
from shmloader._accel.thread import stock_libraries

log = logging.getLogger("shmloader")
_T = TypeVar("_T")


class Library(NamedTuple):
    """One row of the table in `shmloader._adapters`. No library is imported for its sake."""

    module: str
    tested: tuple[str, str]  # the oldest and the newest version; self-checks decide for any version
    # The module whose `adapter` replaces functions. It is loaded once a fetch has called one of the
    # `entry_points`, given as "module:name". If there are none, any other library's will do.
    ops: str | None = None
    entry_points: tuple[str, ...] = ()
    # The module that has the functions of `_NoCompiler`, for a library that compiles Python code.
    compiler: str | None = None
    # Modules that register something for the library's types. They are loaded by `load_for_type`.
    types: tuple[str, ...] = ()
    # The module that tells `shmloader._batched` what the library's types and functions do.
    batched: str | None = None


@functools.cache
def table() -> tuple[Library, ...]:
    rows: tuple[Library, ...] = importlib.import_module("shmloader._adapters").LIBRARIES
    return rows


@functools.cache
def row(module: str) -> Library:
    return next(library for library in table() if library.module == module)


def is_imported(module: str) -> bool:
    """False too while it is being imported, which a dataset may do during a fetch."""
    found = sys.modules.get(module)
    return found is not None and not getattr(found.__spec__, "_initializing", False)


@functools.cache
def load(library: Library, module: str) -> ModuleType | None:
    try:
        with stock_libraries(), delaying_forks():
            return importlib.import_module(module)
    except MemoryError:
        raise
    except Exception:  # a library that has changed can fail in any way
        message = "%s did not load. It was tested with versions %s to %s of %s."
        log.info(message, module, *library.tested, library.module, exc_info=True)
        return None


class _NoCompiler:
    """A compiler that traced the ops would rewrite their calls of numpy, and warn of the rest."""

    @staticmethod
    def is_running() -> bool:
        """Whether the caller is being compiled, or what it calls would be."""
        return False

    @staticmethod
    def exempt(function: _T) -> _T:
        """The function, such that nothing in it is compiled."""
        return function


compiler: Any = _NoCompiler


def find_compiler() -> None:
    global compiler
    for library in table() if compiler is _NoCompiler else ():
        if library.compiler and is_imported(library.module):
            compiler = load(library, library.compiler) or compiler


def once_per_class(function: Callable[[type], _T]) -> Callable[[type], _T]:
    return functools.lru_cache(maxsize=1024)(function)


@once_per_class
def load_for_type(kind: type) -> None:
    """Load the `types` modules of each library that defines the class or one of its bases."""
    homes = [f"{base.__module__}." for base in kind.__mro__]
    for library in table():
        if library.types and any(home.startswith(f"{library.module}.") for home in homes):
            for module in library.types:
                load(library, module)
