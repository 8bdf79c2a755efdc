"""The messages between the trainer and a worker. They travel as plain tuples, which pickle fast."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._fast_paths import Counts

# One entry per global generator; None where it is still as seeding and worker_init_fn left it.
RngState = tuple[bytes | None, ...]

# To a worker, as (kind, *fields).
JOB = 0  # the pickled job follows as the body; forked workers already have it
BEGIN = 1  # the fields of Begin
TASK = 2  # number, epoch, slot id or None, allowance, indices (a tuple if they were encoded)
END = 3  # epoch
UNMAP = 4  # slot ids
STOP = 5

# To the trainer, as (kind, *fields).
HELLO = 6  # whether the descriptor of the marker comes with it
REPLY = 7  # a Reply
CANNOT_START = 8  # the fields of a Failure

# How a task ended.
BATCH = 0
EMPTY = 1  # every sample was skipped
EXHAUSTED = 2  # the worker's share of an iterable dataset is used up
FAILED = 3

# A worker's marker is two shared int64s that say what it is doing, should it hang or die.
MARK_POSITION, MARK_TASK = 0, 1
MARKER_BYTES = 32
NO_SAMPLE = NO_TASK = -1


class Begin(NamedTuple):
    """Opens an epoch, or takes one up again after `done` tasks."""

    epoch: int
    shared_seed: int | None
    done: int = 0
    ended: bool = False
    start_rng: RngState | None = None  # as the pass began, for `__iter__` to draw from again


class Reply(NamedTuple):
    kind: int
    outcome: int
    payload: Any  # a batch's layout, or a failure's fields
    size: int
    small_leaves: int
    large_leaves: int
    created: tuple[int, str] | None  # size and kind of a new slot, whose descriptor comes along
    rng: RngState | None  # None if nothing was drawn
    dataset_state: bytes | None
    ended: bool
    skipped: list[dict[str, Any]]
    seconds: tuple[float, float, float]  # in the dataset, in collation, in copying
    fast_paths: Counts | None
