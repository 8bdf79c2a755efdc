"""Lets default collation write v2's images, masks and videos straight into the slot."""

from __future__ import annotations

from functools import partial

import torch
from torchvision import tv_tensors

from shmloader._accel.guards import Guard
from shmloader.torch._collate import STACKS_AS_PLAIN


def _stacks_as_plain(guard: Guard, sample: torch.Tensor) -> bool:
    """After `tv_tensors.set_return_type()`, torch's functions keep the subclass."""
    return guard.holds() and type(sample.new(0)) is torch.Tensor


for name in "Image", "Mask", "Video":
    guard = Guard(f"torchvision.tv_tensors:{name}.__torch_function__")
    STACKS_AS_PLAIN[getattr(tv_tensors, name)] = partial(_stacks_as_plain, guard)
