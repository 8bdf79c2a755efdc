"""The observers that every loader has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._epoch.observer import Observer
from .._mistakes import MistakeObserver
from .explaining import ProfileObserver


def make_observers(stats: Callable[[], dict[str, Any]]) -> list[Observer]:
    """`stats` gives the loader's `stats()`, and keeps neither it nor its workers alive."""
    return [ProfileObserver(stats), MistakeObserver()]
