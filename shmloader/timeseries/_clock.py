"""Answers questions about the times of steps: where a cut falls, when a step was, its calendar."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from shmloader.timeseries._checks import one_of, warn_about_data
from shmloader.timeseries._series import Clock, Ints, Table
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
        given = parse_times([time], "at", lambda _: "the split")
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


def calendar_of(clock: Clock, names: list[Any], dtype: np.dtype[Any]) -> Table:
    """A channel for each name, holding the number that pandas gives for the local time."""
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
