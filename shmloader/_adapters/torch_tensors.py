"""What every adapter needs of torch's tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.overrides import has_torch_function_unary

from shmloader._accel.compare import GROWS, properties, strides_that_matter
from shmloader._accel.fast_paths import Reason
from shmloader.torch._compat import has_global_module_hooks, is_recording_calls

INTERCEPTED = Reason("a global torch hook or mode is active")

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
    """For `Adapter(unless=...)`. None unless something watches every module or call of torch."""
    watched = has_global_module_hooks() or is_recording_calls() or has_torch_function_unary(None)
    return INTERCEPTED if watched else None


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
