"""Five cases whose samples sleep, as on network storage, so that a few cores can show them.

Each contender lives in a process of its own, because Grain's and SPDL's threads must not be
forked. It has one epoch off the clock, and must deliver every sample, in order.
"""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from bench.pacing.contenders import (
    Awaiting,
    Epochs,
    Sleeping,
    with_grain,
    with_shmloader,
    with_spdl,
    with_torch,
)
from bench.rounds import medians, take_turns
from shmloader._transport.memory.machine import usable_cores


class Timing(NamedTuple):
    """One epoch, in seconds."""

    first_batch: float
    whole: float
    steps: float  # the trainer's
    reads: float  # the sum of the samples' delays


class Contender(NamedTuple):
    make: Callable[[Sleeping, int], Epochs]
    part: float = 1  # of the dataset, for one that is far too slow for all of it
    adapts: bool = False  # then its first epoch is a whole one, and otherwise one batch


class Case(NamedTuple):
    title: str
    dataset: Sleeping
    batch_size: int
    contenders: dict[str, Contender]
    figure: Callable[[Timing], float]
    form: str
    target: float
    step: float = 0
    repeats: bool = False  # a long epoch of sleeps hardly varies


def with_threads(count: int) -> dict[str, Contender]:
    return {
        f"Grain, {count} threads": Contender(partial(with_grain, threads=count)),
        f"SPDL, {count} threads": Contender(partial(with_spdl, threads=count)),
    }


EIGHT = {
    "torch, 8 workers": Contender(partial(with_torch, workers=8)),
    **with_threads(8),
    "shmloader, 8 workers": Contender(partial(with_shmloader, workers=8)),
}
# Only shmloader chooses its own size. Most others are set by hand, generously.
UNTUNED = {
    "torch, a worker a core": Contender(partial(with_torch, workers=usable_cores()), part=1 / 16),
    "torch, 32 workers": Contender(partial(with_torch, workers=32)),
    **with_threads(64),
    'shmloader, "auto"': Contender(partial(with_shmloader, workers="auto"), adapts=True),
}
CASES = {
    "stragglers": Case(
        "Share of the ideal rate, in order, when one sample in 100 is 100 times slower",
        Sleeping(np.random.default_rng(0).permutation([0.4] * 64 + [0.004] * 6336).tolist()),
        8,
        {**EIGHT, "torch, 8 workers": EIGHT["torch, 8 workers"]._replace(part=1 / 2)},
        lambda epoch: epoch.reads / 8 / epoch.whole,
        ".0%",
        0.85,
    ),
    "start": Case(
        "Speed of an epoch's first batch of 64, against an even split",
        Sleeping([0.02] * 256),
        64,
        EIGHT,
        lambda epoch: 64 * 0.02 / 8 / epoch.first_batch,
        ".0%",
        0.7,
        repeats=True,
    ),
    "storage": Case(
        "Reads in flight on 20 ms storage",
        Sleeping([0.02] * 4096),
        32,
        UNTUNED,
        lambda epoch: epoch.reads / epoch.whole,
        ".0f",
        24,
    ),
    "async": Case(
        "Reads in flight on 50 ms storage, async, which torch and Grain cannot load",
        Awaiting([0.05] * 4096),
        64,
        {
            "SPDL, 256 reads at once": Contender(partial(with_spdl, threads=1, ahead=256)),
            "shmloader, 2 workers": Contender(partial(with_shmloader, workers=2)),
        },
        lambda epoch: epoch.reads / epoch.whole,
        ".0f",
        100,
    ),
    "trainer": Case(
        "Share of the time that a trainer with a 40 ms step works",
        Sleeping([0.01] * 128 * 32),
        32,
        UNTUNED,
        lambda epoch: epoch.steps / epoch.whole,
        ".0%",
        0.95,
        step=0.04,
    ),
}
_epochs: list[Epochs] = []  # in a contender's process, its one loader


def time_epoch(case_name: str, name: str) -> Timing:
    """Runs in the contender's process. The first call makes the loader and warms it up."""
    case = CASES[case_name]
    contender = case.contenders[name]
    count = int(len(case.dataset) * contender.part)
    if not _epochs:
        warnings.filterwarnings("ignore", "This DataLoader will create")
        _epochs.append(contender.make(case.dataset, case.batch_size))
        run_epoch(case, count if contender.adapts else case.batch_size)
        time.sleep(0.5)  # all workers have started by then
    return run_epoch(case, count)


def run_epoch(case: Case, count: int) -> Timing:
    start, arrivals, indices, steps = time.perf_counter(), [], [], 0.0
    for batch, _ in _epochs[0](count):
        arrivals.append(time.perf_counter())
        indices += batch.tolist()
        time.sleep(case.step)
        end = time.perf_counter()
        steps += end - arrivals[-1]
    if indices != list(range(count)):
        raise AssertionError("samples are missing or out of order")
    return Timing(arrivals[0] - start, end - start, steps, sum(case.dataset.delays[:count]))


def drop_loader() -> None:
    _epochs.clear()


def measure(case_name: str, rounds: int) -> dict[str, float]:
    case, fork = CASES[case_name], multiprocessing.get_context("fork")
    with ExitStack() as stack:
        processes = {n: stack.enter_context(ProcessPoolExecutor(1, fork)) for n in case.contenders}

        def turn(name: str) -> float:
            return case.figure(processes[name].submit(time_epoch, case_name, name).result())

        sides = {name: partial(turn, name) for name in processes}
        figures = take_turns(sides, rounds if case.repeats else 1)
        for process in processes.values():
            process.submit(drop_loader).result()
    return medians(figures)


def report(names: Iterable[str], rounds: int) -> None:
    for name in names:
        case = CASES[name]
        print(f"{case.title} (target {case.target:{case.form}})", flush=True)
        for contender, figure in measure(name, rounds).items():
            print(f"  {contender:26} {figure:6{case.form}}", flush=True)
