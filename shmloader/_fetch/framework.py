"""What a framework does in loading. This base class knows numpy alone."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from shmloader._fetch.info import WorkerInfo
from shmloader._random.numpy_random import BitGenerator
from shmloader._random.rng import Generator, NumpyGenerator, PythonGenerator
from shmloader._transport.arrays import ArrayLeaves
from shmloader._transport.codec import Codec
from shmloader._transport.plain import ARRAYS

Gather = Callable[[Any], list[Any]]  # every rank's value, in the order of ranks


class Framework:
    """Made in the trainer at each `iter()`, and pickled for spawned workers."""

    def codec(self, *, by_value: bool = False) -> Codec:
        """`by_value` rules out handles that only one other process can open, and only once."""
        return Codec(ARRAYS, ArrayLeaves())

    def generators(self) -> list[Generator]:
        """The global generators that a dataset may draw from."""
        return [PythonGenerator(), NumpyGenerator()]

    def as_generator(self, value: Any, path: str) -> Generator | None:
        """`value` as a generator, if it is one. None of its own code may run."""
        kind = type(value)
        if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            return PythonGenerator(value, path)
        if issubclass(kind, np.random.RandomState):
            return NumpyGenerator(value, path)
        if issubclass(kind, np.random.Generator):
            return BitGenerator(vars(np.random.Generator)["bit_generator"].__get__(value), path)
        if issubclass(kind, np.random.BitGenerator):
            return BitGenerator(value, path)
        return None

    def as_array(self, value: Any) -> Any:
        """A numpy view of the bytes of its own tensor, if that is in this process's own memory."""
        return None

    def count_weights(self, sampler: Any) -> int | None:
        """How many weights the sampler has, if it is its own weighted one."""
        return None

    def rank_and_world_size(self) -> tuple[int, int]:
        return rank_from_environment()

    def stock_worker(self) -> tuple[int, int]:
        """The id and the number of workers inside the framework's own loader; else (0, 1)."""
        return 0, 1

    def open_collective(self) -> AbstractContextManager[Gather]:
        """A way to exchange values with all ranks, which must all make this call."""
        if self.rank_and_world_size()[1] > 1:
            raise RuntimeError(
                "talking to other ranks needs torch.distributed: call init_process_group() first"
            )
        return nullcontext(lambda value: [value])

    def enter_worker(self, info: WorkerInfo, dataset: Any, shared_seed: int | None) -> None:
        """Seed a new worker as torch does. `worker_init_fn` runs next."""
        random.seed(info.seed)
        np.random.seed(np.random.SeedSequence([info.id, info.seed - info.id]).generate_state(4))

    def begin_later_epoch(self, dataset: Any, shared_seed: int | None) -> None:
        """Called in a persistent worker before each epoch but its first."""

    def unwrap(self, dataset: Any, indices: Any) -> tuple[Any, Any]:
        """See through wrappers that only map indices, to a dataset that may fill slots itself."""
        return dataset, indices


def rank_from_environment() -> tuple[int, int]:
    """What torchrun and launchers like it say; (0, 1) without one."""
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size):
        return int(rank), int(world_size)
    return 0, 1
