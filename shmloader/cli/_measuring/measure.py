"""One round's figures for one loader.

An epoch is timed whole, from before `iter()` to its end, so nothing is prefetched off the clock.
"""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.resources import open_files, resources_in_use
from shmloader.cli._measuring.workload import Epochs, Workload
from shmloader.cli._results import Figures, Kind, Settings, WorkerTime

SHORT_EPOCH_BATCHES = 8
# A timed epoch is at least this many times the batches in flight, or its start would dominate.
_QUEUE_LENGTHS = 4
_WARM_UP_SHARE = 0.15


class Timing(NamedTuple):
    """One epoch, as the trainer saw it."""

    seconds: float
    cpu_seconds: float
    waits: list[float]  # in each `next()`


def time_epoch(epochs: Epochs, batches: int, step_seconds: float = 0.0) -> Timing:
    clock = time.perf_counter
    waits = []
    cpu_start = time.process_time()
    start = asked = clock()
    for _batch in epochs.epoch(batches):
        arrived = clock()
        waits.append(arrived - asked)
        asked = arrived
        if step_seconds:
            time.sleep(step_seconds)
            asked = clock()
    return Timing(clock() - start, time.process_time() - cpu_start, waits)


def warm_up(epochs: Epochs, last: Timing, seconds: float) -> float:
    """Run ever longer epochs until one is long enough to give the seconds that a batch takes."""
    while last.seconds - last.waits[0] < seconds * _WARM_UP_SHARE:
        last = time_epoch(epochs, 2 * len(last.waits))
    return last.seconds / len(last.waits)


def epoch_length(seconds: float, batch_seconds: float, workers: int, in_flight: int) -> int:
    """How many batches to time: enough for `seconds`, and the same number for each worker."""
    batches = max(math.ceil(seconds / batch_seconds), _QUEUE_LENGTHS * in_flight)
    return batches + -batches % max(1, workers)


def waiting_share(timing: Timing, workers: int) -> float:
    """The share of a long epoch that would be spent in `next()`.

    Batches come in waves, one from each worker. Counting from the first wave's arrival to the
    last one's leaves out the start, and the batches that were made during it.
    """
    steps = len(timing.waits) - max(1, workers)
    waited = sum(timing.waits[1 : steps + 1])
    step_seconds = (timing.seconds - sum(timing.waits)) / len(timing.waits)
    return waited / (waited + steps * step_seconds)


def measure(
    workload: Workload, kind: Kind, workers: int, settings: Settings, with_resources: bool
) -> Figures:
    become_trainer()
    in_flight = max(1, workers * workload.prefetch_factor)
    step_seconds = settings["step_ms"] / 1000
    open_before = open_files(os.getpid())

    start = time.perf_counter()
    epochs = Epochs(workload, kind, workers, persistent_workers=True)
    construction = time.perf_counter() - start
    first = time_epoch(epochs, in_flight + max(1, workers))
    batch_seconds = warm_up(epochs, time_epoch(epochs, max(2, in_flight)), settings["seconds"])

    batches = epoch_length(
        settings["seconds"], max(batch_seconds, step_seconds), workers, in_flight
    )
    has_stats = workers and kind != "torch"
    before = epochs.loader.stats() if has_stats else {}
    timing = time_epoch(epochs, batches, step_seconds)

    # The first wait is the start of the epoch, which a real epoch spreads over far more batches.
    waits = timing.waits[1:]
    figures = Figures(
        samples_per_second=len(timing.waits) * workload.samples_per_batch / timing.seconds,
        latency_median_seconds=float(np.median(waits)),
        latency_p99_seconds=float(np.percentile(waits, 99)),
        trainer_cpu_seconds_per_batch=timing.cpu_seconds / len(timing.waits),
        first_batch_seconds=construction + first.waits[0],
    )
    if step_seconds:
        figures["waiting_share"] = waiting_share(timing, workers)
    if has_stats:
        after = epochs.loader.stats()
        figures["worker_time"] = _worker_time(before, after, workers * timing.seconds)
        figures["memory"] = after["memory"]
    if with_resources:
        # As during a slow training step: one batch in hand, and the rest waiting.
        epoch = epochs.epoch(in_flight + 1)
        _in_hand = next(epoch)
        time.sleep(1.5 * in_flight * batch_seconds if workers else 0)
        figures.update(resources_in_use(open_before))
        del epoch
    epochs.close()
    return figures


def measure_short_epoch(workload: Workload, kind: Kind, workers: int) -> Figures:
    """A new loader's whole life: start its workers, load a few batches, and stop them."""
    become_trainer()
    start = time.perf_counter()
    epochs = Epochs(workload, kind, workers)
    time_epoch(epochs, SHORT_EPOCH_BATCHES)
    seconds = time.perf_counter() - start
    epochs.close()
    return Figures(short_epoch_seconds=seconds)


def become_trainer() -> None:
    warnings.simplefilter("ignore")  # the check of the batches has shown them once
    if has_torch():
        from shmloader.torch import _bench as bench

        bench.use_usual_threads()


def _worker_time(before: Mapping[str, Any], after: Mapping[str, Any], total: float) -> WorkerTime:
    spent = [
        after[f"{stage}_seconds"] - before[f"{stage}_seconds"]
        for stage in ("dataset", "collate", "copy")
    ]
    total = max(total, sum(spent))
    dataset, collation, copying = (seconds / total for seconds in spent)
    idle = (total - sum(spent)) / total
    return WorkerTime(dataset=dataset, collation=collation, copying=copying, idle=idle)
