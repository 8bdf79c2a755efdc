"""What is installed, and what the machine offers."""

from __future__ import annotations

import platform
from importlib import metadata, util
from pathlib import Path

from shmloader import __version__
from shmloader._transport.memory.machine import usable_cores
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
