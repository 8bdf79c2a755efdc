"""How tensors travel.

A tensor arrives on a storage of its own, of its exact size, or `torch.save` and pickle would write
the whole slot. Views that overlap arrive on one storage and still alias, as they do from torch,
unless that would send more than the elements that they view.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from shmloader import _core
from shmloader._transport.arrays import Pending
from shmloader._transport.memory.arena import COPY_BELOW, Arena
from shmloader._transport.plain import ARRAYS, DTYPE_NAMES
from shmloader.torch import _compat

_CPU = torch.device("cpu")
_DTYPES = sorted({v for v in vars(torch).values() if isinstance(v, torch.dtype)}, key=str)
# Quantized tensors have parameters besides their elements, so they are left to pickle.
CODES = {dtype: code for code, dtype in enumerate(_DTYPES) if not str(dtype).startswith("torch.q")}
_BYTE = CODES[torch.uint8]
_ROW_COMPRESSED = (torch.sparse_csr, torch.sparse_bsr)
_COLUMN_COMPRESSED = (torch.sparse_csc, torch.sparse_bsc)

# A row of the table: dtype code, shape, strides or None if contiguous, offset, size in bytes.
# A size of _ALIAS means: the offset is (row of the shared block, elements into it).
_ALIAS = -1
# A size of _ON_GPU means: the offset is a pickled handle to the sender's GPU memory.
_ON_GPU = -2
PLAIN = ARRAYS.with_tensors(
    torch.Tensor, [getattr(torch, n) for n in DTYPE_NAMES], torch.from_numpy
)


class PendingTensor(Pending):
    __slots__ = ()


class TensorLeaves:
    """The codec's rules for tensors. Unless `by_value`, those on a GPU stay there."""

    def __init__(self, *, by_value: bool) -> None:
        self._by_value = by_value

    def reduce(self, value: Any, as_leaf: Callable[[Any], Any]) -> Any:
        kind = type(value)
        if kind is PendingTensor:
            return as_leaf(value)
        if not isinstance(value, torch.Tensor):
            reducer = None if self._by_value else _compat.registered_reducer(kind)
            # torch's own reducers would put a storage in torch's shared memory.
            if reducer and not kind.__module__.startswith("torch."):
                return reducer(value)
            return NotImplemented
        if kind is not torch.Tensor or value.requires_grad:
            return _reduce_wrapped(value)
        if not value.is_cpu:
            if not value.is_cuda or self._by_value:
                return NotImplemented
            if value.layout is not torch.strided:
                return _reduce_sparse(value)
            return reduce_tensor(value) if value.is_nested else as_leaf(_resolved(value))
        if value.layout is not torch.strided:
            return _reduce_sparse(value)
        if value.is_nested or value.dtype not in CODES:
            return NotImplemented
        return as_leaf(_resolved(value))

    def lay_out(self, leaves: list[Any], arena: Arena) -> list[Any]:
        table: list[Any] = [None] * len(leaves)
        spans = []
        for row, leaf in enumerate(leaves):
            if type(leaf) is PendingTensor:
                offset = arena.place(leaf.nbytes, leaf.write, leaf.source)
                table[row] = (CODES[leaf.dtype], leaf.shape, None, offset, leaf.nbytes)
            elif leaf.is_cuda:
                table[row] = (_BYTE, (), None, pickle.dumps(reduce_tensor(leaf)), _ON_GPU)
            elif size := _span(leaf):
                spans.append((leaf.data_ptr(), size, row))
            else:
                table[row] = (CODES[leaf.dtype], tuple(leaf.shape), leaf.stride(), 0, 0)
        for start, end, rows in _overlapping(spans):
            if len(rows) == 1 or not _share_block(leaves, rows, start, end, table, arena):
                for row in rows:
                    table[row] = _place(leaves[row], arena)
        return table

    def build(self, table: list[Any], buffer: Any, lease: bool) -> list[Any]:
        tensors: list[Any] = []
        aliases = []
        for code, shape, strides, offset, size in table:
            dtype = _DTYPES[code]
            if size == _ALIAS:
                aliases.append((len(tensors), *offset, shape, strides))
                tensor = torch.empty(0, dtype=dtype, device=_CPU)
            elif size == _ON_GPU:
                tensor = _open_on_gpu(offset)
            elif lease and size >= COPY_BELOW:
                tensor = torch.frombuffer(buffer.lease(offset, size), dtype=dtype)
                # In place, because a view would have a `_base`.
                tensor.as_strided_(shape, strides) if strides else tensor.resize_(shape)
            else:
                if strides:
                    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
                else:
                    tensor = torch.empty(*shape or [()], dtype=dtype, device=_CPU)
                if size:
                    _core.copy_out(buffer, offset, tensor.data_ptr(), size)
            tensors.append(tensor)
        for row, block, start, shape, strides in aliases:
            tensors[row].set_(tensors[block].untyped_storage(), start, shape, strides)
        return tensors

    def discard(self, table: list[Any]) -> None:
        """For a table that is never built. A sender frees a GPU tensor only once it was opened."""
        for *_, handle, size in table:
            if size == _ON_GPU:
                _open_on_gpu(handle)


