"""Numbers the windows. Memory goes to each unbroken stretch of a series, and none to a window.

A window is known by its origin, the step at which its future begins.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shmloader.timeseries._series import Ints, Runs, Table


@dataclass
class Index:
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

    def locate(self, window: int) -> tuple[int, int]:
        """The series and the origin of a window."""
        window %= len(self)
        piece = np.searchsorted(self.first_window, window, side="right") - 1
        later = (window - self.first_window[piece]) * self.stride
        return int(self.series[piece]), int(self.origin[piece] + later)

    def pieces(self, table: Table) -> Ints:
        """The array of `Piece` by which gather.c finds the windows in one table."""
        offset = table.offset[self.series]
        pieces = np.zeros((len(self.first_window), 4), np.int64)
        pieces[:, 0] = self.first_window
        pieces[:-1, 1] = table.block[self.series]
        pieces[:-1, 2] = offset + self.origin
        pieces[:-1, 3] = offset + self.start
        return pieces


def steps_before(ticks: Table, lengths: Ints, tick: float) -> Ints:
    """How many steps of each series come before `tick`, by one bisection of all of them."""
    times = ticks.blocks.arrays[0][:, 0]
    low, high = np.zeros_like(lengths), lengths.copy()
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        before = times[ticks.offset[open_] + middle] < tick
        low[open_[before]] = middle[before] + 1
        high[open_[~before]] = middle[~before]
    return low
