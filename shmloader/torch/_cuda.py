"""The CUDA calls behind `device=` and `pin_memory=True`, without any logic of their own."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch

_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device's context
_RELAXED = 2  # cudaStreamCaptureModeRelaxed


def _call_runtime(name: str, *arguments: Any) -> None:
    """For what torch has no binding of. It has loaded the runtime's symbols globally."""
    getattr(ctypes.pythonapi, ("hip" if torch.version.hip else "cuda") + name)(*arguments)


def relax_capture_mode(mode: int = _RELAXED) -> int:
    """Keep this thread's waits and allocations from invalidating the capture of a CUDA graph.

    By default they do, whichever thread captures. Returns the thread's earlier mode.
    Set the thread's device first: the call makes a context on the current one.
    """
    exchanged = ctypes.c_int(mode)
    _call_runtime("ThreadExchangeStreamCaptureMode", ctypes.byref(exchanged))
    return exchanged.value


@functools.cache  # torch's allocator keeps the memory that a stream has used for that stream alone
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands out 32 streams of each priority in turn, and captures graphs on the others.
    return torch.cuda.Stream(device, priority=-1)


class Cuda:
    """One device, and the side stream that copies to it. Call its methods inside `selected()`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = _side_stream(device)

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """Otherwise calls make a context on the thread's current device, usually GPU 0."""
        with torch.cuda.device(self.device):
            mode = relax_capture_mode()
            try:
                yield
            finally:
                relax_capture_mode(mode)

    def register(self, address: int, size: int) -> int:
        """Pin the range, and return CUDA's error code."""
        return _cleared(torch.cuda.cudart().cudaHostRegister(address, size, _PORTABLE))

    def unregister(self, address: int) -> int:
        return _cleared(torch.cuda.cudart().cudaHostUnregister(address))

    def start_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(self._stream):
            return tensor.to(self.device, non_blocking=True)

    def record(self) -> torch.cuda.Event:
        """An event for the copies started so far."""
        event = torch.cuda.Event(blocking=True)  # waiting for it sleeps, and does not spin
        event.record(self._stream)
        return event

    def read_back(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.cuda.stream(self._stream):
            return tensor.cpu()

    def hand_over(self, event: torch.cuda.Event, tensors: list[torch.Tensor]) -> None:
        """Order the caller's stream after the copies, and tell the allocator who uses them."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(event)
        for tensor in tensors:
            tensor.record_stream(stream)


def _cleared(code: Any) -> int:
    """A failure stays in its thread until it is read, and would break the next kernel there."""
    if int(code):
        _call_runtime("GetLastError")
    return int(code)
