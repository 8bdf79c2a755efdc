"""The time-series figures: `python -m bench.timeseries [PART...]`.

Rates and ratios are medians of interleaved rounds, with a consumer that does nothing.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import ConcatDataset, Subset

import shmloader
from bench.rounds import medians, ratio, take_turns
from shmloader.timeseries import Windows

CONTEXT, HORIZON, CHANNELS, BATCH = 336, 96, 8, 256
STEPS, CALENDAR = 200_000, ["hour", "weekday"]
ROUNDS, ROUND_SECONDS = 15, 0.4
# Taken before the clock starts, so that batches prefetched during other rounds do not count.
DRAINED = 16
TWO_PROCESSES = "limit: two processes, no transport"
# The bytes that a bare copy goes round: one batch's, or more than the caches hold.
BARE_COPIES = {"limit: a bare copy in the cache": 0, "limit: a bare copy in main memory": 256 << 20}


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
    contenders = {name: partial(batches_a_second, stream) for name, stream in streams.items()}
    if doubled:
        contenders[TWO_PROCESSES] = partial(in_two_processes, streams[doubled])
    return take_turns(contenders, ROUNDS)


def report(rates: dict[str, list[float]], baselines: Iterable[str], *limits: str) -> None:
    """Each rate, its ratio to the fastest of `baselines`, and its share of each limit."""
    middle = medians(rates)
    baseline = rates[max(baselines, key=middle.__getitem__)]
    for name, found in rates.items():
        shares = " and ".join(f"{ratio(found, rates[limit]):4.0%}" for limit in limits)
        shares += f" of the limit{'s' * (len(limits) > 1)}" if limits else ""
        print(
            f"  {name:42} {middle[name]:6,.0f} batches/s {ratio(found, baseline):6.2f}x  {shares}"
        )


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
    cached = "GluonTS, cache_data=True"
    single = f"{cached}, one thread"
    loaders[single] = on_one_thread(epochs(loaders[cached]))
    for workers in 1, 2:
        loader = parallelize(stock, workers).create_training_data_loader(series, module)
        loaders[f"parallelize, num_workers={workers}"] = loader
    report(race(loaders, doubled=cached), [cached, single], TWO_PROCESSES)


def on_one_thread(stream: Iterator[Any]) -> Iterator[Any]:
    """torch's threads can cost a loader more than they give, when the cores are busy."""
    threads = torch.get_num_threads()
    while True:
        torch.set_num_threads(1)
        batch = next(stream)
        torch.set_num_threads(threads)
        yield batch


class Slices(torch.utils.data.Dataset[Any]):
    """The usual dataset of windows, in its fastest form: one series, already in float32."""

    def __init__(self, series: Any) -> None:
        self.series = series

    def __len__(self) -> int:
        return len(self.series) - CONTEXT - HORIZON + 1

    def __getitem__(self, index: int) -> Any:
        origin = index + CONTEXT
        return self.series[index:origin], self.series[origin : origin + HORIZON]


class ForecastSlices(Slices):
    """The same with a target and a calendar, from a series that was scaled beforehand."""

    def __init__(self, series: Any, calendar: Any) -> None:
        self.series, self.calendar = series, calendar

    def __getitem__(self, index: int) -> Any:
        origin = index + CONTEXT
        past, future = slice(index, origin), slice(origin, origin + HORIZON)
        extras = {"past_calendar": self.calendar[past], "future_calendar": self.calendar[future]}
        return self.series[past], self.series[future, -1], extras


