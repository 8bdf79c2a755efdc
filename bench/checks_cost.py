"""What all the checks for mistakes cost together, end to end: python -m bench.checks_cost

A run makes a new loader, takes its epochs and closes it, so the checks that look only at the first
epochs count in full. The workloads are the cheapest of their kinds, where a check shows most.
With `--samples 1500 --epochs 3 --rounds 25`, the milliseconds are a loader's fixed cost.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import torch

import shmloader
from bench.slices import extra_time, in_slices
from shmloader._engine import hooks
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job

BATCH_SIZE = 64
MOST_COST = 0.01


class Records:
    """Stored dicts, with a draw from a generator of its own."""

    def __init__(self, length: int) -> None:
        self.rows = [{"x": np.ones(16, np.float32), "label": n % 10} for n in range(length)]
        self.rng = random.Random(0)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {**self.rows[index], "noise": self.rng.random() + np.random.rand()}


class Lines(torch.utils.data.IterableDataset[Any]):
    def __init__(self, length: int) -> None:
        self.length = length

    def __iter__(self) -> Iterator[Any]:
        return (np.full(16, number) for number in shmloader.shard(range(self.length)))


def seed_worker(worker: int) -> None:
    info: Any = torch.utils.data.get_worker_info()
    info.dataset.rng.seed(info.seed)
    np.random.seed(info.seed % 2**32)


def workloads(length: int) -> dict[str, Callable[[], Any]]:
    records = Records(length)
    tensors = torch.utils.data.TensorDataset(torch.rand(10 * length, 16), torch.ones(10 * length))
    load = partial(shmloader.DataLoader, batch_size=BATCH_SIZE)
    seeded = partial(load, records, shuffle=True, num_workers=2, worker_init_fn=seed_worker)
    kept: dict[str, Any] = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    return {
        "dicts, no workers": partial(load, records, shuffle=True),
        "dicts, new workers": seeded,
        "dicts, persistent workers": partial(seeded, persistent_workers=True),
        "dicts, Loader": partial(shmloader.Loader, records, BATCH_SIZE, **kept),
        "tensor rows, no workers": partial(load, tensors, shuffle=True),
        "iterable, new workers": partial(load, Lines(length), num_workers=2),
    }


def run(make: Callable[[], Any], epochs: int, *, checks: bool) -> None:
    with contextlib.ExitStack() as stack:
        if not checks:
            stack.enter_context(mock.patch.object(hooks, "MistakeHook", Hook))
            stack.enter_context(mock.patch.object(Job, "outline", lambda job: {}))
        with make() as loader:
            for _ in range(epochs):
                for _ in loader:
                    pass


def contender(make: Callable[[], Any], epochs: int, *, checks: bool) -> Callable[[], None]:
    run(make, 1, checks=False)  # a forked process first copies the pages that it touches
    return partial(run, make, epochs, checks=checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--samples", type=int, default=100_000, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=10, help="in a run")
    parser.add_argument("--only", default="", help="workloads whose names contain this")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with_checks, without = list[float](), list[float]()
    for name, make in workloads(arguments.samples).items():
        if arguments.only not in name:
            continue
        sides = {on: partial(contender, make, arguments.epochs, checks=on) for on in (True, False)}
        seconds = in_slices(sides, arguments.rounds)
        cost = extra_time(seconds[True], seconds[False])
        run_seconds = median(seconds[False])
        added = f"{cost.share * run_seconds * 1e3:+4.0f} ms"
        print(f"{name:26} {run_seconds:5.2f} s a run {cost} {added}", flush=True)
        with_checks += seconds[True]
        without += seconds[False]
    print(f"{'all runs':40} {(cost := extra_time(with_checks, without))}")
    sys.exit(cost.exceeds(MOST_COST))


if __name__ == "__main__":
    main()
