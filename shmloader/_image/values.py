"""What each of a channel's 256 byte values becomes in the output.

Any chain of dtype conversions and normalisations is such a table, so one mechanism gives them all
exactly. Where plain float32 arithmetic gives the very same table, the vector code uses that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RAMP = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
# Each byte is multiplied by both numbers and the products are added. For all 256 bytes the first
# pair rounds as dividing by 255 does, which is torchvision v1's way to [0, 1]; v2 multiplies.
DIVIDE_BY_255 = (1 / 256, 1 / 255 - 1 / 256)
_SCALINGS = (DIVIDE_BY_255, (1 / 255, 0.0), (1.0, 0.0))


class Values(NamedTuple):
    dtype: np.dtype[Any]
    table: bytes | None  # None keeps the bytes as they are
    formula: bytes | None

    @classmethod
    def of(
        cls, table: NDArray[Any], mean: Sequence[float] = (0,), std: Sequence[float] = (1,)
    ) -> Values:
        """Wrap a 3 x 256 table. `mean` and `std` are only a guess at how it was made."""
        if table.dtype == np.uint8 and np.array_equal(table, RAMP):
            return BYTES
        entries = table.tobytes()
        if table.dtype in (np.float16, np.float32):
            for scaling in _SCALINGS:
                formula = make_formula(scaling, mean, std)
                if tabulate(formula, table.dtype).tobytes() == entries:
                    return cls(table.dtype, entries, formula.tobytes())
        return cls(table.dtype, entries, None)


BYTES = Values(np.dtype(np.uint8), None, None)


def make_formula(
    scaling: tuple[float, float], mean: Sequence[float], std: Sequence[float]
) -> NDArray[np.float32]:
    return np.array([*scaling, *np.broadcast_to(mean, 3), *np.broadcast_to(std, 3)], np.float32)


def tabulate(formula: NDArray[np.float32], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The table that the vector code computes from a formula."""
    ramp = RAMP.astype(np.float32)
    with np.errstate(all="ignore"):
        scaled = ramp * formula[0] + ramp * formula[1]
        table: NDArray[Any] = ((scaled - formula[2:5, None]) / formula[5:8, None]).astype(dtype)
    return table
