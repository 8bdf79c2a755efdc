"""One round's figures for one loader.

An epoch is timed whole, from before `iter()` to its end, so nothing is prefetched off the clock.
"""

from __future__ import annotations

import math
import os
import time
import warnings
from contextlib import closing
from typing import NamedTuple, cast

import numpy as np

from shmloader._diagnostics.explain.advice import advise
from shmloader._diagnostics.explain.report import breakdown
from shmloader._diagnostics.explain.usage import Usage
from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.resources import open_files, resources_in_use
from shmloader.cli._measuring.workload import Epochs, Workload
from shmloader.cli._results import Figures, Kind, Row, Settings, WorkerTime, rate

SHORT_EPOCH_BATCHES = 8
# A timed epoch is at least this many times the batches in flight, or its start would dominate.
_QUEUE_LENGTHS = 4
_WARM_UP_SHARE = 0.15
_MOST_SETTLING_EPOCHS = 12
_PROFILE_LENGTHS = 3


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
    if kind == '"auto"':
        batch_seconds = _let_auto_settle(epochs, batch_seconds, settings["seconds"], step_seconds)
        workers = epochs.loader.stats()["workers"]
        in_flight = max(1, workers * workload.prefetch_factor)

    batches = epoch_length(
        settings["seconds"], max(batch_seconds, step_seconds), workers, in_flight
    )
    has_stats = workers and kind != "torch"
    before = Usage.of(epochs.loader.stats()) if has_stats else Usage()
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
        used = Usage.of(epochs.loader.stats()) - before
        figures["worker_time"] = cast(WorkerTime, used.stage_shares())
        figures["memory"] = used.memory
    if kind == '"auto"':
        figures["workers"] = workers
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


def explain_row(workload: Workload, row: Row, settings: Settings) -> list[str]:
    """What `explain()` finds in one more epoch of that row's loader, with a profile."""
    become_trainer()
    kind, workers = row["loader"], row["workers"]
    batch_seconds = workload.samples_per_batch / rate(row)
    batches = epoch_length(
        _PROFILE_LENGTHS * settings["seconds"], batch_seconds, workers, workers or 1
    )
    with closing(Epochs(workload, kind, workers, persistent_workers=True, profile=True)) as epochs:
        time_epoch(epochs, batches, settings["step_ms"] / 1000)
        inputs = epochs.loader._analysis_inputs()
    lines = [line for paragraph in breakdown(*inputs) for line in paragraph]
    # Without a step the trainer does nothing but wait, which is no fault of the loader's.
    return [*lines, advise(*inputs).cause] if settings["step_ms"] else lines


def become_trainer() -> None:
    warnings.simplefilter("ignore")  # the check of the batches has shown them once
    if has_torch():
        from shmloader.torch import _bench as bench

        bench.use_usual_threads()


def _let_auto_settle(
    epochs: Epochs, batch_seconds: float, seconds: float, step_seconds: float
) -> float:
    """Load until the number of workers has stood still for a while. Returns a batch's seconds."""
    sizes: list[int] = []
    for _ in range(_MOST_SETTLING_EPOCHS):
        timing = time_epoch(
            epochs, epoch_length(seconds, max(batch_seconds, step_seconds), 1, 2), step_seconds
        )
        batch_seconds = timing.seconds / len(timing.waits)
        sizes.append(epochs.loader.stats()["workers"])
        if sizes[-3:] == sizes[-1:] * 3:
            break
    return batch_seconds
