"""The benchmark's results, in the very shape that `--json` prints.

Keys may be added within a version. To remove one or change its meaning, raise `VERSION`.
"""

from __future__ import annotations

from typing import Final, Literal, TypedDict

VERSION = 1
STAGES: Final = ("dataset", "collation", "copying", "idle")

Kind = Literal["torch", "shmloader", "shmloader.vision", "no transport"]


class Machine(TypedDict):
    processor: str
    cores: int
    system: str
    python: str
    shmloader: str
    torch: str | None


class Settings(TypedDict):
    rounds: int
    seconds: float
    step_ms: float
    short_epoch_batches: int


class WorkerTime(TypedDict):
    """Shares of the workers' wall-clock time."""

    dataset: float
    collation: float
    copying: float
    idle: float


class Figures(TypedDict, total=False):
    """A figure is left out where it does not apply or the system cannot give it."""

    samples_per_second: float
    bytes_per_second: float
    latency_median_seconds: float
    latency_p99_seconds: float
    waiting_share: float
    trainer_cpu_seconds_per_batch: float
    first_batch_seconds: float
    short_epoch_seconds: float
    pss_bytes: int
    shared_bytes: int
    descriptors: int
    worker_time: WorkerTime
    memory: str


class Row(TypedDict):
    loader: Kind
    workers: int
    error: str | None
    figures: Figures
    samples_per_second_by_round: list[float]


class Check(TypedDict):
    outcome: Literal["same", "different", "unchecked"]
    detail: str


class Recommendation(TypedDict):
    loader: Kind
    num_workers: int


class WorkloadResult(TypedDict):
    name: str
    description: str
    samples_per_batch: float
    bytes_per_batch: float
    current_workers: int | None
    check: Check
    rows: list[Row]
    recommendation: Recommendation | None
    advice: list[str]


class Results(TypedDict):
    version: int
    machine: Machine
    settings: Settings
    workloads: list[WorkloadResult]


def rate(row: Row) -> float:
    return row["figures"].get("samples_per_second", 0.0)


def measured(rows: list[Row], *kinds: Kind) -> list[Row]:
    return [row for row in rows if row["loader"] in kinds and row["error"] is None]


def baseline(rows: list[Row]) -> Row | None:
    """What speed-ups are relative to: torch's best workers, or else loading without workers."""
    with_workers = [row for row in measured(rows, "torch") if row["workers"]]
    without = [row for row in measured(rows, "torch", "shmloader") if not row["workers"]]
    return max(with_workers or without, key=rate, default=None)
