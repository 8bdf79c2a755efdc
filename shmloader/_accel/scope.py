"""When the ops are on.

A dataset that has no use for them must not pay for them. So a fetch begins by only watching the
libraries' entry points, such as the making of a Pillow image, and a library's ops are put in when
one of its entry points is called. The ops then keep a rough account of the time that they save and
cost, by which later fetches may go without them.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from shmloader._accel import costs, fast_paths, hooks, libraries, preparation
from shmloader._accel.fast_paths import Native, Reason, declined
from shmloader._accel.guards import find, is_own, package_in
from shmloader._accel.hooks import Function, Hook
from shmloader._accel.idling import Idling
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
            _note_loading(library.ops)
        else:
            declined(library.module, NOT_LOADED)


class Scope:
    """Runs the fetches of one loader, on one thread at a time, as `native` allows.

    An idle fetch only calls the function, unless that would leave it to the ops of another loader's
    fetch. `idle_tallies` are for `Idling`.
    """

    def __init__(
        self,
        native: Native,
        name_sample: Callable[[], str] | None = None,
        cache: Any = None,
        idle_tallies: Mapping[str, int] | None = None,
    ) -> None:
        self._native, self._name_sample, self._cache = native, name_sample, cache
        self._called: set[str] = set()  # entry points, since the last fetch that saved nothing
        self.idling = Idling(idle_tallies)
        watch.refresh_fully()

    def run(self, fetch: Callable[..., _T], *arguments: Any) -> _T:
        """Return `fetch(*arguments)`. No lazy image outlives the call."""
        if self.idling.left and current.fetch is None:
            self.idling.count_idle()
            return fetch(*arguments)
        native, before = self._native, fast_paths.tallies()
        if native == "close":
            importlib.import_module("PIL.Image")  # the dataset may do so only once it is called
        with Visit(native, self._name_sample, self._called, self._cache) as visit:
            result = fetch(*arguments)
        if visit.saved > 0:
            self.idling.count_fruitful()
        # `fuse` learns of native=False from the visit.
        elif native is True or (not native and "shmloader.vision" not in sys.modules):
            self._called.clear()
            self.idling.count_fruitless(before, had_ops=bool(native))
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


@functools.cache
def _note_loading(ops: str) -> None:
    preparation.note(_load_early, ops)


def _load_early(ops: str) -> None:
    library = next(each for each in _with_ops() if each.ops == ops)
    if libraries.is_imported(library.module) and (module := libraries.load(library, ops)):
        for hook in *module.adapter.hooks(), *_entry_hooks(set()).values():
            hook.prepare()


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
