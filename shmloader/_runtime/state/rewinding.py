"""Decides which of several resumed loaders sets a generator that they share.

A checkpoint often holds a training and a validation loader, with one state of the global
generators. If the second set them again when its turn came, it would undo an epoch's draws.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from shmloader._random.rng import Generator, RngState
from shmloader._runtime.state.values import LoaderState

_clock = itertools.count()
# By the id of a generator: when it was last set, and by which loader's state.
_rewinds: dict[int, tuple[int, Any]] = {}


def now() -> int:
    return next(_clock)


def claim(
    state: LoaderState, generators: Sequence[Generator], stored: RngState, loaded_at: int
) -> RngState:
    """What to set the generators to: their stored states, less those that another has set."""
    loader = state.setup, state.epoch.base_seed
    snapshots: list[bytes | None] = []
    for generator, snapshot in zip(generators, stored, strict=True):
        moment, by = _rewinds.get(id(generator.source), (-1, None))
        if snapshot is None:
            snapshots.append(None)
        elif moment > loaded_at and by != loader:
            snapshots.append(generator.snapshot())
        else:
            snapshots.append(snapshot)
            _rewinds[id(generator.source)] = now(), loader
    return tuple(snapshots)
