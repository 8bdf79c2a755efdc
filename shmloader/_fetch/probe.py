"""The hooks by which reports and warnings look into the process that loads batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shmloader._random.rng import Generator

if TYPE_CHECKING:
    from shmloader._fetch.job import Job


class Probe:
    """Picklable until it starts. It must change no batch and draw no number."""

    # Whether the last three methods are called. Read after `on_begin` and after each task.
    watches_tasks = False

    def before_fork(self) -> None:
        """In the trainer, just before it forks a worker or the template process."""

    def after_fork(self) -> None:
        """In a forked worker or template process, before any of the user's code."""

    def on_start(self, job: Job, held: Sequence[Generator]) -> None:
        """In a worker, after `worker_init_fn`, with the generators that the dataset holds."""

    def on_begin(self) -> None:
        """As each epoch opens, in a worker or, without workers, in the trainer."""

    def before_task(self) -> None:
        pass

    def on_samples(self, samples: list[Any], ended: bool) -> None:
        """For an iterable dataset, with what this task took from it."""

    def after_task(self, indices: Any) -> Any:
        """A picklable note for the observer that made this probe, or None."""
