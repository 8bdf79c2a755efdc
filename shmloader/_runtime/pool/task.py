"""The immutable values that go into a worker pool and come out of it."""

from __future__ import annotations

from typing import Any, NamedTuple

from shmloader._transport.memory.ring import Slot
from shmloader._transport.messages import WHOLE, Changes, Seed, WorkerState


class Draw(NamedTuple):
    """One batch's indices, as they came from the sampler."""

    number: int  # of earlier draws in the epoch
    indices: Any
    seed: Seed | None
    sampler_snapshot: Any  # the latest one from before this draw


class Task(NamedTuple):
    """An order to load one batch. It is answered by exactly one Result."""

    id: int
    epoch: int
    worker: int | None  # None for whichever is free
    draw: Draw
    packed: Any  # the indices as they are sent
    parts: int = 1  # how many workers should share it
    share: Any = WHOLE  # set on the tasks that the pool makes out of a shared one
    body: bytes = b""  # the samples of the parts to join


class Result(NamedTuple):
    """A worker's answer to a task. Its slot stays reserved until the result is released."""

    task: Task
    worker: int
    pid: int
    outcome: int
    payload: Any  # a batch's layout, or a failure's fields
    slot: Slot | None
    body: bytearray | None  # the batch, if it came through the socket
    work: tuple[Any, ...]  # the fields of a Work
    changes: Changes | None
    state: WorkerState  # the worker's, after this task
