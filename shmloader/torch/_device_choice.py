"""Turns the `device` argument into a device, without making a context on any GPU."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch

from . import _cuda


def resolve_device(device: Any) -> torch.device | None:
    if device is None:
        return None
    if isinstance(device, str) and device == "auto":
        return _automatic()
    problem = f'device must be None, "cpu", "auto" or a CUDA device like "cuda:0", not {device!r}'
    try:
        is_index = isinstance(device, int) and not isinstance(device, bool)
        chosen = torch.device("cuda", device) if is_index else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(problem) from None
    if chosen.type == "cuda":
        _check_visible(chosen.index or 0, f"device={device!r}")
    elif chosen.type != "cpu":
        raise ValueError(problem)
    return chosen


def _automatic() -> torch.device:
    count = _cuda.visible_devices()
    if count == 0:
        return torch.device("cpu")
    local_rank = os.environ.get("LOCAL_RANK", "")
    if count == 1:  # also where the launcher gives each rank a GPU of its own
        return torch.device("cuda", 0)
    if local_rank.isdecimal():
        _check_visible(int(local_rank), f'device="auto" with LOCAL_RANK={local_rank}')
        return torch.device("cuda", int(local_rank))
    return torch.device("cuda", _roomiest(count))


@functools.cache  # once the model is on it another has more room, yet all loaders must agree
def _roomiest(count: int) -> int:
    free = _cuda.free_memory_by_uuid()
    return max(range(count), key=lambda index: free.get(_cuda.describe(index)[1], -1))


def _check_visible(index: int, asked: str) -> None:
    count = _cuda.visible_devices()
    if 0 <= index < count:
        return
    listed = ", ".join(f"cuda:{n} ({_cuda.describe(n)[0]})" for n in range(count))
    found = f"the visible devices are {listed}" if count else "torch sees no CUDA device"
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    state = "is not set" if setting is None else f"is {setting!r}"
    raise ValueError(
        f"{asked} asks for GPU {index}, but {found}. CUDA_VISIBLE_DEVICES {state}; the devices "
        "that it lists are renumbered from 0, so under CUDA_VISIBLE_DEVICES=2,3 they are cuda:0 "
        'and cuda:1. device="auto" picks one, or the CPU if there is none.'
    )
