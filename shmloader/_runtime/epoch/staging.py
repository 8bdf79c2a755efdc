"""The thread that pins batches or copies them to a device, ahead of the trainer."""

from __future__ import annotations

import contextlib
import queue
import threading
from typing import Any

from shmloader._runtime.epoch.settings import Stage
from shmloader._runtime.pool.pool import Poller, WorkerPool
from shmloader._runtime.pool.task import Result
from shmloader._transport.failure import Failure
from shmloader._transport.messages import BATCH

_IDLE_SECONDS = 0.05  # how often an idle stage may let go of slots that it has finished with


class StagingThread:
    """Polls the pool in the trainer's stead, and moves one epoch's results through a stage.

    Results that were loaded further ahead than usual, past a slow sample, wait in their slots.
    """

    def __init__(self, pool: WorkerPool, epoch: int, stage: Stage) -> None:
        self.staged: dict[int, Result] = {}  # by task id
        self._pool, self._epoch, self._stage = pool, epoch, stage
        self._prepared: dict[int, tuple[Any, BaseException | None]] = {}
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closed = self._is_full = self._is_awaited = False
        self._trainer_called = threading.Event()
        self._error: BaseException | None = None
        threading.Thread(target=self._run, name="shmloader-stage", daemon=True).start()

    def wait(self, seconds: float) -> None:
        """Until another result is staged, or for a short while."""
        error, self._error = self._error, None
        if error:
            raise error
        self._tell_thread(is_awaited=True)
        try:
            self._news.get(timeout=min(seconds, 0.25))
        except queue.Empty:
            if not self._error:
                self._pool.raise_if_failed()

    def take(self, result: Result) -> Any:
        """What the stage made of a staged result's batch."""
        del self.staged[result.task.id]
        prepared, error = self._prepared.pop(result.task.id)
        self._tell_thread(is_awaited=False)
        with contextlib.suppress(queue.Empty):
            self._news.get_nowait()  # or a trainer that never waits would let them pile up
        if error:
            try:
                raise error
            finally:
                error = None  # or the traceback's frame would keep the workers alive
        return prepared

    def close(self) -> None:
        # Not joined: this may run inside a garbage collection, on any thread.
        self._closed = True
        self.staged.clear()
        self._prepared.clear()

    def _tell_thread(self, *, is_awaited: bool) -> None:
        self._is_awaited = is_awaited
        self._trainer_called.set()

    def _run(self) -> None:
        poller = Poller()
        try:
            self._stage.enter_thread()
            while not self._closed:
                if self._stage_next():
                    continue
                # `idle` waits for the copies in flight, so first look for more to start.
                self._pool.poll(poller, 0)
                self._trainer_called.clear()
                if self._stage_next():
                    continue
                self._stage.idle()
                if self._is_full and not self._is_awaited:
                    self._trainer_called.wait(_IDLE_SECONDS)
                else:
                    self._pool.poll(poller, _IDLE_SECONDS)
        except BaseException as error:
            if not self._closed:
                self._error = error
                self._pool.close(f"its staging thread failed with {error!r}")
                self._news.put(None)
        finally:
            self._stage.leave_thread()

    def _stage_next(self) -> bool:
        results = list(self._pool.results.values())
        own = (result for result in results if result.task.epoch == self._epoch)
        result = min(own, key=lambda result: result.task.id, default=None)
        self._is_full = result is not None and not self._has_room_for(result)
        if result is None or self._is_full:
            return False
        prepared = self._prepare(result) if result.outcome == BATCH else (None, None)
        self._pool.release(result)
        self._prepared[result.task.id] = prepared
        self.staged[result.task.id] = result._replace(slot=None, body=None)
        self._is_awaited = False
        self._news.put(None)
        return True

    def _has_room_for(self, result: Result) -> bool:
        """There is always room for one that is due before all that are staged."""
        staged, pool = list(self.staged), self._pool
        usual = max(1, len(pool.workers)) * pool.depth
        return len(staged) < usual or result.task.id < min(staged)

    def _prepare(self, result: Result) -> tuple[Any, BaseException | None]:
        try:
            return self._stage.prepare(self._pool.decode(result), result.slot), None
        except Exception as error:
            return None, Failure.capture(error, "in the thread that stages batches").rebuild()
