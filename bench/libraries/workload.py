"""What each library's function takes and returns, and the surroundings that it runs in."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Setting:
    """`scale` is the share of the benchmark's epoch to make."""

    photographs: Path  # class folders of JPEG files
    scratch: Path
    workers: int
    scale: float = 1.0

    def count(self, full: int) -> int:
        return round(full * self.scale)

    def files(self, count: int) -> list[Path]:
        """That many photographs, repeated if there are too few."""
        found = sorted(self.photographs.glob("*/*.jpg"))
        return [found[number % len(found)] for number in range(count)]


@dataclass(frozen=True)
class Workload:
    """`batches` is what a training loop iterates over, and `loader` is torch's loader inside it."""

    batches: Iterable[Any]
    loader: Any


def stats_of(loader: Any) -> Any:
    """fastai's stand-in for a loader is not of torch's class, and so has no stats() of its own."""
    return vars(loader)["_shmloader_carrier"].carrier.stats()


def stay_offline(scratch: Path) -> None:
    """Turn off telemetry, downloads and self-installing. Call it before a library is imported."""
    os.environ.update(
        DO_NOT_TRACK="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_OFFLINE="1",
        RAY_USAGE_STATS_ENABLED="0",
        YOLO_AUTOINSTALL="false",
        YOLO_CONFIG_DIR=str(scratch),
        YOLO_OFFLINE="true",
        YOLO_VERBOSE="false",
    )
    logging.disable(logging.INFO)
