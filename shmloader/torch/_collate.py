"""torch's default collation, straight into the slot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from shmloader._accel.fast_paths import Reason, declined
from shmloader._accel.libraries import load_for_type
from shmloader._batched import _gather, runtime
from shmloader._fetch.collate import STACKING, UNLIKE, UNUSUAL, Collator, plain_dtypes
from shmloader._transport.arrays import Pending
from shmloader._transport.deferred import Deferred
from shmloader.torch import _compat
from shmloader.torch._tensors import CODES, PendingTensor

ELSEWHERE = Reason("a torch mode or default device is active")
_CPU = torch.device("cpu")
_TORCH_DTYPES = plain_dtypes(partial(getattr, torch))
# A collation function that applies to one of these rules the fast ways out.
_PLAIN_TYPES = (torch.Tensor, np.ndarray, np.memmap, dict, list, tuple, int, float, bool)
_COLUMN_TYPES = (torch.Tensor, np.ndarray, np.generic, str, bytes, tuple)
# By a library's subclass of Tensor: whether such samples now stack as their plain tensors would.
STACKS_AS_PLAIN: dict[type, Callable[[torch.Tensor], bool]] = {}


class TorchCollator(Collator):
    """Collates as torch's `default_collate` does in a worker, the user's additions included."""

    rules = Collator.rules._replace(
        tensor_type=torch.Tensor,
        pending_type=PendingTensor,
        dtypes=_TORCH_DTYPES | {dtype: dtype for dtype in CODES},
        tuples_become_lists=True,
    )
    _standard: dict[Any, Any] | None = None
    _added: tuple[type, ...] = ()  # the types that have a collation function of the user's
    _adds_to_columns = False  # whether a reader's columns may stand for samples of one of them

    def _collate(self, samples: Any) -> Any:
        return default_collate(samples)

    def is_standard(self) -> bool:
        """Users and libraries extend collation by changing torch's table, at any time."""
        table = _compat.collate_fn_map
        if table != self._standard:
            added = tuple(
                kind
                for kind, function in table.items()
                if function is not _stack_privately and not _compat.is_stock_collator(function)
            )
            if not _is_complete(table) or any(issubclass(kind, added) for kind in _PLAIN_TYPES):
                return False
            self._standard, self._added = dict(table), added
            kinds = [kind for each in added for kind in (each if type(each) is tuple else [each])]
            self._adds_to_columns = any(issubclass(kind, _COLUMN_TYPES) for kind in kinds)
        return True

    def takes_columns(self) -> bool:
        # `default_collate` puts arrays and numbers on the default device.
        return self.is_standard() and not self._adds_to_columns and _compat.makes_in_main_memory()

    def can_defer(self, samples: Any) -> bool:
        # A worker that was forked after CUDA started has no other place for them.
        if _compat.makes_in_main_memory() or _compat.inherited_default_gpu():
            return super().can_defer(samples)
        declined(STACKING, ELSEWHERE)
        return False

    def pending(
        self, dtype: Any, shape: tuple[int, ...], size: int, write: Any, source: Any
    ) -> Pending | None:
        known = _TORCH_DTYPES.get(dtype)
        return None if known is None else PendingTensor(known, shape, size, write, source)

    def make(self, leaf: Deferred) -> Any:
        """On a storage of torch's own, which is aligned and can grow as that of `stack` can."""
        shape, dtype, fill, _, _ = leaf
        if (known := _TORCH_DTYPES.get(dtype)) is None or 0 in shape:
            return torch.from_numpy(leaf.array())
        batch = torch.empty(*shape, dtype=known, device=_CPU)
        fill(np.ndarray(shape, dtype, _gather.memory_at(batch.data_ptr(), batch.nbytes)))
        return batch

    def _gathered(self, shape: tuple[int, ...], dtype: Any, _: Any, *source: Any) -> Any:
        batch = torch.empty(*shape, dtype=_TORCH_DTYPES[dtype], device=_CPU)
        runtime.fill(*source, _gather.memory_at(batch.data_ptr(), batch.nbytes))  # type: ignore[call-arg]
        return batch

    def _defer_other(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        if self._added and isinstance(first, self._added):
            return self.eager(samples)
        if type(first) is torch.Tensor:
            return self._stacked(samples, _stack_tensors(tuple(samples)))
        if isinstance(first, torch.Tensor) and _stack_as_plain(samples):
            return self.defer([sample.as_subclass(torch.Tensor) for sample in samples])
        return super()._defer_other(samples)


def _is_complete(table: dict[Any, Any]) -> bool:
    """Whether no stock function has been taken out, or moved to a type that the fast way takes."""
    names = {
        np.ndarray: "collate_numpy_array_fn",
        int: "collate_int_fn",
        float: "collate_float_fn",
    }
    return (
        table.get(torch.Tensor) in (_stack_privately, _compat.collate_tensors)
        and all(getattr(table.get(kind), "__name__", "") == name for kind, name in names.items())
        and not any(kind in table for kind in (dict, list, tuple, bool))
    )


def _stack_as_plain(samples: Sequence[Any]) -> bool:
    kind: type = type(first := samples[0])
    load_for_type(kind)
    if kind not in STACKS_AS_PLAIN or any(type(sample) is not kind for sample in samples):
        return False
    return _is_ordinary(first) and STACKS_AS_PLAIN[kind](first)


def _is_ordinary(tensor: torch.Tensor) -> bool:
    plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
    return plain and tensor.dtype in CODES


def _stack_tensors(samples: tuple[Any, ...]) -> Pending | Reason:
    first = samples[0]
    if not _is_ordinary(first) or not first.nbytes:
        return UNUSUAL
    shape, size = (len(samples), *first.shape), len(samples) * first.nbytes
    if not all(type(sample) is torch.Tensor and _is_ordinary(sample) for sample in samples):
        return UNLIKE
    if any(sample.dtype != first.dtype or sample.shape != first.shape for sample in samples):
        return UNLIKE
    if any(sample.requires_grad for sample in samples):
        return UNUSUAL
    return PendingTensor(first.dtype, shape, size, _write_strided, samples)


def _write_strided(buffer: Any, offset: int, samples: tuple[torch.Tensor, ...]) -> None:
    first = samples[0]
    count = len(samples) * first.numel()
    out = torch.frombuffer(buffer, dtype=first.dtype, count=count, offset=offset)
    if not all(map(_has_channels_last, samples)):
        torch.stack(samples, out=out.view(len(samples), *first.shape))
        return
    for index, sample in enumerate(samples):
        place = out.data_ptr() + index * first.nbytes
        _gather.split_channels(place, sample.data_ptr(), first.numel() // 3)


def _has_channels_last(image: torch.Tensor) -> bool:
    """As `torch.from_numpy(array.transpose(2, 0, 1))` leaves a normalised colour image."""
    if image.dtype is not torch.float32 or image.ndim != 3 or image.is_neg():
        return False
    return image.shape[0] == 3 and image.stride() == (1, 3 * image.shape[2], 3)


def _stack_privately(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """What torch does in a worker, first sample's dtype and all, in ordinary memory."""
    first = batch[0]
    if not _is_ordinary(first):
        return _compat.collate_tensors(batch, collate_fn_map=collate_fn_map)
    out = first.new(sum(sample.numel() for sample in batch)).resize_(len(batch), *first.shape)
    return torch.stack(batch, 0, out=out)


def keep_collation_private() -> None:
    """Stop `default_collate` from making torch's own shared memory, whoever calls it."""
    if _compat.collate_fn_map.get(torch.Tensor) is _compat.collate_tensors:
        _compat.collate_fn_map[torch.Tensor] = _stack_privately
