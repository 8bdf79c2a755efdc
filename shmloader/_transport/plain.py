"""The dtypes that the C code for plain batches knows. See csrc/transport/plain.h."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Those that numpy and torch have in common.
DTYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


class PlainTypes(NamedTuple):
    tensor: type | None
    codes: dict[Any, int]  # by numpy's or the framework's dtype
    kinds: tuple[tuple[Any, Any], ...]  # by code: the numpy dtype, and what makes a tensor of it

    def with_tensors(
        self, tensor: type, dtypes: list[Any], from_numpy: Callable[[Any], Any]
    ) -> PlainTypes:
        """`dtypes` are the framework's own, in the order of DTYPE_NAMES."""
        codes = {dtype: len(self.kinds) + number for number, dtype in enumerate(dtypes)}
        kinds = tuple((np.dtype(name), from_numpy) for name in DTYPE_NAMES)
        return PlainTypes(tensor, self.codes | codes, self.kinds + kinds)


ARRAYS = PlainTypes(
    None,
    {np.dtype(name): code for code, name in enumerate(DTYPE_NAMES)},
    tuple((np.dtype(name), None) for name in DTYPE_NAMES),
)
