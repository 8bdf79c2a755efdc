"""What a public loader tells the engine at each `iter()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .._memory.limits import parse_size
from .._memory.ring import Slot
from .._random.rng import Generator
from .._worker.job import Job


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
class Recipe:
    job: Job
    # Makes the random draws with which an epoch opens; its argument says whether workers are new.
    open_epoch: Callable[[bool], Opening]
    index_sampler: Any
    # All that the sampler and the seeds may draw from: the loader's own, then the global ones.
    generators: list[Generator]
    own_generators: int
    context: Any
    prefetch: int
    persistent: bool
    in_order: bool
    timeout: float
    max_restarts: int
    stage: Stage | None = None


def check_options(max_restarts: object, on_error: object, memory_limit: object) -> int | None:
    """Check the options that torch's loader lacks, and return the memory limit in bytes."""
    if isinstance(max_restarts, bool) or not isinstance(max_restarts, int) or max_restarts < 0:
        raise ValueError(f"max_restarts must be a non-negative integer, not {max_restarts!r}")
    if on_error not in ("raise", "skip"):
        raise ValueError(f'on_error must be "raise" or "skip", not {on_error!r}')
    return None if memory_limit is None else parse_size(memory_limit, "memory_limit")
