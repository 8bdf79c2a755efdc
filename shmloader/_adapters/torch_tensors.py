"""What every adapter needs of torch's tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shmloader import _core
from shmloader._accel.compare import GROWS, properties, strides_that_matter
from shmloader._accel.fast_paths import Reason
from shmloader.torch._compat import (
    has_global_module_hooks,
    is_recording_calls,
    makes_in_main_memory,
)

INTERCEPTED = Reason("a global torch hook, mode or default device is active")

NUMPY_TYPES = {
    getattr(torch, name): np.dtype(name).str
    for name in (
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float32",
        "float64",
    )
}


def interception() -> Reason | None:
    """For `Adapter(unless=...)`. None unless something watches every module or call of torch, or
    would put a new tensor where the kernels cannot write."""
    is_plain = makes_in_main_memory() and not (has_global_module_hooks() or is_recording_calls())
    return None if is_plain else INTERCEPTED


interception()  # with a torch that lacks a name that it reads, no adapter for torch loads


class _Memory:
    """Keeps a tensor's storage alive for an array."""

    __slots__ = ("__array_interface__", "tensor")
    __array_interface__: dict[str, Any]
    tensor: torch.Tensor


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """A view of a plain tensor in main memory, good until the user's code runs again.

    `Tensor.numpy` would forbid the tensor ever to grow. A dtype that numpy lacks comes as integers.
    """
    size, memory = tensor.element_size(), _Memory()
    memory.tensor = tensor
    memory.__array_interface__ = {
        "version": 3,
        "data": (tensor.data_ptr() or 1, False),  # an empty tensor has no address
        "typestr": NUMPY_TYPES.get(tensor.dtype) or (f"i{size}" if size <= 8 else f"V{size}"),
        "shape": tuple(tensor.shape),
        "strides": tuple([stride * size for stride in tensor.stride()]),
    }
    return np.asarray(memory)


def as_memory(tensor: torch.Tensor) -> memoryview:
    """The bytes of a plain tensor without gaps, in stored order, while the caller holds it.

    It takes a fraction of the time of `as_array`.
    """
    return _core.memory_at(tensor.data_ptr(), tensor.nbytes)


@properties.register
def _(tensor: torch.Tensor) -> dict[str, Any]:
    plain = tensor.as_subclass(torch.Tensor).detach()
    dense = plain.to_dense() if plain.layout is not torch.strided else plain
    return {
        "dtype": plain.dtype,
        "shape": tuple(plain.shape),
        "values": as_array(dense.cpu().resolve_conj().resolve_neg()),
        "layout": plain.layout,
        "strides": strides_that_matter(dense.shape, dense.stride()),
        "device": plain.device,
        "requires_grad": tensor.requires_grad,
        "attributes": vars(tensor),
        GROWS: dense.untyped_storage().resizable(),
    }
