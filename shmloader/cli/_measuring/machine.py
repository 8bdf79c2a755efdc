"""What is installed, and what the machine offers."""

from __future__ import annotations

import math
import os
import platform
from importlib import metadata, util
from pathlib import Path

from shmloader import __version__
from shmloader._memory.limits import cgroup_folders
from shmloader.cli._results import Machine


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


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest CPU quota, in cores, of this process's cgroup and those above it."""
    quotas = []
    for version, folder in cgroup_folders("cpu", root):
        if version == 2:
            fields = read_text(folder / "cpu.max").split()
        else:
            fields = [read_text(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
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
