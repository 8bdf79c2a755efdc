"""Many workers, ten times the sizes, and what a large list costs each worker."""

from __future__ import annotations

import resource
import statistics
import time
import warnings
from typing import Any

import psutil
import torch

import shmloader

from .common import MB, Augmented, verdict

ROUNDS = 5
LINEAR = 12  # ten times the size may cost this many times as much
RECORDS = 3_000_000


def many_workers() -> bool:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    options: dict[str, Any] = {"num_workers": 64, "persistent_workers": True}
    with shmloader.DataLoader(Augmented(20_000, 4096), 8, **options) as loader:
        seen = torch.cat([indices for _, indices in loader])
        descriptors = psutil.Process().num_fds()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    return verdict(
        torch.equal(seen, torch.arange(20_000)),
        f"64 workers under ulimit -n 1024: a whole epoch, with {descriptors} descriptors open",
    )


class Ready(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, length: int, distinct: torch.Tensor) -> None:
        self.length, self.distinct = length, distinct

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.distinct[index % len(self.distinct)]


def cost(dataset: Ready, batch_size: int) -> tuple[float, int]:
    """The seconds of a warm epoch, and the most shared memory."""
    options: dict[str, Any] = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    with shmloader.DataLoader(dataset, batch_size, **options) as loader:
        for _ in range(2):
            started = time.perf_counter()
            for _ in loader:
                pass
        return time.perf_counter() - started, loader.stats()["peak_pool_bytes"]


def linear() -> bool:
    images = torch.rand(1024, 3, 224, 224)
    cases = {
        "usual": (Ready(64 * 40, images), 64),
        "ten times the batch": (Ready(640 * 40, images), 640),
        "ten times the dataset": (Ready(64 * 400, images), 64),
    }
    rounds = [[cost(*case) for case in cases.values()] for _ in range(ROUNDS)]
    results = []
    for column, name in list(enumerate(cases))[1:]:
        seconds, memory = (
            statistics.median(row[column][part] / row[0][part] for row in rounds) for part in (0, 1)
        )
        text = f"{name}: {seconds:.1f} times the time, {memory:.1f} times the shared memory"
        results.append(verdict(max(seconds, memory) <= LINEAR, text))
    return all(results)


def private_bytes_per_worker(records: Any) -> float:
    options: dict[str, Any] = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    # Without restarts, the workers are the only children.
    with shmloader.Loader(records, 1024, collate_fn=len, max_restarts=0, **options) as loader:
        assert sum(loader) == len(records)
        return statistics.mean(w.memory_full_info().uss for w in psutil.Process().children())


def shared_list() -> bool:
    def records() -> Any:
        return ({"path": f"images/{n}.jpg", "label": n % 1000} for n in range(RECORDS))

    started = time.perf_counter()
    stored = shmloader.SharedList(records())
    seconds = time.perf_counter() - started
    ours = private_bytes_per_worker(stored)
    plain = private_bytes_per_worker(list(records()))
    return verdict(
        ours < plain / 10,
        f"{RECORDS:,} dicts: a worker's private memory is {plain / MB:.0f} MB with a list, and "
        f"{ours / MB:.0f} MB with a SharedList ({stored.nbytes / MB:.0f} MB, built in "
        f"{seconds:.1f} s)",
    )


def run() -> bool:
    return all([many_workers(), linear(), shared_list()])
