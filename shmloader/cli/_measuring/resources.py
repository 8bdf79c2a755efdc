"""The memory and descriptors that a loader is using now."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import psutil

from shmloader.cli._measuring.machine import read_text
from shmloader.cli._results import Figures

_SHARED_PREFIXES = ("/dev/shm/", "/memfd:")
_COMMAND_PID = os.getpid()


def open_files(pid: int) -> set[tuple[str, str]]:
    """Each descriptor's number, and what it refers to."""
    found = set()
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):  # closed meanwhile
                found.add((link.name, os.readlink(link)))
    return found


def resources_in_use(open_before: set[tuple[str, str]]) -> Figures:
    """Totals over this process, which plays the trainer, and its workers. Empty without /proc."""
    if not Path("/proc/self/smaps_rollup").exists():
        return Figures()
    pids = [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]
    objects = {key: size for pid in pids for key, size in _shared_objects(pid).items()}
    return Figures(
        # A share of the libraries and the dataset is charged to the processes that loaded them.
        pss_bytes=sum(map(_pss_bytes, {_COMMAND_PID, os.getppid(), *pids})),
        shared_bytes=sum(objects.values()),
        descriptors=sum(len(open_files(pid) - open_before) for pid in pids),
    )


def _pss_bytes(pid: int) -> int:
    lines = read_text(Path(f"/proc/{pid}/smaps_rollup")).splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))


def _shared_objects(pid: int) -> dict[tuple[str, int], int]:
    """Sizes by place and inode. torch's batches on their way are open but mapped nowhere."""
    sizes = {}
    for line in read_text(Path(f"/proc/{pid}/maps")).splitlines():
        span, _, _, _, inode, *name = line.split()
        if name and name[0].startswith(_SHARED_PREFIXES):
            start, end = (int(address, 16) for address in span.split("-"))
            sizes[name[0][:4], int(inode)] = end - start
    for number, path in open_files(pid):
        if path.startswith(_SHARED_PREFIXES):
            with suppress(OSError):
                status = os.stat(f"/proc/{pid}/fd/{number}")
                sizes[path[:4], status.st_ino] = status.st_size
    return sizes
