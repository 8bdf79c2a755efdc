"""Where an epoch stands as of the last batch delivered. It outlives the epoch's iterator."""

from __future__ import annotations

from typing import Any, NamedTuple

from shmloader._fetch.dataset_state import pickled_state
from shmloader._random.rng import Generator, RngState
from shmloader._runtime.epoch.cursor import SamplerCursor
from shmloader._runtime.epoch.schedule import Schedule
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.task import Task
from shmloader._runtime.state.values import EpochState, PendingTask, SamplerSnapshot
from shmloader._transport.messages import WorkerState

_PLAIN = {int, str, float, bytes, bool}


class Position(NamedTuple):
    """All of an epoch that changes from step to step."""

    delivered: int
    workers: tuple[WorkerState, ...]
    pending: tuple[Task, ...]
    cursor: int
    drawn: int
    samples: int
    exhausted: bool
    snapshot: SamplerSnapshot | None
    checksum: int


class Progress:
    """Written only by the epoch's iterator, and read by `state_dict()` at any moment.

    A step sets `before_step` as it begins, and it stays set until the user has the batch, or knows
    of the epoch's end. So a signal or exception handler that takes a checkpoint in between gets the
    position from before the step.
    """

    def __init__(
        self,
        settings: Settings,
        cursor: SamplerCursor,
        schedule: Schedule,
        workers: tuple[WorkerState, ...],
        base_seed: int,
        sampler_epoch: int | None,
    ) -> None:
        self.settings, self.cursor, self.schedule = settings, cursor, schedule
        self.workers = workers
        self.base_seed, self.sampler_epoch = base_seed, sampler_epoch
        self.delivered = 0
        self.finished = False
        self.before_step: tuple[Any, ...] | None = None
        # Without workers a step draws from the trainer's generators, those in `held` included.
        self.rng_before_step: RngState | None = None
        self.held: list[Generator] | None = None  # None until they are looked for
        self.dataset: bytes | None = None  # the state of the trainer's copy, once asked for
        self.dataset_is_behind = False  # without workers: a resume has yet to bring it here

    def position_now(self) -> tuple[Any, ...]:
        """The fields of a Position, as a plain tuple for speed."""
        cursor, schedule = self.cursor, self.schedule
        return (
            self.delivered,
            self.workers,
            tuple(schedule.pending),
            schedule.cursor,
            cursor.count,
            cursor.samples,
            cursor.exhausted,
            cursor.snapshot,
            cursor.checksum,
        )

    def set_worker(self, id: int, state: WorkerState) -> None:
        self.workers = (*self.workers[:id], state, *self.workers[id + 1 :])

    def rng_before(self) -> RngState:
        """The first of the generators as they were before a step that is under way; else none."""
        if self.before_step is None:
            return ()
        number, before_draw = self.cursor.last_random_draw
        position = self._position()
        was_drawn = number >= position.drawn and not position.exhausted
        return self.rng_before_step or (before_draw if was_drawn else ())

    def sampler_state(self) -> bytes | None:
        """The sampler's present state, unless a step that is under way has drawn from it."""
        cursor, position = self.cursor, self._position()
        unmoved = (cursor.count, cursor.exhausted) == (position.drawn, position.exhausted)
        if unmoved and not cursor.drawing:
            return pickled_state(self.settings.sampler.stateful)
        snapshot = cursor.snapshot
        return snapshot.state if snapshot and snapshot.at == position.drawn else None

    def state(self) -> EpochState:
        cursor, position = self.cursor, self._position()
        pending = position.pending
        snapshot = pending[0].draw.sampler_snapshot if pending else position.snapshot
        replayed = range(snapshot.at if snapshot else 0, position.drawn)
        epochs = (self.sampler_epoch, cursor.epoch_after_draws)
        return EpochState(
            started=True,
            finished=self.finished and not self.before_step,
            delivered=position.delivered,
            fresh=cursor.base_seed is not None,
            base_seed=self.base_seed,
            epoch_seed=cursor.epoch_seed,
            opening_rng=cursor.opening_rng,
            random_draws=tuple(draw for draw in cursor.random_draws if draw[0] in replayed),
            checksum=position.checksum,
            numbers_only=cursor.numbers_only,
            drawn=position.drawn,
            samples=position.samples,
            exhausted=position.exhausted,
            cursor=position.cursor,
            pending=tuple(
                PendingTask(task.draw.number, task.worker, _storable(task.draw.indices))
                for task in pending
            ),
            sampler=snapshot,
            sampler_state_moves=cursor.state_moves,
            sampler_epochs=tuple(epoch for epoch in epochs if epoch is not None),
            workers=position.workers,
        )

    def _position(self) -> Position:
        return Position._make(self.before_step or self.position_now())


def _storable(indices: Any) -> Any:
    """The indices as `torch.load(weights_only=True)` takes them, or None."""
    if hasattr(type(indices), "tolist"):
        indices = indices.tolist()
    kind = type(indices)
    if kind is not list and kind is not tuple:
        return indices if kind in _PLAIN else None
    if _PLAIN.issuperset(map(type, indices)):
        return kind(indices)
    items = kind(map(_storable, indices))
    return None if None in items else items
