"""What sample seeding costs, alone and in a loader without workers."""

import random
import time
from collections.abc import Callable

import numpy as np
import torch

import shmloader
from bench.rounds import medians, take_turns
from shmloader._introspect.generators import held_generators
from shmloader._random.seeder import SampleSeeder
from shmloader.torch._framework import TorchFramework

SAMPLES, BATCH_SIZE = 16_384, 256


class Plain:
    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> float:
        return 0.0


class Drawing(Plain):
    def __getitem__(self, index: int) -> float:
        return random.random() + np.random.random() + torch.rand(()).item()


class Holding(Drawing):
    """As many generators as an albumentations pipeline of five transforms has."""

    def __init__(self) -> None:
        self.generators = [random.Random() for _ in range(6)]
        self.generators += [np.random.default_rng() for _ in range(6)]

    def __getitem__(self, index: int) -> float:
        return super().__getitem__(index) + sum(each.random() for each in self.generators)


DATASETS = {
    "draws nothing": Plain,
    "draws from the 3 global generators": Drawing,
    "and from 12 that it holds": Holding,
}


def microseconds(epoch: Callable[[], object]) -> float:
    """Of CPU time, for each sample."""
    start = time.process_time()
    epoch()
    return (time.process_time() - start) / SAMPLES * 1e6


def measure(dataset: Plain, rounds: int) -> tuple[float, float]:
    framework = TorchFramework()
    seeder = SampleSeeder(framework.generators() + held_generators({"dataset": dataset}, framework))
    without, seeded = (
        shmloader.DataLoader(dataset, BATCH_SIZE, seeding=name) for name in ("worker", "sample")
    )
    sides = {
        "alone": lambda: microseconds(lambda: any(map(seeder.for_rows(1, 0, 1), range(SAMPLES)))),
        "added": lambda: microseconds(lambda: list(seeded)) - microseconds(lambda: list(without)),
    }
    alone, added = medians(take_turns(sides, 3 * rounds)).values()
    return alone, added


def report(rounds: int) -> None:
    print("Microseconds that sample seeding adds to a sample (target: under 25)")
    print(f"  {'a sample that':36} {'seeding alone':>13} {'in a loader':>12}")
    for name, kind in DATASETS.items():
        alone, added = measure(kind(), rounds)
        print(f"  {name:36} {alone:13.1f} {added:12.1f}", flush=True)
