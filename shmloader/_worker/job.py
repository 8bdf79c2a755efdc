"""What the trainer gives a worker to do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._fast_paths import Native
from .._wire.messages import RngState
from .collate import Collator
from .framework import Framework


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
    skip_errors: bool
    memory_limit: int | None
    framework: Framework
    num_workers: int
    rank: int
    world_size: int
    native: Native = True  # whether, and how exactly, the dataset's own work is sped up
    # For a replacement worker: a dataset, its attributes' earlier values, and the names added.
    changes_to_undo: tuple[tuple[Any, dict[str, Any], list[str]], ...] = ()


@dataclass(frozen=True)
class Start:
    """One worker's own part, with the state of the worker that it replaces or resumes."""

    worker_id: int
    base_seed: int
    shared_seed: int | None
    rng: RngState | None = None
    dataset_state: bytes | None = None
    slots: dict[int, Any] = field(default_factory=dict)  # mappings inherited by forking
