"""The two inputs of every analysis: how a loader is set, and what its `stats()` counted."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from shmloader._accel.fast_paths import Native

# They take different options. A "DataLoader" may be torch's own, which takes none of ours.
Kind = Literal["Loader", "DataLoader", "Stream"]


@dataclass(frozen=True)
class Settings:
    """What advice can change or must respect. Loaders with equal settings do the same job."""

    dataset: str  # how reports name it
    cores: int  # this rank's share of the usable ones
    num_workers: int | Literal["auto"]
    kind: Kind = "Loader"
    iterable: bool = False
    max_workers: int | None = None
    prefetch_factor: int = 2
    persistent_workers: bool = False
    seeding: Literal["worker", "sample"] = "worker"
    native: Native = True
    concurrency: int | None = None  # None unless the dataset is async
    memory_limit: int | None = None
    snapshot_every: int | None = None
    rank: int = 0
    world_size: int = 1
    dataset_batches: int | None = None  # in one pass over the whole dataset, if that is known
    cache_room: int = field(default=0, compare=False)  # what cache="auto" would take now


@dataclass(frozen=True)
class Usage:
    """A stretch of a loader's life. The fields are keys of `stats()`.

    Adding and subtracting work on the totals. The last four fields are not totals, and come
    from the left operand.
    """

    batches: int = 0
    epochs: int = 0
    copies: int = 0
    restarts: int = 0
    skipped_count: int = 0
    elapsed_seconds: float = 0.0
    wait_seconds: float = 0.0
    start_seconds: float = 0.0
    blocked_seconds: float = 0.0
    dataset_seconds: float = 0.0
    collate_seconds: float = 0.0
    copy_seconds: float = 0.0
    state_seconds: float = 0.0
    busiest_worker_seconds: float = 0.0
    worker_seconds: float = 0.0
    worker_cpu_seconds: float = 0.0
    decode_seconds: float = 0.0
    decoded_bytes: int = 0
    cache: dict[str, int] = field(default_factory=dict)
    memory: str = "none"
    slowest_samples: list[dict[str, Any]] = field(default_factory=list)
    fast_paths: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, stats: Mapping[str, Any]) -> Usage:
        return cls(**{each.name: stats[each.name] for each in fields(cls)})

    def __add__(self, other: Usage) -> Usage:
        return self._combine(other, operator.add)

    def __sub__(self, other: Usage) -> Usage:
        return self._combine(other, operator.sub)

    @property
    def waiting_share(self) -> float:
        return share(self.wait_seconds, self.elapsed_seconds)

    @property
    def busy_seconds(self) -> float:
        return self.dataset_seconds + self.collate_seconds + self.copy_seconds + self.state_seconds

    @property
    def batch_seconds(self) -> float:
        """The mean time that it took to make a batch."""
        return self.busy_seconds / max(1, self.batches)

    @property
    def mean_workers(self) -> float:
        return self.worker_seconds / self.elapsed_seconds if self.elapsed_seconds else 0.0

    def stage_shares(self) -> dict[str, float]:
        """How the workers' time divides; without workers, the time of loading. They add up to 1."""
        total = max(self.worker_seconds, self.busy_seconds)
        return {
            "dataset": share(self.dataset_seconds + self.state_seconds, total),
            "collation": share(self.collate_seconds, total),
            "copying": share(self.copy_seconds, total),
            "idle": 1 - share(self.busy_seconds, total),
        }

    def _combine(self, other: Usage, combine: Callable[[Any, Any], Any]) -> Usage:
        totals = {
            name: combine(value, getattr(other, name))
            for name, value in vars(self).items()
            if isinstance(value, int | float)
        }
        return replace(self, **totals)


def share(part: float, whole: float) -> float:
    """Between 0 and 1, although the two may come from different clocks."""
    return min(1.0, max(0.0, part / whole)) if whole > 0 else 0.0
