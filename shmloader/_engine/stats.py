"""The running totals behind `stats()`."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

from .. import _fast_paths
from .._memory.pool import Pool

# Memory must stay flat however much is skipped; `skipped_count` goes on counting.
MAX_LISTED_SKIPS = 10_000


@dataclass
class Counters:
    batches: int = 0
    bytes: int = 0
    wait_seconds: float = 0.0
    dataset_seconds: float = 0.0
    collate_seconds: float = 0.0
    copy_seconds: float = 0.0
    copies: int = 0
    small_copies: int = 0
    restarts: int = 0
    skipped_count: int = 0
    skipped: list[dict[str, Any]] = field(default_factory=list)
    memory: set[str] = field(default_factory=set)
    fast_paths: _fast_paths.Counts = field(default_factory=dict)

    def add_work(
        self, seconds: tuple[float, float, float], counts: _fast_paths.Counts | None
    ) -> None:
        _fast_paths.add(self.fast_paths, counts)
        self.dataset_seconds += seconds[0]
        self.collate_seconds += seconds[1]
        self.copy_seconds += seconds[2]

    def add_skipped(self, skipped: list[dict[str, Any]]) -> str:
        """Record them, and return the text of the warning."""
        self.skipped_count += len(skipped)
        self.skipped += skipped[: MAX_LISTED_SKIPS - len(self.skipped)]
        more = f" and {len(skipped) - 1} more of its batch" if len(skipped) > 1 else ""
        return f"shmloader skipped sample {skipped[0]['index']!r}{more}: {skipped[0]['error']}"

    def report(self, pool: Pool | None) -> dict[str, Any]:
        pool = pool or Pool(0, strict=False)
        return {
            **vars(self),
            "worker_busy_seconds": self.dataset_seconds + self.collate_seconds + self.copy_seconds,
            "skipped": [dict(entry) for entry in self.skipped],
            "memory": "+".join(sorted(self.memory)) or "none",
            "fast_paths": _fast_paths.report(self.fast_paths.copy()),
            "slots": sum(len(ring.slots) for ring in pool.rings),
            "slots_created": pool.created,
            "slots_reused": pool.reused,
            "slots_held": len(pool.held()),
            "pool_bytes": pool.bytes,
            "peak_pool_bytes": pool.peak_bytes,
        }


def warn(text: str) -> None:
    # No registry: Python would remember every distinct text for ever.
    warnings.warn_explicit(text, RuntimeWarning, "shmloader", 0, module="shmloader")
