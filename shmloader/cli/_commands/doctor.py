"""`shmloader doctor`: what on this machine would slow or stop a loader, and the remedy."""

from __future__ import annotations

import resource
import shutil
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

from rich.table import Table
from rich.text import Text

from shmloader import _nvml, vision
from shmloader._diagnostics.explain.text import printable, size
from shmloader._transport.memory.limits import cgroup_memory_limit, memory_ceiling
from shmloader._transport.memory.machine import usable_cores, visible_cores
from shmloader.cli._commands.self_test import self_test
from shmloader.cli._errors import one_line, until_interrupted
from shmloader.cli._measuring import machine
from shmloader.cli._measuring.isolate import MeasurementError, isolated
from shmloader.cli._reports.terminal import open_console

# Four workers, each with a few ImageNet batches of 64 in flight, need about this much.
_ENOUGH_SHARED_BYTES = 1 << 29
_ENOUGH_MEMORY_BYTES = 1 << 31
_DESCRIPTORS_A_WORKER = 8
_SPARE_DESCRIPTORS = 64
_STYLES = {"ok": "green", "warning": "yellow", "FAILED": "bold red"}


class Finding(NamedTuple):
    """What one check found, and what to do about it."""

    fact: str
    remedy: str = ""
    status: Literal["ok", "warning", "FAILED"] = "ok"


def run(arguments: Namespace) -> int:
    return until_interrupted(doctor)


def doctor() -> int:
    table = Table.grid(padding=(0, 2))
    for _ in range(2):
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    findings = {name: _run(check) for name, check in _CHECKS.items()}
    for name, (fact, remedy, status) in findings.items():
        details = Text(printable(fact))
        if remedy:
            details.append(f"\n{remedy}", "bold")
        table.add_row(Text(status, _STYLES[status]), name, details)
    open_console(sys.stdout).print(table)
    return int(any(finding.status == "FAILED" for finding in findings.values()))


def _run(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except Exception as error:
        return Finding(one_line(error), "Reinstall the package that this error names.", "FAILED")


def check_versions() -> Finding:
    found = machine.describe_machine()
    torch = f"torch {found['torch']}" if found["torch"] else "no torch (Loader needs none)"
    fact = f"shmloader {found['shmloader']}, {torch}, Python {found['python']}, {found['system']}"
    if sys.platform != "linux":
        return Finding(fact, "Only Linux is tested; prefer it for long runs.", "warning")
    return Finding(fact)


def check_shared_memory(folder: str = "/dev/shm") -> Finding:
    remedy = (
        "shmloader falls back on other memory, but torch's own workers can fail. Enlarge it: "
        "docker run --shm-size=8g, or an emptyDir with medium: Memory on Kubernetes."
    )
    try:
        usage = shutil.disk_usage(folder)
    except OSError as error:
        return Finding(f"cannot be read: {error.strerror}", remedy, "warning")
    fact = f"{size(usage.free)} free of {size(usage.total)}"
    if usage.free >= _ENOUGH_SHARED_BYTES:
        return Finding(fact)
    if usage.total >= _ENOUGH_SHARED_BYTES:
        remedy = f"Stop the jobs that fill it, or remove what dead ones left in {folder}."
    return Finding(fact, remedy, "warning")


def check_descriptors() -> Finding:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return Finding("no limit")
    wanted = _SPARE_DESCRIPTORS + _DESCRIPTORS_A_WORKER * usable_cores()
    fact = f"{soft:,} for each process"
    if soft >= wanted:
        return Finding(fact)
    if hard == resource.RLIM_INFINITY or hard >= wanted:
        remedy = f"Too few for a worker on each core. Run: ulimit -n {wanted}"
    else:
        remedy = (
            f"Too few for a worker on each core, and the hard limit is {hard}. Raise it with "
            "docker run --ulimit nofile=4096, or in /etc/security/limits.conf."
        )
    return Finding(fact, remedy, "warning")


def check_memory() -> Finding:
    ceiling = memory_ceiling()
    limited = cgroup_memory_limit() == ceiling
    fact = f"{size(ceiling)}, {'set by the cgroup' if limited else 'with no lower cgroup limit'}"
    if ceiling >= _ENOUGH_MEMORY_BYTES:
        return Finding(fact)
    remedy = (
        "Shared memory counts against this. Give the job more (docker run --memory), or lower "
        "num_workers, prefetch_factor or the loader's memory_limit."
    )
    return Finding(fact, remedy, "warning")


def check_cores() -> Finding:
    visible, usable = visible_cores(), usable_cores()
    if usable < visible:
        fact = f"{usable} usable: {visible} are visible, but a cgroup's quota allows less"
        remedy = (
            f"Use num_workers={usable} at most, not os.cpu_count(), "
            "or raise the quota (docker run --cpus)."
        )
        return Finding(fact, remedy, "warning")
    if usable == 1:
        remedy = "Workers would compete with the trainer. Ask for more, as with --cpus-per-task."
        return Finding("1 usable", remedy, "warning")
    return Finding(f"{usable} usable")


def check_vectors() -> Finding:
    vector = vision.backend().vector
    if vector != "scalar":
        return Finding(vector)
    remedy = "Images resize faster with AVX2 or NEON. In a virtual machine, pass the host's CPU on."
    return Finding("none in use", remedy, "warning")


def check_jpeg() -> Finding:
    return _decoder(vision.backend().jpeg, "libjpeg-turbo", "libjpeg-dev")


def check_png() -> Finding:
    return _decoder(vision.backend().png, "ISA-L", "libisal-dev")


def _decoder(in_use: str, library: str, headers: str) -> Finding:
    if in_use != "pillow":
        return Finding(in_use)
    remedy = (
        f"For faster decoding install the wheel, or install {library}'s headers "
        f"(apt-get install {headers}) and build shmloader again."
    )
    return Finding(f"Pillow: built without {library}", remedy, "warning")


def check_gpus() -> Finding:
    present = [gpu.name for gpu in _nvml.gpus()]
    if not machine.has_torch():
        return Finding(_counted(present))
    from shmloader.torch import _bench as bench

    if (usable := bench.gpus()) or not present:
        return Finding(_counted(usable))
    remedy = "Check CUDA_VISIBLE_DEVICES, and install a CUDA build of torch that suits the driver."
    return Finding(f"{_counted(present)}, but torch can use none", remedy, "warning")


def _counted(names: list[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).items()) or "none"


def check_loading() -> Finding:
    try:
        batches, memory = isolated(self_test)
    except MeasurementError as error:
        remedy = "Mend any warning above; if it still fails, reinstall shmloader."
        return Finding(str(error), remedy, "FAILED")
    fact = f"{batches} batches from 2 workers arrived intact, by {memory}"
    if memory == "socket":
        remedy = "No shared memory could be had, so batches are copied. Enlarge /dev/shm."
        return Finding(fact, remedy, "warning")
    return Finding(fact)


_CHECKS: dict[str, Callable[[], Finding]] = {
    "versions": check_versions,
    "/dev/shm": check_shared_memory,
    "open files": check_descriptors,
    "memory": check_memory,
    "cores": check_cores,
    "vectors": check_vectors,
    "JPEG": check_jpeg,
    "PNG": check_png,
    "self-test": check_loading,
    "GPUs": check_gpus,  # last, since a process that has started CUDA should not fork
}
