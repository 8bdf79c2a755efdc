"""A loader's state as typed, immutable values. Users' own states are held pickled."""

from __future__ import annotations

from typing import Any, NamedTuple

from shmloader._random.rng import RngState
from shmloader._transport.messages import WorkerState


class SamplerSnapshot(NamedTuple):
    at: int  # draws made
    samples: int
    state: bytes


class PendingTask(NamedTuple):
    """Drawn and not yet delivered."""

    number: int
    worker: int | None
    indices: Any  # None unless they are plain values; a replay recovers them


class EpochState(NamedTuple):
    """An epoch as of the last batch that it delivered. The defaults are those of no epoch."""

    started: bool = False
    finished: bool = False
    delivered: int = 0
    fresh: bool = True  # it started its workers, and drew their seed
    base_seed: int = 0
    epoch_seed: int | None = None  # for sample seeding
    opening_rng: RngState = ()
    random_draws: tuple[tuple[int, RngState], ...] = ()
    checksum: int = 0
    numbers_only: bool = False  # of the checksum
    drawn: int = 0
    samples: int = 0  # drawn, with sample seeding
    exhausted: bool = False
    cursor: int = 0
    pending: tuple[PendingTask, ...] = ()
    sampler: SamplerSnapshot | None = None  # from before the first pending task was drawn
    sampler_state_moves: bool = False
    # The sampler's `epoch` as this one opened and as the sampler itself left it. Any other value
    # means that the user has moved on. Empty if that cannot be told.
    sampler_epochs: tuple[int, ...] = ()
    workers: tuple[WorkerState, ...] = ()  # without workers, one that stands for the trainer

    def is_under_way(self) -> bool:
        return self.started and not self.finished

    def first_undelivered(self) -> SamplerSnapshot | None:
        """The sampler's state between the delivered batches and the rest, if it was kept."""
        first = self.drawn - len(self.pending)
        unbroken = not self.pending or self.pending[0].number == first
        return self.sampler if unbroken and self.sampler and self.sampler.at == first else None


class LoaderState(NamedTuple):
    setup: dict[str, Any]  # what a loader must have in common with the one that was saved
    rank: int
    world_size: int
    share: tuple[int, int] | None  # the sampler's own rank and world size, if they are known
    rng: RngState
    held: dict[str, bytes]  # by path, the generators that the trainer's dataset holds
    sampler: bytes | None  # its state as of `epoch.drawn` draws, with what was done to it since
    dataset: bytes | None  # the state of the trainer's own copy
    epoch: EpochState

    def restart_point(self) -> SamplerSnapshot | None:
        """Where a sampler goes on if the batches are cut differently from now on."""
        epoch = self.epoch
        # It is known only from the second draw on whether a state moves. If the first was the
        # last, the state may be back where it began.
        changed = epoch.sampler and epoch.sampler.state != self.sampler
        moved = epoch.drawn == 1 and (changed or epoch.exhausted)
        if self.sampler and not epoch.pending and (epoch.sampler_state_moves or moved):
            return SamplerSnapshot(epoch.drawn, epoch.samples, self.sampler)
        return epoch.first_undelivered()
