"""`np.ascontiguousarray` of an image that was flipped, turned or had its channels reordered.

Augmentation code makes those as views and then copies them, which numpy does a pixel at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._accel.ops import Adapter
from shmloader._image import _native
from shmloader._image.png import noise

_LEAST_BYTES, _MOST_BYTES = 1 << 15, 1 << 28
_REVERSE_CHANNELS = (("permute", (2, 1, 0)),)
_SAVED = {_native.HWC: costs.STRIDED_BYTE, _native.CHW: costs.STRIDED_PLANE_BYTE}

adapter = Adapter()


def _examples() -> Iterator[tuple[Any, ...]]:
    image = noise(101, 113, 3)
    yield from [(np.rot90(image),), (image.transpose(2, 0, 1)[::-1],)]


@adapter.replaces("numpy:ascontiguousarray", "np.ascontiguousarray", _examples)
def ascontiguousarray(*arguments: Any, **options: Any) -> Any:
    if options or len(arguments) != 1 or type(array := arguments[0]) is not np.ndarray:
        return NotImplemented
    if array.ndim != 3 or array.flags.c_contiguous or not _LEAST_BYTES <= array.size <= _MOST_BYTES:
        return NotImplemented
    # Where whole rows are contiguous, numpy is as fast.
    if array.shape[2] == 3 and array.strides[1:] != (3, 1):
        pixels, layout = array, _native.HWC
    elif array.shape[0] == 3 and array.strides[2] != 1:
        pixels, layout = array.transpose(1, 2, 0), _native.CHW
    else:
        return NotImplemented
    if array.dtype is not np.dtype(np.uint8):
        return NotImplemented
    out = np.empty(array.shape, np.uint8)
    if pixels.strides[2] < 0:  # the kernels are fast on channels in their stored order
        _native.apply(pixels[..., ::-1], _REVERSE_CHANNELS, out, layout)
    else:
        _native.apply(pixels, (), out, layout)
    costs.save(array.size * _SAVED[layout])
    return out
