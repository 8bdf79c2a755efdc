"""The source of a lazy image whose pixels, whole or resized, may be in the cache.

A file has up to three kinds of entry: its whole pixels, a result of its first steps, and a mark
that says that it has such a result. The first and the last also show that it decodes without error.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shmloader._accel import fast_paths
from shmloader._image import totals
from shmloader._image.cache.cache import Cache, subkey
from shmloader._image.cache.repeats import Resizing, is_worth_keeping
from shmloader._image.cache.store import Entry, Store
from shmloader._image.sources import ArraySource, Pixels, Source


class FileEntries:
    """What a cache holds of one file, as one decoder with one choice of settings gives it.

    `remark` is whatever else the decoder's caller needs when it does not decode.
    """

    def __init__(self, cache: Cache, key: bytes) -> None:
        assert cache.store is not None
        self.cache, self.store, self.key = cache, cache.store, key
        self.whole = self.store.find(key)
        known = self.whole or self.store.find(subkey(key))
        self.is_known = known is not None
        self.remark: Any = known and known.note[0]
        self._is_counted = False

    def add_whole(self, pixels: Any, first_resizing: bytes | None = None) -> bool:
        stored = self.store.add(self.key, (self.remark, first_resizing), pixels)
        self.whole = self.store.find(self.key) if stored else None
        return stored

    def pixels(self, decode: Callable[[], Any]) -> Any:
        """The whole image as a buffer, for one that is not lazy. `decode` gives it, or None."""
        if self.whole is not None:
            self.count(hit=True)
            pixels = self.store.view(self.whole.offset, (self.whole.size,)).data
        elif (pixels := decode()) is None:
            return None
        else:
            self.count(hit=False, stored=self.add_whole(pixels))
        totals.count(totals.KEPT_BYTES, memoryview(pixels).nbytes)
        return pixels

    def is_marked(self) -> bool:
        return self.store.find(subkey(self.key)) is not None

    def mark(self) -> None:
        self.store.add(subkey(self.key), (self.remark,))

    def count(self, *, hit: bool, stored: bool = False) -> None:
        """Only the first call counts."""
        if not self._is_counted:
            self._is_counted = True
            self.cache.count(hit=hit, stored=stored)


class StoredSource:
    """An entry's pixels. Only the rows that are asked for are read."""

    nbytes, borrowed = 0, False
    shrinks: tuple[int, ...] = (1,)

    def __init__(self, store: Store, entry: Entry, shape: tuple[int, int, int]) -> None:
        self._store, self._offset = store, entry.offset
        self.height, self.width, self.channels = shape

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        offset = self._offset + rows.start * self.width * self.channels
        shape = rows.stop - rows.start, self.width, self.channels
        return self._store.view(offset, shape)[:, columns]


class CachedSource:
    """Stands before a file's own source. Without `entries` it only counts what would be kept."""

    borrowed = False

    def __init__(self, source: Source, entries: FileEntries | None) -> None:
        self._source, self._entries = source, entries
        self.height, self.width, self.channels = source.height, source.width, source.channels
        self.nbytes, self.shrinks = source.nbytes, source.shrinks
        self._cache: Cache | None = totals.loaders_cache()
        self._is_measured = self._cache is None
        self._keeps_whole = True
        self._first_resizing: bytes | None = None

    def wants_resizing(self) -> bool:
        """Whether `resized` is worth the work of describing the steps to it."""
        if self._entries is not None:
            return True
        return not (self._cache is None or self._is_measured or self._cache.repeats.passes_over())

    def resized(self, resizing: Resizing, render: Callable[[], Pixels]) -> Source | None:
        """The result of those steps, if it is kept or is now to be. `render` makes it."""
        entries, size = self._entries, math.prod(resizing.shape)
        if not is_worth_keeping(resizing):
            return None
        if entries is None:
            if self._cache and not self._is_measured and self._cache.repeats.expects(resizing):
                self._measure(size)
            return None
        store, key = entries.store, subkey(entries.key, resizing.steps)
        if entry := store.find(key):
            entries.count(hit=True)
            self._measure(size)
            return StoredSource(store, entry, resizing.shape)
        self._first_resizing = self._first_resizing or key
        has_repeated = entries.whole is not None and entries.whole.note[1] == key
        # One guess for each file, or random sizes would add an entry in every epoch.
        is_expected = entries.cache.repeats.expects(resizing) and not entries.is_marked()
        if is_expected:
            self._measure(size)
        if not (has_repeated or is_expected) or not store.has_room(size):
            return None
        self._keeps_whole = False
        try:
            pixels = render()
        finally:
            self._keeps_whole = True
        if store.add(key, None, pixels):
            entries.mark()
        return ArraySource(pixels)

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        entries = self._entries
        shape = -(-self.height // shrink), -(-self.width // shrink), self.channels
        self._measure(size := math.prod(shape))
        if entries is None:
            return self._source.region(rows, columns, shrink)
        kept = entries if shrink == 1 else FileEntries(entries.cache, subkey(entries.key, shrink))
        if kept.whole is not None:
            entries.count(hit=True)
            return StoredSource(kept.store, kept.whole, shape).region(rows, columns, 1)
        has_room = self._keeps_whole and kept.store.has_room(size)
        entries.count(hit=False, stored=has_room or not self._keeps_whole)
        if not has_room:
            return self._source.region(rows, columns, shrink)
        pixels = self._source.region(slice(0, shape[0]), slice(0, shape[1]), shrink)
        kept.add_whole(np.ascontiguousarray(pixels), self._first_resizing)
        return pixels[rows, columns]

    def _measure(self, size: int) -> None:
        if not self._is_measured:
            self._is_measured = True
            fast_paths.tally(totals.KEPT_BYTES, size)
