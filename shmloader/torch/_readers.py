"""Finds a batch's rows inside `Subset` and `ConcatDataset`, and reads rows of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from shmloader import _core
from shmloader._accel.fast_paths import Reason
from shmloader._adapters.torch_tensors import as_array
from shmloader._fetch.array_readers import array_column
from shmloader._fetch.readers import (
    MANY_MEMBERS,
    NOT_INTEGERS,
    OUT_OF_RANGE,
    UNUSUAL_ARRAY,
    Declined,
    Indices,
    Part,
    Wrapper,
    in_range,
    integers,
    register,
    typed_integers,
)
from shmloader._transport.deferred import Deferred
from shmloader._transport.plain import DTYPE_NAMES

NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in DTYPE_NAMES}
# Reading from a member costs about as much as this many single samples.
_ROWS_TO_PAY_FOR_A_MEMBER = 4
_MEMBERS_ALWAYS_WORTH_IT = 4


def is_plain(tensor: Any) -> bool:
    """Whether it is a tensor whose elements are just the numbers in its memory."""
    return (
        type(tensor) is torch.Tensor
        and tensor.dtype in NUMPY_DTYPES
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def separate_tensors(batch: NDArray[Any]) -> list[torch.Tensor]:
    """The rows as tensors that each own their memory, as samples do."""
    return [row.clone() for row in torch.from_numpy(batch).unbind()]


def tensor_column(tensor: torch.Tensor, indices: Indices) -> Deferred:
    """The rows of a tensor, for indices that are in range."""
    if not is_plain(tensor) or not tensor.nbytes:
        raise Declined(UNUSUAL_ARRAY)
    array = as_array(tensor).view(NUMPY_DTYPES[tensor.dtype])
    return array_column(array, indices)._replace(split=separate_tensors)


def pick_integers(values: Any, indices: Indices, otherwise: Reason) -> Indices:
    """`[values[i] for i in indices]` for a list, tuple, range, array or tensor of integers."""
    return _pick_typed(values, indices, otherwise)[0]


def _pick_typed(values: Any, indices: Indices, otherwise: Reason) -> tuple[Indices, Any]:
    """With the `Part.index_type` of what it picked."""
    kind = type(values)
    if kind is list and _core.pick_ints(values, found := np.empty_like(indices), indices):
        return found, int
    if kind is list or kind is tuple:
        try:
            picked = [values[index] for index in indices.tolist()]
        except IndexError:
            raise Declined(OUT_OF_RANGE) from None
        return typed_integers(picked, otherwise)
    if kind is range and max(abs(values.start), abs(values.stop), abs(values.step)) < 1 << 62:
        return in_range(indices, len(values)) * int(values.step) + int(values.start), int
    if kind is np.ndarray and values.ndim == 1:
        return typed_integers(values[in_range(indices, len(values))], otherwise)
    if kind is torch.Tensor and values.ndim == 1:
        array = tensor_column(values, in_range(indices, len(values))).array()
        return integers(array, otherwise), _index_tensor(array.dtype)
    raise Declined(otherwise)


@cache
def _index_tensor(dtype: np.dtype[Any]) -> Callable[[Any], torch.Tensor]:
    return lambda index: torch.from_numpy(np.array(index, dtype))


def _route_subset(part: Part) -> list[Part]:
    subset = part.dataset
    if isinstance(subset.indices, torch.Tensor) and subset.indices.dtype is torch.uint8:
        raise Declined(NOT_INTEGERS)  # torch takes such an index for a mask
    indices, index_type = _pick_typed(subset.indices, part.indices, NOT_INTEGERS)
    return [Part(subset.dataset, indices, None, index_type, part.asked_for_batches)]


def _route_concatenation(part: Part) -> list[Part]:
    joined = part.dataset
    indices = in_range(part.indices, len(joined))
    starts = integers([0, *joined.cumulative_sizes[:-1]], NOT_INTEGERS)
    grouped = np.empty((2, len(indices)), np.int64)
    groups = _core.group_by_member(starts, indices, grouped)
    if groups[-1][0] >= len(joined.datasets):
        raise Declined(OUT_OF_RANGE)
    if len(groups) > max(_MEMBERS_ALWAYS_WORTH_IT, len(indices) // _ROWS_TO_PAY_FOR_A_MEMBER):
        raise Declined(MANY_MEMBERS)
    # It subtracts an int from the index, which a narrow integer may not survive as it is.
    index_type = part.index_type if len(joined) < _KEPT_UP_TO.get(part.index_type, 0) else None
    if len(groups) == 1:
        return [Part(joined.datasets[groups[0][0]], grouped[0], None, index_type, False)]
    return [
        Part(
            joined.datasets[member],
            grouped[0, start:stop],
            grouped[1, start:stop],
            index_type,
            False,
        )
        for member, start, stop in groups
    ]


_KEPT_UP_TO: dict[Any, int] = {
    **dict.fromkeys((int, np.int64, _index_tensor(np.dtype(np.int64))), 1 << 63),
    np.int32: 1 << 31 if type(np.int32(0) - 1) is np.int32 else 0,
}
register(Subset, Wrapper(lambda subset: [subset.dataset], _route_subset))
register(ConcatDataset, Wrapper(lambda joined: joined.datasets, _route_concatenation))
