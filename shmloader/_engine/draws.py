"""Draws from the sampler on the caller's thread, and keeps what is needed to get back there."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterator
from typing import Any

from .._worker.dataset_state import keeps_state
from .._worker.fetch import plain_index
from .._worker.rng import snapshot_all
from .recipe import Recipe
from .schedule import Ticket

# A sampler's state is kept before each draw, or before every n-th if it has n of these.
_STATE_BYTES_PER_DRAW = 1024


def stateful_sampler(index_sampler: Any) -> Any:
    """The sampler whose own state says where the epoch stands, or None."""
    if keeps_state(index_sampler):
        return index_sampler
    # Only a plain BatchSampler is known to draw no further ahead than the batch that it yields.
    if type(index_sampler).__name__ == "BatchSampler" and keeps_state(index_sampler.sampler):
        return index_sampler.sampler
    return None


def fingerprint(indices: Any) -> int:
    listed = indices if isinstance(indices, list | tuple) else [indices]
    plain = [plain_index(index) for index in listed]
    # Other objects' text may hold their addresses, which differ between runs.
    kept = [p for p, index in zip(plain, listed, strict=True) if type(p) is int or p is index]
    return zlib.crc32(repr(kept).encode())


class Draws:
    def __init__(self, recipe: Recipe, *, fresh: bool, retry_if_empty: bool = False) -> None:
        """Open an epoch; `fresh` says whether it starts workers."""
        self._recipe = recipe
        self._sampler = stateful_sampler(recipe.index_sampler)
        self.count = 0
        self.exhausted = False
        self.sampler_state: tuple[int, bytes] | None = None  # and the count at which it was taken
        self._next_state_at = 0
        if hasattr(self._sampler, "_begin_pass"):
            self._sampler._begin_pass()  # or its state would still be an abandoned pass's
        self.note_sampler_state()
        self.opening_rng = snapshot_all(recipe.generators)
        self.first_draw_rng: list[bytes] | None = None
        self.first: int | None = None  # a fingerprint of the first draw
        opening = recipe.open_epoch(fresh)
        self.base_seed, self.shared_seed = opening.base_seed, opening.shared_seed
        self._indices: Iterator[Any] | None = opening.indices
        # After loading the state of a finished pass, some samplers first yield its empty rest.
        self._retry_if_empty = retry_if_empty and self._sampler is not None

    def start_at(self, count: int) -> None:
        """The sampler has been given the state that it had after `count` draws."""
        self.count = count
        self._retry_if_empty &= count == 0
        if self.sampler_state:
            self.sampler_state = count, self.sampler_state[1]
            self._next_state_at = count + 1

    def next(self) -> Ticket | None:
        if self.exhausted or self._indices is None:
            return None
        if self._recipe.job.iterable:
            self.count += 1
            return Ticket(self.count - 1, None, None)
        if self.count == 0:
            self.first_draw_rng = snapshot_all(self._recipe.generators)
        state = self.sampler_state
        try:
            indices = next(self._indices)
        except StopIteration:
            if self._retry_if_empty:
                self._retry_if_empty = False
                self._indices = iter(self._recipe.index_sampler)
                return self.next()
            self.exhausted = True
            self.note_sampler_state()
            return None
        if type(indices) is list:
            indices = indices.copy()  # some samplers refill one list
        if self.count == 0:
            self.first = fingerprint(indices)
            self._retry_if_empty = False
        self.count += 1
        if self._sampler is not None:
            inner = self._sampler is not self._recipe.index_sampler
            # A short batch has run the sampler out, and its state may be the next epoch's by now.
            self.exhausted = inner and len(indices) < self._recipe.index_sampler.batch_size
            self.note_sampler_state()
        return Ticket(self.count - 1, indices, state)

    def note_sampler_state(self) -> None:
        if self._sampler is None or (self.count < self._next_state_at and not self.exhausted):
            return
        try:
            state = pickle.dumps(self._sampler.state_dict(), pickle.HIGHEST_PROTOCOL)
        except Exception:
            # Plain iteration must not fail over this; the sampler is replayed instead.
            self._sampler = self.sampler_state = None
            return
        self.sampler_state = self.count, state
        self._next_state_at = self.count + len(state) // _STATE_BYTES_PER_DRAW

    def close(self) -> None:
        """Let go of the sampler's iterator, which may hold a whole permutation."""
        self._indices = None
