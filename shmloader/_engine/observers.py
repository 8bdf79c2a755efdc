"""The observers that every loader has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shmloader._diagnostics.mistakes import MistakeObserver
from shmloader._engine.explaining import ProfileObserver
from shmloader._runtime.epoch.observer import Observer


def make_observers(stats: Callable[[], dict[str, Any]]) -> list[Observer]:
    """`stats` gives the loader's `stats()`, and keeps neither it nor its workers alive."""
    return [ProfileObserver(stats), MistakeObserver()]