def bare_copies(sample: Any, spread: int) -> Iterator[None]:
    """One memcpy of a batch's bytes, going round `spread` bytes of sources and of buffers."""
    size = BATCH * sum(array.nbytes for array in [*sample[:2], *dict(*sample[2:]).values()])
    sources, buffers = np.ones((2, spread // size + 1, size), np.uint8)
    for source, buffer in itertools.cycle(zip(sources, buffers, strict=True)):
        np.copyto(buffer, source)
        yield


def shuffled(kind: Any, name: str, dataset: Any, *workers: int, **options: Any) -> dict[str, Any]:
    return {
        f"{name}, num_workers={count}": kind(
            dataset, BATCH, shuffle=True, num_workers=count, persistent_workers=count > 0, **options
        )
        for count in workers
    }


def against_torch(loaders: dict[str, Any], sliced: type[Slices], *arrays: Any) -> None:
    """Race the loaders against torch's over arrays and over tensors, and against a bare copy."""
    stock = {}
    for name, parts in ("array", arrays), ("tensor", map(torch.from_numpy, arrays)):
        dataset = sliced(*parts)
        stock |= shuffled(torch.utils.data.DataLoader, f"torch, {name} slices", dataset, 0, 1, 2)
    limits = {name: bare_copies(sliced(*arrays)[0], size) for name, size in BARE_COPIES.items()}
    rates = race({**stock, **loaders, **limits})
    report(rates, stock, *limits)


def windows() -> None:
    print(f"Windows: {STEPS:,} steps of {CHANNELS} channels, {CONTEXT} + {HORIZON}, shuffled")
    series = np.random.default_rng(0).random((STEPS, CHANNELS), np.float32)
    dataset = Windows(series, CONTEXT, HORIZON)
    against_torch(shuffled(shmloader.DataLoader, "shmloader", dataset, 0, 1, 2), Slices, series)


def hourly() -> pd.DataFrame:
    hours = pd.date_range("2000", periods=STEPS, freq="h")
    return pd.DataFrame(np.random.default_rng(0).random((STEPS, CHANNELS)), hours)


def windows_of(rows: Any, horizon: int = HORIZON, **options: Any) -> Windows:
    options = {"target": CHANNELS - 1, "calendar": CALENDAR, **options}
    return Windows(rows, CONTEXT, horizon, **options)


def forecasting() -> None:
    print(f"The same windows with one channel as the target, standard scaling and {CALENDAR}")
    frame = hourly()
    whole = windows_of(frame).scaled("standard")
    halves = [windows_of(rows).scaled() for rows in (frame[: STEPS // 2], frame[STEPS // 2 :])]
    ours = partial(shuffled, shmloader.DataLoader)
    loaders = {
        **ours("shmloader", whole, 0, 1, 2),
        **ours("shmloader, Subset", Subset(whole, list(range(0, len(whole), 2))), 0),
        **ours("shmloader, ConcatDataset", ConcatDataset(halves), 0),
        **ours("shmloader, a collate_fn", whole, 0, collate_fn=collate),
        **ours('shmloader, fit="window"', whole.scaled("standard", fit="window"), 0, 2),
    }
    series = np.ascontiguousarray((frame - frame.mean()) / frame.std(ddof=0), np.float32)
    calendar = np.stack([getattr(frame.index, name) for name in CALENDAR], 1, dtype=np.float32)
    against_torch(loaders, ForecastSlices, series, calendar)


def options() -> None:
    """Every batch here has the same number of bytes, so that each ratio is an option's own cost."""
    print("The forecasting windows with one option changed, without workers")
    frame = hourly()
    whole = windows_of(frame)

    def with_covariate(column: Any) -> Windows:
        return windows_of(frame.assign(x=column), calendar=CALENDAR[:1], covariates="x").scaled()

    # As many series as fill 32 batches, each just long enough for one window.
    count, steps = 32 * BATCH, CONTEXT + HORIZON
    rows = np.arange(count * steps)
    many = windows_of(frame.iloc[rows % steps].assign(id=rows // steps), id="id").scaled()
    # The first of each group is the same work without the option.
    groups = [
        {
            'scaled("standard")': whole.scaled("standard"),
            'scaled("mean")': whole.scaled("mean"),
            "a saved scaling": whole.scaled(fit=whole.scaled().saved_scaling()),
            "overlap=48": windows_of(frame, HORIZON - 48, overlap=48).scaled(),
        },
        {
            "a numeric covariate for a calendar name": with_covariate(frame[0]),
            "  a covariate of text": with_covariate(np.where(frame[0] < 0.5, "rain", "sun")),
        },
        {f"{count:,} series of one window": many, "  their latest()": many.latest()},
    ]
    rates = race(
        {
            name: shmloader.DataLoader(dataset, BATCH, shuffle=True)
            for group in groups
            for name, dataset in group.items()
        }
    )
    for group in groups:
        report({name: rates[name] for name in group}, [next(iter(group))])


def collate(samples: list[Any]) -> Any:
    """Stands for a user's own function, which the loader must hand a list of samples."""
    return torch.utils.data.default_collate(samples)


def scale() -> None:
    print("Windows with a target, over 100 series in a sparse float32 file")

    def cost(make: Callable[[], Any], rounds: int) -> str:
        seconds = medians(take_turns({make: partial(timeit, make, number=1)}, rounds))[make]
        tracemalloc.start()
        make()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{seconds * 1e3:7.1f} ms, {peak / 1024:4.0f} KiB"

    def make(series: list[Any]) -> Windows:
        return Windows(series, CONTEXT, HORIZON, target=0).scaled(fit="window")

    with tempfile.TemporaryDirectory() as folder:
        for count in 10**5, 10**7, 10**9:
            shape = (100, count // 100 + CONTEXT + HORIZON - 1)
            series = list(np.memmap(Path(folder, str(count)), np.float32, "w+", shape=shape))
            making, dataset = cost(partial(make, series), ROUNDS), make(series)
            started = time.perf_counter()
            sampler = shmloader.ShardedSampler(len(dataset))
            with shmloader.DataLoader(dataset, BATCH, sampler=sampler, num_workers=2) as loader:
                next(iter(loader))
                first = time.perf_counter() - started
            print(
                f"  {len(dataset):13,} windows: {making}; first shuffled batch after {first:.2f} s;"
                f" statistics of whole series: {cost(dataset.scaled, 3)}"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gluonts, windows, forecasting, options, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    for part in chosen:
        parts[part]()
