"""Decides which of several resumed loaders sets a generator that they share.

A checkpoint often holds a training and a validation loader, with one state of the global
generators. If the second set them again when its turn came, it would undo an epoch's draws.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from shmloader._random.rng import Generator, RngState

_clock = itertools.count()
# By the id of a generator: when it was last set, and when the state that set it was loaded.
_rewinds: dict[int, tuple[int, int]] = {}


def now() -> int:
    return next(_clock)


def claim(generators: Sequence[Generator], stored: RngState, loaded_at: int) -> RngState:
    """What to set the generators to: their stored states, less those that another has set."""
    snapshots: list[bytes | None] = []
    for generator, snapshot in zip(generators, stored, strict=True):
        moment, by = _rewinds.get(id(generator.source), (-1, -1))
        if snapshot is None:
            snapshots.append(None)
        elif moment > loaded_at and by != loaded_at:
            snapshots.append(generator.snapshot())
        else:
            snapshots.append(snapshot)
            _rewinds[id(generator.source)] = now(), loaded_at
    return tuple(snapshots)