def _open_on_gpu(handle: bytes) -> Any:
    rebuild, arguments = pickle.loads(handle)
    return rebuild(*arguments)


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def _span(tensor: torch.Tensor) -> int:
    """The bytes from the tensor's first element to the end of its last."""
    if tensor.is_contiguous() or not tensor.nbytes:
        return tensor.nbytes
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def _overlapping(spans: list[tuple[int, int, int]]) -> Iterator[tuple[int, int, list[int]]]:
    start = end = 0
    rows: list[int] = []
    for address, size, row in sorted(spans):
        if address >= end:
            if rows:
                yield start, end, rows
            start, rows = address, []
        end = max(end, address + size)
        rows.append(row)
    if rows:
        yield start, end, rows


def _place(tensor: torch.Tensor, arena: Arena) -> tuple[Any, ...]:
    code, shape, size = CODES[tensor.dtype], tuple(tensor.shape), _span(tensor)
    if size <= tensor.nbytes:
        offset = arena.place(size, _core.copy_in, (tensor, tensor.data_ptr(), size))
        return code, shape, tensor.stride(), offset, size
    # It has gaps: close them, and keep the order of its dimensions.
    strides = torch.empty_like(tensor, device="meta").stride()
    offset = arena.place(tensor.nbytes, _write_gathered, (tensor, strides))
    return code, shape, strides, offset, tensor.nbytes


def _share_block(
    leaves: list[Any], rows: list[int], start: int, end: int, table: list[Any], arena: Arena
) -> bool:
    views = [leaves[row] for row in rows]
    size = end - start
    if size > sum(view.nbytes for view in views):
        return False
    if any((view.data_ptr() - start) % view.element_size() for view in views):
        return False
    for row, view in zip(rows, views, strict=True):
        place = len(table), (view.data_ptr() - start) // view.element_size()
        table[row] = (CODES[view.dtype], tuple(view.shape), view.stride(), place, _ALIAS)
    table.append(
        (_BYTE, (size,), None, arena.place(size, _core.copy_in, (views, start, size)), size)
    )
    return True


def _write_gathered(buffer: Any, offset: int, source: tuple[torch.Tensor, Any]) -> None:
    tensor, strides = source
    out = torch.frombuffer(buffer, dtype=tensor.dtype, count=tensor.numel(), offset=offset)
    out.as_strided_(tensor.shape, strides).copy_(tensor)


def _reduce_wrapped(tensor: torch.Tensor) -> Any:
    """A subclass, or a tensor that requires grad, as a wrapping around a plain tensor."""
    kind = type(tensor)
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        if not tensor.is_leaf:
            raise RuntimeError(
                "cannot serialize a non-leaf tensor which requires_grad, since autograd does not "
                "cross processes: call detach() on it"
            )
        wrap = _requiring_grad if kind is torch.Tensor else kind
        return wrap, (tensor.detach(), tensor.requires_grad)

    def plain() -> torch.Tensor:
        return tensor.as_subclass(torch.Tensor).detach().requires_grad_(tensor.requires_grad)

    return _compat.with_plain_tensor(tensor.__reduce_ex__(4), plain)


def _requiring_grad(tensor: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    return tensor.requires_grad_(requires_grad)


def _reduce_sparse(tensor: torch.Tensor) -> Any:
    if tensor.layout is torch.sparse_coo:
        return _coo, (*_compat.coo_parts(tensor), tuple(tensor.shape), tensor.is_coalesced())
    if tensor.layout in _ROW_COMPRESSED:
        indices = tensor.crow_indices(), tensor.col_indices()
    elif tensor.layout in _COLUMN_COMPRESSED:
        indices = tensor.ccol_indices(), tensor.row_indices()
    else:
        return NotImplemented
    return _compressed, (*indices, tensor.values(), tuple(tensor.shape), tensor.layout)


def _coo(indices: Any, values: Any, shape: Any, coalesced: bool) -> torch.Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=coalesced, check_invariants=False, device=values.device
    )


def _compressed(outer: Any, inner: Any, values: Any, shape: Any, layout: Any) -> torch.Tensor:
    return torch.sparse_compressed_tensor(
        outer, inner, values, shape, layout=layout, check_invariants=False, device=values.device
    )
