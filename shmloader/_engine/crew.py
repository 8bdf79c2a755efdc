"""Supervises the workers of a loader: sends tasks, takes replies, and replaces the dead.

Invariant: after any call the books are in order, or else the crew has failed for good: its workers
are gone, its memory is back in the pool, and every further call raises. So an interrupt at any
instruction can end an epoch with an error, but cannot make it wrong.
"""

from __future__ import annotations

import atexit
import itertools
import multiprocessing.util  # noqa: F401 - its exit handler must be registered before ours
import os
import select
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .._memory.limits import note_address_limit
from .._memory.pool import Pool
from .._memory.segment import remove_stray_names
from .._wire import messages
from .._wire.failure import Failure
from .._wire.messages import Begin, Reply
from .._worker.job import Start
from .lane import Lane
from .process import GRACE_SECONDS, stop_all
from .recipe import Recipe
from .restart import JobAsStarted, describe_exit, why_no_restart
from .schedule import Ticket
from .stats import Counters

# A wait is cut into slices, after which deaths are looked for where there is no pidfd. They are
# short when another thread may take a reply just before this one goes to sleep.
_SLICE_SECONDS = 0.25
_SHARED_SLICE_SECONDS = 0.02

_crews: weakref.WeakSet[Crew] = weakref.WeakSet()


class Poller:
    """One for each waiting thread, since a poll object cannot be shared."""

    generation = -1
    poll: Any = None


