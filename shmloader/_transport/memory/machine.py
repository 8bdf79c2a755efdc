"""How many cores and descriptors this process may use, and how many ranks share the machine."""

from __future__ import annotations

import contextlib
import math
import os
import re
import resource
import sys
from pathlib import Path

import psutil

from shmloader._transport.memory.limits import cgroup_folders

# Set by launchers that start the ranks as their own children: torchrun, Accelerate, DeepSpeed.
_CHILD_COUNTS = "LOCAL_WORLD_SIZE", "LOCAL_SIZE"
# Set by Open MPI and by MPICH, which may bind each rank to cores of its own, as Slurm does.
_MPI_COUNTS = "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"


def visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest CPU quota, in cores, of this process's cgroup and those above it."""
    quotas = []
    for version, folder in cgroup_folders("cpu", root):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError):  # the group has no such controller
            fields = " ".join((folder / name).read_text() for name in names).split()
            if len(fields) == 2 and all(field.isdecimal() for field in fields):
                quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=None)


def usable_cores() -> int:
    quota = cpu_quota()
    return visible_cores() if quota is None else min(visible_cores(), math.ceil(quota))


def cores_for_this_rank(world_size: int = 1) -> float:
    """This rank's fair share of the usable cores, which may be less than one."""
    ranks, visible = local_ranks(world_size), visible_cores()
    shared = visible
    if _number(*_CHILD_COUNTS):
        shared = _cores_of_launcher() or visible
    elif _scheduled_ranks() == ranks:
        # The visible cores may be this rank's share already.
        shared = _number("SLURM_CPUS_ON_NODE") or os.cpu_count() or visible
    return min(visible, min(shared, cpu_quota() or shared) / ranks)


def local_ranks(world_size: int = 1) -> int:
    """How many ranks of this job run on this machine. `world_size` is the framework's, if any."""
    if count := _number(*_CHILD_COUNTS):
        return count
    if (scheduled := _scheduled_ranks()) and scheduled > 1:
        return scheduled
    # Lightning and torch.multiprocessing.spawn do not say. They run one rank for each GPU.
    world_size = max(world_size, _number("WORLD_SIZE") or 1)
    if os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        return world_size
    return min(world_size, max(_gpu_count(), (_number("LOCAL_RANK") or 0) + 1))


def spare_descriptors() -> int:
    """How many more files this process may open."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return sys.maxsize
    try:
        used = os.open(os.devnull, os.O_RDONLY)  # the lowest free number
    except OSError:
        return 0
    os.close(used)
    with contextlib.suppress(psutil.Error, OSError):  # only /proc has the higher ones
        used = int(psutil.Process().num_fds())
    return max(0, soft - used)


def _cores_of_launcher() -> int | None:
    """None unless it has bound this rank to cores of its own, as `torchrun --numa-binding` does."""
    try:
        launchers = set(psutil.Process(os.getppid()).cpu_affinity())
    except (psutil.Error, OSError, AttributeError):  # no /proc, or a system without affinities
        return None
    own = os.sched_getaffinity(0)
    if launchers == own:
        return None
    # While it starts a rank, the launcher may be bound to that rank's cores itself.
    return len(launchers) if launchers > own else os.cpu_count()


def _scheduled_ranks() -> int | None:
    """The ranks that MPI or Slurm's srun started here."""
    if count := _number(*_MPI_COUNTS):
        return count
    node = _number("SLURM_NODEID") or 0
    # "2(x3),1" is three nodes with two tasks each, and then one with one.
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return None


def _gpu_count() -> int:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len([name for name in listed.split(",") if name.strip()])
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def _number(*names: str) -> int | None:
    """The first of these environment variables that holds a number."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)
