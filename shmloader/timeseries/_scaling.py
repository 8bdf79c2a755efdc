"""The centres and factors by which values are scaled, and the way back."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._checks import warn_about_data
from shmloader.timeseries._gather import measure
from shmloader.timeseries._index import Index
from shmloader.timeseries._series import LARGEST, Ints, Series, Table

METHODS = ("standard", "minmax", "robust")  # numbered as in measure.c


@dataclass(frozen=True)
class Scaling:
    """A scaled value is `(value - centre) * factor`.

    Scales are arrays of (series or windows, 2, channels), with the centres before the factors.
    """

    method: str
    by_series: NDArray[Any] | None = None  # None if each window is scaled by its own past
    # By series, the step after the last one that the scales depend on, if fitted on these series.
    fitted_until: Ints | None = None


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


def match_by_name(
    statistics: NDArray[np.float64], fitted: Series, series: Series
) -> NDArray[np.float64]:
    """The statistics of one table's series for those of another; NaN for a new series."""
    numbers = {name: number for number, name in enumerate(fitted.names)}
    padded = np.concatenate([statistics, np.full_like(statistics[:1], np.nan)])
    return padded[[numbers.get(name, -1) for name in series.names]]


def warn_of_unfitted(statistics: NDArray[np.float64], series: Series, used: Ints) -> None:
    used = np.unique(used)
    places, channels = np.nonzero(np.isnan(statistics[used, 0]))
    if len(places):
        warn_about_data(
            f"series {series.names[used[places[0]]]!r} has no value of column "
            f"{series.headings()[channels[0]]!r} in the fit part, so that is not scaled "
            f"({len(set(places))} of {len(used)} series are like this). Leave such series out, "
            'or pass fit="window".'
        )


def invert(values: Any, scales: NDArray[Any], batched: bool) -> Any:
    """`scales` has a last axis only if that of `values` is the channels."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        scales = torch.as_tensor(scales, device=values.device)
    shape = [len(scales)] * batched
    shape += [1] * (values.ndim - len(shape) - len(scales.shape[2:])) + list(scales.shape[2:])
    return values / scales[:, 1].reshape(shape) + scales[:, 0].reshape(shape)
