"""Lays the sorted rows of a table out step by step, with room for masked gaps."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._grid import Grid
from shmloader.timeseries._rows import Rows
from shmloader.timeseries._series import Clock, FrameOptions, Ints, Runs, Series, Table


class Layout:
    """Where the rows go once masked gaps are given room."""

    def __init__(self, rows: Rows, grid: Grid | None, options: FrameOptions) -> None:
        self.rows, self.grid, self.options, gaps = rows, grid, options, options.gaps
        steps = np.ones_like(rows.source) if grid is None else grid.steps.astype(np.int64)
        self.room = steps if gaps == "mask" else np.ones_like(steps)
        self.places = np.cumsum(self.room) - 1
        self.size = int(self.room.sum())
        self.breaks = np.flatnonzero((steps > 1) & (gaps == "split"))

    def spread(self, numbers: NDArray[Any], filler: float) -> NDArray[Any]:
        if self.size == len(numbers):
            return numbers
        spread = np.full((self.size, *numbers.shape[1:]), filler, numbers.dtype)
        spread[self.places] = numbers
        return spread

    def attach(self, series: Series, known: NDArray[Any], offset: Ints) -> Series:
        """Give the series, which begin at `offset`, their covariates and their times."""
        if known.shape[1]:
            series.covariates = Table.of(self.spread(known, 0), offset)
        series.clock = self._clock(offset)
        return series

    def _clock(self, offset: Ints) -> Clock | None:
        times = self.rows.times
        if times is None:
            return None
        ticks = self.spread(times.ticks(), 0)
        offsets = None if times.offsets is None else self.spread(times.offsets, 0)
        is_row = uncertain = None
        if self.grid is not None and self.size > len(self.places):
            present = self.spread(np.ones(len(self.places), bool), False)
            absent, is_row = np.flatnonzero(~present), Table.of(present, offset)
            before = np.searchsorted(self.places, absent) - 1
            ticks[absent], carried = self.grid.times_after(before, absent - self.places[before])
            if offsets is not None and times.offsets is not None:
                offsets[absent] = carried
                for row in before[times.offsets[before + 1] != carried][:1]:
                    uncertain = None if self.grid.local else self.rows.stretch(row + 1)
        zone = getattr(times.index, "tz", None)
        shifts = None if offsets is None else Table.of(offsets, offset)
        clock = Clock(Table.of(ticks, offset), times.kind, zone, shifts, is_row, uncertain)
        clock.firsts = self.places[~self.rows.follows()]
        clock.freq, clock.ignores_gaps = self.options.freq, self.options.gaps == "ignore"
        return clock


def long_series(values: NDArray[Any], known: NDArray[Any], rows: Rows, layout: Layout) -> Series:
    first_rows = np.searchsorted(rows.series, np.arange(len(rows.names) + 1))
    bounds = np.append(layout.places, layout.size)[first_rows]
    offset, lengths = bounds[:-1], np.diff(bounds)
    series = Series(rows.names, lengths, Table.of(layout.spread(values, np.nan), offset), lengths)
    broken = rows.series[layout.breaks]
    series.breaks = Runs(broken, layout.breaks - offset[broken], layout.breaks - offset[broken])
    return layout.attach(series, known, offset)


def column_spans(values: NDArray[Any]) -> Ints:
    """From each column's first value to its last: in a wide frame, blanks fill out short series."""
    present = ~np.isnan(values)
    stop = np.where(present.any(axis=0), len(values) - present[::-1].argmax(axis=0), 0)
    return np.stack([present.argmax(axis=0), stop], axis=1)


def wide_series(
    values: NDArray[Any], known: NDArray[Any], spans: Ints, names: list[Any], layout: Layout
) -> Series:
    start = layout.places[spans[:, 0]]
    stop = np.where(spans[:, 1] > 0, layout.places[spans[:, 1] - 1] + 1, start)
    end_to_end = layout.spread(values, np.nan).T.ravel()
    offset = np.arange(len(names)) * layout.size + start
    series = Series(names, stop - start, Table.of(end_to_end, offset), layout.size - start)
    broken, gap = np.nonzero(start[:, None] < layout.breaks)
    step = layout.breaks[gap] - start[broken]
    series.breaks = Runs(broken, step, step)
    return layout.attach(series, known, start)
