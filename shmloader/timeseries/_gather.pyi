from typing import Any

import numpy as np
from numpy.typing import NDArray

def gather(
    out: NDArray[Any],
    rows: NDArray[np.int64] | None,
    blocks: tuple[NDArray[Any], ...],
    pieces: NDArray[np.int64],
    windows: NDArray[np.int64],
    stride: int,
    shift: int,
    channels: NDArray[np.int64] | None,
    scales: NDArray[Any] | None,
    by_window: bool,
    limit: float,
    complete: bool,
    cold: bool,
    /,
) -> int:
    """Fill `out` (windows, steps, channels) from `shift` rows past each window's origin.

    With `rows`, window k goes to `out[rows[k]]`, and the rest of `out` is left alone.
    `channels` picks some of the blocks' channels. `scales`, of the dtype of `out`, holds a row of
    centres and a row of factors for each piece, or `by_window` for each window.
    Padding, NaN and values beyond `limit` become 0; a bool `out` gets the mask of all others.
    Returns the position of the first window with a missing value, or -1.
    """

def measure(
    out: NDArray[np.float64],
    blocks: tuple[NDArray[Any], ...],
    spans: NDArray[np.int64],
    channels: int,
    method: int,
    limit: float,
    /,
) -> None:
    """Fill `out` (spans, 2, channels) with centres and spreads; NaN where all values are missing.

    A span is a block, its first row and the row after its last. Methods 0 to 3 give the mean
    and standard deviation, the minimum and range, the median and interquartile range, and 0 and
    the mean absolute value.
    """
