"""The time-series figures: `python -m bench.timeseries [gluonts] [windows] [scale]`.

Rates and ratios are medians of interleaved rounds, with a consumer that does nothing.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import tempfile
import time
import tracemalloc
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import shmloader
from shmloader.timeseries import Windows

CONTEXT, HORIZON, CHANNELS, BATCH = 336, 96, 8, 256
ROUNDS, ROUND_SECONDS = 15, 0.6
# Taken before the clock starts, so that batches prefetched during other rounds do not count.
DRAINED = 16


def epochs(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def batches_a_second(stream: Iterator[Any]) -> float:
    for _ in range(DRAINED):
        next(stream)
    count, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < ROUND_SECONDS:
        next(stream)
        count += 1
    return count / seconds


def in_two_processes(stream: Iterator[Any]) -> float:
    """The limit: the same work on both cores, with nothing sent."""
    context = multiprocessing.get_context("fork")
    rates, ready = context.SimpleQueue(), context.Barrier(2)

    def work() -> None:
        torch.set_num_threads(1)
        batches_a_second(stream)  # a new process first copies the pages that it touches
        ready.wait()
        rates.put(batches_a_second(stream))

    processes = [context.Process(target=work) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            raise RuntimeError("a measuring process failed")
    return sum(rates.get() for _ in processes)


def race(loaders: dict[str, Iterable[Any]], doubled: str | None = None) -> dict[str, list[float]]:
    """Batches a second, by round. The loader named `doubled` also runs in two processes."""
    streams = {name: epochs(loader) for name, loader in loaders.items()}
    rates: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for name, stream in streams.items():
            rates[name].append(batches_a_second(stream))
        if doubled:
            rates["two processes, no transport"].append(in_two_processes(streams[doubled]))
    return rates


def report(rates: dict[str, list[float]], baseline: str) -> None:
    for name, found in rates.items():
        ratio = statistics.median(a / b for a, b in zip(found, rates[baseline], strict=True))
        print(f"  {name:38} {statistics.median(found):9,.1f} batches/s {ratio:7.2f}x")


def gluonts() -> None:
    from gluonts.dataset.common import ListDataset
    from gluonts.itertools import Cached
    from gluonts.torch import DeepAREstimator

    from shmloader.timeseries.gluonts import parallelize

    print("DeepAR's training loader: 200 hourly series of 3,000 points, batches of 32")
    targets = np.random.default_rng(0).random((200, 3000))
    data = ListDataset([{"start": "2020", "target": target} for target in targets], freq="h")
    stock = DeepAREstimator(freq="h", prediction_length=24)
    module, series = stock.create_lightning_module(), stock.create_transformation().apply(data)
    loaders = {
        "GluonTS": stock.create_training_data_loader(series, module),
        "GluonTS, cache_data=True": stock.create_training_data_loader(Cached(series), module),
    }
    for workers in 1, 2:
        loader = parallelize(stock, workers).create_training_data_loader(series, module)
        loaders[f"parallelize, num_workers={workers}"] = loader
    baseline = "GluonTS, cache_data=True"
    report(race(loaders, doubled=baseline), baseline)


class Slices(torch.utils.data.Dataset[Any]):
    """The usual dataset of windows, in its fastest form: one series, already in float32."""

    def __init__(self, series: Any) -> None:
        self.series = series

    def __len__(self) -> int:
        return len(self.series) - CONTEXT - HORIZON + 1

    def __getitem__(self, index: int) -> Any:
        origin = index + CONTEXT
        return self.series[index:origin], self.series[origin : origin + HORIZON]


def windows(steps: int = 200_000) -> None:
    print(f"Windows: {steps:,} steps of {CHANNELS} channels, {CONTEXT} + {HORIZON}, shuffled")
    series = np.random.default_rng(0).random((steps, CHANNELS), np.float32)
    loaders = {}
    for name, kind, dataset in [
        ("torch, array slices", torch.utils.data.DataLoader, Slices(series)),
        ("torch, tensor slices", torch.utils.data.DataLoader, Slices(torch.from_numpy(series))),
        ("shmloader, Windows", shmloader.DataLoader, Windows(series, CONTEXT, HORIZON)),
    ]:
        for workers in 0, 1, 2:
            loaders[f"{name}, num_workers={workers}"] = kind(
                dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0
            )
    rates = race(loaders)
    stock = [name for name in rates if name.startswith("torch")]
    report(rates, max(stock, key=lambda name: statistics.median(rates[name])))


def scale() -> None:
    print("Windows over 100 series in a sparse float32 file: construction and the first batch")
    with tempfile.TemporaryDirectory() as folder:
        for count in 10**5, 10**7, 10**9:
            shape = (100, count // 100 + CONTEXT + HORIZON - 1)
            series = list(np.memmap(Path(folder, str(count)), np.float32, "w+", shape=shape))
            seconds = []
            for _ in range(ROUNDS):
                started = time.perf_counter()
                dataset = Windows(series, CONTEXT, HORIZON)
                seconds.append(time.perf_counter() - started)
            tracemalloc.start()
            Windows(series, CONTEXT, HORIZON)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            started = time.perf_counter()
            sampler = shmloader.ShardedSampler(len(dataset))
            with shmloader.DataLoader(dataset, BATCH, sampler=sampler, num_workers=2) as loader:
                next(iter(loader))
                first = time.perf_counter() - started
            print(
                f"  {len(dataset):13,} windows: {statistics.median(seconds) * 1e3:5.1f} ms, "
                f"{peak / 1024:4.0f} KiB at most; first shuffled batch after {first:.2f} s"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gluonts, windows, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    for part in chosen:
        parts[part]()
