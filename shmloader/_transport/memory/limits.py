"""The limits that the system and the user put on memory, and how to speak of them."""

from __future__ import annotations

import contextlib
import errno
import numbers
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", start=1):
    # A bare letter is binary, as in `docker run --shm-size 2g`.
    _UNITS |= {_letter: 1024**_power, f"{_letter}b": 1000**_power}
    _UNITS |= {f"{_letter}i": 1024**_power, f"{_letter}ib": 1024**_power}
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", re.IGNORECASE)
_NO_V1_LIMIT = 1 << 62


def parse_size(value: object, name: str) -> int:
    """A positive number of bytes, from a number or from text such as "2GiB"."""
    problem = f'{name} must be a positive number of bytes or text such as "2GiB", not {value!r}'
    if isinstance(value, str):
        match = _SIZE.fullmatch(value)
        if not match or match[2].lower() not in _UNITS:
            raise ValueError(problem)
        value = float(match[1]) * _UNITS[match[2].lower()]
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(problem)
    if not 1 <= float(value) < float("inf"):
        raise ValueError(problem)
    return int(float(value))


def format_size(size: float) -> str:
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        if size >= _UNITS[unit.lower()]:
            return f"{size / _UNITS[unit.lower()]:.1f} {unit}"
    return f"{size:.0f} B"


def cgroup_memory_limit(root: Path = Path("/")) -> int | None:
    """The tightest limit of this process's control group and its ancestors, v1 or v2."""
    return min((limit for limit, _ in _limited_groups(root)), default=None)


def available_memory(root: Path = Path("/")) -> int:
    """What can still be taken before the machine or a control group runs out."""
    try:
        room = [int(psutil.virtual_memory().available)]
    except OSError:  # without /proc, nothing tells the page cache from memory that is in use
        room = [memory_ceiling() // 2]
    for limit, folder in _limited_groups(root):
        with contextlib.suppress(OSError):
            stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # The page cache is given up on demand, so only these count.
            used = ("total_rss", "total_shmem") if "total_rss" in stat else ("anon", "shmem")
            limit -= sum(int(stat.get(name, 0)) for name in used)
        room.append(limit)
    return max(0, min(room))


def memory_ceiling() -> int:
    """The lower of the control group's limit and the machine's memory."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, cgroup_memory_limit() or physical)


def name_the_limit(error: OSError, action: str) -> OSError:
    """An error for the failed `action` that says which limit stopped it and how to raise it."""
    if error.errno in (errno.EMFILE, errno.ETOOMANYREFS):
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        advice = (
            f"the limit of {soft} open files is reached (a worker takes 5). "
            "Raise it with `ulimit -n`, or lower num_workers"
        )
    elif error.errno == errno.ENOMEM:
        soft, _ = resource.getrlimit(resource.RLIMIT_AS)
        advice = (
            "memory or mappings have run out. Free some, raise vm.max_map_count"
            if soft == resource.RLIM_INFINITY
            else f"address space is limited to {format_size(soft)} (RLIMIT_AS). "
            "Raise it with `ulimit -v`"
        ) + ", or lower memory_limit"
    elif error.errno == errno.EAGAIN:
        advice = (
            "the limit on processes is reached. "
            "Raise it with `ulimit -u` or the container's pids limit, or lower num_workers"
        )
    elif error.errno == errno.EFBIG:
        advice = "the limit on file size applies to shared memory too. Raise it with `ulimit -f`"
    else:
        advice = error.strerror or str(error)
    return OSError(error.errno, f"shmloader cannot {action}: {advice}")


def note_address_limit(error: BaseException) -> None:
    """Name RLIMIT_AS on a failed allocation, since the machine may have memory to spare."""
    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    if isinstance(error, MemoryError) and soft != resource.RLIM_INFINITY:
        error.add_note(
            f"Address space is limited to {format_size(soft)} (RLIMIT_AS). "
            "Raise it with `ulimit -v`."
        )


def cgroup_folders(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """This process's control groups and their ancestors, each after its version, 1 or 2."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").strip().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            version, mount = 2, root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            version, mount = 1, root / "sys/fs/cgroup" / controller
        else:
            continue
        # A container often sees its own group at the mount's root, whatever the path says.
        group = Path(path.lstrip("/"))
        yield from ((version, mount / folder) for folder in (group, *group.parents))


def _limited_groups(root: Path) -> Iterator[tuple[int, Path]]:
    for version, folder in cgroup_folders("memory", root):
        file = folder / ("memory.max" if version == 2 else "memory.limit_in_bytes")
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            if (limit := int(file.read_text())) < _NO_V1_LIMIT:
                yield limit, folder
