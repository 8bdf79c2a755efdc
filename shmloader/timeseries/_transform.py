"""Checks what a user's `transform` returns for a batch, and takes a batch apart into samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._tree import map_leaves


def transformed(transform: Callable[[Any], Any], batch: Any, count: int) -> Any:
    """The result as numpy arrays with a row for each window, which any loader can collate again."""

    def check(leaf: Any) -> NDArray[Any]:
        array = np.asarray(leaf) if hasattr(leaf, "__array__") else None
        if array is None or array.dtype.kind not in "biufc":
            raise TypeError(
                f"transform must return numeric arrays, alone or in tuples, lists and dicts, "
                f"but its result holds {leaf!r:.80}"
            )
        if array.shape[:1] != (count,):
            raise ValueError(
                f"transform returned an array of shape {array.shape} for {count} windows: "
                "the first axis must remain that of the batch"
            )
        return array

    return map_leaves(check, transform(batch), _is_leaf)


def _is_leaf(value: Any) -> bool:
    return not (type(value) in (dict, list) or isinstance(value, tuple))


def sample_of(batch: Any, position: int) -> Any:
    return map_leaves(lambda array: array[position], batch)
