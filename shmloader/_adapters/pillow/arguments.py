"""Which arguments are plainly valid. The library gets the rest, and reports the bad ones."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from PIL import Image

LARGEST = 30_000  # of a side, a coordinate or a factor; the kernels take any below it
INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_NUMBERS = INTEGERS | {float, np.float16, np.float32, np.float64}


def are_numbers(values: Any, count: int, kinds: Any = _NUMBERS) -> bool:
    if not isinstance(values, tuple | list) or len(values) != count:
        return False
    return all(type(value) in kinds and -LARGEST < value < LARGEST for value in values)


def is_size(size: Any) -> bool:
    """Pillow warns about some results that are larger than its limit."""
    if not are_numbers(size, 2, INTEGERS) or min(size) < 1:
        return False
    return int(size[0]) * int(size[1]) <= (Image.MAX_IMAGE_PIXELS or LARGEST**2)


def is_colour(colour: Any) -> bool:
    if type(colour) is tuple:
        return bool(colour) and all(type(level) is int for level in colour)
    return colour is None or type(colour) is int or (type(colour) is str and bool(colour))


@functools.lru_cache(maxsize=64)
def levels_of(mode: str, colour: Any) -> tuple[int, ...]:
    """Pillow reads the colour, and raises its own error for a bad one."""
    return tuple(Image.new(mode, (1, 1), colour).tobytes() * 3)[:3]
