"""Samples a second on training recipes: torch's loader, shmloader's, and other libraries.

Between torch and shmloader nothing differs but the loader's class, and their batches must be
equal. Each contender tries its settings and keeps the fastest. Then all take turns, and a ratio is
the median over the rounds. Files come from the page cache, and only `cache=` keeps their pixels.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import shmloader
from bench.images.catalogue import RECIPES
from bench.images.peers import PEERS, Epoch, make_loader
from bench.images.report import CACHED, OURS, STOCK, summary, tables
from bench.rounds import epoch_rate, take_turns
from shmloader import _tree
from shmloader.cli._measuring.images import generate_images

CORES = len(os.sched_getaffinity(0))
QUICK = ["imagenet", "moco", "cifar", "table"]
TURN_SECONDS = 0.3  # a turn is whole epochs, for at least this long


def copy_epoch(photographs: list[Path], root: Path, count: int) -> Path:
    """Fill `root` with a class folder of `count` files, spread evenly over the photographs."""
    (root / "class").mkdir(parents=True)
    for number in range(count):
        photograph = photographs[number * len(photographs) // count]
        (root / "class" / f"{number:07}.jpg").write_bytes(photograph.read_bytes())
    return root


def fingerprint(loader: Any) -> str:
    """Of a first epoch: every leaf's type, dtype, shape and bytes, and the generator afterwards."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    digest = hashlib.sha1()
    for batch in loader:
        shapes = _tree.map_leaves(lambda leaf: (type(leaf), leaf.dtype, leaf.shape), batch)
        digest.update(repr(shapes).encode())
        for leaf in _tree.leaves(batch):
            digest.update(leaf.contiguous().numpy())
    digest.update(torch.get_rng_state().numpy())
    return digest.hexdigest()


def turn(epoch: Epoch) -> float:
    start, rates = time.perf_counter(), [epoch()]
    while time.perf_counter() - start < TURN_SECONDS:
        rates.append(epoch())
    return statistics.harmonic_mean(rates)


def fastest(epochs: dict[int, Epoch]) -> tuple[int, Epoch]:
    workers = max(epochs, key=lambda n: turn(epochs[n])) if len(epochs) > 1 else min(epochs)
    return workers, epochs[workers]


def measure(name: str, photographs: list[Path], scratch: Path, options: Any) -> dict[str, Any]:
    recipe, loaders = (
        RECIPES[name],
        {STOCK: torch.utils.data.DataLoader, OURS: shmloader.DataLoader},
    )
    if recipe.in_memory:
        source, settings = recipe.samples, [0, CORES]
    else:
        source = copy_epoch(photographs, scratch / name, recipe.samples * -(-CORES // 2))
        settings = [CORES] if options.quick else [CORES, 2 * CORES]
    if not recipe.in_memory and not options.quick:
        loaders[CACHED] = partial(shmloader.DataLoader, cache="auto")
    dataset, chosen = recipe.make(source), {}
    fingerprints: dict[int, set[str]] = {workers: set() for workers in settings}
    for contender, kind in loaders.items():
        epochs = {}
        for workers in settings:
            loader = make_loader(
                kind, dataset, recipe.batch_size, workers, collate_fn=recipe.collate_fn
            )
            fingerprints[workers].add(fingerprint(loader))
            epochs[workers] = partial(epoch_rate, loader, len(dataset))
        chosen[contender] = fastest(epochs)
    for contender, (start, its_recipes) in PEERS.items():
        if options.peers and name in its_recipes:
            epochs = {n: start(name, source, recipe.batch_size, n) for n in settings}
            for epoch in epochs.values():
                epoch()
            chosen[contender] = fastest(epochs)
    rates = take_turns({who: partial(turn, it) for who, (_, it) in chosen.items()}, options.rounds)
    return {
        "title": recipe.title,
        "in_memory": recipe.in_memory,
        "equal": all(len(found) == 1 for found in fingerprints.values()),
        "workers": {who: workers for who, (workers, _) in chosen.items()},
        "rates": {who: [round(rate, 1) for rate in each] for who, each in rates.items()},
    }


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", help=f"of {', '.join(RECIPES)}; by default all")
    parser.add_argument("--images", type=Path, help="a folder of JPEGs; by default generated ones")
    parser.add_argument("--peers", action="store_true", help="needs requirements/bench-images.txt")
    parser.add_argument("--quick", action="store_true", help="four recipes, and fewer settings")
    parser.add_argument("--rounds", type=int, help="5, or 3 with --quick")
    parser.add_argument("--save", type=Path, help="write the results here, as JSON")
    options = parser.parse_args()
    options.rounds = options.rounds or (3 if options.quick else 5)
    options.recipes = options.recipes or (QUICK if options.quick else list(RECIPES))
    if unknown := set(options.recipes) - RECIPES.keys():
        parser.error(f"there is no recipe {min(unknown)!r}; there are {', '.join(RECIPES)}")
    return options


def main() -> None:
    options = parse()
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    # True of the albumentations recipe, which is written as people write it.
    warnings.filterwarnings("ignore", "Workers .* draw the same", shmloader.DataWarning)
    torch.set_num_threads(1)  # as in a worker; more threads only slow down such small operations
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.images or generate_images(Path(scratch))
        photographs = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        if not photographs:
            sys.exit(f"{folder} has no JPEGs; leave it out to use generated ones")
        for name in options.recipes:
            # A process for each, so that no recipe's workers, threads or memory outlive it.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                results[name] = child.submit(
                    measure, name, photographs, Path(scratch), options
                ).result()
            print(summary(results[name]), flush=True)
    saved = {"version": 1, "cores": CORES, "generated": not options.images, "recipes": results}
    if not options.quick:
        print(f"\n{tables(results)}")
    if options.save:
        options.save.parent.mkdir(parents=True, exist_ok=True)
        options.save.write_text(json.dumps(saved, indent=1))
    if not all(result["equal"] for result in results.values()):
        sys.exit("some batches differ from torch's")


if __name__ == "__main__":
    main()
