"""The running totals behind `stats()`."""

from __future__ import annotations

import heapq
import threading
from collections import defaultdict
from operator import itemgetter
from typing import Any

from shmloader._accel import fast_paths
from shmloader._transport.memory.slot_pool import SlotPool
from shmloader._transport.messages import Work

# Memory must stay flat however much is skipped; `skipped_count` goes on counting.
MAX_LISTED_SKIPS = 10_000
_SLOWEST_LISTED = 5
_SUMMED_TOGETHER = 128
_busy_parts = itemgetter(*map(Work._fields.index, ("dataset", "collate", "copy", "state")))


class Counters:
    """A loader's totals. Tasks are only noted as they end, and summed many at a time."""

    def __init__(self) -> None:
        self.batches = self.epochs = self.restarts = self.workers = 0
        self.bytes = self.copies = self.small_copies = 0
        self.wait_seconds = self.start_seconds = self.blocked_seconds = 0.0
        self.elapsed_seconds = self.worker_seconds = 0.0
        self.memory: set[str] = set()
        self._skipped: list[dict[str, Any]] = []
        self._skipped_count = 0
        self._noted: list[tuple[Any, ...]] = []
        self._busy_by_worker: dict[int, float] = defaultdict(float)
        self._summing = threading.RLock()
        self._total = Work(0, 0, 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, None, None)
        self._slowest: dict[Any, float] = {}
        self._fast_paths: fast_paths.Counts = {}

    def add_work(self, work: tuple[Any, ...], worker: int | None = None) -> None:
        if worker is not None:
            self._busy_by_worker[worker] += sum(_busy_parts(work))
        self._noted.append(work)
        if len(self._noted) >= _SUMMED_TOGETHER:
            self.total()

    def add_skipped(self, skipped: list[dict[str, Any]]) -> str:
        """Record them, and return the text of the warning."""
        self._skipped_count += len(skipped)
        self._skipped += skipped[: MAX_LISTED_SKIPS - len(self._skipped)]
        more = f" and {len(skipped) - 1} more of its batch" if len(skipped) > 1 else ""
        return f"shmloader skipped sample {skipped[0]['index']!r}{more}: {skipped[0]['error']}"

    def total(self) -> Work:
        """The sum of each of the numbers of all tasks' work."""
        with self._summing:
            noted, self._noted = self._noted, []
            if noted:
                *numbers, seconds, indices, paths = zip(*noted, strict=True)
                sums = (sum(new) + self._total[field] for field, new in enumerate(numbers))  # type: ignore[operator]
                self._total = Work._make((*sums, 0.0, None, None))
                for counts in filter(None, paths):
                    fast_paths.add(self._fast_paths, counts)
                self._note_slowest(zip(indices, seconds, strict=True))
            return self._total

    def tallies(self) -> dict[str, int]:
        self.total()
        return fast_paths.tallies(self._fast_paths)

    def notes(self) -> list[str]:
        self.total()
        return fast_paths.notes(self._fast_paths)

    def report(self, slots: SlotPool | None) -> dict[str, Any]:
        slots, work = slots or SlotPool(0, strict=False), self.total()
        return {
            **{name: value for name, value in vars(self).items() if not name.startswith("_")},
            "dataset_seconds": work.dataset,
            "collate_seconds": work.collate,
            "copy_seconds": work.copy,
            "state_seconds": work.state,
            "worker_busy_seconds": sum(_busy_parts(work)),
            "busiest_worker_seconds": max(self._busy_by_worker.copy().values(), default=0.0),
            "worker_cpu_seconds": work.cpu,
            "slowest_samples": [{"index": i, "seconds": s} for i, s in self._slowest.items()],
            "fast_paths": fast_paths.report(self._fast_paths),
            "skipped": [dict(entry) for entry in self._skipped],
            "skipped_count": self._skipped_count,
            "memory": "+".join(sorted(self.memory)) or "none",
            "slots": sum(len(ring.slots) for ring in slots.rings),
            "slots_created": slots.created,
            "slots_reused": slots.reused,
            "slots_held": len(slots.held()),
            "pool_bytes": slots.bytes,
            "peak_pool_bytes": slots.peak_bytes,
        }

    def _note_slowest(self, samples: Any) -> None:
        slowest = self._slowest
        for index, seconds in heapq.nlargest(_SLOWEST_LISTED, samples, key=itemgetter(1)):
            if index is not None:
                slowest[index] = max(seconds, slowest.get(index, 0.0))
        self._slowest = dict(heapq.nlargest(_SLOWEST_LISTED, slowest.items(), key=itemgetter(1)))
