"""Kills workers at random moments, and compares every batch with an undisturbed run's."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import psutil
import torch

import shmloader

from .common import Augmented, verdict

KILLS = 1000
MEAN_SECONDS_BETWEEN = 0.04


def make_loader(persistent: bool) -> shmloader.DataLoader[Any]:
    return shmloader.DataLoader(
        Augmented(4096, 2048),
        batch_size=16,
        shuffle=True,
        num_workers=2,
        generator=torch.Generator().manual_seed(0),
        persistent_workers=persistent,
        max_restarts=KILLS,
    )


def checksums(loader: Any) -> Iterator[int]:
    while True:
        for rows, indices in loader:
            yield zlib.crc32(rows.numpy(), zlib.crc32(indices.numpy()))


def kill_at_random(done: threading.Event) -> None:
    chance = random.Random(0)
    while not done.wait(chance.expovariate(1 / MEAN_SECONDS_BETWEEN)):
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            chance.choice(psutil.Process().children()).kill()


def survive(persistent: bool) -> bool:
    done, disturbed = threading.Event(), []
    killer = threading.Thread(target=kill_at_random, args=(done,))
    with make_loader(persistent) as loader:
        killer.start()
        try:
            for checksum in checksums(loader):
                disturbed.append(checksum)
                if loader.stats()["restarts"] >= KILLS:
                    break
        finally:
            done.set()
            killer.join()
    with make_loader(persistent) as calm:
        expected = itertools.islice(checksums(calm), len(disturbed))
        wrong = sum(got != right for got, right in zip(disturbed, expected, strict=True))
    return verdict(
        wrong == 0,
        f"persistent_workers={persistent}: {loader.stats()['restarts']} SIGKILLs survived, "
        f"{wrong} of {len(disturbed)} batches differ from the undisturbed run's",
    )


def run() -> bool:
    warnings.filterwarnings("ignore", "shmloader worker")
    return all([survive(persistent=True), survive(persistent=False)])
