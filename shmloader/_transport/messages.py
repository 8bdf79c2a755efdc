"""The messages between the trainer and a worker. They travel as plain tuples, which pickle fast."""

from __future__ import annotations

from typing import Any, NamedTuple

from shmloader._accel.fast_paths import Counts
from shmloader._random.rng import RngState
from shmloader._transport.pass_record import Advance, PassRecord, Witness

# To a worker, as (kind, *fields).
JOB = 0  # the pickled job follows as the body; forked workers already have it
BEGIN = 1  # epoch, Begin
TASK = 2  # id, epoch, slot id or None, allowance, packed indices, Seed or None, share
END = 3  # epoch
UNMAP = 4  # slot ids
STOP = 5

# To the trainer, as (kind, *fields).
HELLO = 6  # whether the descriptor of the marker comes with it
REPLY = 7  # outcome, layout or Failure, size and kind of a new slot or None, Work, Changes or None
CANNOT_START = 8  # the fields of a Failure
OPENED = 9  # epoch, the PassRecord to go on with, a warning or None
INEXACT = 10  # why the worker cannot get to where its record says

# A task's share of its batch: all of it, some of its samples, or else a list that holds the
# outcome, payload and size of each part, for the worker to join.
WHOLE, PART = None, True

# How a task ended.
BATCH = 0
EMPTY = 1  # every sample was skipped
EXHAUSTED = 2  # the worker's share of an iterable dataset is used up
FAILED = 3
UNSENDABLE = 4  # the samples of a part cannot be pickled

# A worker's marker is four shared int64s. The first two say what it is doing, should it hang or
# die. The others name the slowest sample of its present batch.
MARK_POSITION, MARK_TASK, MARK_SLOWEST, MARK_SLOWEST_NANOSECONDS = range(4)
MARKER_BYTES = 32
NO_SAMPLE = NO_TASK = -1

# With sample seeding: the epoch's seed, the first sample's position in the epoch's order over all
# ranks, and the distance from one sample's position to the next.
Seed = tuple[int, int, int]


class Work(NamedTuple):
    """What one task cost. Times are in seconds."""

    batches: int  # 0 for a part of one, or a failure
    bytes: int
    small_leaves: int
    large_leaves: int
    started: float  # by time.perf_counter(), which is the same clock in all processes
    dataset: float
    collate: float
    copy: float
    cpu: float
    waiting_for_cpu: float  # measured only for num_workers="auto"
    state: float  # taking an iterable dataset's state
    slowest: float
    slowest_index: Any
    fast_paths: Counts | None


class Changes(NamedTuple):
    """What a reply has to tell beside its batch. A reply with nothing to tell has None instead."""

    rng: RngState | None = None  # the generators that moved
    advance: Advance | None = None
    skipped: list[dict[str, Any]] | None = None
    notes: list[Any] | None = None  # one for each of the job's hooks


class WorkerState(NamedTuple):
    """All that a new worker needs in order to go on exactly where another one stopped."""

    rng: RngState | None = None
    record: PassRecord = PassRecord()  # for an iterable dataset
    witness: Witness | None = None

    def after_task(self, rng: RngState | None, advance: Advance | None) -> WorkerState:
        record = self.record.after_task(advance, rng) if advance else self.record
        return tuple.__new__(WorkerState, (rng, record, self.witness))

    def has_past(self) -> bool:
        """Whether a new worker has something to recover, or to check."""
        return self.record.has_past() or self.witness is not None

    def next_epoch(self) -> WorkerState:
        return WorkerState(self.rng, self.record.next_pass(self.rng), self.witness)


class Begin(NamedTuple):
    """Opens an epoch in a worker."""

    shared_seed: int | None  # of a DataPipe
    state: WorkerState
    persistent: bool = False
    strict: bool = True  # whether a recovery must be shown to be exact
    restarted: bool = False  # whether the worker replaces one that died
