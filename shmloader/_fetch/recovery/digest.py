"""Digests of batches, by which a batch that is loaded again is compared with the one delivered.

Stored states hold them, so equal batches must give equal digests in every process and release.
"""

from __future__ import annotations

import copyreg
import itertools
import sys
from collections.abc import Iterator, Mapping, Set
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from shmloader import _core
from shmloader._transport.arrays import Pending
from shmloader._transport.plain import ARRAYS

NO_BATCH = 0  # stands for the digest of a task that failed, or found the dataset used up
SPREAD = 64  # places that are read, shared among a batch's fields
WHOLE = 1 << 24

_MODULUS = (1 << 61) - 1  # a prime; the result fits any format that holds an int64
_MULTIPLIER = 0x1F3D5B79A2C4E687
_ITEM_SIZES = {dtype: dtype.itemsize for dtype in ARRAYS.codes}
_NO_WRITES: list[Any] = []


def chain(so_far: int, digest: int) -> int:
    """The running digest after one more task."""
    return (so_far * _MULTIPLIER + digest + 1) % _MODULUS


class Digester:
    """Reads plain containers, numbers, text and arrays in C, and has all else simplified."""

    def __init__(self, places: int = SPREAD, *, within_set: bool = False) -> None:
        self._places, self._within_set = places, within_set
        self._rules: tuple[Any, ...] = np.ndarray, None, Pending, _ITEM_SIZES, self._simplify

    def __call__(self, batch: Any, writes: list[Any] = _NO_WRITES, slot: Any = None) -> int:
        """A batch with pending leaves needs the slot, and the `writes` that have filled it."""
        return _core.digest_batch(batch, self._places, self._rules, writes, slot)

    def _simplify(self, value: Any, places: int) -> Any:
        torch = sys.modules.get("torch")  # a dataset may import it after the loader is made
        if torch and isinstance(value, torch.Tensor):
            if self._rules[1] is None:
                # A complex tensor may be a conjugate view, which its bytes do not show.
                real = (dtype for dtype in _ITEM_SIZES if dtype.kind != "c")
                sizes = _ITEM_SIZES | {getattr(torch, each.name): each.itemsize for each in real}
                self._rules = np.ndarray, torch.Tensor, Pending, sizes, self._simplify
            return _tensor_values(value, torch)
        if isinstance(value, np.ndarray | np.generic):
            return _array_values(np.asarray(value), places)
        if isinstance(value, Mapping):
            return dict(itertools.islice(value.items(), 64 * places))
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Set):
            return self._of_set(value, places)
        if isinstance(value, str):
            return value.encode(errors="surrogatepass")
        if isinstance(value, int):
            return hex(value)
        if isinstance(value, bytearray | memoryview):
            return bytes(value)
        return _pickled_values(value)

    def _of_set(self, members: Set[Any], places: int) -> int:
        """Its order differs between processes, so it is read whole or not at all.

        Sets among its members may lead back to it, as a graph's neighbours do.
        """
        is_plain = (type(each) in (int, float, str, bytes) for each in members)
        if len(members) > 64 * places or (self._within_set and not all(is_plain)):
            return len(members)
        return sum(map(Digester(places, within_set=True), members)) % _MODULUS


def _tensor_values(tensor: Any, torch: ModuleType) -> Any:
    if tensor.is_meta:
        return list(tensor.shape)
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return tensor.int_repr()
    if tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse().coalesce()
        return entries.indices(), entries.values()
    plain = tensor.detach().as_subclass(torch.Tensor).cpu().resolve_conj().resolve_neg()
    if type(plain) is not torch.Tensor or (plain.is_complex() and plain.itemsize < 8):
        return _pickled_values(tensor)
    # numpy lacks some types, such as bfloat16, and only the bytes count.
    same_size = {1: torch.int8, 2: torch.int16}.get(plain.itemsize, plain.dtype)
    return plain.view(same_size).numpy()


def _array_values(array: Any, places: int) -> Any:
    dtype = array.dtype
    if dtype in _ITEM_SIZES:
        return array
    if dtype.kind in "iufcmM" and dtype.itemsize in (1, 2, 4, 8):
        return array.view(f"u{dtype.itemsize}")
    # Its bytes may hold addresses or padding.
    spread = array.flat[:: max(1, array.size // places)]
    return array.shape, (spread.astype(complex) if dtype.kind in "fc" else spread).tolist()


def _pickled_values(value: Any) -> Any:
    """What pickle would store of an object, without the names of its classes."""
    if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
        return None
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # without workers, a batch need not be picklable
        return None
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:5]]
