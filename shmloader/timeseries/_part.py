"""All that describes a set of windows. Splitting, scaling and `latest` each make a changed copy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._fields import Target
from shmloader.timeseries._index import Index
from shmloader.timeseries._scaling import window_scales
from shmloader.timeseries._series import Ints, Series, Table

Vocabulary = dict[Any, list[Any]]  # by column, what its codes stand for


class Fit(NamedTuple):
    """The statistics of whole series, with what is needed to match them to another table's."""

    names: list[Any]
    columns: list[Any]
    vocabulary: Vocabulary
    statistics: NDArray[np.float64]  # (series, 2, channels); NaN where there was no value


class Scaling(NamedTuple):
    method: str
    # Both are None if each window is scaled by its own past.
    fit: Fit | None = None
    by_series: NDArray[Any] | None = None
    # By series, the step after the last one that the scales depend on, if fitted on these series.
    fitted_until: Ints | None = None


class Options(NamedTuple):
    """The arguments of `Windows` that still matter once the series are read."""

    context: int
    overlap: int
    dtype: np.dtype[Any]
    calendar: tuple[str, ...]
    missing: str
    short: str
    pad: bool
    masks_holes: bool  # missing values or gaps are masked
    gives_index: bool


@dataclass(frozen=True)
class Part:
    options: Options
    series: Series
    index: Index
    target: Target | None  # None for all channels
    calendar: Table | None
    scaling: Scaling | None = None
    is_latest: bool = False  # the futures are unknown

    def window_scales(self, windows: Ints) -> NDArray[Any] | None:
        """The scales of each window, if those come from its own past."""
        if self.scaling is None or self.scaling.by_series is not None:
            return None
        method, options = self.scaling.method, self.options
        return window_scales(
            self.series.values, self.index, windows, options.context, method, options.dtype
        )
