"""What the trainer gives a worker to do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shmloader._accel.fast_paths import Native
from shmloader._fetch.collate import Collator
from shmloader._fetch.framework import Framework
from shmloader._fetch.hook import Hook
from shmloader._introspect.generators import held_generators
from shmloader._introspect.outline import Outline, outline
from shmloader._options import Options
from shmloader._random.rng import Generator
from shmloader._transport.messages import WorkerState


@dataclass(frozen=True)
class Job:
    """The same for all workers of a loader."""

    dataset: Any
    iterable: bool
    batched: bool
    batch_size: int | None
    drop_last: bool
    collate_fn: Callable[[Any], Any]
    collator: Collator | None  # set when collate_fn is the default, which may then be bypassed
    worker_init_fn: Callable[[int], object] | None
    options: Options
    framework: Framework
    num_workers: int  # with `auto`, the most that there can be
    rank: int
    world_size: int
    native: Native = True  # whether, and how exactly, the dataset's own work is sped up
    auto: bool = False
    seeds_samples: bool = False
    concurrency: int | None = None  # None unless samples are awaited
    index_arrays: bool = False  # an int64 array of indices stands for a list of ints
    matches_torch: bool = True  # if not, a user's mistake is cured or raises, and is not warned of
    hooks: tuple[Hook, ...] = ()  # one for each of the loader's own
    cache: Any = None  # where decoded images are kept; the engine sets it as an epoch opens
    idle_tallies: dict[str, int] | None = None  # for `Scope`; the engine sets it too

    @property
    def skip_errors(self) -> bool:
        return self.options.on_error == "skip"

    def roots(self) -> dict[str, Any]:
        """The user's objects that make a batch, by the names under which messages speak of them."""
        own_collate_fn = {} if self.collator else {"collate_fn": self.collate_fn}
        return {"dataset": self.dataset, **own_collate_fn}

    def outline(self) -> Outline:
        """Of what loading reads in this process's copies of them."""
        return outline(self.roots(), self.framework.as_array, thorough=not self.matches_torch)

    def held_generators(self) -> list[Generator]:
        """Those that this process's copies of the dataset and the `collate_fn` hold."""
        return held_generators(self.roots(), self.framework)


class Start(NamedTuple):
    """One worker's own part, with the state of the worker that it replaces or resumes."""

    worker_id: int
    base_seed: int
    shared_seed: int | None
    state: WorkerState
    slots: dict[int, Any]  # mappings inherited by forking