class Crew:
    def __init__(self, recipe: Recipe, pool: Pool, counters: Counters, starts: list[Start]) -> None:
        self.job = recipe.job
        self.codec = recipe.job.framework.codec()
        self.base_seed = starts[0].base_seed
        self.lanes: list[Lane] = []
        self.pool = pool
        self.notices: deque[str] = deque()  # warnings, to be given outside the lock
        self.replies = 0
        self.suspect = False  # the last wait for it timed out or was interrupted
        self.error: Callable[[], BaseException] | None = None
        self._recipe, self._counters = recipe, counters
        self._queue: deque[Ticket] = deque()  # drawn, and waiting for memory
        self._epoch_numbers = itertools.count()
        self._unanswered: dict[int, int] = {}  # by epoch
        self._ending: set[int] = set()
        self._restarts = 0
        self._as_started = JobAsStarted(recipe.job)
        self._generation = 0  # changes with the set of descriptors to poll
        self._writing = False
        self._by_fd: dict[int, Lane] = {}
        _crews.add(self)
        self._guarded(self._launch, starts)

    def begin(self, make_begin: Callable[[int, Lane], Begin]) -> int:
        """Open an epoch in every worker, and return its number."""
        epoch = next(self._epoch_numbers)
        self._guarded(self._begin, epoch, make_begin)
        return epoch

    def submit(self, ticket: Ticket) -> None:
        self._guarded(self._submit, ticket)

    def release(self, ticket: Ticket, successor: Ticket | None = None) -> None:
        """The ticket's batch has been read. `successor` is submitted, and may get its slot."""
        self._guarded(self._release, ticket, successor)

    def end(self, epoch: int, unread: list[Ticket]) -> None:
        """Close an epoch. As in torch, tasks drawn for it still run and use up random numbers."""
        if self.error is None:
            self._guarded(self._end, epoch, unread)

    def unanswered(self) -> list[Ticket]:
        with self.pool.lock:
            return [*(ticket for lane in self.lanes for ticket in lane.sent), *self._queue]

    def pump(self, poller: Poller, seconds: float) -> None:
        """Wait a short while, `seconds` at most, and handle whatever happened."""
        if self._queue or self._writing or poller.generation != self._generation:
            self._guarded(self._prepare_wait, poller)
        limit = _SHARED_SLICE_SECONDS if len(self._unanswered) > 1 else _SLICE_SECONDS
        events = poller.poll(1000 * min(seconds, limit))
        self._guarded(self._handle, events, poller)

    def describe_stuck(self, waiting: list[Ticket]) -> str:
        with self.pool.lock:
            self.raise_if_failed()
            busy = [lane for lane in self.lanes if lane.sent]
            needed = [lane for lane in busy if any(t.worker == lane.id for t in waiting)]
            return "\n".join(
                f"Worker {lane.id} (pid {lane.process.pid}) is {lane.activity()}.\n"
                + lane.process.stack()
                for lane in (needed or busy)[:4]
            )

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise self.error()

    def close(self, reason: str = "the loader was closed") -> None:
        def shut_down() -> None:
            with self.pool.lock:
                self._shut_down(lambda: RuntimeError(f"this iterator cannot go on: {reason}"))

        if self.lanes:
            self.pool.outside_lock(shut_down)

    def disown(self) -> None:
        self.lanes = []
        self.error = lambda: RuntimeError(
            "this iterator belongs to the parent process; call iter() on the loader in the child"
        )

    def _guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        if self.error is not None:  # before the lock, which a fork may have left taken
            raise self.error()
        if self.pool.is_held_here():
            raise RuntimeError("a loader cannot be iterated from a signal handler that stopped it")
        with self.pool.lock:
            if self.error is not None:
                raise self.error()
            try:
                action(*arguments)
            except BaseException as error:
                text = f"this iterator cannot go on after {type(error).__name__}: {error}"
                self.suspect = True
                note_address_limit(error)
                self._shut_down(lambda: RuntimeError(text))
                raise

    def _shut_down(self, error: Callable[[], BaseException]) -> None:
        self.error = self.error or error
        lanes, self.lanes = self.lanes, []
        if not lanes:
            return
        self._queue.clear()
        self._by_fd.clear()
        processes = [lane.process for lane in lanes if hasattr(lane, "process")]
        try:
            stop_all(processes, 0.1 if self.suspect else GRACE_SECONDS)
        finally:
            remove_stray_names()
            for lane in lanes:
                self.pool.return_ring(lane.ring)

    def _launch(self, starts: list[Start]) -> None:
        for start in starts:
            self.lanes.append(Lane(self.pool, self.job, start))
            self.lanes[-1].launch(self._recipe.context, self.job)

    def _begin(self, epoch: int, make_begin: Callable[[int, Lane], Begin]) -> None:
        self._restarts = 0
        self._unanswered[epoch] = 0
        self.pool.reclaim()
        for lane in self.lanes:
            lane.begin(make_begin(epoch, lane))
        self._writing = True

    def _submit(self, ticket: Ticket) -> None:
        ticket.number = next(self.pool.numbers)
        self._unanswered[ticket.epoch] += 1
        self._queue.append(ticket)
        self._dispatch()

    def _dispatch(self, *, urgent: bool = False) -> None:
        queue, in_flight = self._queue, len(self.lanes) * self._recipe.prefetch
        while queue:
            lane = self.lanes[queue[0].worker]
            grant = self.pool.admit(lane.ring, in_flight, urgent=False)
            if grant is None and urgent:
                grant = self.pool.admit(lane.ring, in_flight, urgent=True)
            if grant is None:
                return
            urgent = False
            lane.send(queue.popleft(), grant)
            if lane.process.channel.outbox:
                self._writing = True

    def _release(self, ticket: Ticket, successor: Ticket | None = None) -> None:
        slot, ticket.slot, ticket.body = ticket.slot, None, None
        if slot:
            self.lanes[ticket.worker].ring.release(slot)
        if successor:
            self._submit(successor)
        elif self._queue:
            self._dispatch()

    def _end(self, epoch: int, unread: list[Ticket]) -> None:
        for ticket in unread:
            ticket.abandoned = True
            self._release(ticket)
        self._ending.add(epoch)
        self._end_if_answered(epoch)

    def _end_if_answered(self, epoch: int) -> None:
        if not self._unanswered[epoch]:
            self._ending.remove(epoch)
            del self._unanswered[epoch]
            for lane in self.lanes:
                lane.end(epoch)
                lane.tidy()

    def _prepare_wait(self, poller: Poller) -> None:
        # With nothing on its way, waiting for memory would be waiting for ever.
        self._dispatch(urgent=not any(lane.sent for lane in self.lanes))
        poll = select.poll()
        self._by_fd = {}
        self._writing = False
        for lane in self.lanes:
            channel = lane.process.channel
            self._writing |= bool(channel.outbox)
            poll.register(channel.socket, select.POLLIN | (select.POLLOUT if channel.outbox else 0))
            poll.register(lane.process.exit_fd, select.POLLIN)
            self._by_fd[channel.socket.fileno()] = self._by_fd[lane.process.exit_fd] = lane
        poller.poll = poll.poll
        poller.generation = -1 if self._writing else self._generation

    def _handle(self, events: list[tuple[int, int]], poller: Poller) -> None:
        if poller.generation not in (self._generation, -1):
            return  # another thread has replaced a worker, so these descriptors mean nothing
        dead = [] if events else [lane for lane in self.lanes if lane.process.has_exited()]
        for fd, event in events:
            lane = self._by_fd.get(fd)
            if lane is None or lane in dead:
                continue
            if fd == lane.process.exit_fd:
                if lane.process.has_exited():
                    dead.append(lane)
                continue
            if event & select.POLLOUT:
                lane.process.flush()
            try:
                self._read(lane)
            except BlockingIOError:
                pass
            except EOFError:
                dead.append(lane)
        for lane in dead:
            self._replace(lane)
        if self._queue:
            self._dispatch()

    def _read(self, lane: Lane) -> None:
        for message, body in lane.process.channel.receive():
            kind = message[0]
            if kind == messages.REPLY:
                reply = tuple.__new__(Reply, message)
                ticket = lane.receive(reply, body)
                self.replies += 1
                self._unanswered[ticket.epoch] -= 1
                if ticket.abandoned:
                    self._release(ticket)
                    self._end_if_answered(ticket.epoch)
            elif kind == messages.HELLO:
                lane.greet(message[1])
            elif kind == messages.CANNOT_START:
                self.error = Failure(*message[1]).rebuild
                raise self.error()

    def _replace(self, lane: Lane) -> None:
        process = lane.process
        code = process.exit_code()
        try:
            while True:
                self._read(lane)  # whatever it finished is good
        except (BlockingIOError, EOFError):
            pass
        what = f"{describe_exit(code)} while {lane.activity()}"
        obstacle = why_no_restart(lane, code, self.job, self._restarts, self._recipe.max_restarts)
        if obstacle:
            raise RuntimeError(
                f"DataLoader worker {lane.id} (pid {process.pid}) exited unexpectedly: it {what}. "
                f"{obstacle}\n{process.written_stack()}".rstrip()
            )
        self._restarts += 1
        self._counters.restarts += 1
        how = "from the dataset's own state" if self.job.iterable else "and no sample is lost"
        self.notices.append(
            f"shmloader worker {lane.id} (pid {process.pid}) {what}. It is restarted, {how} "
            f"(restart {self._restarts} of {self._recipe.max_restarts} this epoch)."
        )
        process.close()
        remove_stray_names()
        self._generation += 1
        self._by_fd = {}
        self._queue.extendleft(reversed(lane.take_back()))
        lane.launch(self._recipe.context, self._as_started.job())


def _close_all() -> None:
    for crew in list(_crews):
        crew.close("the interpreter is exiting")


def _disown_all() -> None:
    for crew in list(_crews):
        crew.disown()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)
