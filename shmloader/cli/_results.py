"""The benchmark's results, in the very shape that `--json` prints.

Keys may be added within a version. To remove one or change its meaning, raise `VERSION`.
"""

from __future__ import annotations

from typing import Any, Final, Literal, NotRequired, TypedDict

VERSION = 1
STAGES: Final = ("dataset", "collation", "copying", "idle")

Kind = Literal[
    "torch",
    "shmloader",
    "native=True",
    'native="close"',
    "native=False",
    '"auto"',
    "shmloader.vision",
    "no transport",
    "copy only",
]
# These rows are shmloader with some of its arguments changed.
VARIANTS: Final[dict[Kind, dict[str, Any]]] = {
    "native=True": {"native": True},
    'native="close"': {"native": "close"},
    "native=False": {"native": False},
    '"auto"': {"num_workers": "auto", "seeding": "sample"},
}
OURS: Final[tuple[Kind, ...]] = ("shmloader", *VARIANTS, "shmloader.vision")
LIMITS: Final[tuple[Kind, ...]] = ("no transport", "copy only")


class Machine(TypedDict):
    """Where the benchmark ran."""

    processor: str
    cores: int
    system: str
    python: str
    shmloader: str
    torch: str | None


class Settings(TypedDict):
    """The options that shaped the measurements."""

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
    workers: int  # only while measuring: where "auto" settled


class Row(TypedDict):
    """One loader at one number of workers. After an error it has no figures."""

    loader: Kind
    workers: int
    error: str | None
    figures: Figures
    samples_per_second_by_round: list[float]


class Check(TypedDict):
    """Whether shmloader gave the reference's batches, and a sentence that says so."""

    outcome: Literal["same", "different", "unchecked"]
    detail: str


class Recommendation(TypedDict):
    """The row to use."""

    loader: Kind
    num_workers: int


class WorkloadResult(TypedDict):
    """All that was found for one dataset or loader."""

    name: str
    description: str
    samples_per_batch: float
    bytes_per_batch: float
    current_workers: int | None
    check: Check
    rows: list[Row]
    recommendation: Recommendation | None
    advice: list[str]
    explanation: NotRequired[list[str]]


class Results(TypedDict):
    """One run of the command."""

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
