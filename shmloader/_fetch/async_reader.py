"""Awaits the samples of a dataset whose `__getitem__` is `async`, many at a time."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from shmloader._fetch.fetch import listed
from shmloader._fetch.job import Job
from shmloader._fetch.readers import Declined, Wrapper, handler_of
from shmloader._fetch.sample_streams import SampleStreams, make_task
from shmloader._random.seeder import SampleSeeder
from shmloader._transport.messages import MARK_POSITION, MARK_TASK, NO_SAMPLE, NO_TASK, Seed

if TYPE_CHECKING:
    import asyncio


def is_async(dataset: Any) -> bool:
    if inspect.iscoroutinefunction(getattr(type(dataset), "__getitem__", None)):
        return True
    with contextlib.suppress(Declined):  # it is none of the wrappers that only pass indices on
        if isinstance(handler := handler_of(dataset), Wrapper):
            return any(map(is_async, handler.members(dataset)))
    return False


class EventLoop:
    """One loop for as long as a dataset's copy lives, since its connections are bound to it."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        import asyncio  # it takes 15 ms, and few datasets need it

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._loop.set_task_factory(make_task)
        return self._loop

    def run_until(self, future: asyncio.Future[Any], readable: int | None = None) -> None:
        """Run until the future is done, or the descriptor can be read."""
        import asyncio

        if asyncio._get_running_loop() is not None:
            # A notebook runs its cells in a loop, and a thread can run only one.
            thread = threading.Thread(target=self.run_until, args=(future, readable), daemon=True)
            thread.start()
            thread.join()
            return
        loop = self.get()

        def stop(*_: object) -> None:
            loop.stop()

        with self._running:
            future.add_done_callback(stop)
            if readable is not None:
                loop.add_reader(readable, stop)
            try:
                loop.run_forever()
            finally:
                future.remove_done_callback(stop)
                if readable is not None:
                    loop.remove_reader(readable)

    def close(self) -> None:
        """Cancel what is still being read, and let it clean up."""
        loop, self._loop = self._loop, None
        if loop is None or loop.is_running():
            return
        import asyncio

        if (tasks := asyncio.all_tasks(loop)) and asyncio._get_running_loop() is None:
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        loop.close()


class Reads:
    """A batch's reads. Once `done` is, it stands in for the dataset, for one pass over the rows."""

    def __init__(self, count: int, done: asyncio.Future[None]) -> None:
        self.done = done
        self.tasks: list[Any] = []  # the loop itself holds them only weakly
        self._outcomes: list[tuple[Any, Exception | None, int]] = [(None, None, 0)] * count
        self._missing, self._row = count, 0
        if not count:
            done.set_result(None)

    def record(self, row: int, sample: Any, error: Exception | None, nanoseconds: int) -> None:
        self._outcomes[row] = sample, error, nanoseconds
        self._missing -= 1
        if not self._missing:
            self.done.set_result(None)

    def slowest(self) -> tuple[int, int]:
        times = [nanoseconds for _, _, nanoseconds in self._outcomes]
        return max(enumerate(times), key=lambda pair: pair[1], default=(0, 0))

    def __getitem__(self, index: Any) -> Any:
        sample, error, _ = self._outcomes[self._row]
        self._row += 1
        if error:
            raise error
        return sample


class AsyncReader:
    """Keeps up to `job.concurrency` reads in flight, in the order in which they were started.

    Each read has random streams of its own.
    """

    def __init__(
        self,
        job: Job,
        marker: memoryview,
        seeder: SampleSeeder,
        run_native: Callable[..., Any],
        loop: EventLoop,
    ) -> None:
        import asyncio

        self._job, self._marker, self._seeder = job, marker, seeder
        self._run_native, self._loop = run_native, loop
        self._room = asyncio.Semaphore(job.concurrency or 1)
        self._in_flight: dict[tuple[int, int], None] = {}  # task and row, oldest first

    def start(self, indices: Any, seed: Seed, task: int = NO_TASK) -> Reads:
        loop, (epoch_seed, first, stride) = self._loop.get(), seed
        rows = listed(self._job, indices) if self._job.batched else [indices]
        reads = Reads(len(rows), loop.create_future())
        for row, index in enumerate(rows):
            key = epoch_seed, first + row * stride
            streams = SampleStreams(self._seeder, key, partial(self._run_step, task, row))
            reads.tasks.append(loop.create_task(self._read(reads, task, row, index, streams)))
        return reads

    def wait(self, reads: Reads, readable: int) -> bool:
        """Whether the reads are done. Returns early if the descriptor can be read."""
        if not reads.done.done():
            self._loop.run_until(reads.done, readable)
        return reads.done.done()

    def finish(self, reads: Reads) -> None:
        try:
            while not reads.done.done():
                self._loop.run_until(reads.done)
        except BaseException:
            for task in reads.tasks:
                task.cancel()
            raise

    async def _read(
        self, reads: Reads, task: int, row: int, index: Any, streams: SampleStreams
    ) -> None:
        import asyncio

        sample = failure = None
        async with self._room:
            started = perf_counter_ns()
            self._in_flight[task, row] = None
            try:
                sample = await streams.run(self._sample(index))
            except Exception as error:
                failure = error
            except asyncio.CancelledError as error:
                if reads.tasks[row].cancelling():
                    raise
                failure = RuntimeError("something that __getitem__ awaited was cancelled")
                failure.__cause__ = error
            finally:
                del self._in_flight[task, row]
                self._mark_oldest()
        reads.record(row, sample, failure, perf_counter_ns() - started)

    async def _sample(self, index: Any) -> Any:
        sample = self._job.dataset[index]
        return await sample if inspect.isawaitable(sample) else sample

    def _run_step(self, task: int, row: int, advance: Any, value: Any) -> tuple[bool, Any]:
        self._marker[MARK_TASK], self._marker[MARK_POSITION] = task, row
        try:
            return self._run_native(_step, advance, value)  # type: ignore[no-any-return]
        finally:
            self._mark_oldest()

    def _mark_oldest(self) -> None:
        """While nothing runs, a timeout should name the read that has waited longest."""
        oldest = next(iter(self._in_flight), (NO_TASK, NO_SAMPLE))
        self._marker[MARK_TASK], self._marker[MARK_POSITION] = oldest


def _step(advance: Callable[[Any], Any], value: Any) -> tuple[bool, Any]:
    try:
        return False, advance(value)
    except StopIteration as stop:
        return True, stop.value
