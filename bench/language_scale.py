"""How long MixedSampler, Packed and BudgetSampler take to be ready, and the memory they hold.

Each is measured in a process of its own, up to its first batch. Times are the processor's. Memory
is what is resident beyond the caller's lengths, at its peak, and what two workers add to it.
"""

import argparse
import itertools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import shmloader

LENGTH = 2048
KINDS = "Packed", "Packed, whole", "BudgetSampler"


def status(name: str) -> int:
    (line,) = (each for each in Path("/proc/self/status").read_text().splitlines() if name in each)
    return int(line.split()[1]) * 1024


def cost(action: Callable[[], Any]) -> tuple[Any, float, int]:
    """Its result, its seconds, and by how much it raised the resident memory at most."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    resident, start = status("VmRSS"), time.process_time()
    result = action()
    return result, time.process_time() - start, status("VmHWM") - resident


def measure_mixture() -> str:
    random = np.random.default_rng(0)
    lengths = random.multinomial(10**10, random.dirichlet([2] * 1000)).tolist()

    def first_batch(state: dict[str, Any] | None = None) -> shmloader.MixedSampler:
        sampler = shmloader.MixedSampler(lengths, random.random(1000), rank=5, world_size=64)
        if state:
            sampler.load_state_dict(state)
        assert len(list(itertools.islice(sampler, 16))) == 16
        return sampler

    sampler, start, memory = cost(first_batch)
    state = sampler.state_dict() | {"position": 9 * 10**9}
    _, resume, more = cost(lambda: first_batch(state))
    return (
        f"MixedSampler, 10 billion samples of 1,000 sources: starts in {start:.3f} s, resumes "
        f"with other weights in {resume:.3f} s, {(memory + more) / 1e6:.1f} MB"
    )


def measure(kind: str, count: int) -> str:
    some = np.random.default_rng(0).lognormal(np.log(300), 1, 1_000_003).clip(1, LENGTH)
    lengths = np.resize(some.astype(np.int32), count)
    # It stands for a memory map of all tokens, and takes no memory.
    tokens = np.broadcast_to(np.uint16(1), int(lengths.sum(dtype=np.int64)))

    def make() -> Any:
        if kind == "BudgetSampler":
            made = shmloader.BudgetSampler(lengths, 16 * LENGTH)
        else:
            made = shmloader.Packed(tokens, LENGTH, lengths=lengths, split=kind == "Packed")
        next(iter(made))
        return made

    made, ready, memory = cost(make)
    _, next_epoch, _ = cost(lambda: (made.set_epoch(1), next(iter(made))))
    if kind == "BudgetSampler":
        loader = shmloader.Loader(range(count), batch_sampler=made, num_workers=2)
    else:
        sampler = shmloader.ShardedSampler(made)
        loader = shmloader.Loader(made, 16, sampler=sampler, num_workers=2)
    with loader:
        batches = iter(loader)
        for _ in itertools.islice(batches, 200):
            pass
        private = max(psutil.Process(pid).memory_full_info().uss for pid in batches.worker_pids())
    return (
        f"{kind:16}{count:>14,}{ready:10.2f}{next_epoch:14.4f}{memory / count:18.1f}"
        f"{private / 1e6:18.1f}"
    )


def in_own_process(function: Callable[..., str], *arguments: Any) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--documents", type=int, default=100_000_000, help="and a tenth of that")
    most = parser.parse_args().documents
    print(in_own_process(measure_mixture))
    print(f"{'documents':>30}  ready, s  set_epoch, s  bytes a document  MB of a worker's")
    for kind, count in itertools.product(KINDS, (most // 10, most)):
        print(in_own_process(measure, kind, count), flush=True)


if __name__ == "__main__":
    main()
