"""The limit for samples that are ready: threads that do nothing but copy a batch's bytes."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import numpy as np
from numpy.typing import NDArray

from shmloader._transport.memory.limits import memory_ceiling
from shmloader.cli._results import Figures

# More than a CPU's caches hold, as a dataset is.
_SOURCE_BYTES = 300_000_000


def measure_copy_limit(
    sample_bytes: int, samples_per_batch: int, threads: int, seconds: float
) -> Figures:
    """The faster of copying sample by sample, and a batch as one block, which can skip caches."""
    rows = min(_SOURCE_BYTES, memory_ceiling() // 8) // sample_bytes
    source = np.ones((max(rows, samples_per_batch), sample_bytes), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        rates = [
            sum(pool.map(partial(_copy, source, samples_per_batch, block, seconds), starts))
            for block in (1, samples_per_batch)
            for starts in [[Barrier(threads)] * threads]
        ]
    return Figures(samples_per_second=max(rates))


def _copy(
    source: NDArray[np.uint8], batch_size: int, block: int, seconds: float, start: Barrier
) -> float:
    """Samples a second. numpy releases the GIL while it copies."""
    try:
        batch = np.ones((batch_size, source.shape[1]), np.uint8)
    finally:
        start.wait()
    generator, copied = np.random.default_rng(), 0
    started = time.perf_counter()
    while not copied or time.perf_counter() - started < seconds:
        firsts = generator.integers(len(source) - block + 1, size=batch_size // block).tolist()
        for row, first in zip(range(0, batch_size, block), firsts, strict=True):
            batch[row : row + block] = source[first : first + block]
        copied += batch_size
    return copied / (time.perf_counter() - started)
