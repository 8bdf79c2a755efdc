"""Measures the distance between sorted rows in steps, and finds the times of absent steps."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

from shmloader.timeseries._series import Ints
from shmloader.timeseries._times import Times

DAY = 86_400 * 10**9
# Times that are fractions, such as 0.1 s, are on the grid only to within their rounding.
_FLOAT_TOLERANCE = 1e-3
_MONTHS_IN = {
    pd.offsets.MonthBegin: 1,
    pd.offsets.MonthEnd: 1,
    pd.offsets.QuarterBegin: 3,
    pd.offsets.QuarterEnd: 3,
    pd.offsets.YearBegin: 12,
    pd.offsets.YearEnd: 12,
}
_DAYS_IN = {pd.offsets.Day: 1, pd.offsets.Week: 7}
# By their number of digits.
_PACKED_DATES = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass
class Grid:
    """Gives each row a place, in a unit that makes all steps equally long."""

    times: Times
    follows: NDArray[np.bool_]  # whether a row is of the same series as the row before
    places: NDArray[Any]  # ticks, or a count of months or business days; NaN off the grid
    step: Any = None  # in places; by default the median distance between rows
    local: bool = False  # counted on the local clock, where days differ in length
    # Turns places, and the rows that they follow, into ticks. None if places are ticks already.
    ticks_at: Callable[[Any, Ints], Ints] | None = None

    def __post_init__(self) -> None:
        distances = np.diff(self.places, prepend=self.places[0])[self.follows]
        if self.step is None:
            self.step = np.quantile(distances, 0.5, method="lower") if len(distances) else 1
        exact = np.ones(len(self.places))
        exact[self.follows] = distances / self.step
        self.steps = np.rint(exact)  # from the row before; 1 where a series begins
        tolerance = _FLOAT_TOLERANCE if self.times.index.dtype.kind == "f" else 0
        self.off_grid = ~(np.abs(exact - self.steps) <= tolerance) | (self.steps < 1)

    def times_after(self, rows: Ints, steps: Ints) -> tuple[NDArray[Any], Ints | None]:
        """The ticks and the UTC offsets of the times that lie `steps` after `rows`."""
        places = self.places[rows] + steps * self.step
        ticks = places if self.ticks_at is None else self.ticks_at(places, rows)
        offsets = None if self.times.offsets is None else self.times.offsets[rows]
        if self.local and offsets is not None:
            ticks = ticks - offsets
        elif self.local:
            first = np.ones(len(ticks), bool)  # of an hour that occurs twice
            zoned = pd.DatetimeIndex(ticks).tz_localize(self.times.index.tz, first, "shift_forward")
            ticks = zoned.asi8
        return ticks, offsets


def find_grid(times: Times, follows: NDArray[np.bool_], freq: Any) -> Grid:
    """The grid that all rows lie on, or else the likeliest one."""
    tried = []
    for grid in _grids(times, follows, freq):
        if not grid.off_grid.any():
            return grid
        tried.append(grid)
    return tried[0]


def business_days(times: Times, follows: NDArray[np.bool_]) -> Grid | None:
    """The grid of Monday to Friday, if the rows are those days, less any holidays."""
    if not times.dated or not follows.any():
        return None
    grid = find_grid(times, follows, "B")
    return grid if not grid.off_grid.any() and np.median(grid.steps[follows]) == 1 else None


def refuse_packed_dates(grid: Grid, stretch: Callable[[int], str]) -> None:
    """From 20200131 to 20200201 is one day, but 70 as a count. `stretch` names a row's step."""
    if grid.times.kind != "number" or not (grid.off_grid | (grid.steps > 1)).any():
        return
    numbers = grid.times.ticks()
    digits = str(int(numbers.min()))
    form = _PACKED_DATES.get(len(digits))
    if form is None or (numbers % 1).any() or not "18" <= digits[:2] <= "21":
        return
    text = pd.Index(numbers.astype(np.int64)).astype(str)
    dates = pd.to_datetime(text, format=form, errors="coerce")
    if dates.hasnans:
        return
    differs = find_grid(Times(dates), grid.follows, None).steps != grid.steps
    # Within one year or month the digits do count steps, whatever freq= makes of them.
    differs &= np.diff(numbers // 100, prepend=0) != 0
    for row in np.flatnonzero(differs)[:1]:
        raise ValueError(
            f"{stretch(row)}, which look like dates but would be read as counts. "
            f'Pass time_format="{form}".'
        )


def _grids(times: Times, follows: NDArray[np.bool_], freq: Any) -> Iterator[Grid]:
    grid = partial(Grid, times, follows)
    if times.kind == "number":
        if freq is not None and not (isinstance(freq, Real) and float(freq) > 0):
            raise ValueError(
                f"the times are numbers, so freq must be one above 0, not {freq!r}. "
                "If they are dates, convert them with pandas.to_datetime."
            )
        yield grid(times.ticks(), freq)
        return
    offset = None if freq is None else _offset(freq)
    days = _DAYS_IN.get(type(offset), 0)
    if offset is not None and (
        not times.dated or (isinstance(offset, pd.offsets.Tick) and not days)
    ):
        yield grid(times.ticks(), offset.n * days * DAY or offset.nanos)
        return
    # Days and months are counted on the local clock, unless the rows keep to that of UTC.
    for local in {"naive": [True], "aware": [True, False]}.get(times.kind, []):
        clock = times.local() if local else pd.DatetimeIndex(times.ticks())
        distances = np.diff(clock.asi8, prepend=0)[follows]
        daily = ((distances % DAY == 0) & (distances > 0)).all()
        months = _MONTHS_IN.get(type(offset), 0)
        if daily and (offset is None or months) and (day := _day_of_month(clock)):
            places = np.asarray(clock.year * 12 + clock.month, np.int64)
            step = None if offset is None else offset.n * months
            yield grid(places, step, local, partial(_month_ticks, clock.asi8, day))
        elif offset is None:
            if daily:
                yield grid(clock.asi8, None, local)
                return
        elif days:
            yield grid(clock.asi8, offset.n * days * DAY, local)
        else:
            dates = pd.date_range(clock.min(), clock.max(), freq=offset.base).as_unit("ns")
            places = dates.get_indexer(clock)
            listed = partial(_listed_ticks, dates[:1], offset.base)
            yield grid(np.where(places < 0, np.nan, places), offset.n, local, listed)
    if offset is None:
        yield grid(times.ticks())


def _offset(freq: Any) -> Any:
    # pandas spells a period "M", "Q" or "Y", but a distance "ME", "QE" or "YE".
    if isinstance(freq, str) and (period := re.fullmatch(r"(\d*)([MQYA])(-\w+)?", freq)):
        freq = f"{period[1]}{period[2].replace('A', 'Y')}E{period[3] or ''}"
    offset = to_offset(freq)
    if offset.n <= 0:
        raise ValueError(f"freq must be positive, not {freq!r}")
    return offset


def _day_of_month(clock: Any) -> int | None:
    """The day on which all the times fall, with 31 for the last of any month."""
    if clock.is_month_end.all():
        return 31
    return int(clock.day[0]) if (clock.day == clock.day[0]).all() else None


def _month_ticks(ticks: Ints, day: int, places: Ints, rows: Ints) -> Ints:
    month = (places - (1970 * 12 + 1)).astype("M8[M]")
    date = np.minimum(month.astype("M8[D]") + (day - 1), (month + 1).astype("M8[D]") - 1)
    return np.asarray(date.astype("M8[ns]").view(np.int64) + ticks[rows] % DAY)


def _listed_ticks(first: Any, offset: Any, places: NDArray[Any], rows: Ints) -> Ints:
    dates = pd.date_range(first[0], periods=int(places.max()) + 1, freq=offset).as_unit("ns")
    return np.asarray(dates.asi8[places.astype(np.int64)])
