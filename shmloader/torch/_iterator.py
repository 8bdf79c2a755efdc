"""The iterator that `DataLoader` returns, with the private names of torch's that libraries use."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import psutil
import torch

from shmloader._engine.engine import Engine
from shmloader._runtime.epoch.iterator import EpochIterator
from shmloader.torch import _compat


class LoaderIterator(Iterator[Any]):
    """One epoch. Adds torch's profiler label, and its warning about an iterable's length."""

    def __init__(self, batches: EpochIterator, engine: Engine, loader: Any) -> None:
        self._batches: EpochIterator | None = batches
        self._engine = engine
        self._length = _compat.reported_length(loader)
        self._index_sampler = _compat.index_sampler(loader)
        self._dataset = loader.dataset
        self._num_workers = loader.num_workers
        self._num_yielded = 0

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError("a loader's iterator cannot be pickled; see state_dict()")

    def __next__(self) -> Any:
        if self._batches is None:
            raise StopIteration
        if _compat.profiler_is_on():
            with torch.profiler.record_function("enumerate(DataLoader)#shmloader.__next__"):
                batch = self._batches.__next__()
        else:
            # Not `next()`: a signal's handler runs after a C call, and could lose the batch.
            batch = self._batches.__next__()
        self._num_yielded += 1
        if self._length is not None and self._num_yielded > self._length:
            # It begins as torch's does, since users filter on the text.
            warnings.warn(
                f"Length of IterableDataset {self._dataset} was reported to be {self._length}(when "
                f"accessing len(dataloader)), but {self._num_yielded} samples have been fetched. "
                "With workers, each must yield only its own share: see get_worker_info().",
                stacklevel=2,
            )
        return batch

    @property
    def _workers(self) -> list[WorkerHandle]:
        if not self._num_workers:
            raise AttributeError("an iterator without workers has no attribute '_workers'")
        return worker_handles([] if self._batches is None else self._batches.worker_pids())

    def _shutdown_workers(self) -> None:
        """Workers end when nothing holds them: neither an iterator nor, if persistent, a loader."""
        if self._batches is not None:
            if set(self._batches.worker_pids()) & set(self._engine.worker_pids()):
                self._engine.release_workers()
            self._batches = None


class WorkerHandle:
    """A worker, with the methods of `multiprocessing.Process` that stop one or ask after it.

    It never reaps the process, whose exit status the loader needs.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process = psutil.Process(pid)

    def is_alive(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = self._process
            return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False

    def terminate(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()

    def join(self, timeout: float | None = None) -> None:
        started = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - started < timeout):
            time.sleep(0.005)


def worker_handles(pids: list[int]) -> list[WorkerHandle]:
    handles = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            handles.append(WorkerHandle(pid))
    return handles
