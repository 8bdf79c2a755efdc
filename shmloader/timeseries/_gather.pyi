from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

def gather(
    out: NDArray[Any],
    blocks: tuple[NDArray[Any], ...],
    pieces: NDArray[np.int64],
    indices: array[int],
    stride: int,
    shift: int,
    limit: float,
    complete: bool,
    cold: bool,
    /,
) -> int:
    """Fill `out` (windows, steps, channels) from `shift` rows past each window's origin.

    Padding, NaN and values beyond `limit` become 0; a bool `out` gets the mask of all others.
    Returns the position of the first window with a missing value, or -1.
    """
