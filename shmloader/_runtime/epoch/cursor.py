"""Draws from the sampler on the caller's thread, and keeps what is needed to get back there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from shmloader._fetch.dataset_state import pickled_state, same_state
from shmloader._random.rng import RngState
from shmloader._random.snapshots import Snapshots
from shmloader._runtime.epoch.fingerprint import fingerprint
from shmloader._runtime.epoch.schedule import MAX_DEEPENING
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.task import Draw
from shmloader._runtime.state.values import SamplerSnapshot

# A sampler's state is kept before each draw, or before every n-th if it has n of these.
_STATE_BYTES_PER_DRAW = 1024
# Each takes up to 10 KB of a checkpoint.
MAX_RANDOM_DRAWS = 128


class SamplerCursor:
    """One pass over the sampler.

    A pass is resumed by replaying it, from its start or from a snapshot of the sampler's state.
    The trainer draws random numbers between the sampler's draws, so a replay also needs the
    generators as they were before each draw that used them.
    """

    def __init__(self, settings: Settings, *, fresh: bool, retry_if_empty: bool = False) -> None:
        """Open an epoch; `fresh` says whether it starts workers."""
        adapter, job = settings.sampler, settings.job
        self._settings, self._adapter, self._stateful = settings, adapter, adapter.stateful
        self.count = self.checksum = 0
        self.exhausted = self.drawing = False
        self.random_draws: list[tuple[int, RngState]] = []
        self.numbers_only = False  # of the checksum, which covers the draws that are watched
        self.epoch_seed: int | None = None  # set for sample seeding
        self.epoch_after_draws = adapter.epoch()  # some samplers count their epochs themselves
        # Whether the sampler's state moves as it draws. If not, it holds settings, such as a
        # curriculum's stage, and only a replay from the start finds the position.
        self.state_moves = False
        self.snapshot: SamplerSnapshot | None = None
        self.samples = 0  # counted for sample seeding alone
        self._next_snapshot_at = 0
        if adapter.begin_pass:
            adapter.begin_pass()
        self._take_snapshot()
        self._rng = Snapshots(settings.generators)
        self.opening_rng = self._rng.now()
        # The number of the last draw that may have moved generators, and how they were before it.
        self.last_random_draw: tuple[int, RngState] = -1, ()
        own = settings.generators[: settings.own_generators]
        self._own_rng = Snapshots(own) if own else None
        opening = settings.open_epoch(job, fresh)
        self.base_seed, self.shared_seed = opening.base_seed, opening.shared_seed
        self._indices: Iterator[Any] | None = opening.indices
        order = adapter.shared_order
        self._first, self._stride = order.positions() if order else (job.rank, job.world_size)
        self._batch_place = order.batch_place if order else None
        self._iterable, self._batched = job.iterable, job.batched
        self._watch_all = not adapter.random_in_first_draw_only
        # After loading the state of a finished pass, some samplers first yield its empty rest.
        self._retry_if_empty = retry_if_empty and self._stateful is not None

    def start_at(self, count: int, samples: int) -> None:
        """The sampler has been given the state that it had after so many draws and samples."""
        self.count, self.samples = count, samples
        self._retry_if_empty &= count == 0
        if self._adapter.shared_order:  # its positions start where its state does
            self._first -= samples * self._stride
        if self.snapshot:
            self.snapshot = SamplerSnapshot(count, samples, self.snapshot.state)
            self.state_moves = count > 0

    def reopen(self) -> None:
        """The sampler has been given a state that holds the present position."""
        self._indices = self._adapter.iterate()
        self._next_snapshot_at = 0

    def next(self) -> Draw | None:
        if self.exhausted or self._indices is None:
            return None
        count = self.count
        try:
            if self._iterable:
                indices = None
            elif self._stateful is not None:
                indices = self._draw_with_state(self._indices)
            elif count and not self._watch_all:
                if self._own_rng:  # torch's RandomSampler draws once more as it runs out
                    self.last_random_draw = count, self._own_rng.now()
                indices = next(self._indices)
            else:
                indices = self._watched_draw(self._indices)
        except StopIteration:
            if self._retry_if_empty and not count:
                self._retry_if_empty = False
                self._indices = self._adapter.iterate()
                return self.next()
            self.exhausted, self.drawing = True, False
            self.epoch_after_draws = self._adapter.epoch()
            return None
        except Exception:
            self.drawing = False
            raise
        if type(indices) is list:
            indices = indices.copy()  # some samplers refill one list
        seed = None
        if self.epoch_seed is not None:
            if self._batched and not hasattr(indices, "__len__"):
                indices = list(indices)  # type: ignore[arg-type]
            if self._batch_place:
                seed = self.epoch_seed, self._batch_place(), 1
            else:
                seed = self.epoch_seed, self._first + self.samples * self._stride, self._stride
            self.samples += len(indices) if self._batched else 1  # type: ignore[arg-type]
        self.count, self.drawing = count + 1, False
        return tuple.__new__(Draw, (count, indices, seed, self.snapshot))

    def close(self) -> None:
        """Let go of the sampler's iterator, which may hold a whole permutation."""
        self._indices = None

    def _draw_with_state(self, source: Iterator[Any]) -> Any:
        # The second draw tells, since the first may also count an epoch or make a permutation.
        before = self._pickled_state() if self.count == 1 and not self.state_moves else None
        if self.state_moves and self.count >= self._next_snapshot_at:
            self._take_snapshot()
        self.drawing = True
        indices = self._watched_draw(source) if self._watch_all or not self.count else next(source)
        if before and (after := self._pickled_state()) and not same_state(before, after):
            self.state_moves = True
            self.snapshot = SamplerSnapshot(1, self.samples, before)
        size = self._adapter.batch_size
        # A short batch has run the sampler out, and another draw could start its next pass.
        self.exhausted = size is not None and len(indices) < size
        self.epoch_after_draws = self._adapter.epoch()
        return indices

    def _watched_draw(self, source: Iterator[Any]) -> Any:
        before = self._rng.now()
        self.last_random_draw = self.count, before
        indices = next(source)
        has_room = self.state_moves or len(self.random_draws) < MAX_RANDOM_DRAWS
        if has_room and (after := self._rng.now()) is not before:
            self._note_random_draw(before, after)
        self.checksum = fingerprint(indices, self.checksum, numbers_only=self.numbers_only)
        return indices

    def _note_random_draw(self, before: RngState, after: RngState) -> None:
        settings = self._settings
        # A replay from the epoch's start gets the loader's own generators right by itself.
        first = settings.own_generators if self.count and self._stateful is None else 0
        if after[first:] == before[first:]:
            return
        used = tuple(None if new == old else old for old, new in zip(before, after, strict=True))
        self.random_draws.append((self.count, used))
        if self.state_moves:
            # A replay starts at the sampler's last snapshot before the tasks in flight.
            self._next_snapshot_at = min(self._next_snapshot_at, self.count + MAX_RANDOM_DRAWS // 2)
            in_flight = MAX_DEEPENING * settings.prefetch * settings.job.num_workers
            del self.random_draws[: -MAX_RANDOM_DRAWS - in_flight]

    def _take_snapshot(self) -> None:
        if state := self._pickled_state():
            self.snapshot = SamplerSnapshot(self.count, self.samples, state)
            # An order that ranks share may be cut anew at any batch, for another world size.
            spacing = 0 if self._adapter.shared_order else len(state) // _STATE_BYTES_PER_DRAW
            self._next_snapshot_at = self.count + spacing

    def _pickled_state(self) -> bytes | None:
        state = pickled_state(self._stateful)
        if state is None:
            self._stateful = None
        return state
