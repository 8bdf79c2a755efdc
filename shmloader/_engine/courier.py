"""Brings replies to the trainer's thread as batches: directly, or through a staging thread."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from .._memory.limits import note_address_limit
from .._wire import messages
from .._wire.failure import Failure
from .crew import Crew, Poller
from .recipe import Stage
from .schedule import Ticket
from .stats import Counters

_IDLE_SECONDS = 0.05  # how often an idle stage may let go of slots that it has finished with


class TimedOut(RuntimeError):
    """The batch is late, and may still come."""


class Courier:
    def __init__(self, crew: Crew, counters: Counters, timeout: float) -> None:
        self._crew, self._counters, self._timeout = crew, counters, timeout
        self._poller = Poller()

    def is_ready(self, ticket: Ticket) -> bool:
        return ticket.reply is not None

    def expect(self, ticket: Ticket) -> None:
        """The ticket has been submitted."""

    def collect(self, ticket: Ticket) -> Any:
        """The batch of a ready ticket."""
        return self._unpack(ticket)

    def close(self) -> None:
        """No more tickets will be collected."""

    def wait_until(self, found: Callable[[], Any], waiting: Callable[[], list[Ticket]]) -> Any:
        """What `found` returns once that is true. As in torch, any reply restarts the timeout."""
        crew, timeout = self._crew, self._timeout
        replies, deadline, left = -1, 0.0, 1.0
        try:
            while not (result := found()):
                if timeout:
                    now = time.monotonic()
                    if replies != crew.replies:
                        replies, deadline = crew.replies, now + timeout
                    left = deadline - now
                    if left <= 0:
                        stuck = crew.describe_stuck(waiting())
                        raise TimedOut(f"DataLoader timed out after {timeout} seconds. {stuck}")
                self._wait(left)
        except BaseException:
            crew.suspect = True
            raise
        crew.suspect = False
        return result

    def _wait(self, seconds: float) -> None:
        self._crew.pump(self._poller, seconds)

    def _unpack(self, ticket: Ticket) -> Any:
        crew, counters = self._crew, self._counters
        with crew.pool.lock:
            crew.raise_if_failed()
            reply, slot = ticket.reply, ticket.slot
            assert reply is not None
            buffer: Any = ticket.body or b""
            lease = False
            if slot:
                buffer = slot.memory
                lease = reply.large_leaves > 0 and crew.pool.may_lease(slot, reply.size)
                # Should another thread close the loader now, the slot still is not reused.
                reading = buffer.lease(0, 0)  # noqa: F841
        if reply.size:
            counters.memory.add(slot.kind if slot else "socket")
        counters.bytes += reply.size
        counters.small_copies += reply.small_leaves
        counters.copies += reply.large_leaves > 0 and not lease
        try:
            return crew.codec.decode(reply.payload, buffer, lease)
        except Exception as error:
            note_address_limit(error)
            error.add_note(f"This happened while unpickling a batch from worker {ticket.worker}.")
            raise


class StagingCourier(Courier):
    def __init__(self, crew: Crew, counters: Counters, timeout: float, stage: Stage) -> None:
        super().__init__(crew, counters, timeout)
        self._stage = stage
        self._expected: queue.SimpleQueue[Ticket | None] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closed = False
        self._error: BaseException | None = None
        threading.Thread(target=self._run, name="shmloader-stage", daemon=True).start()

    def is_ready(self, ticket: Ticket) -> bool:
        return ticket.staged is not None

    def expect(self, ticket: Ticket) -> None:
        self._expected.put(ticket)

    def collect(self, ticket: Ticket) -> Any:
        assert ticket.staged is not None
        (prepared, error), ticket.staged = ticket.staged, None
        with contextlib.suppress(queue.Empty):
            self._news.get_nowait()  # or a trainer that never waits would let them pile up
        if error:
            raise error
        return self._stage.deliver(prepared)

    def close(self) -> None:
        # Not joined: this may run inside a garbage collection, on any thread.
        self._closed = True
        self._expected.put(None)

    def _wait(self, seconds: float) -> None:
        error, self._error = self._error, None
        if error:
            raise error
        try:
            self._news.get(timeout=min(seconds, 0.25))
        except queue.Empty:
            if not self._error:
                self._crew.raise_if_failed()

    def _run(self) -> None:
        tickets: list[Ticket] = []
        try:
            self._stage.enter_thread()
            while not self._closed:
                self._step(tickets)
        except BaseException as error:
            if not self._closed:
                self._error = error
                self._crew.close(f"its staging thread failed with {error!r}")
                self._news.put(None)
        finally:
            self._stage.leave_thread()

    def _step(self, tickets: list[Ticket]) -> None:
        with contextlib.suppress(queue.Empty):
            while new := self._expected.get(not tickets, _IDLE_SECONDS):
                tickets.append(new)
        ticket = next((ticket for ticket in tickets if ticket.reply), None)
        if ticket:
            tickets.remove(ticket)
            staged = self._prepare(ticket)
            self._crew.release(ticket)
            ticket.staged = staged
            self._news.put(None)
        elif not self._closed:
            self._stage.idle()
            if tickets:
                self._crew.pump(self._poller, _IDLE_SECONDS)

    def _prepare(self, ticket: Ticket) -> tuple[Any, BaseException | None]:
        assert ticket.reply is not None
        if ticket.reply.outcome != messages.BATCH or ticket.abandoned:
            return None, None
        try:
            return self._stage.prepare(self._unpack(ticket), ticket.slot), None
        except Exception as error:
            return None, Failure.capture(error, "in the thread that stages batches").rebuild()
