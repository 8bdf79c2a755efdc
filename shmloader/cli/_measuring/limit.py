"""The limit of any transport: the same work in as many processes, with nothing sent anywhere."""

from __future__ import annotations

import ctypes
import math
import multiprocessing
import os
import warnings
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError
from typing import Any

from shmloader._fetch.collate import Collator, default_collate
from shmloader._fetch.whole_reading import can_read_whole
from shmloader._transport.arrays import Pending
from shmloader._transport.memory.arena import ALIGNMENT
from shmloader.cli._measuring.isolate import Child
from shmloader.cli._measuring.measure import time_epoch, warm_up
from shmloader.cli._measuring.workload import Epochs, Workload, seed_everything
from shmloader.cli._results import Figures

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
# Only a process that died in its warm-up keeps the others waiting for this long.
_BARRIER_SECONDS = 60


def measure_limit(workload: Workload, processes: int, seconds: float) -> Figures:
    barrier = multiprocessing.get_context("fork").Barrier(processes, timeout=_BARRIER_SECONDS)
    work = partial(_batches_per_second, workload, seconds, barrier)
    with ExitStack() as stack:
        children = [stack.enter_context(closing(Child(work))) for _ in range(processes)]
        batches_per_second = sum(child.result() for child in children)
    return Figures(samples_per_second=batches_per_second * workload.samples_per_batch)


def _batches_per_second(workload: Workload, seconds: float, barrier: Barrier) -> float:
    try:
        warnings.simplefilter("ignore")
        _keep_freed_memory()
        seed_everything(os.getpid())
        epochs = Epochs(_without_transport(workload), "shmloader", 0)
        time_epoch(epochs, 2)
        batch_seconds = warm_up(epochs, time_epoch(epochs, 2), seconds)
    except Exception:
        barrier.abort()
        raise
    with suppress(BrokenBarrierError):  # the process that broke it reports why
        barrier.wait()
    timing = time_epoch(epochs, max(4, math.ceil(seconds / batch_seconds)))
    return len(timing.waits) / timing.seconds


def _without_transport(workload: Workload) -> Workload:
    arguments = {key: value for key, value in workload.arguments.items() if key != "pin_memory"}
    own = {key: value for key, value in workload.own_arguments.items() if key != "device"}
    collator, default = Collator(), default_collate
    if workload.uses_torch:
        from shmloader.torch import _bench as bench

        collator, default = bench.default_collation()
    batched = arguments.get("batch_size") or "batch_sampler" in arguments
    fills_batches_itself = can_read_whole(workload.dataset)
    if batched and not fills_batches_itself and arguments.get("collate_fn", default) is default:
        arguments["collate_fn"] = _CollateInPlace(collator)
    return replace(workload, arguments=arguments, own_arguments=own)


class _CollateInPlace:
    """The workers' own fast default collation, with a private buffer in place of a slot."""

    def __init__(self, collator: Collator) -> None:
        self._collator = collator
        self._buffer = bytearray()

    def __call__(self, samples: Any) -> None:
        if self._collator.can_defer(samples):
            self._write(self._collator.defer(samples), 0)
        else:
            self._collator.eager(samples)

    def _write(self, part: Any, offset: int) -> int:
        if isinstance(part, Pending):
            end = offset + part.nbytes
            if end > len(self._buffer):
                self._buffer = bytearray(end)
            part.write(self._buffer, offset, part.source)
            return end + -end % ALIGNMENT
        if isinstance(part, dict | list | tuple):
            for field in part.values() if isinstance(part, dict) else part:
                offset = self._write(field, offset)
        return offset


def _keep_freed_memory() -> None:
    """glibc maps each large batch afresh, and those page faults are no part of the work."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
