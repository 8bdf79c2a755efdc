"""What is installed, and what the machine offers."""

from __future__ import annotations

import math
import os
import platform
from importlib import metadata, util
from pathlib import Path

from shmloader import __version__
from shmloader.cli._results import Machine

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def has_torch() -> bool:
    return util.find_spec("torch") is not None


def has_torchvision() -> bool:
    return has_torch() and util.find_spec("torchvision") is not None


def describe_machine() -> Machine:
    return Machine(
        processor=_processor(),
        cores=usable_cores(),
        system=f"{platform.system()} {platform.machine()}",
        python=platform.python_version(),
        shmloader=__version__,
        torch=_version("torch") if has_torch() else None,
    )


def visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores() -> int:
    quota = cpu_quota()
    return visible_cores() if quota is None else min(visible_cores(), math.ceil(quota))


def cpu_quota(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float | None:
    """The tightest CPU quota, in cores, of this process's cgroup and those above it."""
    quotas = []
    for line in read_text(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        for ancestor in (Path(group), *Path(group).parents):
            if not controllers:
                fields = read_text(Path(f"{root}{ancestor}/cpu.max")).split()
            elif "cpu" in controllers.split(","):
                stem = f"{root}/cpu{ancestor}/cpu.cfs"
                fields = [read_text(Path(f"{stem}_{part}_us")) for part in ("quota", "period")]
            else:
                continue
            if len(fields) == 2 and all(field.isdecimal() for field in fields):
                quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=None)


def read_text(path: Path) -> str:
    """A file of /proc or /sys, or nothing where the system lacks it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    for line in read_text(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
