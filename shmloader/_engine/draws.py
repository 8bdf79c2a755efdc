"""Draws from the sampler on the caller's thread, and keeps what is needed to get back there."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterator
from typing import Any

from .._random.rng import snapshot_all
from .._wire.messages import RngState
from .._worker.dataset_state import keeps_state
from .recipe import Recipe
from .schedule import Ticket

# A sampler's state is kept before each draw, or before every n-th if it has n of these.
_STATE_BYTES_PER_DRAW = 1024
# Each takes up to 10 KB of a checkpoint.
MAX_RANDOM_DRAWS = 128
# Their samplers use the global generators in an epoch's first draw alone.
_KNOWN_PACKAGES = ("torch.utils.data.", "shmloader.")


def stateful_sampler(index_sampler: Any) -> Any:
    """The sampler whose own state says where the epoch stands, or None."""
    if keeps_state(index_sampler):
        return index_sampler
    # Only a plain BatchSampler is known to draw no further ahead than the batch that it yields.
    if type(index_sampler).__name__ == "BatchSampler" and keeps_state(index_sampler.sampler):
        return index_sampler.sampler
    return None


def _is_known(sampler: Any) -> bool:
    inner = getattr(sampler, "sampler", None)
    known = type(sampler).__module__.startswith(_KNOWN_PACKAGES) or type(sampler) in (list, range)
    return known and (inner is None or _is_known(inner))


def fingerprint(indices: Any, so_far: int = 0) -> int:
    try:
        return zlib.crc32(repr(_numbers_in(indices)).encode(), so_far)
    except Exception:  # plain iteration must not fail over this
        return so_far


def _numbers_in(indices: Any) -> Any:
    """Other objects are left out: their text may hold addresses, which differ between runs."""
    if hasattr(indices, "tolist"):
        indices = indices.tolist()
    if not isinstance(indices, list | tuple):
        return indices if type(indices) in (int, float, str, range, slice) else None
    if set(map(type, indices)) == {int}:
        return list(indices)
    return [_numbers_in(index) for index in indices]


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
        self._note_sampler_state()
        self.opening_rng = snapshot_all(recipe.generators)
        # The trainer draws between the sampler's draws, so a replay needs the generators as they
        # were before each draw that used them.
        self.random_draws: list[tuple[int, RngState]] = []
        self.checksum = 0  # of the draws that were watched: the first, or all
        self._watch_all = not _is_known(recipe.index_sampler)
        opening = recipe.open_epoch(fresh)
        self.base_seed, self.shared_seed = opening.base_seed, opening.shared_seed
        self._indices: Iterator[Any] | None = opening.indices
        self._iterable = recipe.job.iterable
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
        count, state = self.count, self.sampler_state
        if self.exhausted or self._indices is None:
            return None
        try:
            if self._iterable:
                indices: Any = None
            elif count and not self._watch_all:
                indices = next(self._indices)
            else:
                indices = self._watched_draw(self._indices)
        except StopIteration:
            if self._retry_if_empty and not count:
                self._retry_if_empty = False
                self._indices = iter(self._recipe.index_sampler)
                return self.next()
            self.exhausted = True
            self._note_sampler_state()
            return None
        if type(indices) is list:
            indices = indices.copy()  # some samplers refill one list
        self.count = count + 1
        if self._sampler is not None:
            inner = self._sampler is not self._recipe.index_sampler
            # A short batch has run the sampler out, and its state may be the next epoch's by now.
            self.exhausted = inner and len(indices) < self._recipe.index_sampler.batch_size
            self._note_sampler_state()
        return Ticket(count, indices, state)

    def close(self) -> None:
        """Let go of the sampler's iterator, which may hold a whole permutation."""
        self._indices = None

    def _watched_draw(self, source: Iterator[Any]) -> Any:
        recipe = self._recipe
        if self._sampler is None and len(self.random_draws) >= MAX_RANDOM_DRAWS:
            indices = next(source)
        else:
            before = snapshot_all(recipe.generators)
            indices = next(source)
            after = snapshot_all(recipe.generators)
            # A replay from the epoch's start gets the loader's own generators right by itself.
            first = recipe.own_generators if self.count and self._sampler is None else 0
            if after[first:] != before[first:]:
                used = (None if new == old else old for old, new in zip(before, after, strict=True))
                self._note_random_draw(tuple(used))
        self.checksum = fingerprint(indices, self.checksum)
        return indices

    def _note_random_draw(self, before: RngState) -> None:
        self.random_draws.append((self.count, before))
        if self._sampler is not None:
            # A replay starts at the sampler's last state before the tasks in flight.
            self._next_state_at = min(self._next_state_at, self.count + MAX_RANDOM_DRAWS // 2)
            in_flight = self._recipe.prefetch * self._recipe.job.num_workers
            del self.random_draws[: -MAX_RANDOM_DRAWS - in_flight]

    def _note_sampler_state(self) -> None:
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
