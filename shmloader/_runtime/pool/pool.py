"""A loader's worker processes behind four calls: submit, poll, release and resize."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import multiprocessing.util  # its exit handler must be registered before ours
import os
import select
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from shmloader._fetch.job import Start
from shmloader._fetch.recovery.inexact import Inexact
from shmloader._runtime.pool.child import GRACE_SECONDS
from shmloader._runtime.pool.counters import Counters
from shmloader._runtime.pool.dispatch import Dispatcher
from shmloader._runtime.pool.launcher import Launcher
from shmloader._runtime.pool.restart import RestartPolicy, not_restarted
from shmloader._runtime.pool.task import Result, Task
from shmloader._runtime.pool.worker import Worker
from shmloader._transport import messages
from shmloader._transport.failure import Failure
from shmloader._transport.memory.limits import note_address_limit
from shmloader._transport.memory.segment import remove_stray_names
from shmloader._transport.memory.slot_pool import NO_MEMORY, Grant, SlotPool, limit_idle_memory
from shmloader._transport.messages import BATCH, PART, Begin, WorkerState

# A wait is cut into slices, after which deaths are looked for where there is no pidfd. They are
# short when another thread may take a reply just before this one goes to sleep.
_SLICE_SECONDS = 0.25
_SHARED_SLICE_SECONDS = 0.02

_pools: weakref.WeakSet[WorkerPool] = weakref.WeakSet()


class Poller:
    """The descriptors that one thread waits on. Threads cannot share a poll object."""

    generation = -1
    poll: Any = None


class WorkerPool:
    """Answers every submitted task with one entry in `results`, whichever workers die meanwhile.

    After any call its records are consistent, or else it has failed for good: its workers are
    gone, its memory is given back, and every further call raises. So an interrupt at any
    instruction can end an epoch with an error, but cannot make it wrong.
    """

    def __init__(
        self,
        launcher: Launcher,
        slots: SlotPool,
        counters: Counters,
        starts: Sequence[Start],
        *,
        depth: int,
        max_restarts: int,
        resizable: bool,
    ) -> None:
        """`depth` is how many tasks a worker has at a time."""
        self.job = launcher.job
        self.codec = self.job.framework.codec()
        self.slots = slots
        self.first_start = starts[0]._replace(state=WorkerState())
        self.workers: dict[int, Worker] = {}
        self.results: dict[int, Result] = {}  # by task id, until they are released
        # The layouts of those that are still to be decoded or discarded. Only one thread can pop
        # each, and to do both would release a worker's GPU tensor twice.
        self._layouts: dict[int, Any] = {}
        self.dispatcher = Dispatcher(depth, slots.numbers)
        self.notices = launcher.notices  # warnings, to be given outside the lock
        self.replies = 0
        self.may_be_stuck = False  # the last wait for it timed out or was interrupted
        self.error: Callable[[], BaseException] | None = None
        self._launcher: Launcher | None = launcher
        self.counters, self.depth = counters, depth
        self._restarts = RestartPolicy(self.job, max_restarts)
        self._queue: deque[Task] = deque()  # waiting for memory or for a free worker
        self._epoch_numbers = itertools.count()
        self._open: set[int] = set()
        self._ending: set[int] = set()  # epochs that nobody reads, with tasks still unanswered
        self._generation = 0  # changes with the set of descriptors to poll
        self._writing = self._retiring = False
        self._by_fd: dict[int, Worker] = {}
        _pools.add(self)
        _close_before_children_are_joined(os.getpid())
        self._guarded(self._launch, starts)
        if max_restarts or resizable:
            self._guarded(launcher.prepare_for_late_workers)

    def begin(self, begin: Begin, states: Sequence[WorkerState]) -> int:
        """Open an epoch in every worker, each with its own state, and return its number."""
        epoch = next(self._epoch_numbers)
        self._guarded(self._begin, epoch, begin, states)
        return epoch

    def submit(self, task: Task) -> None:
        self._guarded(self._submit, task)

    def poll(self, poller: Poller, seconds: float) -> None:
        """Wait a short while, `seconds` at most, and handle whatever happened."""
        if self._queue or self._writing or poller.generation != self._generation:
            self._guarded(self._prepare_wait, poller)
        limit = _SHARED_SLICE_SECONDS if len(self._open) > 1 else _SLICE_SECONDS
        events = poller.poll(1000 * min(seconds, limit))
        self._guarded(self._handle, events, poller)

    def decode(self, result: Result) -> Any:
        """The batch of a result that is not yet released. It runs user code, so takes no lock."""
        slot, counters = result.slot, self.counters
        size, small_leaves, large_leaves = result.work[1:4]
        buffer: Any = result.body or b""
        lease = False
        if slot:
            buffer = slot.memory
            # From here on the slot is not reused, even if another thread closes the loader.
            reading = buffer.lease(0, 0)  # noqa: F841
        if self.error is not None or (layout := self._layouts.pop(result.task.id, None)) is None:
            self.raise_if_failed()
            raise RuntimeError("this batch's epoch has ended")
        if slot and large_leaves:
            lease = self.slots.may_lease(slot, size)
        if size:
            counters.memory.add(slot.kind if slot else "socket")
            counters.bytes += size
        counters.small_copies += small_leaves
        if large_leaves and not lease:
            counters.copies += 1
        try:
            return self.codec.decode(layout, buffer, lease)
        except Exception as error:
            note_address_limit(error)
            error.add_note(f"This happened while unpickling a batch from worker {result.worker}.")
            raise

    def release(self, result: Result, successor: Task | None = None) -> None:
        """The result has been read. `successor` is submitted, and may get its slot."""
        self._guarded(self._release, result, successor)

    def resize(self, size: int) -> None:
        """Start workers, or let some go once they have finished. For tasks that any may take."""
        self._guarded(self._resize, size)

    def end(self, epoch: int) -> None:
        """Close an epoch. As in torch, tasks for a fixed worker still run, and draw numbers."""
        if self.error is None:
            self._guarded(self._end, epoch)

    def unanswered(self) -> list[Task]:
        with self.slots.lock:
            sent = [task for worker in self.workers.values() for task, _ in worker.in_flight]
            return [*sent, *self._queue]

    def worker_pids(self) -> list[int]:
        return [worker.process.pid for worker in list(self.workers.values())]

    def has_idle_worker(self) -> bool:
        """Whether another task would be started at once."""
        with self.slots.lock:
            workers = self.workers.values()
            return not self._queue and any(not w.in_flight and not w.retiring for w in workers)

    def working_on(self, tasks: Sequence[Task]) -> list[Worker]:
        """The workers that these tasks wait for; all busy ones if none has been sent any."""
        draws = {(task.epoch, task.draw.number) for task in tasks}
        with self.slots.lock:
            self.raise_if_failed()
            busy = [worker for worker in self.workers.values() if worker.in_flight]
            return [
                worker
                for worker in busy
                if any((task.epoch, task.draw.number) in draws for task, _ in worker.in_flight)
            ] or busy

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise self.error()

    def close(self, reason: str = "the loader was closed") -> None:
        def shut_down() -> None:
            with self.slots.lock:
                self._shut_down(lambda: RuntimeError(f"this iterator cannot go on: {reason}"))
            limit_idle_memory(self.slots)

        if self._launcher:
            self.slots.outside_lock(shut_down)

    def disown(self) -> None:
        self.workers, self._launcher = {}, None
        self.error = lambda: RuntimeError(
            "this iterator belongs to the parent process; call iter() on the loader in the child"
        )

    def _guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        if self.error is not None:  # before the lock, which a fork may have left taken
            raise self.error()
        slots = self.slots
        if slots.is_held_here():
            raise RuntimeError("a loader cannot be iterated from a signal handler that stopped it")
        with slots.lock:
            if self.error is not None:
                raise self.error()
            try:
                action(*arguments)
            except BaseException as error:
                text = f"this iterator cannot go on after {type(error).__name__}: {error}"
                self.may_be_stuck = True
                note_address_limit(error)
                self._shut_down(lambda: RuntimeError(text))
                raise

    def _shut_down(self, error: Callable[[], BaseException]) -> None:
        self.error = self.error or error
        workers, self.workers = list(self.workers.values()), {}
        launcher, self._launcher = self._launcher, None
        if launcher is None:
            return
        self._queue.clear()
        self._by_fd.clear()
        self.results.clear()
        self._layouts.clear()
        try:
            launcher.stop_all(0.1 if self.may_be_stuck else GRACE_SECONDS)
        finally:
            remove_stray_names()
            for worker in workers:
                self.slots.return_ring(worker.ring)

    def _launch(self, starts: Sequence[Start]) -> None:
        assert self._launcher is not None
        for start in starts:
            worker = self.workers[start.worker_id] = Worker(self.slots, self.job, start)
            worker.launch(self._launcher)
        self._generation += 1

    def _begin(self, epoch: int, begin: Begin, states: Sequence[WorkerState]) -> None:
        self._restarts.begin_epoch()
        self._open.add(epoch)
        self.slots.reclaim()
        for id, worker in self.workers.items():
            worker.begin(epoch, begin._replace(state=states[id]) if states else begin)
        self._writing = True

    def _submit(self, task: Task) -> None:
        if task.parts > 1:
            self._queue.extend(self.dispatcher.split(task))
        elif self._queue or task.worker is None or not self._send(task, self.workers[task.worker]):
            self._queue.append(task)
        if self._queue:
            self._dispatch()

    def _dispatch(self, *, urgent: bool = False) -> None:
        queue, workers = self._queue, self.workers
        while queue:
            id = queue[0].worker
            worker = (
                self.dispatcher.choose(queue[0], workers.values()) if id is None else workers[id]
            )
            if worker is None or not self._send(queue[0], worker, urgent):
                return
            queue.popleft()
            urgent = False

    def _send(self, task: Task, worker: Worker, urgent: bool = False) -> bool:
        """False if the task has to wait for memory."""
        if task.share is PART:
            grant: Grant | None = NO_MEMORY  # its samples come through the socket, to be sent on
        else:
            grant = self.slots.admit(worker.ring, len(self.workers) * self.depth, urgent)
        if grant is None:
            return False
        worker.send(task, grant)
        if worker.process.channel.outbox:
            self._writing = True
        return True

    def _release(self, result: Result, successor: Task | None = None) -> None:
        self._layouts.pop(result.task.id, None)
        if self.results.pop(result.task.id, None) and result.slot:
            self.workers[result.worker].ring.release(result.slot)
        if successor:
            self._submit(successor)
        elif self._queue:
            self._dispatch()
        if self._retiring:
            self._stop_retired()

    def _resize(self, size: int) -> None:
        size = max(size, int(len(self._open) > 1))  # another iterator may still need one
        for id, worker in self.workers.items():
            worker.retiring = id >= size
        for id in range(size):
            if id not in self.workers:
                self._launch([self.first_start._replace(worker_id=id)])
                for epoch in self._open | self._ending:
                    self.workers[id].begin(epoch, Begin(None, WorkerState()))
        self._writing = True
        self._stop_retired()

    def _stop_retired(self) -> None:
        assert self._launcher is not None
        retiring = [worker for worker in self.workers.values() if worker.retiring]
        self._retiring = bool(retiring)
        unread = {result.worker for result in self.results.values()}
        finished = [each for each in retiring if not each.in_flight and each.id not in unread]
        if finished:
            self._launcher.stop([worker.process for worker in finished], GRACE_SECONDS)
            self._generation += 1
            self._by_fd = {}
        for worker in finished:
            del self.workers[worker.id]
            worker.ring.retire_all()
            self.slots.return_ring(worker.ring)

    def _end(self, epoch: int) -> None:
        self._open.remove(epoch)
        self._ending.add(epoch)
        self._requeue([])
        self.dispatcher.forget(epoch)
        for result in list(self.results.values()):
            if result.task.epoch == epoch:
                self._discard(result)
        self._end_if_answered(epoch)

    def _discard(self, result: Result) -> None:
        if (layout := self._layouts.pop(result.task.id, None)) is not None:
            # It fails if the worker has died since, which has freed the same memory.
            with contextlib.suppress(RuntimeError):
                self.codec.discard(layout)
        self._release(result)

    def _end_if_answered(self, epoch: int) -> None:
        if all(task.epoch != epoch for task in self.unanswered()):
            self._ending.remove(epoch)
            for worker in self.workers.values():
                worker.end(epoch)

    def _prepare_wait(self, poller: Poller) -> None:
        workers = self.workers.values()
        # With nothing on its way, waiting for memory would be waiting for ever.
        self._dispatch(urgent=not any(worker.in_flight for worker in workers))
        if not self._writing and poller.generation == self._generation:
            return
        poll = select.poll()
        self._by_fd = {}
        self._writing = False
        for worker in workers:
            channel, exit_fd = worker.process.channel, worker.process.exit_fd
            self._writing |= bool(channel.outbox)
            poll.register(channel.socket, select.POLLIN | (select.POLLOUT if channel.outbox else 0))
            poll.register(exit_fd, select.POLLIN)
            self._by_fd[channel.socket.fileno()] = self._by_fd[exit_fd] = worker
        poller.poll = poll.poll
        poller.generation = -1 if self._writing else self._generation

    def _handle(self, events: list[tuple[int, int]], poller: Poller) -> None:
        if poller.generation not in (self._generation, -1):
            return  # another thread has replaced a worker, so these descriptors mean nothing
        dead = [] if events else [w for w in self.workers.values() if w.process.has_exited()]
        for fd, event in events:
            worker = self._by_fd.get(fd)
            if worker is None or worker in dead:
                continue
            if fd == worker.process.exit_fd:
                if worker.process.has_exited():
                    dead.append(worker)
                continue
            if event & select.POLLOUT:
                worker.process.channel.flush()
            try:
                self._read(worker)
            except EOFError:
                dead.append(worker)
        for worker in dead:
            self._replace(worker)
        if self._queue:
            self._dispatch()
        if self._retiring:
            self._stop_retired()

    def _read(self, worker: Worker) -> None:
        for message, body in worker.process.channel.receive():
            kind = message[0]
            if kind == messages.REPLY:
                self._file(worker.receive(message, body))
            elif kind == messages.HELLO:
                worker.greet(message[1])
            elif kind == messages.OPENED:
                worker.opened(*message[1:3])
                self.notices += filter(None, message[3:])
            elif kind == messages.INEXACT:
                death, reason = worker.last_death, message[1]
                refusal = functools.partial(not_restarted, death) if death else Inexact
                self.error = functools.partial(refusal, reason)
                raise self.error()
            elif kind == messages.CANNOT_START:
                self.error = Failure(*message[1]).rebuild
                raise self.error()

    def _file(self, result: Result) -> None:
        task = result.task
        self.replies += 1
        self.counters.add_work(result.work, result.worker)
        if result.outcome == BATCH and (task.share is not PART or task.epoch in self._ending):
            self._layouts[task.id] = result.payload
        if task.epoch in self._ending:
            if result.slot:
                self.workers[result.worker].ring.release(result.slot)
            self._discard(result)
            self._end_if_answered(task.epoch)
        elif task.share is not PART:
            self.results[task.id] = result
        elif joining := self.dispatcher.join(result):
            self._queue.appendleft(joining)

    def _replace(self, worker: Worker) -> None:
        assert self._launcher is not None
        code = worker.process.exit_code()
        try:
            while worker.process.channel.has_message():
                self._read(worker)  # whatever it finished is good
        except EOFError:
            pass
        self.notices.append(self._restarts.allow(worker, code))
        self.counters.restarts += 1
        self._launcher.stop([worker.process], 0)
        remove_stray_names()
        self._generation += 1
        self._by_fd = {}
        self._requeue(worker.take_back())
        worker.launch(self._launcher)
        for epoch in list(self._ending):
            self._end_if_answered(epoch)

    def _requeue(self, tasks: list[Task]) -> None:
        """Also drops the tasks of closed epochs that no worker's random stream depends on."""
        wanted = (
            t for t in (*tasks, *self._queue) if t.epoch in self._open or t.worker is not None
        )
        # In their first order, or a later batch could take the memory that an earlier one needs.
        self._queue = deque(sorted(wanted, key=lambda task: task.id))


def _close_all() -> None:
    for pool in list(_pools):
        pool.close("the interpreter is exiting")


@functools.cache
def _close_before_children_are_joined(pid: int) -> None:
    """A trainer that multiprocessing started runs no atexit hook before it sends its children
    SIGTERM and waits for them, and ours may outlive that signal."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=100)


def _disown_all() -> None:
    for pool in list(_pools):
        pool.disown()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)
