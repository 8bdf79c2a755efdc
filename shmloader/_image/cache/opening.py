"""Makes a loader's store, or finds the one that another rank of its job has made on this machine.

The store has no name in any folder, so nothing can be left behind. A rank finds it among the open
files of its user's other processes. So ranks need not start together, and any of them may end.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import hashlib
import os
import socket
import sys
import time
from collections.abc import Iterator
from typing import Literal

from shmloader import _core
from shmloader._accel.libraries import log
from shmloader._image.cache.store import Store
from shmloader._transport.memory.limits import available_memory, memory_ceiling
from shmloader._transport.memory.machine import local_ranks
from shmloader._transport.memory.segment import create_growing_segment

Size = int | Literal["auto"]

_VERSION = 1  # of the file, its keys and its notes
_TURN_SECONDS = 10.0
# Each of these is the same in all ranks of a job, and together they tell jobs apart.
_JOB_VARIABLES = (
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_STEP_ID"),
    *("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID"),
)
_NODE_VARIABLES = "GROUP_RANK", "NODE_RANK", "SLURM_NODEID"


def automatic_limit() -> int:
    """What cache="auto" would take now."""
    return available_memory() // 2


def open_store(size: Size, world_size: int) -> Store:
    """`world_size` is the framework's, if it has one."""
    is_one_of_several = world_size > 1 or local_ranks() > 1
    if is_one_of_several and os.path.isdir("/proc/self/fd"):
        name = _name_in_job(size)
        try:
            with _turn(name):
                return _find(name) or _create(_core.memfd_create(name), size)
        except OSError as error:  # a sandbox may forbid any of it
            log.warning("This rank cannot share shmloader's cache, and has its own: %s", error)
    return _create(create_growing_segment(), size)


def _create(fd: int, size: Size) -> Store:
    """The trainer, its workers and other loaders still need memory, so some is always left."""
    floor = available_memory() // 4
    if size == "auto":
        return Store.create(fd, automatic_limit(), floor)
    return Store.create(fd, size, min(floor, max(memory_ceiling() // 16, 1 << 30)))


def _name_in_job(size: Size) -> str:
    job = [os.environ.get(name) for name in _JOB_VARIABLES]
    launcher = None if any(job) else os.getppid()
    node = [os.environ.get(name, "0") for name in _NODE_VARIABLES]
    machine = socket.gethostname(), os.stat("/proc/self/ns/net").st_ino
    identity = _VERSION, sys.prefix, os.geteuid(), machine, node, job, launcher, size
    return f"shmloader-cache-{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"


@contextlib.contextmanager
def _turn(name: str) -> Iterator[None]:
    """One rank at a time. The lock is an abstract socket's name, which a killed holder gives up."""
    deadline = time.monotonic() + _TURN_SECONDS
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind(f"\0{name}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        yield


def _find(name: str) -> Store | None:
    target = f"/memfd:{name} (deleted)"
    for path in _open_files():
        with contextlib.suppress(OSError):  # it has just been closed
            if os.readlink(path) != target:
                continue
            fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
            status = os.fstat(fd)
            is_it = os.readlink(f"/proc/self/fd/{fd}") == target and status.st_size
            if is_it and status.st_uid == os.geteuid():
                return Store(fd)
            os.close(fd)
    return None


def _open_files() -> Iterator[str]:
    """Of this user's processes. Ranks start together, so the nearest ids come first."""
    pids = [int(os.path.basename(folder)) for folder in glob.glob("/proc/[0-9]*")]
    for pid in sorted(pids, key=lambda pid: abs(pid - os.getpid())):
        with contextlib.suppress(OSError):  # it has ended, or hides its files
            if os.stat(folder := f"/proc/{pid}/fd").st_uid == os.geteuid():
                yield from [f"{folder}/{number}" for number in os.listdir(folder)]
