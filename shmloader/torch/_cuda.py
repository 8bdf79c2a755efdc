"""Every CUDA call that shmloader makes, without any logic of its own."""

from __future__ import annotations

import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device's context


def visible_devices() -> int:
    return torch.cuda.device_count()


def describe(index: int) -> tuple[str, str]:
    """The device's name and UUID. This makes no context on it."""
    properties = torch.cuda.get_device_properties(index)
    return properties.name, str(properties.uuid)


def free_memory_by_uuid() -> dict[str, int]:
    """From the driver's own tool, since `mem_get_info` makes a context on each GPU it asks."""
    command = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(command, text=True, timeout=20).splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    rows = (line.partition(",") for line in lines)
    return {
        uuid.strip().removeprefix("GPU-"): int(free)
        for uuid, _, free in rows
        if free.strip().isdecimal()
    }


class Cuda:
    """One device, and the side stream that copies to it."""

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        self.device = torch.device("cuda", index)
        self._stream = torch.cuda.Stream(self.device)

    def enter_thread(self) -> None:
        torch.cuda.set_device(self.device)

    def register(self, address: int, size: int) -> int:
        """Pin the range, and return CUDA's error code."""
        return self._on_own_thread("cudaHostRegister", address, size, _PORTABLE)

    def unregister(self, address: int) -> int:
        return self._on_own_thread("cudaHostUnregister", address)

    def pinned_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory()

    def start_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(self._stream):
            return tensor.to(self.device, non_blocking=True)

    def record(self) -> Any:
        """An event, with `query` and `synchronize`, for the copies started so far."""
        event = torch.cuda.Event(blocking=True)  # waiting for it sleeps, and does not spin
        event.record(self._stream)
        return event

    def read_back(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(self._stream):
            return tensor.cpu()

    def hand_over(self, event: Any, tensors: list[torch.Tensor]) -> None:
        """Order the caller's stream after the copies, and tell the allocator who uses them."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(event)
        for tensor in tensors:
            tensor.record_stream(stream)

    def move_object(self, value: Any) -> Any:
        return value.to(self.device)

    def _on_own_thread(self, name: str, *arguments: int) -> int:
        # A failure leaves an error in its thread, which would break that thread's next kernel.
        def call() -> int:
            self.enter_thread()
            return int(getattr(torch.cuda.cudart(), name)(*arguments))

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call).result()
