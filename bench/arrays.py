"""A dataset's own `__getitem__` over arrays and tables: `python -m bench.arrays [PART...]`.

Ratios are medians of interleaved rounds, with a consumer that does nothing. It fails if a batch
differs from torch's, or if memory or the time for a batch grows with the dataset.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil
import torch

import shmloader
from bench import arrays_recipes as recipes
from bench.arrays_recipes import Recipe
from bench.rounds import epoch_rate, medians, ratio, take_turns
from shmloader._accel.compare import GROWS, difference

LOADERS = {"torch": torch.utils.data.DataLoader, "shmloader": shmloader.DataLoader}
WORKERS = 0, 2
MOST_SLOWDOWN = 1.5  # at ten times the size
MOST_MEMORY = 64 << 20


def made(make: Callable[[int, Path], Recipe], scale: int, scratch: Path) -> Recipe:
    return make(scale, Path(tempfile.mkdtemp(dir=scratch)))


class ByHand:
    """The limit: the same shuffled batches, from a gather that is written for this dataset."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def __iter__(self) -> Iterator[Any]:
        dataset, size, gather, _ = self._recipe
        order = torch.randperm(len(dataset)).numpy()
        return (gather(order[start : start + size]) for start in range(0, len(order), size))


def first_batch(loader: Any) -> Any:
    torch.manual_seed(0)
    np.random.seed(0)
    batches = iter(loader)
    next(batches)  # it may open a file
    return next(batches)


def race(recipe: Recipe, rounds: int, seconds: float) -> tuple[dict[str, list[float]], bool]:
    """Each side's rate at its best number of workers, and whether the batches are the same."""
    dataset, size, by_hand, collate_fn = recipe
    loaders = {
        (side, n): kind(
            dataset, size, True, num_workers=n, collate_fn=collate_fn, persistent_workers=n > 0
        )
        for n in reversed(WORKERS)  # so that no worker inherits an open file
        for side, kind in LOADERS.items()
    }
    firsts = {key: first_batch(loader) for key, loader in loaders.items()}
    pairs = [(firsts["torch", n], firsts["shmloader", n]) for n in WORKERS]
    if by_hand:
        loaders["by hand", 0] = ByHand(recipe)
        pairs.append((next(iter(LOADERS["torch"](dataset, size))), by_hand(np.arange(size))))
    timed = {key: partial(epoch_rate, each, len(dataset), seconds) for key, each in loaders.items()}
    rates = take_turns(timed, rounds)
    middle = medians(rates)
    best = {side: rates[side, n] for side, n in sorted(rates, key=middle.__getitem__)}
    return best, not any(difference(*pair, ignore=[GROWS]) for pair in pairs)


def speed(options: argparse.Namespace, scratch: Path) -> bool:
    print(f"{'':18}{'torch, samples/s':>18}{'shmloader':>12}{'by hand':>10}")
    all_equal = True
    for make in options.recipes:
        rates, equal = race(made(make, 1, scratch), options.rounds, options.seconds)
        gains = [
            f"{ratio(rates[side], rates['torch']):.2f}x" if side in rates else ""
            for side in ("shmloader", "by hand")
        ]
        line = f"{make.__name__:18}{medians(rates)['torch']:18,.0f}{gains[0]:>12}{gains[1]:>10}"
        print(line if equal else f"{line}  DIFFERENT", flush=True)
        all_equal &= equal
    return all_equal


def size(options: argparse.Namespace, scratch: Path) -> bool:
    """Both sizes read as many rows, spread over the dataset, so that the caches hold as many."""
    print("time for a batch at ten times the size")
    worst = 0.0
    for make in [each for each in options.recipes if each in recipes.BATCHED]:
        timed = {}
        for scale in 1, 10:
            dataset, rows, *_ = made(make, scale, scratch)
            spread = np.linspace(0, len(dataset) - 1, 4 * rows).astype(int).reshape(rows, 4).T
            loader = shmloader.DataLoader(dataset, batch_sampler=spread.tolist() * 50)
            list(loader)
            timed[scale] = partial(epoch_rate, loader, 200, options.seconds)
        rates = take_turns(timed, options.rounds)
        worst = max(worst, slowdown := ratio(rates[1], rates[10]))
        print(f"{make.__name__:18}{slowdown:.2f}x", flush=True)
    return worst < MOST_SLOWDOWN


def memory(_: argparse.Namespace, scratch: Path) -> bool:
    """The files are sparse, and twice as large as this machine's memory."""
    total, process = 2 * psutil.virtual_memory().total, psutil.Process()
    tokens = np.memmap(scratch / "huge", np.uint16, "w+", shape=total // 2)
    rows = total // 8192
    with h5py.File(scratch / "huge.h5", "w") as file:
        for name, shape in ("class", (rows,)), ("signal", (rows, 2048)):
            file.create_dataset(name, shape, "f4", fill_time="never")[-1] = 1
    datasets = {
        "token_file": recipes.Corpus(len(tokens) // 1024 - 1, tokens=tokens),
        "hdf5": recipes.Recordings(rows, path=scratch / "huge.h5"),
    }
    print(f"private memory gained in 20 batches from a file of {total / 2**30:.0f} GiB")
    holds = True
    for name, dataset in datasets.items():
        batches = np.random.default_rng(0).integers(len(dataset), size=(20, 8)).tolist()
        loader = shmloader.DataLoader(dataset, batch_sampler=batches)
        usage = [process.memory_info(), *(process.memory_info() for _ in loader)]
        private = [each.rss - each.shared for each in usage]
        gained, whole = max(private) - private[0], loader.stats()["fast_paths"]["whole batches"]
        print(f"{name:18}{gained / 2**20:.1f} MiB, {whole['ran']} read whole")
        holds &= gained < MOST_MEMORY and whole["ran"] > 0
    return holds


def main() -> int:
    parts = {part.__name__: part for part in (speed, size, memory)}
    known = {make.__name__: make for make in recipes.BATCHED + recipes.DECLINED}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--only", nargs="+", choices=known, default=known, metavar="RECIPE")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each contender in a round")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    options.recipes = [known[name] for name in options.only]
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        failed = [
            name for name in options.parts or parts if not parts[name](options, Path(scratch))
        ]
    if failed:
        print(f"failed: {', '.join(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
