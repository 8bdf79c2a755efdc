"""The limit of any transport: the same work in as many processes, with nothing sent anywhere."""

from __future__ import annotations

import ctypes
import math
import multiprocessing
import os
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.synchronize import Barrier
from threading import BrokenBarrierError

from shmloader.cli._isolate import Child
from shmloader.cli._measure import time_epoch, warm_up
from shmloader.cli._results import Figures
from shmloader.cli._workload import Epochs, Workload, seed_everything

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
        _keep_freed_memory()
        seed_everything(os.getpid())
        epochs = Epochs(workload, "shmloader", 0, pin_memory=False)
        time_epoch(epochs, 2)
        batch_seconds = warm_up(epochs, time_epoch(epochs, 2), seconds)
    except Exception:
        barrier.abort()
        raise
    with suppress(BrokenBarrierError):  # the process that broke it reports why
        barrier.wait()
    timing = time_epoch(epochs, max(4, math.ceil(seconds / batch_seconds)))
    return len(timing.waits) / timing.seconds


def _keep_freed_memory() -> None:
    """glibc maps each large batch afresh, and those page faults are no part of the work."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
