"""A loader's cache, and how the code that decodes a file finds it.

A file is known by a digest of all its bytes, which are read each time. No name, size or timestamp
is trusted, so an entry cannot be stale, and bytes that come from no file are found as well.
"""

from __future__ import annotations

import importlib.util
from typing import Any

from xxhash import xxh3_128_digest

from shmloader._accel import costs, fast_paths
from shmloader._accel.thread import current
from shmloader._image import totals
from shmloader._image.cache.opening import Size, open_store
from shmloader._image.cache.repeats import Repeats
from shmloader._image.cache.store import Store
from shmloader._transport.memory.limits import name_the_limit

# After so many misses in a row that found no room either, only one file in some is looked up.
_FRUITLESS_MISSES = 256
_LOOKED_UP_ONE_IN = 16
# Pillow would import these in the middle of a fetch, too late for their `load` to be replaced.
_PLUGINS = "WebP", "Avif", "Tiff"


class Cache:
    """The trainer has one for each loader, and each worker a copy of it, with the same store.

    Without `cache=`, and once the loader is closed, it has no store.
    """

    def __init__(self, store: Store | None = None) -> None:
        self.store = store
        self.repeats = Repeats()
        self.seems_full = False  # this process's last miss was not stored
        self._size: Size | None = None
        self._fruitless = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (self.store,)

    def open(self, size: Size | None, world_size: int) -> None:
        """Keep the store if it has that size. None closes it."""
        if size == self._size:
            return
        self.close()
        if size is not None:
            _import_plugins()
            try:
                self.store, self._size = open_store(size, world_size), size
            except OSError as error:
                raise name_the_limit(error, "create its cache") from error

    def close(self) -> None:
        self.store = self._size = None

    def report(self, counted: dict[str, int]) -> dict[str, int]:
        store = self.store
        return {
            "bytes": store.used() if store else 0,
            "limit": store.limit if store else 0,
            "hits": counted.get(totals.HITS, 0),
            "misses": counted.get(totals.MISSES, 0),
        }

    def is_resting(self) -> bool:
        """Whether to pass this file by, which counts as a miss."""
        if self._fruitless < _FRUITLESS_MISSES or self._fruitless % _LOOKED_UP_ONE_IN == 0:
            return False
        self._fruitless += 1
        totals.count(totals.MISSES)
        return True

    def count(self, *, hit: bool, stored: bool = False) -> None:
        """Once for each file that was looked up."""
        self._fruitless = 0 if hit or stored else self._fruitless + 1
        self.seems_full = self.seems_full if hit else not stored
        if not current.checking:
            fast_paths.tally(totals.HITS if hit else totals.MISSES, 1)


def is_on() -> bool:
    """Whether the running fetch has a cache. Self-checks have none."""
    cache = totals.loaders_cache()
    return cache is not None and cache.store is not None


def active() -> Cache | None:
    """The running fetch's cache, if the next file is to be looked up in it."""
    cache: Cache | None = totals.loaders_cache()
    if cache is None or cache.store is None:
        return None
    costs.save(costs.CACHED_FILE)
    return None if cache.is_resting() else cache


def key_of(data: bytes, *settings: Any) -> bytes:
    """`settings` is all else that decides the pixels, as values that `repr` spells out in full."""
    return subkey(xxh3_128_digest(data), *settings)


def subkey(key: bytes, *settings: Any) -> bytes:
    return xxh3_128_digest(key + repr(settings).encode())


def _copy(store: Store | None) -> Cache:
    if store is not None:
        _import_plugins()
    return Cache(store)


def _import_plugins() -> None:
    for name in _PLUGINS:
        if importlib.util.find_spec(module := f"PIL.{name}ImagePlugin"):
            importlib.import_module(module)
