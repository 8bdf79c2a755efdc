"""Kills workers at random moments, and compares every batch with an undisturbed run's."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import time
import warnings
import zlib
from collections.abc import Iterator, Sized
from typing import Any

import psutil
import torch

import shmloader

from .common import Augmented, verdict

KILLS = 1000
MEAN_SECONDS_BETWEEN = 0.04
LEAST_BATCHES_BETWEEN = 8
TEMPLATE_NAME = "shmloader-fork"  # the process from which later workers are forked


class Blocking(Augmented):
    """Waits longer and shorter in turn, so that "auto" keeps adding and retiring workers."""

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(0.001 if time.monotonic() % 6 < 3 else 0.0001)
        return super().__getitem__(index)


def make_loader(kind: type[Augmented] = Augmented, **options: Any) -> shmloader.DataLoader[Any]:
    return shmloader.DataLoader(
        kind(4096, 2048),
        batch_size=16,
        shuffle=True,
        generator=torch.Generator().manual_seed(0),
        max_restarts=KILLS,
        **options,
    )


def checksums(loader: Any) -> Iterator[int]:
    while True:
        for rows, indices in loader:
            yield zlib.crc32(rows.numpy(), zlib.crc32(indices.numpy()))


def kill_at_random(done: threading.Event, delivered: Sized) -> None:
    """Lets some batches through between kills: a sample that meets three is rightly an error."""
    chance, next_at = random.Random(0), 0
    while not done.wait(chance.expovariate(1 / MEAN_SECONDS_BETWEEN)):
        if len(delivered) < next_at:
            continue
        next_at = len(delivered) + LEAST_BATCHES_BETWEEN
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            processes = psutil.Process().children(recursive=True)
            chance.choice([each for each in processes if each.name() != TEMPLATE_NAME]).kill()


def survive(workers: int | str, persistent: bool) -> bool:
    """A run under "auto" is compared with one that has no workers."""
    options = calm_options = {"num_workers": workers, "persistent_workers": persistent}
    if workers == "auto":
        options = {**options, "kind": Blocking, "max_workers": 12}
        calm_options = {"seeding": "sample"}
    done, disturbed, sizes = threading.Event(), [], set()
    killer = threading.Thread(target=kill_at_random, args=(done, disturbed))
    with make_loader(**options) as loader:
        killer.start()
        try:
            for checksum in checksums(loader):
                disturbed.append(checksum)
                stats = loader.stats()
                sizes.add(stats["workers"])
                if stats["restarts"] >= KILLS:
                    break
        finally:
            done.set()
            killer.join()
    with make_loader(**calm_options) as calm:
        expected = itertools.islice(checksums(calm), len(disturbed))
        wrong = sum(got != right for got, right in zip(disturbed, expected, strict=True))
    return verdict(
        wrong == 0,
        f"num_workers={workers!r} (sizes {sorted(sizes)}), persistent_workers={persistent}: "
        f"{loader.stats()['restarts']} SIGKILLs survived, "
        f"{wrong} of {len(disturbed)} batches differ from the undisturbed run's",
    )


def run() -> bool:
    warnings.filterwarnings("ignore", "shmloader worker")
    cases = itertools.product((2, "auto"), (True, False))
    results = [survive(workers, persistent) for workers, persistent in cases]
    return all(results)
