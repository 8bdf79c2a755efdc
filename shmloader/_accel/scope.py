"""When the fast image operations are on.

A dataset that has no use for them must not pay for them. So a fetch begins by only watching for
Pillow to make an image. The operations then keep a rough account of the time that they save and
cost, and after fetches that saved none, ever more are not even watched.
"""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from shmloader._accel.fast_paths import Native
from shmloader._accel.patches import ClassPatch, PatchSet
from shmloader._accel.thread import current

_T = TypeVar("_T")
_VISIT_MICROSECONDS = 40.0  # to put the patches in and take them out
# The module that replaces a library's functions is loaded only if the program uses that library.
_REPLACEMENTS = {
    "PIL.Image": "shmloader._adapters.pillow.ops",
    "torchvision.transforms": "shmloader._adapters.torchvision.ops_v1",
    "torchvision.transforms.v2": "shmloader._adapters.torchvision.ops_v2",
}


class Unfinished(Protocol):
    """Something that works only while the replacements are in place, until it is finished."""

    def finish(self) -> None: ...


class Visit:
    """One stay of one thread in a scope, as a context manager. Visits may nest.

    On leaving, whatever in `unfinished` is still alive is finished.
    """

    def __init__(self, native: Native, *, watching: bool = False) -> None:
        self.native, self.watching = native, watching
        self.saved = -_VISIT_MICROSECONDS  # an estimate, which the fast operations add to
        self.unfinished: list[weakref.ref[Unfinished]] = []
        self._held: list[PatchSet] = []

    def __enter__(self) -> Visit:
        self._outer = current.on, current.visit
        current.on, current.visit = False, self
        try:
            if self.watching:
                self._hold(_watch_for_images())
            elif self.native:
                self.turn_on()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        current.on = False
        try:
            for reference in self.unfinished:
                if (alive := reference()) is not None:
                    alive.finish()
        finally:
            current.on, current.visit = self._outer
        # An interruption above leaves the patches in, so that what is unfinished still works.
        for patches in self._held:
            patches.release()
        if self.saved > 0 and (outer := current.visit):
            outer.saved += self.saved
            if outer.watching:
                outer.turn_on()

    def turn_on(self) -> None:
        self.watching = False
        for library, module in _REPLACEMENTS.items():
            if library in sys.modules:
                self._hold(_patches_of(module))
        current.on = True

    def _hold(self, patches: PatchSet) -> None:
        patches.acquire()
        self._held.append(patches)


class Scope:
    """Runs the fetches of one loader, on one thread at a time, as `native` allows.

    While `idle` is above zero, `run` only counts it down and calls the function.
    """

    def __init__(self, native: Native) -> None:
        self.idle = 0
        self._native = native
        self._paid = False  # whether the last fetch saved time
        self._fruitless = 0  # watched fetches in a row that saved nothing

    def run(self, fetch: Callable[..., _T], *arguments: Any) -> _T:
        """Return `fetch(*arguments)`. No lazy image outlives the call."""
        if self.idle:
            self.idle -= 1
            return fetch(*arguments)
        if "PIL.Image" not in sys.modules and self._native != "close":
            self._back_off()
            return fetch(*arguments)
        # Inexact steps must not depend on what came before, or a resumed run would differ.
        if self._native == "close":
            importlib.import_module("PIL.Image")
        with Visit(self._native, watching=self._native is True and not self._paid) as visit:
            result = fetch(*arguments)
        self._paid = visit.saved > 0
        if self._paid:
            self._fruitless = 0
        elif self._native is True or (not self._native and "shmloader.vision" not in sys.modules):
            self._back_off()
        return result

    def enter(self) -> Visit:
        """A context in which the fast operations are on from the start, if `native` allows."""
        return Visit(self._native)

    def _back_off(self) -> None:
        self._fruitless += 1
        self.idle = 4 ** min(self._fruitless, 5) - 4


@functools.cache
def _patches_of(module: str) -> PatchSet:
    patches: PatchSet = importlib.import_module(module).replacements.patches
    return patches


@functools.cache
def _watch_for_images() -> PatchSet:
    """Every Pillow image, whether opened, converted or derived, passes through this constructor."""
    image_type = sys.modules["PIL.Image"].Image
    construct = image_type.__init__

    @functools.wraps(construct)
    def watch(*arguments: Any, **options: Any) -> None:
        visit = current.visit
        if visit is not None and visit.watching:
            visit.turn_on()
        construct(*arguments, **options)

    patches = PatchSet()
    patches.add(ClassPatch(image_type, "__init__", watch))
    return patches
