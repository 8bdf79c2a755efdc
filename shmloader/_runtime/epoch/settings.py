"""What a public loader tells the engine at each `iter()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from shmloader._fetch.job import Job
from shmloader._random.rng import Generator
from shmloader._runtime.epoch.sampler import SamplerAdapter
from shmloader._transport.memory.ring import Slot


class Opening(NamedTuple):
    indices: Iterator[Any]
    base_seed: int | None  # None when persistent workers go on with theirs
    shared_seed: int | None = None


class Stage(Protocol):
    """A last step, such as pinning, that runs on a thread ahead of the trainer.

    Without workers there is no thread, and the trainer calls `prepare` and `deliver` alone.
    """

    def enter_thread(self) -> None: ...

    def leave_thread(self) -> None: ...

    def prepare(self, batch: Any, slot: Slot | None) -> Any:
        """On the thread. `batch` may be views of `slot`, which stays leased while they live."""

    def deliver(self, prepared: Any) -> Any:
        """On the trainer's thread."""

    def idle(self) -> None:
        """On the thread, whenever it has nothing to prepare."""


@dataclass(frozen=True)
class Settings:
    """The trainer's side of a loader's configuration. `job` is the workers' side."""

    job: Job
    sampler: SamplerAdapter
    # Makes the random draws with which an epoch opens; the flag says whether workers are new.
    open_epoch: Callable[[Job, bool], Opening]
    # All that the sampler and the seeds may draw from: the loader's own, then the global ones.
    generators: list[Generator]
    own_generators: int
    context: Any
    prefetch: int
    persistent: bool
    in_order: bool
    timeout: float
    stage: Stage | None = None
