"""The trainer's record of one worker id, which outlasts the processes that serve it."""

from __future__ import annotations

import os
from collections import deque
from typing import Any

from shmloader import _core
from shmloader._fetch.fetch import name_sample
from shmloader._fetch.job import Job, Start
from shmloader._random.rng import merge
from shmloader._runtime.pool.launcher import Launcher
from shmloader._runtime.pool.process import WorkerProcess
from shmloader._runtime.pool.task import Result, Task
from shmloader._transport import messages
from shmloader._transport.memory.limits import format_size, name_the_limit
from shmloader._transport.memory.ring import Slot
from shmloader._transport.memory.slot_pool import Grant, SlotPool
from shmloader._transport.messages import (
    MARK_POSITION,
    MARK_TASK,
    MARKER_BYTES,
    NO_SAMPLE,
    WHOLE,
    Begin,
    Changes,
    WorkerState,
)
from shmloader._transport.pass_record import PassRecord, Witness


class Worker:
    """Owns a worker's slots, its unanswered tasks, and its state as of its last reply.

    That is all that a replacement needs, so the process may die at any moment.
    """

    process: WorkerProcess

    def __init__(self, slots: SlotPool, job: Job, start: Start) -> None:
        self.id = start.worker_id
        self.ring = slots.take_ring()
        self.in_flight: deque[tuple[Task, Grant]] = deque()  # a worker replies in this order
        self.state = start.state
        self.passes: dict[int, Begin] = {}  # by epoch, as of the last reply
        self.is_opening = False  # it has yet to say that it is where its state says
        self.last_death: str | None = None
        self.retiring = False
        self._slots, self._job, self._start = slots, job, start

    def launch(self, launcher: Launcher) -> None:
        """Start the process, or its replacement, and open the epochs that are under way."""
        inherited = self.ring.hand_over(inherit=launcher.passes_slots_on)
        self._slots.settle(self.ring)
        self.process = launcher.start(self._start._replace(state=self.state, slots=inherited))
        for epoch, begin in self.passes.items():
            self._send_begin(epoch, begin._replace(strict=True))

    def begin(self, epoch: int, begin: Begin) -> None:
        if self._job.seeds_samples:  # then no epoch keeps the workers' states
            begin = begin._replace(state=self.state)
        self.passes[epoch], self.state = begin, begin.state
        self._send_begin(epoch, begin)

    def opened(self, epoch: int, record: PassRecord) -> None:
        self.is_opening = False
        if begin := self.passes.get(epoch):
            self.state = self.state._replace(record=record)
            self.passes[epoch] = begin._replace(state=self.state)

    def end(self, epoch: int) -> None:
        del self.passes[epoch]
        self.process.channel.send((messages.END, epoch))
        self._unmap_retired()

    def send(self, task: Task, grant: Grant) -> None:
        self.in_flight.append((task, grant))
        if self.ring.retired or self.ring.to_unmap:
            self._unmap_retired()
        id, epoch, _, draw, packed, _, share, body = task
        slot, allowance, _ = grant
        message = (messages.TASK, id, epoch, slot and slot.id, allowance, packed, draw[2], share)
        self.process.channel.send(message, body)

    def greet(self, shares_marker: bool) -> None:
        self.process.greeted = True
        if shares_marker:
            self.process.marker = memoryview(self._map(MARKER_BYTES, "read")).cast("q")

    def receive(self, reply: tuple[Any, ...], body: bytearray | None) -> Result:
        _, outcome, payload, created, work, changes = reply
        task, grant = self.in_flight[0]
        if created:
            size, kind = created
            created = Slot(task.id, size, self._map(size, "slot"), kind)
        size = work[1]
        self.in_flight.popleft()
        slot = None
        if size and body is None:
            slot = self._slots.receive(self.ring, grant, created, size)
        else:
            self._slots.cancel(self.ring, grant, size)
        if changes:
            changes = Changes._make(changes)
            self._advance(task, changes)
        pid = self.process.pid
        fields = task, self.id, pid, outcome, payload, slot, body, work, changes, self.state
        return tuple.__new__(Result, fields)

    def take_back(self) -> list[Task]:
        """The unanswered tasks of a process that is gone, without the memory that they had."""
        in_flight, self.in_flight = self.in_flight, deque()
        for _, grant in in_flight:
            self._slots.cancel(self.ring, grant)
        return [task for task, _ in in_flight]

    def position(self) -> tuple[Task, int] | None:
        """The task that the process is in, and the row of its sample or NO_SAMPLE."""
        marker = self.process.marker
        if not self.in_flight or not self.process.greeted:
            return None
        if marker is None:
            return self.in_flight[0][0], NO_SAMPLE
        id, row = marker[MARK_TASK], marker[MARK_POSITION]
        return next(((task, row) for task, _ in self.in_flight if task.id == id), None)

    def activity(self) -> str:
        position = self.position()
        if position is None:
            return "starting or waiting for work"
        task, row = position
        name = name_sample(self._job, task.draw.indices, row)
        return f"working on {name}" if row == NO_SAMPLE else f"loading {name}"

    def _advance(self, task: Task, changes: Changes) -> None:
        epoch, rng = task.epoch, merge(self.state.rng, changes.rng)
        if self._job.iterable:
            shared_seed, state, *rest = self.passes[epoch]
            self.state = state.after_task(rng, changes.advance)
            self.passes[epoch] = tuple.__new__(Begin, (shared_seed, self.state, *rest))
        elif changes.advance and task.share is WHOLE:
            _, digest, found = changes.advance
            assert found is not None
            witness = Witness(found["path"], task.packed, task.draw.seed, self.state.rng, digest)
            self.state = WorkerState(rng, witness=witness)
        elif changes.rng:
            self.state = self.state.after_task(rng, None)

    def _send_begin(self, epoch: int, begin: Begin) -> None:
        state = begin.state if self._job.iterable else self.state
        self.is_opening = self._job.iterable or state.witness is not None
        begin = begin._replace(state=state, restarted=self.last_death is not None)
        self.process.channel.send((messages.BEGIN, epoch, begin))

    def _unmap_retired(self) -> None:
        ring = self.ring
        self._slots.settle(ring)
        if ring.to_unmap:
            self.process.channel.send((messages.UNMAP, ring.to_unmap))
            ring.to_unmap = []

    def _map(self, size: int, mode: Any) -> _core.Mapping:
        try:
            fd = self.process.channel.take_fd()
            try:
                return _core.Mapping(fd, size, mode)
            finally:
                os.close(fd)
        except OSError as error:
            raise name_the_limit(error, f"map {format_size(size)} of shared memory") from None
