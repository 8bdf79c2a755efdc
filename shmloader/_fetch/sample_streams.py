"""The random streams of a sample that is awaited, and of the tasks that it starts."""

from __future__ import annotations

import hashlib
import types
from collections import Counter
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any

from shmloader._random.seeder import SampleSeeder

# Calls `advance(value)` on a coroutine. Gives whether it has finished, and its result or future.
Step = Callable[[Any, Any], tuple[bool, Any]]

_current: ContextVar[SampleStreams | None] = ContextVar("sample_streams", default=None)


class SampleStreams:
    """The generators are switched to these streams for each step between two `await`s."""

    def __init__(self, seeder: SampleSeeder, key: tuple[int, int], step: Step) -> None:
        """`key` is the epoch's seed and the sample's position."""
        self._seeder, self._key, self._step = seeder, key, step
        self._saved: object = None
        self._started: Counter[str] | None = None  # helpers, by the name of their coroutine

    @types.coroutine
    def run(self, steps: Any) -> Generator[Any, Any, Any]:
        """Await the coroutine `steps`."""
        _current.set(self)
        _sharers.set([])
        seeder, advance, value = self._seeder, steps.send, None
        while True:
            if self._saved is None:
                seeder.seed(*self._key)
            else:
                seeder.restore(self._saved)
            finished = False
            try:
                finished, result = self._step(advance, value)
            finally:
                if not finished or self._started is not None:
                    self._saved = seeder.save()
            if finished:
                return result
            try:
                advance, value = steps.send, (yield result)
            except BaseException as error:
                advance, value = steps.throw, error

    def for_helper(self, name: str, *, shared: bool) -> SampleStreams:
        """These very streams, or others that depend on the helper's name and its turn."""
        self._started = self._started or Counter()
        self._started[name] += 1
        if shared:
            return self
        text = repr((self._key, name, self._started[name])).encode()
        seed = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1
        return SampleStreams(self._seeder, (seed, 0), self._step)


# The present task's helper that goes on with its streams, if there has been one.
_sharers: ContextVar[list[Any]] = ContextVar("sharers")


def make_task(loop: Any, coroutine: Any, **options: Any) -> Any:
    """An event loop's task factory.

    A helper goes on with its sample's streams, as if it had been awaited directly. One that runs
    beside another gets its own, or their draws would depend on which is faster. So does a
    library's, which may outlive the sample, or be started for some samples only.
    """
    import asyncio

    streams, code = _current.get(), getattr(coroutine, "cr_code", None)
    if streams is None:
        return asyncio.Task(coroutine, loop=loop, **options)
    sharers = _sharers.get()
    shared = all(each.done() for each in sharers) and "-packages" not in str(
        code and code.co_filename
    )
    own = streams.for_helper(code.co_qualname if code else "", shared=shared)

    async def helper() -> Any:
        return await own.run(coroutine)

    task = asyncio.Task(helper(), loop=loop, **options)
    task.add_done_callback(lambda _: coroutine.close())  # it may be cancelled before it starts
    if shared:
        sharers[:] = [task]
    return task
