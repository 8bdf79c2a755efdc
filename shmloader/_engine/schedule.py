"""Which worker gets the next task and which task is delivered next: torch's rules, without I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from .._memory.pool import Grant
from .._memory.ring import Slot
from .._wire.messages import Reply, RngState


class Ticket:
    """One task, from the sampler's draw to the delivery of its batch."""

    # Defaults on the class make a new ticket cheap.
    number = -1  # unique in the pool
    epoch = -1
    packed: Any = None  # the indices as they are sent
    grant: Grant | None = None
    crashes: tuple[int, ...] = ()  # the positions in the batch at which workers died
    reply: Reply | None = None
    slot: Slot | None = None
    body: bytearray | None = None  # the batch, if it came through the socket
    rng: RngState | None = None  # the worker's, after this task
    staged: tuple[Any, BaseException | None] | None = None
    abandoned = False

    def __init__(
        self, position: int, indices: Any, sampler_state: tuple[int, bytes] | None
    ) -> None:
        self.position = position  # in the epoch
        self.indices = indices
        self.sampler_state = sampler_state  # from before this draw or an earlier one
        self.worker = 0


class Schedule:
    def __init__(self, workers: int, prefetch: int, *, in_order: bool) -> None:
        self.capacity = workers * prefetch
        self.in_order = in_order
        self.pending: deque[Ticket] = deque()
        self.active = [True] * workers
        self.cursor = 0
        self._load = [0] * workers

    def has_room(self) -> bool:
        return len(self.pending) < self.capacity and True in self.active

    def add(self, ticket: Ticket, worker: int | None = None) -> None:
        """Give the ticket to the next worker in turn, or to the one that had it before."""
        ticket.worker = self._next_worker() if worker is None else worker
        self._load[ticket.worker] += 1
        self.pending.append(ticket)

    def next_ready(self, is_ready: Callable[[Ticket], bool]) -> Ticket | None:
        if self.in_order:
            head = self.pending[0]
            return head if is_ready(head) else None
        return next(filter(is_ready, self.pending), None)

    def remove(self, ticket: Ticket) -> None:
        self.pending.remove(ticket)
        self._load[ticket.worker] -= 1

    def _next_worker(self) -> int:
        active = self.active
        # Out of order, a worker that has its share is passed over. One always has less than that.
        share = self.capacity if self.in_order else -(-self.capacity // sum(active))
        while True:
            worker, self.cursor = self.cursor, (self.cursor + 1) % len(active)
            if active[worker] and self._load[worker] < share:
                return worker
