from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

VECTOR: str
LIBJPEG_TURBO: str  # the version; empty when built without it
REGION_MARGIN: int

# The fields of Axis in csrc/image/weights.h.
_Axis: TypeAlias = tuple[int, int, bool, float, float, int, int, int, bool]

def probe(data: bytes, /) -> tuple[int, int] | None: ...
def decode(
    data: bytes, region: tuple[int, int, int, int], shrink: int, out: NDArray[np.uint8], /
) -> int | None: ...
def render(
    pixels: NDArray[np.uint8],
    rows: _Axis,
    columns: _Axis,
    bicubic: bool,
    like_torch: bool,
    vertical_first: bool,
    out: NDArray[Any],
    planar: bool,
    table: bytes | None,
    formula: bytes | None,
    scalar: bool = False,
    /,
) -> None: ...
