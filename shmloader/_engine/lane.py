"""One worker id: its ring, its tasks, and all that a replacement needs to carry on its work."""

from __future__ import annotations

import dataclasses
import os
from collections import deque
from typing import Any

from .. import _core
from .._memory.limits import format_size, name_the_limit
from .._memory.pool import Grant, Pool
from .._memory.ring import Slot
from .._random.rng import merge
from .._wire import messages
from .._wire.messages import MARK_POSITION, MARK_TASK, MARKER_BYTES, NO_SAMPLE, Begin, Reply
from .._worker.fetch import name_sample
from .._worker.job import Job, Start
from .process import WorkerProcess, forks
from .schedule import Ticket


class Lane:
    process: WorkerProcess

    def __init__(self, pool: Pool, job: Job, start: Start) -> None:
        self.id = start.worker_id
        self.ring = pool.take_ring()
        self.sent: deque[Ticket] = deque()  # a worker replies in this order
        # As of the last reply received:
        self.rng = start.rng
        self.dataset_state = start.dataset_state
        self.mid_pass = False  # whether `dataset_state` is from a pass that has not ended
        self.epochs: dict[int, Begin] = {}
        self._pool, self._job, self._start = pool, job, start

    def launch(self, context: Any, job: Job) -> None:
        """Start a worker, or a dead one's replacement, and give it what was left undone."""
        slots = self.ring.hand_over(inherit=forks(context))
        self._pool.settle(self.ring)
        start = dataclasses.replace(
            self._start, rng=self.rng, dataset_state=self.dataset_state, slots=slots
        )
        self.process = WorkerProcess(context, job, start)
        for begin in self.epochs.values():
            self.process.send((messages.BEGIN, *begin))

    def begin(self, begin: Begin) -> None:
        self.epochs[begin.epoch] = begin
        self.process.send((messages.BEGIN, *begin))

    def end(self, epoch: int) -> None:
        del self.epochs[epoch]
        self.process.send((messages.END, epoch))

    def send(self, ticket: Ticket, grant: Grant) -> None:
        ticket.grant = grant
        self.sent.append(ticket)
        if self.ring.retired or self.ring.to_unmap:
            self.tidy()
        slot = grant.slot.id if grant.slot else None
        self.process.send(
            (messages.TASK, ticket.number, ticket.epoch, slot, grant.allowance, ticket.packed)
        )

    def tidy(self) -> None:
        """Have the worker unmap the slots that were retired."""
        ring = self.ring
        if ring.retired:
            self._pool.settle(ring)
        if ring.to_unmap:
            self.process.send((messages.UNMAP, ring.to_unmap))
            ring.to_unmap = []

    def greet(self, shares_marker: bool) -> None:
        self.process.greeted = True
        if shares_marker:
            self.process.marker = memoryview(self._map(MARKER_BYTES, "read")).cast("q")

    def receive(self, reply: Reply, body: bytearray | None) -> Ticket:
        ticket, pool = self.sent[0], self._pool
        created = None
        if reply.created:
            size, kind = reply.created
            created = Slot(ticket.number, size, self._map(size, "slot"), kind)
        grant, ticket.grant = ticket.grant, None
        assert grant is not None
        self.sent.popleft()
        if reply.size and body is None:
            ticket.slot = pool.receive(self.ring, grant, created, reply.size)
        else:
            pool.cancel(self.ring, grant)
        if reply.outcome == messages.BATCH:
            pool.observe(reply.size)
        if reply.rng:
            self.rng = merge(self.rng, reply.rng)
        if self._job.iterable:
            self.dataset_state = reply.dataset_state
            begin = self.epochs[ticket.epoch]
            ended = reply.ended or reply.outcome == messages.EXHAUSTED
            self.mid_pass = not ended
            self.epochs[ticket.epoch] = begin._replace(done=begin.done + 1, ended=ended)
        ticket.rng, ticket.body, ticket.reply = self.rng, body, reply
        return ticket

    def take_back(self) -> list[Ticket]:
        """The unanswered tasks of a worker that is gone, without the memory that they had."""
        tickets = list(self.sent)
        self.sent.clear()
        for ticket in tickets:
            if ticket.grant:
                self._pool.cancel(self.ring, ticket.grant)
                ticket.grant = None
        return tickets

    def position(self) -> int | None:
        """Where in its oldest task the worker is: None if not in it, NO_SAMPLE if between."""
        marker = self.process.marker
        if not self.sent or not self.process.greeted:
            return None
        if marker is None:
            return NO_SAMPLE
        return marker[MARK_POSITION] if marker[MARK_TASK] == self.sent[0].number else None

    def activity(self) -> str:
        position = self.position()
        if position is None:
            return "starting or waiting for work"
        name = name_sample(self._job, self.sent[0].indices, position)
        return f"working on {name}" if position == NO_SAMPLE else f"loading {name}"

    def _map(self, size: int, mode: Any) -> _core.Mapping:
        try:
            fd = self.process.channel.take_fd()
            try:
                return _core.Mapping(fd, size, mode)
            finally:
                os.close(fd)
        except OSError as error:
            raise name_the_limit(error, f"map {format_size(size)} of shared memory") from None
