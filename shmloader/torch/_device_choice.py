"""Turns the `device` argument into a device.

A process that has started CUDA cannot use it in forked children, and launchers fork after a loader
is made. So the constructor only checks the argument, and "auto" is resolved when first needed.
"""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import torch

from shmloader import _nvml
from shmloader.torch import _compat

_SCHEDULERS_LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


class _Undecided(str):
    """The argument "auto", as distinct from what a subclass stores in a `device` of its own."""


class DeviceAttribute:
    """`loader.device`, where "auto" becomes a device at the first reading, and then stays.

    The value is kept in the instance's dict, from which Lightning rebuilds loaders.
    """

    def __get__(self, loader: Any, owner: type | None = None) -> Any:
        if loader is None:
            return self
        if "device" not in vars(loader):
            raise AttributeError("device")
        if isinstance(vars(loader)["device"], _Undecided):
            vars(loader)["device"] = _automatic()
        return vars(loader)["device"]

    def __set__(self, loader: Any, device: Any) -> None:
        vars(loader)["device"] = device


def check_device(device: Any) -> torch.device | str | None:
    """What a loader stores for the argument, or a ValueError. It does not start CUDA."""
    if device is None:
        return None
    if isinstance(device, str) and device == "auto":
        return _Undecided(device)
    problem = f'device must be None, "cpu", "auto" or a CUDA device like "cuda:0", not {device!r}'
    try:
        is_index = isinstance(device, int) and not isinstance(device, bool)
        chosen = torch.device("cuda", device) if is_index else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(problem) from None
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(problem)
    if chosen.type == "cuda" and _counting_is_harmless():
        _check_visible(chosen.index or 0, f"device={device!r}")
    return chosen


def resolve_device(device: Any) -> torch.device | None:
    """The device to deliver to now: a GPU has its index. It makes no context on any GPU."""
    chosen = check_device(device)
    if isinstance(chosen, str):
        return _automatic()
    if chosen is None or chosen.type == "cpu":
        return chosen
    _check_visible(chosen.index or 0, f"device={device!r}")
    return torch.device("cuda", torch.cuda.current_device()) if chosen.index is None else chosen


def _automatic() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    current = torch.cuda.current_device()
    count = torch.cuda.device_count()
    if current or count == 1:  # after set_device, or where each rank sees a GPU of its own
        return torch.device("cuda", current)
    if (rank := os.environ.get("LOCAL_RANK", "")).isdecimal():
        _check_visible(int(rank), f'device="auto" with LOCAL_RANK={rank}')
        return torch.device("cuda", int(rank))
    for name in _SCHEDULERS_LOCAL_RANKS:
        # A higher rank means that the scheduler has given each rank its own few GPUs.
        if (rank := os.environ.get(name, "")).isdecimal() and int(rank) < count:
            return torch.device("cuda", int(rank))
    return torch.device("cuda", _in_use_or_roomiest(count))


@functools.cache  # once the model is on it another has more room, yet all loaders must agree
def _in_use_or_roomiest(count: int) -> int:
    if _compat.has_context(0):  # the only trace that set_device(0) leaves
        return 0
    free = {gpu.uuid: gpu.free_bytes for gpu in _nvml.gpus()}
    uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(count)]
    return max(range(count), key=lambda index: free.get(uuids[index]) or 0)


def _counting_is_harmless() -> bool:
    """torch counts GPUs through NVML where it can, and otherwise by starting CUDA."""
    if torch.cuda.is_initialized():
        return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:  # no driver, so nothing to start
        return True
    return bool(_nvml.gpus()) and "MIG" not in os.environ.get("CUDA_VISIBLE_DEVICES", "")


def _check_visible(index: int, asked: str) -> None:
    if 0 <= index < torch.cuda.device_count():
        return
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    listed = ", ".join(f"cuda:{n} ({torch.cuda.get_device_name(n)})" for n in range(count))
    found = f"the visible devices are {listed}" if count else "torch sees no CUDA device"
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    state = "is not set" if setting is None else f"is {setting!r}"
    raise ValueError(
        f"{asked} asks for GPU {index}, but {found}. CUDA_VISIBLE_DEVICES {state}; the devices "
        "that it lists are renumbered from 0, so under CUDA_VISIBLE_DEVICES=2,3 they are cuda:0 "
        'and cuda:1. device="auto" picks one, or the CPU if there is none.'
    )
