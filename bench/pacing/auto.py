"""`num_workers="auto"` against fixed numbers of workers, on workloads that use the CPU.

Every loader has sample seeding, so all give the same batches. "auto" gets a few seconds to settle.
Then all take turns, one short epoch a round, and the trainer does nothing with the batches.
"""

import tempfile
import time
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.images.recipes import PILLOW_RECIPES as RECIPES
from bench.rounds import medians, ratio, take_turns
from shmloader._transport.memory.machine import usable_cores
from shmloader.cli._measuring.built_in import built_in_workload
from shmloader.cli._measuring.images import generate_images
from shmloader.cli._measuring.workload import Epochs, Shuffled, Workload

BUILT_IN = ["large", "small", "tokens", "images"]
WORKLOADS = [*BUILT_IN, *RECIPES]
USUAL_WORKLOADS = [*BUILT_IN, "imagenet", "dino", "cifar"]
CORES = usable_cores()
FIXED = sorted({0, 1, max(1, CORES // 2), CORES, 2 * CORES})
SETTLING_SECONDS, EPOCH_SECONDS = 3.0, 0.5
ENOUGH = 0.95  # of the best rate; the fewest workers that reach it are the number needed


def workload_named(name: str, scratch: Path) -> Workload:
    if name in BUILT_IN:
        return built_in_workload(name, None, scratch)
    recipe = RECIPES[name]
    dataset = recipe.make(recipe.samples if recipe.in_memory else generate_images(scratch))
    arguments = {"batch_size": recipe.batch_size, "sampler": Shuffled(len(dataset))}
    return Workload(name, recipe.title, dataset, recipe.batch_size, arguments)


def rate(epochs: Epochs, batches: int) -> float:
    start = time.perf_counter()
    return sum(1 for _ in epochs.epoch(batches)) / (time.perf_counter() - start)


def warm_up(epochs: Epochs, seconds: float) -> float:
    """Runs for about that long, and returns the last epoch's rate."""
    end, latest = time.perf_counter() + seconds, rate(epochs, 4)
    while (left := end - time.perf_counter()) > 0:
        latest = rate(epochs, max(4, int(latest * left)))
    return latest


def measure(workload: Workload, rounds: int) -> tuple[dict[int | str, list[float]], int]:
    """Each setting's batches a second in each round, and the size at which "auto" ended."""
    with ExitStack() as stack:
        loaders, lengths = {}, {}
        for workers in (*FIXED, "auto"):
            options = {"seeding": "sample", "persistent_workers": True}
            loaders[workers] = epochs = Epochs(workload, "shmloader", workers, **options)
            stack.callback(epochs.close)
            lengths[workers] = warm_up(epochs, SETTLING_SECONDS if workers == "auto" else 0.2)
        batches = max(8, int(max(lengths.values()) * EPOCH_SECONDS))
        rates = take_turns({n: partial(rate, each, batches) for n, each in loaders.items()}, rounds)
        return rates, loaders["auto"].loader.stats()["workers"]


def report(names: Iterable[str], rounds: int) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    print('Samples a second by workers (target: "auto" has 90% of the best, on twice those needed)')
    columns = "".join(f"{workers:>10}" for workers in (*FIXED, "auto"))
    print(f"  {'':16}{columns}{'of best':>9}{'its size':>10}{'needed':>8}")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            workload = workload_named(name, Path(scratch))
            rates, size = measure(workload, rounds)
        middle = medians(rates)
        best = max(FIXED, key=middle.__getitem__)
        needed = min(workers for workers in FIXED if middle[workers] >= ENOUGH * middle[best])
        share = ratio(rates["auto"], rates[best])
        cells = "".join(f"{value * workload.samples_per_batch:10,.0f}" for value in middle.values())
        print(f"  {name:16}{cells}{share:9.0%}{size:10}{needed:8}", flush=True)
