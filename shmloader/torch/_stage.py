"""Chooses an epoch's last step: copying to a GPU, pinning, or none."""

from __future__ import annotations

from typing import Any

from shmloader.torch._device import DeviceStage, Link
from shmloader.torch._device_choice import resolve_device
from shmloader.torch._pin import PinStage, pin_stage


def make_stage(
    holder: Any, device: Any, pin_memory: bool, pin_memory_device: str
) -> DeviceStage | PinStage | None:
    """`holder.attachment` keeps what outlasts the epoch: None, or something to `close()`."""
    device = resolve_device(device)
    if holder.attachment and holder.attachment.device != device:
        holder.attachment.close()  # pin_memory() would hand out a registered slot uncopied
        holder.attachment = None
    if device is None or device.type == "cpu":
        return pin_stage(pin_memory_device) if pin_memory else None
    holder.attachment = holder.attachment or Link(device)
    return DeviceStage(holder.attachment)
