"""Decides which of several resumed loaders sets the trainer's global generators.

A checkpoint often holds a training and a validation loader, with one state of those generators.
If the second set them again when its turn came, it would undo an epoch's worth of draws.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple


class _Rewind(NamedTuple):
    moment: int
    within_epoch: bool
    loader: Any


_clock = itertools.count()
_last: _Rewind | None = None


def now() -> int:
    return next(_clock)


def claim(state: Mapping[str, Any], loaded_at: int, *, within_epoch: bool) -> bool:
    """Whether the loader that was given `state` at that moment is to set the generators."""
    global _last
    loader = dict(state["setup"]), state["epoch"] and state["epoch"]["base_seed"]
    another_has = _last and _last.moment > loaded_at and _last.loader != loader
    # Only an epoch that is under way has a better claim than the one that came first.
    if _last and another_has and (_last.within_epoch or not within_epoch):
        return False
    _last = _Rewind(now(), within_epoch, loader)
    return True
