"""The iterator that users hold, whichever way its batches are loaded."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sized
from time import perf_counter
from typing import Any, NoReturn, Protocol, cast

from shmloader._fetch.fetch import MAX_FAILURES_IN_A_ROW
from shmloader._runtime.epoch.hooks import Hooks
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.pool.counters import Counters
from shmloader._warnings import warn

NOTHING = object()


class Source(Protocol):
    """Loads an epoch's batches, and advances its `Progress`."""

    def step(self) -> Any:
        """Finish one task, and return its batch or NOTHING. Sets `progress.finished` at the end.

        It leaves `progress.before_step` set, unless it raises an Exception.
        """

    def worker_pids(self) -> list[int]: ...

    def close(self) -> None:
        """May be called twice, and from a garbage collection on any thread."""


class Notices:
    """What a step has to tell the user. It is told once the step is over, as it may raise."""

    def __init__(self, counters: Counters) -> None:
        self.warnings: list[str | Exception] = []
        self.failures_in_a_row = 0  # since the last batch
        self._counters = counters
        self._last_skip: dict[str, Any] = {}

    def add_skipped(self, skipped: list[dict[str, Any]], *, whole_batch: bool) -> None:
        self.failures_in_a_row = self.failures_in_a_row + len(skipped) if whole_batch else 0
        self._last_skip = skipped[-1]
        self.warnings.append(self._counters.add_skipped(skipped))

    def check_something_loads(self, progress: Progress) -> None:
        """Skipping must not hide a dataset that is broken throughout."""
        count, last = self.failures_in_a_row, self._last_skip
        if count >= (1 if progress.finished and not progress.delivered else MAX_FAILURES_IN_A_ROW):
            self.failures_in_a_row = 0
            raise RuntimeError(
                f'{count} samples failed in a row, which on_error="skip" does not cover. The last '
                f"was sample {last['index']!r}: {last['error']}"
            )


class EpochIterator:
    """Steps its source until there is a batch, gives the step's warnings, and counts the time."""

    def __init__(
        self,
        progress: Progress,
        source: Source,
        notices: Notices,
        counters: Counters,
        hooks: Hooks,
        started: float,
    ) -> None:
        """`started` is when `iter()` was called."""
        self._progress, self._source, self._notices = progress, source, notices
        self._counters, self._hooks = counters, hooks
        self._held: Any = NOTHING  # a batch whose warning was turned into an exception
        self._is_open = self._is_starting = True
        self._returned = started
        counters.epochs += 1
        self._count_wait(started)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then the workers have been stopped, and the hooks' modules may be gone.
        if not is_exiting():
            self._close()

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        return len(cast(Sized, self._progress.settings.sampler.source))

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled; see state_dict()")

    def __next__(self) -> Any:
        progress, notices, batch = self._progress, self._notices, self._held
        if progress.finished and not self._is_open:
            progress.before_step = progress.rng_before_step = None
            raise StopIteration
        started = perf_counter()
        try:
            while batch is NOTHING and not progress.finished:
                if progress.before_step:
                    raise RuntimeError(
                        "this iterator was interrupted while it handed over a batch, and cannot "
                        "go on. The loader is unharmed: iterate over it again."
                    )
                self._held = batch = self._source.step()
                if batch is NOTHING and not progress.finished:
                    progress.before_step = progress.rng_before_step = None
                while notices.warnings:
                    warn(notices.warnings.pop(0))
                if batch is NOTHING:
                    notices.check_something_loads(progress)
        finally:
            self._count_wait(started)
            if progress.finished:
                self._close()
        if self._hooks.of_batches and batch is not NOTHING:
            self._hooks.on_batch(started, self._returned)
        # Python handles a signal only at a call or in a loop. So from here on there is neither, or
        # an interrupt could lose a batch that the state counts as delivered.
        progress.before_step = progress.rng_before_step = None
        if batch is NOTHING:
            raise StopIteration
        self._held, self._is_starting = NOTHING, False
        notices.failures_in_a_row = 0
        self._counters.batches += 1
        return batch

    def worker_pids(self) -> list[int]:
        return self._source.worker_pids()

    def _count_wait(self, started: float) -> None:
        counters, now = self._counters, perf_counter()
        elapsed, self._returned = now - self._returned, now
        counters.elapsed_seconds += elapsed
        counters.worker_seconds += elapsed * counters.workers
        counters.wait_seconds += now - started
        if self._is_starting:
            counters.start_seconds += now - started

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._progress.cursor.close()
            self._source.close()
            self._hooks.on_epoch_end(self._progress)
