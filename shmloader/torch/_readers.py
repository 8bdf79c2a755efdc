"""Whole batches of tensors and `TensorDataset`, also through `Subset` and `ConcatDataset`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from shmloader import _core
from shmloader._accel.fast_paths import Reason
from shmloader._fetch.array_readers import FEWEST_ROWS, MAX_STRIDED_DIMENSIONS
from shmloader._fetch.readers import (
    MANY_MEMBERS,
    NOT_INTEGERS,
    OUT_OF_RANGE,
    UNUSUAL_ARRAY,
    Declined,
    Indices,
    Part,
    Rows,
    Wrapper,
    in_range,
    integers,
    register,
)
from shmloader._transport.deferred import Deferred
from shmloader._transport.plain import DTYPE_NAMES

NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in DTYPE_NAMES}
# From this size on, torch's threads copy faster than one thread does.
_THREADED_BYTES = 4 << 20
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
    contiguous = tensor.is_contiguous() or tensor[0].is_contiguous()
    if not contiguous and tensor.ndim - 1 > MAX_STRIDED_DIMENSIONS:
        raise Declined(UNUSUAL_ARRAY)
    fill = partial(_gather, tensor, indices, contiguous)
    shape = (len(indices), *tensor.shape[1:])
    return Deferred(shape, NUMPY_DTYPES[tensor.dtype], fill, separate_tensors)


def _gather(tensor: torch.Tensor, indices: Indices, contiguous: bool, out: NDArray[Any]) -> None:
    if contiguous and (out.nbytes < _THREADED_BYTES or torch.get_num_threads() == 1):
        # By address, since `numpy()` would stop the user from ever resizing the tensor.
        stride = tensor.stride(0) * out.itemsize
        _core.gather_rows(tensor.data_ptr(), tensor.size(0), stride, indices, out)
    else:
        torch.from_numpy(out).copy_(tensor[torch.tensor(indices, device="cpu")])


def _length(tensors: Sequence[Any]) -> int:
    if any(type(tensor) is not torch.Tensor or tensor.is_nested for tensor in tensors):
        raise Declined(UNUSUAL_ARRAY)
    lengths = {tensor.shape[:1] for tensor in tensors}
    if len(lengths) != 1 or () in lengths:
        raise Declined(UNUSUAL_ARRAY)
    return int(lengths.pop()[0])


def _views(tensor: torch.Tensor, indices: Indices) -> list[torch.Tensor]:
    """Views and not copies, because a collate_fn that edits a sample edits the dataset."""
    return list(map(tensor.__getitem__, indices.tolist()))


def _read_tensor(tensor: torch.Tensor, indices: Indices) -> Rows:
    indices = in_range(indices, _length([tensor]))
    return Rows(tensor_column(tensor, indices), samples=partial(_views, tensor, indices))


def _read_tensor_dataset(dataset: TensorDataset, indices: Indices) -> Rows:
    tensors = dataset.tensors
    indices = in_range(indices, _length(tensors))
    return Rows(
        tuple([tensor_column(tensor, indices) for tensor in tensors]),
        samples=lambda: list(zip(*[_views(tensor, indices) for tensor in tensors], strict=True)),
    )


def pick_integers(values: Any, indices: Indices, otherwise: Reason) -> Indices:
    """`[values[i] for i in indices]` for a list, tuple, range, array or tensor of integers."""
    kind = type(values)
    if kind is list and _core.pick_ints(values, found := np.empty_like(indices), indices):
        return found
    if kind is list or kind is tuple:
        try:
            picked = [values[index] for index in indices.tolist()]
        except IndexError:
            raise Declined(OUT_OF_RANGE) from None
        return integers(picked, otherwise)
    if kind is range and max(abs(values.start), abs(values.stop), abs(values.step)) < 1 << 62:
        return in_range(indices, len(values)) * int(values.step) + int(values.start)
    if kind is np.ndarray and values.ndim == 1:
        return integers(values[in_range(indices, len(values))], otherwise)
    if kind is torch.Tensor and values.ndim == 1:
        return integers(tensor_column(values, in_range(indices, len(values))).array(), otherwise)
    raise Declined(otherwise)


def _route_subset(subset: Subset[Any], indices: Indices) -> list[Part]:
    if isinstance(subset.indices, torch.Tensor) and subset.indices.dtype is torch.uint8:
        raise Declined(NOT_INTEGERS)  # torch takes such an index for a mask
    return [Part(subset.dataset, pick_integers(subset.indices, indices, NOT_INTEGERS))]


def _route_concatenation(joined: ConcatDataset[Any], indices: Indices) -> list[Part]:
    indices = in_range(indices, len(joined))
    starts = integers([0, *joined.cumulative_sizes[:-1]], NOT_INTEGERS)
    grouped = np.empty((2, len(indices)), np.int64)
    groups = _core.group_by_member(starts, indices, grouped)
    if groups[-1][0] >= len(joined.datasets):
        raise Declined(OUT_OF_RANGE)
    if len(groups) > max(_MEMBERS_ALWAYS_WORTH_IT, len(indices) // _ROWS_TO_PAY_FOR_A_MEMBER):
        raise Declined(MANY_MEMBERS)
    if len(groups) == 1:
        return [Part(joined.datasets[groups[0][0]], grouped[0])]
    return [
        Part(joined.datasets[member], grouped[0, start:stop], grouped[1, start:stop])
        for member, start, stop in groups
    ]


register(torch.Tensor, _read_tensor, fewest_rows=FEWEST_ROWS)
register(TensorDataset, _read_tensor_dataset, fewest_rows=FEWEST_ROWS)
register(Subset, Wrapper(lambda subset: [subset.dataset], _route_subset, forwards_batches=True))
register(
    ConcatDataset,
    Wrapper(lambda joined: joined.datasets, _route_concatenation, forwards_batches=False),
)
