"""Gives each sample random streams of its own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from shmloader import _core
from shmloader._random.generator import Generator

# Held generators are counted apart, so their streams do not depend on whether torch is imported.
_FIRST_HELD_STREAM = 256


class SampleSeeder:
    """Seeds the given generators: the framework's global ones, and those that a dataset holds.

    After `seed(epoch_seed, position)`, what a generator yields depends on those two numbers and
    on its place among the global or the held ones, and on nothing else.
    `seed_collate(epoch_seed, first_position)` does the same with other streams.
    The streams are the same in every release.

    `restore(saved)` returns to the moment of `saved = save()`, within one process.
    """

    def __init__(self, generators: Sequence[Generator]) -> None:
        global_streams, held_streams = itertools.count(), itertools.count(_FIRST_HELD_STREAM)
        states = _core.GeneratorStates(
            tuple(
                (each, next(held_streams if each.path else global_streams), each.memory)
                for each in generators
            )
        )
        self.seed, self.seed_collate = states.seed, states.seed_collate
        self.save, self.restore = states.save, states.restore
        self._seed_row = states.seed_row

    def for_rows(self, epoch_seed: int, first: int, stride: int) -> Callable[[int], None]:
        """A function that seeds a batch's row, whose position is `first + row * stride`."""
        return functools.partial(self._seed_row, epoch_seed, first, stride)
