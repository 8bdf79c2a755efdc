"""The libraries' table: `python -m bench.libraries PHOTOGRAPHS [LIBRARY ...]`.

Each library's own loader runs in four processes: with and without `enable()`, with no workers and
with two. They take turns at whole epochs, with a consumer that does nothing. Ratios are medians.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import statistics
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

import shmloader
from bench.libraries.catalogue import LIBRARIES
from bench.libraries.workload import Setting, Workload, stats_of, stay_offline
from bench.rounds import ratio, take_turns

WORKERS = (0, 2)
TURN_SECONDS = 0.7
FORK = multiprocessing.get_context("fork")


def serve(
    build: Callable[[Setting], Workload], setting: Setting, ours: bool, pipe: Connection
) -> None:
    """Answer each request with the batches a second of whole epochs."""
    if ours:
        shmloader.enable()
    workload = build(setting)
    next(iter(workload.batches))  # a warm-up, which also starts persistent workers
    pipe.send(None)
    while pipe.recv():
        # Loaders that never end an epoch have gone on prefetching since their last turn.
        deque(workload.batches, maxlen=0)
        count, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < TURN_SECONDS:
            count += sum(1 for _ in workload.batches)
        if ours and stats_of(workload.loader)["batches"] < count:
            raise RuntimeError("shmloader did not carry these batches")
        pipe.send(count / seconds)


def turn(pipe: Connection) -> float:
    pipe.send(True)
    return pipe.recv()


def print_row(name: str, photographs: Path, scratch: Path, rounds: int) -> None:
    library, pipes, processes = LIBRARIES[name], {}, []
    importlib.import_module(library.module)  # once for all four
    for key in [(ours, workers) for workers in WORKERS for ours in (False, True)]:
        pipes[key], theirs = FORK.Pipe()
        arguments = library.build, Setting(photographs, scratch, key[1]), key[0], theirs
        processes.append(FORK.Process(target=serve, args=arguments))
        processes[-1].start()
        theirs.close()
    try:
        for pipe in pipes.values():
            pipe.recv()
        rates = take_turns({key: partial(turn, pipe) for key, pipe in pipes.items()}, rounds)
    finally:
        for pipe, process in zip(pipes.values(), processes, strict=True):
            if process.is_alive():
                pipe.send(False)
            process.join()

    def gain(ours: int, theirs: int) -> str:
        return f"{ratio(rates[True, ours], rates[False, theirs]):.2f}x"

    def best(ours: bool) -> int:
        return max(WORKERS, key=lambda workers: statistics.median(rates[ours, workers]))

    torchs = f"{statistics.median(rates[False, best(False)]):.0f} ({best(False)})"
    gains = [*(gain(workers, workers) for workers in WORKERS), gain(best(True), best(False))]
    cells = [name, version(library.distribution), "carried", torchs, *gains]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder of class folders of JPEG files")
    parser.add_argument("libraries", nargs="*", help=f"(default: {'; '.join(LIBRARIES)})")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not any(arguments.photographs.glob("*/*.jpg")):
        parser.error(f"{arguments.photographs} has no class folders of .jpg files")
    if unknown := set(arguments.libraries) - set(LIBRARIES):
        parser.error(f"unknown libraries: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    columns = ["library", "version", "status", "torch's best, batches/s (workers)"]
    columns += ["gain, no workers", "gain, 2 workers", "best against best"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for name in arguments.libraries or LIBRARIES:
        with tempfile.TemporaryDirectory() as scratch:
            stay_offline(Path(scratch))
            # Libraries patch Pillow and torch as they are imported, so each gets a process.
            row = name, arguments.photographs, Path(scratch), arguments.rounds
            process = FORK.Process(target=print_row, args=row)
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"{name} failed")


if __name__ == "__main__":
    main()
