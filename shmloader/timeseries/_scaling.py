"""Measures series, and gives the centres and factors by which they are scaled.

A scaled value is `(value - centre) * factor`. Scales are arrays of (series or windows, 2,
channels), with the centres before the factors. Statistics have spreads in place of factors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._gather import measure
from shmloader.timeseries._index import Index
from shmloader.timeseries._series import LARGEST, Ints, Table

METHODS = ("standard", "minmax", "robust", "mean")  # numbered as in measure.c


def statistics_of(
    table: Table, series: Ints, start: Ints, stop: Ints, method: str, dtype: np.dtype[Any]
) -> NDArray[np.float64]:
    """The centres and spreads of the steps `start <= step < stop` of each of `series`."""
    offset = table.offset[series]
    spans = np.stack([table.block[series], offset + start, offset + stop], axis=1)
    found = np.empty((len(spans), 2, table.channels))
    measure(
        found,
        table.blocks.arrays,
        spans,
        table.channels,
        METHODS.index(method),
        LARGEST[dtype.itemsize],
    )
    return found


def scales_of(statistics: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A constant channel is only centred, and one without any value is left as it is."""
    centre, spread, precision = np.nan_to_num(statistics[:, 0]), statistics[:, 1], np.finfo(dtype)
    # A spread that rounding alone could cause would blow up every later change.
    least = np.maximum(np.abs(centre) * precision.eps, precision.tiny)
    factor = 1 / np.where((spread > least) & np.isfinite(spread), spread, 1)
    return np.stack([centre, factor], axis=1).astype(dtype)


def window_scales(
    table: Table, index: Index, windows: Ints, context: int, method: str, dtype: np.dtype[Any]
) -> NDArray[Any]:
    pieces = index.pieces_of(windows)
    origin = index.origins_of(windows, pieces)
    start = np.maximum(origin - context, index.start[pieces])
    return scales_of(
        statistics_of(table, index.series[pieces], start, origin, method, dtype), dtype
    )
