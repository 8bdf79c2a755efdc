"""`pin_memory=True`.

Batches are copied into torch's own pinned allocator. It alone knows when the user's
`.to(device, non_blocking=True)` has finished with them, so pinning the slots would not be safe.
"""

from __future__ import annotations

import warnings
from typing import Any

import torch

from shmloader._transport.memory.ring import Slot
from shmloader.torch import _compat
from shmloader.torch._cuda import relax_capture_mode


class PinStage:
    """Pins each batch as torch's loader does, for the device that was current at `iter()`."""

    def __init__(self) -> None:
        self._device = torch.accelerator.current_device_index()

    def enter_thread(self) -> None:
        torch.set_num_threads(1)  # for this thread; the copy would otherwise take every core
        torch.accelerator.set_device_index(self._device)  # or it makes a context on GPU 0
        if torch.cuda.is_available():
            relax_capture_mode()

    def prepare(self, batch: Any, slot: Slot | None) -> Any:
        return _compat.pin_batch(batch)

    def deliver(self, prepared: Any) -> Any:
        return prepared

    def idle(self) -> None:
        pass

    def leave_thread(self) -> None:
        pass


def pin_stage(pin_memory_device: str) -> PinStage | None:
    """The stage, or None with a warning where nothing can be pinned."""
    if pin_memory_device:
        warnings.warn(
            "pin_memory_device is deprecated and ignored: the current accelerator is used",
            stacklevel=5,
        )
    if not torch.accelerator.is_available():
        reason = "no accelerator is found"
    elif str(torch.accelerator.current_accelerator()) == "mps":
        reason = "not supported on MPS"
    else:
        return PinStage()
    warnings.warn(
        f"'pin_memory' argument is set as true but {reason}, so batches are not pinned.",
        stacklevel=5,
    )
    return None
