"""A short run through real workers and shared memory, for `shmloader doctor`."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.workload import loader_class

_BATCH_SIZE = 8
_BATCHES = 24
_SAMPLE_LENGTH = 16_384  # large enough to arrive as a view of shared memory, not as a copy
_TIMEOUT_SECONDS = 30


class _Counting:
    def __len__(self) -> int:
        return _BATCHES * _BATCH_SIZE

    def __getitem__(self, index: int) -> NDArray[np.int64]:
        return np.arange(index * _SAMPLE_LENGTH, (index + 1) * _SAMPLE_LENGTH)


def self_test() -> tuple[int, str]:
    """The number of batches and the kind of memory. All are kept, so an overwrite would show."""
    dataset = _Counting()
    make = loader_class("shmloader", has_torch())
    with make(dataset, batch_size=_BATCH_SIZE, num_workers=2, timeout=_TIMEOUT_SECONDS) as loader:
        batches = list(loader)
        memory = loader.stats()["memory"]
    values = np.concatenate([np.asarray(batch).ravel() for batch in batches])
    if not np.array_equal(values, np.arange(len(dataset) * _SAMPLE_LENGTH)):
        raise RuntimeError("batches arrived with wrong values")
    return len(batches), memory
