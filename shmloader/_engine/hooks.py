"""The hooks that every loader has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shmloader._diagnostics.mistakes import MistakeHook
from shmloader._engine.explaining import ProfileHook
from shmloader._fetch.hook import Hook

shared_hooks: list[Hook] = []  # of integrations, each of which follows all loaders


def make_hooks(stats: Callable[[], dict[str, Any]]) -> list[Hook]:
    """`stats` gives the loader's `stats()`, and keeps neither it nor its workers alive."""
    return [*shared_hooks, ProfileHook(stats), MistakeHook()]
