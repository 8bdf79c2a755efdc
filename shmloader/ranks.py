"""The few things for which ranks talk to each other. Each is asked for, and fails on all alike."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any

from shmloader._fetch.framework import Gather
from shmloader._frameworks import active_framework
from shmloader._records import offsets_of
from shmloader._transport.memory.shared import SharedBytes

__all__ = ["check_same_length"]


def check_same_length(dataset: Sized | int) -> int:
    """Return the length if all ranks agree on it, else raise on all. Every rank must call it.

    Ranks that disagree take different numbers of steps, and hang in their next collective call.
    """
    with active_framework().open_collective() as gather:
        lengths = _on_all_ranks(
            gather, lambda: dataset if isinstance(dataset, int) else len(dataset), "take a length"
        )
    _check_agreement(lengths)
    return int(lengths[0])


def _once_per_machine(build: Callable[[], SharedBytes], length: int | None = None) -> SharedBytes:
    """The lowest rank of each machine builds, and the others open its descriptor."""
    framework = active_framework()
    rank, _ = framework.rank_and_world_size()
    with framework.open_collective() as gather:
        machines, lengths = zip(*gather((_machine(), length)), strict=True)
        _check_agreement(list(lengths))
        builder = machines.index(machines[rank])
        data: list[SharedBytes] = []

        def build_and_offer() -> str | None:
            if rank != builder:
                return None
            data.append(build())
            return f"/proc/{os.getpid()}/fd/{data[0].fd}"

        def attach() -> int:
            if rank != builder:
                data.append(SharedBytes(os.open(offers[builder], os.O_RDONLY)))
            return len(offsets_of(data[0]))

        offers = _on_all_ranks(gather, build_and_offer, "build the shared data")
        counts = _on_all_ranks(gather, attach, "open the shared data")
    _check_agreement(counts)
    return data[0]


def _on_all_ranks(gather: Gather, action: Callable[[], Any], what: str) -> list[Any]:
    """Every rank's result. If any rank fails, every rank raises."""
    try:
        result = action()
    except BaseException as error:
        with contextlib.suppress(Exception):
            gather((None, f"{type(error).__name__}: {error}"))
        raise
    results, errors = zip(*gather((result, None)), strict=True)
    for rank, text in enumerate(errors):
        if text:
            raise RuntimeError(f"rank {rank} failed to {what}: {text}")
    return list(results)


def _check_agreement(lengths: list[Any]) -> None:
    ranks: dict[Any, list[int]] = {}
    for rank, length in enumerate(lengths):
        ranks.setdefault(length, []).append(rank)
    if len(ranks) > 1:
        listed = "; ".join(f"{length} on ranks {found!r:.80}" for length, found in ranks.items())
        raise ValueError(f"the ranks disagree on the dataset's length: {listed}")


def _machine() -> tuple[Any, ...]:
    """Equal for processes that can open each other's descriptors."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return boot, os.readlink("/proc/self/ns/pid"), os.getuid()
    except OSError:
        return (uuid.uuid4(),)  # without /proc, every rank builds its own
