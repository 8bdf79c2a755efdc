"""When the ops are on.

A dataset that has no use for them must not pay for them. So a fetch begins by only watching the
libraries' entry points, such as the making of a Pillow image. The ops then keep a rough account of
the time that they save and cost, and after fetches that saved none, ever more are not even watched.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from shmloader._accel import costs, hooks, libraries
from shmloader._accel.fast_paths import Native, Reason, declined
from shmloader._accel.guards import find, is_own, package_in, watch
from shmloader._accel.hooks import Function, Hook
from shmloader._accel.thread import Fetch, current

_T = TypeVar("_T")
NOT_LOADED = Reason("shmloader's adapter does not fit the installed version")
_entry_hooks: dict[str, Hook] = {}  # by path


class Visit(Fetch):
    """One stay of one thread among the ops, as a context manager. Visits may nest.

    On leaving the outermost, what is unfinished and still alive is finished, and a difference that
    native="verify" found is raised. `name_sample` tells which sample is being loaded.
    """

    def __init__(
        self, native: Native, name_sample: Callable[[], str] | None = None, *, watch: bool = False
    ) -> None:
        super().__init__(native, name_sample)
        self._watches = watch
        self._held: list[Hook] = []

    def __enter__(self) -> Visit:
        self._outer = current.on, current.verifying, current.wake, current.fetch
        was_on, _, _, outer = self._outer
        current.on, current.verifying, current.wake, current.fetch = False, False, None, self
        if outer is not None:
            self.unfinished = outer.unfinished
            self.name_sample = self.name_sample or outer.name_sample
        try:
            if self.native and was_on:
                current.on, current.verifying = True, self.native == "verify"
            elif self._watches:
                self._hold(_watched_entry_points())
                current.wake = self._turn_on
            elif self.native:
                self._turn_on()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        outer = self._outer[-1]
        current.on, current.verifying, current.wake = False, False, None
        try:
            hooks.release(self._held)
            for reference in self.unfinished if outer is None else ():
                if (alive := reference()) is not None:
                    alive.finish()
        finally:
            current.on, current.verifying, current.wake, current.fetch = self._outer
        if outer is not None:
            outer.mismatch = outer.mismatch or self.mismatch
            outer.saved += max(self.saved, 0)
            if self.saved > 0 and current.wake:
                current.wake()
        elif self.mismatch:
            raise self.mismatch

    def _turn_on(self) -> None:
        current.wake = None
        self.saved -= costs.TURNING_ON
        watch.refresh()
        for library in libraries.table():
            if library.ops and libraries.is_imported(library.module):
                if module := libraries.load(library, library.ops):
                    self._hold(module.adapter.hooks())
                else:
                    declined(library.module, NOT_LOADED)
        current.on, current.verifying = True, self.native == "verify"

    def _hold(self, wanted: list[Hook]) -> None:
        hooks.acquire(wanted)
        self._held += wanted


class Scope:
    """Runs the fetches of one loader, on one thread at a time, as `native` allows.

    While `idle` is above zero, `run` only counts it down and calls the function.
    """

    def __init__(self, native: Native, name_sample: Callable[[], str] | None = None) -> None:
        self.idle = 0
        self._native, self._name_sample = native, name_sample
        self._paid = False  # whether the last fetch saved time
        self._fruitless = 0  # watched fetches in a row that saved nothing

    def run(self, fetch: Callable[..., _T], *arguments: Any) -> _T:
        """Return `fetch(*arguments)`. No lazy image outlives the call."""
        if self.idle:
            self.idle -= 1
            return fetch(*arguments)
        native = self._native
        if native == "close":
            # Inexact steps must not depend on what came before, or a resumed run would differ.
            importlib.import_module("PIL.Image")
        with Visit(native, self._name_sample, watch=native is True and not self._paid) as visit:
            result = fetch(*arguments)
        self._paid = visit.saved > 0
        if self._paid:
            self._fruitless = 0
        # `fuse` learns of native=False from the visit.
        elif native is True or (not native and "shmloader.vision" not in sys.modules):
            self._fruitless += 1
            self.idle = 4 ** min(self._fruitless, 5) - 4
        return result

    def enter(self) -> Visit:
        """A context in which the ops are on from the start, if `native` allows."""
        return Visit(self._native, self._name_sample)


def _watched_entry_points() -> list[Hook]:
    for library in libraries.table():
        for path in library.entry_points if library.module in sys.modules else ():
            if path not in _entry_hooks and is_own(function := find(path), package_in(path)):
                hook = _entry_hooks[path] = hooks.hook_for(function, path)
                if hook.call is hook.stock:
                    hook.call = _waking(hook)
    return list(_entry_hooks.values())


def _waking(hook: Hook) -> Function:
    def call(*arguments: Any, **options: Any) -> Any:
        if current.wake is None:
            return hook.stock(*arguments, **options)
        current.wake()
        return hook.call(*arguments, **options)  # which an adapter may have replaced by now

    return call
