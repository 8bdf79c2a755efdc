"""When the ops are on.

A dataset that has no use for them must not pay for them. So a fetch begins by only watching the
libraries' entry points, such as the making of a Pillow image, and a library's ops are put in when
one of its entry points is called. The ops then keep a rough account of the time that they save and
cost, and after fetches that saved none, ever more are not even watched.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shmloader._accel import costs, hooks, libraries
from shmloader._accel.fast_paths import Native, Reason, declined
from shmloader._accel.guards import find, is_own, package_in
from shmloader._accel.hooks import Function, Hook
from shmloader._accel.libraries import Library
from shmloader._accel.thread import Fetch, current
from shmloader._accel.watch import watch

_T = TypeVar("_T")
NOT_LOADED = Reason("shmloader's adapter does not fit the installed version")
_hooks: dict[str, Hook] = {}  # of entry points, by path


class Visit(Fetch):
    """One stay of one thread among the ops, as a context manager.

    On leaving, what is unfinished and still alive is finished, and a difference that
    native="verify" found is raised.

    Args:
        name_sample: tells which sample is being loaded.
        called: the entry points that count as called from the start; more are added as they are
            called. With None, all do. Unless there are any, the ops stay off until one is called.
    """

    def __init__(
        self,
        native: Native,
        name_sample: Callable[[], str] | None = None,
        called: set[str] | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(native, name_sample)
        self.cache = cache
        # What "close" gives must not depend on what came before, or a resumed run would differ.
        self._called = called if native is True else None
        self._held: list[Hook] = []
        self._watched: dict[str, Hook] = {}
        self._watcher = object()  # a second user, since an entry point may be held for an op too
        self._awake: set[str] = set()  # the adapters

    def __enter__(self) -> Visit:
        self._outer = current.on, current.verifying, current.wake, current.fetch
        current.on, current.verifying, current.wake, current.fetch = False, False, None, self
        if not self.native:
            return self
        try:
            libraries.find_compiler()
            current.wake = self.wake
            if self._called is not None:
                self._watched = _entry_hooks(self._called)
                hooks.acquire(self._watched.values(), self._watcher)
            if self._called is None or self._called:
                self.wake(None)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        current.on, current.verifying, current.wake = False, False, None
        try:
            hooks.release(self._held, self)
            hooks.release(self._watched.values(), self._watcher)
            for reference in self.unfinished:
                if (alive := reference()) is not None:
                    alive.finish()
        finally:
            current.on, current.verifying, current.wake, current.fetch = self._outer
        if self.mismatch:
            raise self.mismatch

    def wake(self, entry_point: str | None) -> None:
        """Turn the ops on, with those of the libraries that have this entry point."""
        if entry_point in self._watched and self._called is not None:
            self._called.add(entry_point)
            hooks.release([self._watched.pop(entry_point)], self._watcher)
        elif current.on:
            return
        if not current.on:
            self.saved -= costs.TURNING_ON
            watch.refresh()
        for library in _with_ops():
            if library.ops not in self._awake and self._wants(library):
                self._put_in(library)
        current.on, current.verifying = True, self.native == "verify"

    def _wants(self, library: Library) -> bool:
        called, entry_points = self._called, library.entry_points
        is_called = called is None or not entry_points or not called.isdisjoint(entry_points)
        return is_called and libraries.is_imported(library.module)

    def _put_in(self, library: Library) -> None:
        assert library.ops is not None
        self._awake.add(library.ops)
        if module := libraries.load(library, library.ops):
            self._held += (wanted := module.adapter.hooks())
            hooks.acquire(wanted, self)
        else:
            declined(library.module, NOT_LOADED)


class Scope:
    """Runs the fetches of one loader, on one thread at a time, as `native` allows.

    While `idle` is above zero, `run` only counts it down and calls the function, unless that would
    leave it to the ops of another loader's fetch.
    """

    def __init__(
        self, native: Native, name_sample: Callable[[], str] | None = None, cache: Any = None
    ) -> None:
        self.idle = 0
        self._native, self._name_sample, self._cache = native, name_sample, cache
        self._called: set[str] = set()  # entry points, since the last fetch that saved nothing
        self._fruitless = 0  # watched fetches in a row that saved nothing
        watch.refresh_fully()

    def run(self, fetch: Callable[..., _T], *arguments: Any) -> _T:
        """Return `fetch(*arguments)`. No lazy image outlives the call."""
        if self.idle and current.fetch is None:
            self.idle -= 1
            return fetch(*arguments)
        native = self._native
        if native == "close":
            importlib.import_module("PIL.Image")  # the dataset may do so only once it is called
        with Visit(native, self._name_sample, self._called, self._cache) as visit:
            result = fetch(*arguments)
        if visit.saved > 0:
            self._fruitless = 0
        # `fuse` learns of native=False from the visit.
        elif native is True or (not native and "shmloader.vision" not in sys.modules):
            self._called.clear()
            self._fruitless += 1
            self.idle = 4 ** min(self._fruitless, 5) - 4
        return result

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        """A context in which the ops are on from the start, if `native` allows."""
        with Visit(self._native, self._name_sample, self._called, self._cache) as visit:
            if self._native:
                visit.wake(None)
            yield


@functools.cache
def _with_ops() -> list[Library]:
    return [library for library in libraries.table() if library.ops]


def _entry_hooks(called: set[str]) -> dict[str, Hook]:
    """Those of the imported libraries' entry points that are not among `called`."""
    for library in _with_ops():
        for path in library.entry_points if library.module in sys.modules else ():
            if path not in _hooks and is_own(function := find(path), package_in(path)):
                hook = _hooks[path] = hooks.hook_for(function, path)
                hook.call = _waking(hook, path)
    return {path: hook for path, hook in list(_hooks.items()) if path not in called}


def _waking(hook: Hook, path: str) -> Function:
    def call(*arguments: Any, **options: Any) -> Any:
        # In this order, because the compiler of torch 2.6 fails on reading `wake`.
        if not libraries.compiler.is_running() and current.wake is not None:
            current.wake(path)
        return hook.run(*arguments, **options)  # which an adapter may have replaced by now

    return call
