"""What NVIDIA's management library says of the GPUs. Asking it does not start CUDA."""

from __future__ import annotations

from typing import Any, NamedTuple

import pynvml


class Gpu(NamedTuple):
    """A GPU of this machine, whether or not CUDA_VISIBLE_DEVICES lists it."""

    name: str
    uuid: str  # as torch writes it, without "GPU-"
    free_bytes: int | None  # None where the driver does not tell, as for a partitioned GPU


def gpus() -> list[Gpu]:
    """Those that this process may open; none without NVIDIA's driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        described = map(_describe, range(pynvml.nvmlDeviceGetCount()))
        return [gpu for gpu in described if gpu]
    finally:
        pynvml.nvmlShutdown()


def _describe(index: int) -> Gpu | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
    except pynvml.NVMLError:  # it is another job's, or has fallen off the bus
        return None
    return Gpu(name, uuid.removeprefix("GPU-"), _free_bytes(handle))


def _free_bytes(handle: Any) -> int | None:
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).free)
    except pynvml.NVMLError:
        return None
