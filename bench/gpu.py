"""Times `device="cuda"` against `pin_memory=True` and against a bare pinned copy. Needs a GPU."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

import shmloader

BATCH = (64, 3, 224, 224)
BATCH_BYTES = 4 * torch.Size(BATCH).numel()
TARGET = 0.9


class Images(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, length: int) -> None:
        self.length, self.distinct = length, torch.rand(1024, *BATCH[1:])

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.distinct[index % len(self.distinct)]


def run_epoch(batches: Iterable[torch.Tensor], step: Callable[[], object]) -> tuple[float, float]:
    """Bytes a second that reach the GPU, and the share of the time in which it runs no step."""
    spans = []
    torch.cuda.synchronize()
    started = time.perf_counter()
    for batch in batches:
        batch.to("cuda", non_blocking=True)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        step()
        end.record()
        spans.append((start, end))
        if len(spans) > 2:
            spans[-3][1].synchronize()  # as a trainer that logs its loss, it runs little ahead
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    busy = sum(start.elapsed_time(end) for start, end in spans) / 1000
    return len(spans) * BATCH_BYTES / seconds, 1 - busy / seconds


def matrix_step(milliseconds: float) -> Callable[[], object]:
    matrix = torch.rand(4096, 4096, device="cuda")

    def multiply(times: int) -> None:
        for _ in range(times):
            matrix @ matrix

    multiply(5)
    torch.cuda.synchronize()
    started = time.perf_counter()
    multiply(20)
    torch.cuda.synchronize()
    times = max(1, round(milliseconds / 1000 * 20 / (time.perf_counter() - started)))
    return lambda: multiply(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=min(12, len(os.sched_getaffinity(0))))
    parser.add_argument("--batches", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--step-ms", type=float, default=10)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device")

    options: dict[str, Any] = {
        "dataset": Images(arguments.batches * BATCH[0]),
        "batch_size": BATCH[0],
        "num_workers": arguments.workers,
        "persistent_workers": True,
    }
    sources: dict[str, Any] = {
        "bare pinned copy": [torch.empty(BATCH).pin_memory()] * arguments.batches,
        "torch, pin_memory": torch.utils.data.DataLoader(pin_memory=True, **options),
        "shmloader, pin_memory": shmloader.DataLoader(pin_memory=True, **options),
        "shmloader, device": shmloader.DataLoader(device="cuda", **options),
    }
    step = matrix_step(arguments.step_ms)
    rounds = [
        {name: (run_epoch(s, int)[0], run_epoch(s, step)[1]) for name, s in sources.items()}
        for _ in range(arguments.rounds + 1)
    ][1:]  # the first warms up

    print(f"{torch.cuda.get_device_name()}, {arguments.workers} workers")
    print(f"{'':24}{'GB/s':>8}{'of bare':>10}  GPU idle beside a {arguments.step_ms:g} ms step")
    for name in sources:
        rate, idle = (statistics.median(r[name][part] for r in rounds) for part in (0, 1))
        share = statistics.median(r[name][0] / r["bare pinned copy"][0] for r in rounds)
        print(f"{name:24}{rate / 1e9:8.1f}{share:10.0%}  {idle:.0%}")
    print(f"The target for the last row is {TARGET:.0%} of the bare copy.")


if __name__ == "__main__":
    main()
