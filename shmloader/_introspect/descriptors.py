"""Lists the descriptors that a forked worker would inherit."""

from __future__ import annotations

import os
from collections.abc import Mapping

from shmloader._introspect.shared_handles import held_handles

FOLDER = "/proc/self/fd"


def open_descriptors(roots: Mapping[str, object]) -> dict[int, os.stat_result]:
    """All of this process's or, where /proc is missing, those that `roots` hold."""
    if os.path.isdir(FOLDER):
        numbers = list(map(int, os.listdir(FOLDER)))
    else:
        numbers = [each.fd for each in held_handles(roots) if each.fd is not None]
    return {fd: status for fd in numbers if (status := status_of(fd))}


def status_of(fd: int) -> os.stat_result | None:
    """None if it is closed."""
    try:
        return os.fstat(fd)
    except OSError:
        return None


def is_still(fd: int, earlier: os.stat_result) -> bool:
    """Whether the number has not been closed since, or given to something else."""
    now = status_of(fd)
    return now is not None and os.path.samestat(now, earlier)
