"""Numbers the windows. Memory goes to each unbroken stretch of a series, and none to a window.

A window is known by its origin, the step at which its future begins.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from shmloader.timeseries._series import Ints, Runs, Table


@dataclass
class Index:
    """Maps the number of a window to its series and its origin. Immutable."""

    runs: Runs
    history: int  # the steps that a window needs before its origin
    horizon: int
    stride: int
    # By series: futures lie within `earliest <= step < latest`.
    earliest: Ints
    latest: Ints

    def __post_init__(self) -> None:
        series, start, stop = self.runs
        origin = np.maximum(start + self.history, self.earliest[series])
        last_origin = np.minimum(stop, self.latest[series]) - self.horizon
        used = origin <= last_origin
        self.series, self.start, self.origin = series[used], start[used], origin[used]
        counts = (last_origin - origin)[used] // self.stride + 1
        self.first_window = np.concatenate([[0], np.cumsum(counts)])

    def __len__(self) -> int:
        return int(self.first_window[-1])

    def pieces_of(self, windows: Ints) -> Ints:
        """The stretch in which each window lies, as a place in `series`, `start` and `origin`."""
        return np.searchsorted(self.first_window, windows, side="right") - 1

    def origins_of(self, windows: Ints, pieces: Ints) -> Ints:
        origins: Ints = self.origin[pieces] + (windows - self.first_window[pieces]) * self.stride
        return origins

    def counts(self) -> Ints:
        """The number of windows of each series."""
        counts = np.zeros_like(self.latest)
        np.add.at(counts, self.series, np.diff(self.first_window))
        return counts

    def checked(self, indices: Any) -> Ints:
        """A user's indices as a flat array, with negative ones counted from the end."""
        given = np.asarray(indices.tolist() if hasattr(indices, "tolist") else indices)
        if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError(f"expected whole numbers, one for each window, not {indices!r:.80}")
        windows, total = given.astype(np.int64).reshape(-1), len(self)
        for index in windows[(windows < -total) | (windows >= total)][:1]:
            raise self.out_of_range(index)
        return windows % total

    def out_of_range(self, index: int) -> IndexError:
        return IndexError(f"window {index} is out of range for {len(self)} windows")

    def pieces(self, table: Table) -> Ints:
        """The array of `Piece` by which gather.c finds the windows in one table."""
        offset = table.offset[self.series]
        pieces = np.zeros((len(self.first_window), 4), np.int64)
        pieces[:, 0] = self.first_window
        pieces[:-1, 1] = table.block[self.series]
        pieces[:-1, 2] = offset + self.origin
        pieces[:-1, 3] = offset + self.start
        return pieces
