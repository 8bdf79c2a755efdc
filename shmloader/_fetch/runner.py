"""Runs one task at a time and measures it, in a worker or in the trainer."""

from __future__ import annotations

import time
from collections.abc import Callable
from time import perf_counter
from typing import Any

from shmloader._accel import fast_paths
from shmloader._fetch.async_reader import AsyncReader, EventLoop, Reads
from shmloader._fetch.cpu_wait import CpuWait
from shmloader._fetch.fetch import Fetcher, MapFetcher
from shmloader._fetch.job import Job
from shmloader._fetch.produce import Producer
from shmloader._random.rng import Generator, RngState
from shmloader._random.seeder import SampleSeeder
from shmloader._transport.messages import MARK_SLOWEST, MARK_SLOWEST_NANOSECONDS, Changes, Seed

_SLOW_NANOSECONDS = 20_000  # a faster sample is not worth naming
_BRIEF_SECONDS = 300e-6  # after a briefer task, reading the CPU clock would cost the trainer 1%


class TaskRunner:
    """Call `start_task`, then one of the ways to load, and then `finish_task` whatever happened."""

    def __init__(
        self,
        job: Job,
        held: list[Generator],
        marker: memoryview,
        ship: Callable[[Any], Any] | None,
        loop: EventLoop,
    ) -> None:
        """`held` are the dataset's generators. Without `ship`, batches stay in this process."""
        self._job, self._marker, self._ships = job, marker, ship is not None
        self.generators = [*job.framework.generators(), *held]
        self.seeder = SampleSeeder(self.generators) if job.seeds_samples else None
        self.producer = Producer(job, marker, ship)
        self.reader = None
        if job.concurrency and self.seeder:
            self.reader = AsyncReader(job, marker, self.seeder, self.producer.run_native, loop)
        # The trainer's other threads are none of the loader's doing.
        self._cpu_clock = time.process_time if ship else time.thread_time
        self._cpu_wait = CpuWait() if job.auto and ship else None
        self._started = self._cpu = self._waited = 0.0
        self._is_brief = False

    def begin_epoch(self) -> None:
        for hook in self._job.hooks:
            hook.on_begin()

    def map_fetcher(self) -> MapFetcher:
        return MapFetcher(self._job, self._marker, self.seeder)

    def start_task(self) -> None:
        for hook in self._job.hooks:
            if hook.watches_tasks:
                hook.before_task()
        self._marker[MARK_SLOWEST_NANOSECONDS] = 0
        self.producer.seconds = (0.0, 0.0, 0.0)
        if self._cpu_wait:
            self._waited = self._cpu_wait.seconds()
        self._cpu, self._started = 0.0 if self._is_brief else self._cpu_clock(), perf_counter()

    def load(
        self, fetcher: Fetcher, indices: Any, seed: Seed | None, reads: Reads | None = None
    ) -> Any:
        """The batch, or what `ship` returned for it. `reads` are those begun for it earlier."""
        for hook in self._job.hooks:
            if hook.watches_tasks:
                hook.before_load(indices)
        if seed:
            fetcher.seed(seed)
        if self.reader is None:
            batch = self.producer.produce(fetcher, indices)
            if fetcher.recorder and not self._ships:
                fetcher.recorder.inspect(batch)
            return batch
        assert seed is not None
        reads = reads or self.reader.start(indices, seed)
        self.reader.finish(reads)
        fetcher.skipped = []
        samples = fetcher.fetch(indices, reads)
        self._marker[MARK_SLOWEST], self._marker[MARK_SLOWEST_NANOSECONDS] = reads.slowest()
        return self.producer.collate_and_ship(fetcher, samples)

    def finish_task(
        self,
        fetcher: Fetcher,
        indices: Any,
        sizes: tuple[int, int, int, int] = (1, 0, 0, 0),
        rng: RngState | None = None,
    ) -> tuple[tuple[Any, ...], Changes | None]:
        """The fields of its Work, which begin with `sizes`, and what else there is to tell."""
        job, marker, started = self._job, self._marker, self._started
        _, collate, copy = self.producer.seconds
        seconds = perf_counter() - started
        dataset = seconds - collate - copy
        cpu = seconds if self._is_brief else self._cpu_clock() - self._cpu
        self._is_brief = seconds < _BRIEF_SECONDS and not self._ships
        waited = self._cpu_wait.seconds() - self._waited if self._cpu_wait else 0.0
        slowest = marker[MARK_SLOWEST_NANOSECONDS]
        index = (
            fetcher.index_at(indices, marker[MARK_SLOWEST]) if slowest > _SLOW_NANOSECONDS else None
        )
        notes = self._notes(fetcher, indices)
        advance, state = None, 0.0
        if fetcher.recorder:
            state = -perf_counter()
            advance = fetcher.recorder.advance(fetcher.ended)
            state += perf_counter()
        times = started, dataset, collate, copy, cpu, waited, state, slowest * 1e-9
        work = (*sizes, *times, index, fast_paths.take())
        if job.iterable:
            fetcher.samples = []
        if rng or advance or notes or fetcher.skipped:
            return work, Changes(rng, advance, fetcher.skipped, notes)
        return work, None

    def _notes(self, fetcher: Fetcher, indices: Any) -> list[Any] | None:
        hooks = self._job.hooks
        notes: list[Any] | None = None
        for place, hook in enumerate(hooks):
            if not hook.watches_tasks:
                continue
            if self._job.iterable:
                hook.on_samples(fetcher.samples, fetcher.ended)
            if (note := hook.after_task(indices)) is not None:
                notes = notes or [None] * len(hooks)
                notes[place] = note
        return notes
