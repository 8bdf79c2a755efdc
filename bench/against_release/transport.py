"""The built-in workloads of `shmloader bench`.

Both sides load the same dataset objects with two persistent workers, and take turns, each time in a
new process.
"""

from __future__ import annotations

from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

from bench.against_release.revision import CHECKOUT, import_from
from bench.rounds import ratio, take_turns
from shmloader._diagnostics.explain.text import duration, number, times
from shmloader.cli._measuring.built_in import built_in_workload
from shmloader.cli._measuring.isolate import isolated
from shmloader.cli._measuring.measure import become_trainer, epoch_length, time_epoch, warm_up
from shmloader.cli._measuring.workload import Epochs, Workload

WORKLOADS = ("large", "small", "tokens")
WORKERS = 2
SECONDS = 0.4  # of each timed epoch


def one_round(root: Path, workload: Workload) -> tuple[float, float]:
    """Samples a second and the trainer's CPU seconds a batch, with the shmloader under `root`."""
    become_trainer()
    package = import_from(root)
    epochs = Epochs(workload, "shmloader", WORKERS, package.DataLoader, persistent_workers=True)
    with closing(epochs):
        in_flight = WORKERS * workload.prefetch_factor
        time_epoch(epochs, in_flight + WORKERS)
        batch_seconds = warm_up(epochs, time_epoch(epochs, in_flight), SECONDS)
        timing = time_epoch(epochs, epoch_length(SECONDS, batch_seconds, WORKERS, in_flight))
    batches = len(timing.waits)
    return batches * workload.samples_per_batch / timing.seconds, timing.cpu_seconds / batches


def race(name: str, other: Path, rounds: int) -> list[str]:
    workload = built_in_workload(name, None, other)
    sides = {
        root: partial(isolated, partial(one_round, root, workload)) for root in (other, CHECKOUT)
    }
    results = take_turns(sides, rounds)
    cells = [name]
    for figure, show in enumerate((number, duration)):
        before, now = ([each[figure] for each in results[root]] for root in (other, CHECKOUT))
        cells += [show(median(before)), show(median(now)), times(ratio(now, before))]
    return cells


def compare(other: Path, rounds: int) -> None:
    table = Table(caption=f"Medians of {rounds} rounds; ratios are round by round.")
    table.add_column("workload")
    for figure in ("samples/s", "CPU/batch"):
        for title in (f"{figure}\nrevision", f"{figure}\ncheckout", "ratio"):
            table.add_column(title, justify="right")
    for name in WORKLOADS:
        table.add_row(*isolated(partial(race, name, other, rounds)))
    Console().print(table)
