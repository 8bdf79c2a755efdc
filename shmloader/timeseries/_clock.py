"""Answers questions about the times of steps: where a cut falls, when a step was, its calendar."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmloader.timeseries._checks import one_of, warn_about_data
from shmloader.timeseries._grid import business_days, find_grid, refuse_packed_dates
from shmloader.timeseries._series import Clock, Ints, Series, Table
from shmloader.timeseries._times import Times, parse_times

_CALENDAR = (
    *("second", "minute", "hour", "weekday", "day", "dayofyear"),
    *("week", "month", "quarter", "year"),
)
_ATTRIBUTES = {"weekday": "day_of_week", "dayofyear": "day_of_year"}  # as pandas 3 wants them


def times_at(clock: Clock, rows: Ints | slice) -> Times:
    ticks = clock.ticks.column()[rows]
    if clock.kind == "number":
        return Times(pd.Index(ticks))
    if clock.kind == "duration":
        return Times(pd.TimedeltaIndex(ticks))
    offsets = None if clock.offsets is None else clock.offsets.column()[rows]
    return Times(pd.DatetimeIndex(ticks, tz=clock.zone), offsets)


def locate(series: Series, numbers: Ints, steps: Ints) -> Any:
    """A frame of the name and the time for each pair of a series' number and a step."""
    clock = series.clock
    times = steps if clock is None else times_at(clock, clock.ticks.offset[numbers] + steps).index
    names = [series.names[number] for number in numbers.tolist()]
    return pd.DataFrame({"series": names, "time": times})


def steps_before(clock: Clock, lengths: Ints, time: Any) -> Ints:
    """The steps of each series before its first row at or after `time`.

    A time without a zone is read on the local clock.
    """
    if isinstance(time, Real) != (clock.kind == "number"):
        wanted = "numbers" if clock.kind == "number" else "not numbers"
        raise TypeError(f"cannot split at {time!r}: the times of these series are {wanted}")
    ticks = clock.ticks.column()
    if clock.kind == "duration":
        time = pd.Timedelta(time).value
    elif clock.kind != "number":
        given = parse_times([time], "at", lambda _: "the split", None, "write it as 2024-06-30")
        if given.kind == "aware" and clock.kind == "naive":
            raise TypeError(
                f"cannot split at {time!r}: the times of these series have no time zone"
            )
        if given.kind == "naive":
            ticks = times_at(clock, slice(None)).local().asi8
        time = given.ticks()[0]
    # Not a bisection, because a local clock goes back an hour in the autumn.
    reached = ticks >= time
    if clock.is_row is not None:
        reached &= clock.is_row.column()
    later, offset = np.append(np.flatnonzero(reached), len(ticks)), clock.ticks.offset
    return np.asarray(np.minimum(later[np.searchsorted(later, offset)] - offset, lengths))


def calendar_of(clock: Clock | None, names: Sequence[Any], dtype: np.dtype[Any]) -> Table:
    """A channel for each name, holding the number that pandas gives for the local time."""
    if clock is None or clock.kind not in ("naive", "aware"):
        raise ValueError(
            "calendar= needs a table with dates: name their column with time=, and if it holds "
            'numbers, say what they are, as in time_format="%Y%m%d" or time_format="ms"'
        )
    for name in names:
        one_of("each name in calendar", name, *_CALENDAR)
    if clock.uncertain_gap is not None:
        warn_about_data(
            f"{clock.uncertain_gap}, and the offset from UTC changes somewhere in that gap, so "
            "its calendar may be off by that change. Give the column its time zone: "
            "pandas.to_datetime(column, utc=True).dt.tz_convert(zone)."
        )
    local = times_at(clock, slice(None)).local()
    table = np.empty((len(local), len(names)), dtype)
    for place, name in enumerate(names):
        fields = local.isocalendar() if name == "week" else local
        table[:, place] = getattr(fields, _ATTRIBUTES.get(name, name))
    return Table.of(table, clock.ticks.offset)


def times_after(clock: Clock, rows: Ints, steps: Ints) -> tuple[NDArray[Any], Ints | None]:
    """The ticks and the UTC offsets of the times that lie `steps` after `rows` of the clock."""
    real = np.arange(len(clock.ticks.column()))
    real = real if clock.is_row is None else real[clock.is_row.column()]
    times, follows = times_at(clock, real), ~np.isin(real, clock.firsts)
    if clock.freq is None and not follows.any():
        raise ValueError("one row does not tell how long a step is: pass freq=")
    grid = find_grid(times, follows, clock.freq)
    refuse_packed_dates(
        grid, lambda row: f"times go from {times.show(row - 1)} to {times.show(row)}"
    )
    if clock.freq is None and clock.ignores_gaps and (grid.off_grid | (grid.steps > 1)).any():
        if (business := business_days(times, follows)) is not None:
            grid = business
        else:
            warn_about_data(
                "the rows are unevenly spaced, so the times of the future are a guess: the median "
                "distance between rows, repeated. Pass freq= to say how long its steps are."
            )
    places = np.searchsorted(real, rows)
    for place in places[np.isnan(grid.places[places])][:1]:
        raise ValueError(f"a series ends at {times.show(place)}, which is no step of {clock.freq}")
    return grid.times_after(places, steps)
