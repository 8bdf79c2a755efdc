"""Where an epoch stands as of the last batch delivered. It outlives the epoch's iterator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._wire.messages import RngState
from .._worker.fetch import MAX_FAILURES_IN_A_ROW
from .draws import Draws
from .recipe import Recipe
from .schedule import Schedule, Ticket
from .stats import Counters


class WorkerRecord(NamedTuple):
    rng: RngState | None = None
    start_rng: RngState | None = None  # as the epoch began
    dataset_state: bytes | None = None
    done: int = 0  # tasks, counted for an iterable dataset alone
    ended: bool = False
    abandoned: bool = False  # `dataset_state` is from the middle of an earlier epoch

    def next_epoch(self) -> WorkerRecord:
        abandoned = not self.ended if self.done else self.abandoned
        return WorkerRecord(self.rng, self.rng, self.dataset_state, abandoned=abandoned)


class Position(NamedTuple):
    """All of an epoch that changes from step to step."""

    delivered: int
    workers: tuple[WorkerRecord, ...]
    pending: tuple[Ticket, ...]
    cursor: int
    drawn: int
    exhausted: bool
    sampler_state: tuple[int, bytes] | None
    checksum: int


@dataclass(slots=True)
class Progress:
    recipe: Recipe
    draws: Draws
    schedule: Schedule
    workers: tuple[WorkerRecord, ...]  # without workers, one that stands for this process
    fresh: bool
    base_seed: int
    sampler_epoch: int | None
    delivered: int = 0
    finished: bool = False
    resumed: bool = False  # taken up in its middle, from a stored state
    # Set while a step is under way, and left so by an interrupt. A signal or exception handler
    # that takes a checkpoint gets the position from before the step.
    before_step: tuple[Any, ...] | None = None
    rng_before_step: list[bytes] | None = None  # without workers, the step draws from them
    failures_in_a_row: int = 0
    last_skip: dict[str, Any] | None = None

    def position_now(self) -> tuple[Any, ...]:
        """The fields of a Position, as a plain tuple for speed."""
        draws, schedule = self.draws, self.schedule
        return (
            self.delivered,
            self.workers,
            tuple(schedule.pending),
            schedule.cursor,
            draws.count,
            draws.exhausted,
            draws.sampler_state,
            draws.checksum,
        )

    def position(self) -> Position:
        return Position._make(self.before_step or self.position_now())

    def update(self, worker: int, **changes: Any) -> None:
        records = list(self.workers)
        records[worker] = records[worker]._replace(**changes)
        self.workers = tuple(records)

    def note_skipped(self, counters: Counters, skipped: list[dict[str, Any]], *, all: bool) -> str:
        self.failures_in_a_row = self.failures_in_a_row + len(skipped) if all else 0
        self.last_skip = skipped[-1]
        return counters.add_skipped(skipped)

    def check_something_loads(self) -> None:
        """Skipping must not hide a dataset that is broken throughout."""
        nothing = self.finished and not self.delivered and self.failures_in_a_row
        if self.last_skip and (nothing or self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW):
            count, self.failures_in_a_row = self.failures_in_a_row, 0
            raise RuntimeError(
                f'{count} samples failed in a row, which on_error="skip" does not cover. The last '
                f"was sample {self.last_skip['index']!r}: {self.last_skip['error']}"
            )
