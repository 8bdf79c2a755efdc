"""Arrays that are held once on a machine, however workers are started."""

from __future__ import annotations

import mmap
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader import _core
from shmloader._transport.memory.shared import SharedBytes


class _File(NamedTuple):
    """Pickles as its path, where a memory map would pickle as its contents."""

    path: str
    inode: int

    def open(self) -> Any:
        with open(self.path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_ino != self.inode:
                raise OSError(f"{self.path} has been replaced since the windows were made")
            return _core.Mapping(file.fileno(), status.st_size, "read")


class _Place(NamedTuple):
    home: _File | SharedBytes
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    strides: tuple[int, ...] | None = None


class Blocks:
    """Memory maps stay where they are; other arrays move to read-only shared memory."""

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self.mapped = [is_mapped(array) for array in arrays]
        self._places = [
            _place_in_file(array) if mapped else _share(array)
            for array, mapped in zip(arrays, self.mapped, strict=True)
        ]
        self.arrays: tuple[NDArray[Any], ...] = tuple(
            np.asarray(array) if mapped else _view(place, {})
            for array, mapped, place in zip(arrays, self.mapped, self._places, strict=True)
        )

    def __getstate__(self) -> Any:
        return self.mapped, self._places

    def __setstate__(self, state: Any) -> None:
        self.mapped, self._places = state
        files: dict[_File, Any] = {}
        self.arrays = tuple(_view(place, files) for place in self._places)


def is_mapped(array: NDArray[Any]) -> bool:
    """Whether the array shows a file that any process can open and gather.c can read."""
    root = _root(array)
    return (
        isinstance(root, np.memmap)
        and root.mode != "c"  # changes to such a map are not in the file
        and root.filename is not None
        and os.path.isfile(root.filename)
        and array.size > 0
        and array.dtype.isnative
        and array.dtype.char in "bhilqBHILQfd"
    )


def _root(array: Any) -> Any:
    """The array that stands directly on an mmap, if any."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array.base, mmap.mmap) else None


def _place_in_file(array: NDArray[Any]) -> _Place:
    root = _root(array)
    file = _File(os.fspath(root.filename), os.stat(root.filename).st_ino)
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return _Place(file, array.shape, array.dtype, offset, array.strides)


def _share(array: NDArray[Any]) -> _Place:
    return _Place(SharedBytes.join([array.ravel()]), array.shape, array.dtype)


def _view(place: _Place, files: dict[_File, Any]) -> NDArray[Any]:
    home = place.home
    if isinstance(home, _File) and home not in files:
        files[home] = home.open()
    buffer = files[home] if isinstance(home, _File) else home.view
    return np.ndarray(place.shape, place.dtype, buffer, place.offset, place.strides)
