"""Where an epoch stands as of the last batch delivered. It outlives the epoch's iterator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._wire.messages import RngState
from .._worker.fetch import MAX_FAILURES_IN_A_ROW, Fetcher
from .draws import Draws
from .recipe import Recipe
from .schedule import Schedule
from .stats import Counters


@dataclass(slots=True)
class WorkerRecord:
    rng: RngState | None = None
    start_rng: RngState | None = None  # as the epoch began
    dataset_state: bytes | None = None
    done: int = 0
    ended: bool = False


@dataclass(slots=True)
class Progress:
    recipe: Recipe
    draws: Draws
    schedule: Schedule
    workers: list[WorkerRecord]  # without workers, one that stands for this process
    fresh: bool
    base_seed: int
    sampler_epoch: int | None
    delivered: int = 0
    finished: bool = False
    resumed: bool = False  # taken up in its middle, from a stored state
    torn: bool = False  # interrupted half-way through a step
    fetcher: Fetcher | None = None  # without workers; asked for its state only on demand
    failures_in_a_row: int = 0
    last_skip: dict[str, Any] | None = None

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
