"""Puts a time together from several columns, such as a year and a month, or a date and an hour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from shmloader.timeseries._series import Ints
from shmloader.timeseries._times import Times, parse_times

_DATE_UNITS = ("year", "quarter", "month", "week", "day", "dayofyear")
_CLOCK_UNITS = ("hour", "minute", "second")
_DATES = [
    ("year",),
    ("year", "quarter"),
    ("year", "month"),
    ("year", "month", "day"),
    ("year", "week"),
    ("year", "dayofyear"),
]
_MONTH_FORMATS = ("%m", "%b", "%B")


def unit_of(heading: Any) -> str | None:
    """The part of a time that a heading names."""
    unit = str(heading).strip().lower().removesuffix("s")
    return unit if unit in _DATE_UNITS + _CLOCK_UNITS else None


def join_times(
    frame: Any,
    headings: list[Any],
    series_at: Callable[[int], str],
    time_format: str | None,
    series: Ints,
) -> Times:
    for heading in headings:
        for row in np.flatnonzero(frame[heading].isna())[:1]:
            raise ValueError(f"{series_at(row)} has a row without a time in column {heading!r}")

    def require(readable: Any, names: list[Any]) -> None:
        for row in np.flatnonzero(~np.asarray(readable))[:1]:
            found = ", ".join(f"{frame[name].iloc[row]} in column {name!r}" for name in names)
            raise ValueError(f"{series_at(row)} has {found}, which is no valid time")

    def whole_numbers(heading: Any) -> Any:
        numbers = pd.to_numeric(frame[heading].to_numpy(object), errors="coerce").astype(float)
        require(numbers % 1 == 0, [heading])
        return numbers.astype(np.int64)

    by_unit = {unit_of(heading): heading for heading in headings}
    clock = [unit for unit in _CLOCK_UNITS if unit in by_unit]
    rest = [heading for heading in headings if unit_of(heading) not in clock]
    units = tuple(unit for unit in _DATE_UNITS if unit in by_unit)
    if units in _DATES and len(units) + len(clock) == len(headings):
        parts = {
            unit: _month_numbers(frame[by_unit[unit]])
            if unit == "month"
            else whole_numbers(by_unit[unit])
            for unit in units
        }
        times = Times(pd.DatetimeIndex(_dates(pd.DataFrame(parts))))
        require(times.index.notna(), rest)
    elif len(rest) == 1 and unit_of(rest[0]) in (None, "day"):
        times = parse_times(frame[rest[0]], rest[0], series_at, time_format, series=series)
    elif len(rest) == 2 and all(frame[heading].dtype.kind not in "biuf" for heading in rest):
        date, time = (frame[heading].astype(str).str.strip() for heading in rest)
        times = parse_times(date + " " + time, rest, series_at, time_format, series=series)
    else:
        times = None
    if times is None or not times.dated:
        raise ValueError(
            f"cannot make a time of the columns {headings}. Give a date and a time of day as text; "
            f"or rename them to {' or '.join(map('+'.join, _DATES))}, with or without "
            f"{', '.join(_CLOCK_UNITS)}; or join them yourself and pass that column as time=."
        )
    for unit in clock:
        times.index += pd.to_timedelta(whole_numbers(by_unit[unit]), unit=unit)
    return times


def _month_numbers(column: Any) -> Any:
    """From numbers or from names; NaN for anything else."""
    codes, distinct = pd.factorize(column)
    texts = pd.Series([str(month).strip().removesuffix(".0") for month in distinct])
    months = [
        pd.to_datetime(texts, format=form, errors="coerce").dt.month for form in _MONTH_FORMATS
    ]
    return np.fmax.reduce(np.array(months, float))[codes]


def _dates(parts: Any) -> Any:
    """The first day of each period, or NaT. Weeks are those of ISO 8601."""
    if "week" in parts:
        text = parts["year"].astype(str) + " " + parts["week"].astype(str) + " 1"
        dates = pd.to_datetime(text, format="%G %V %u", errors="coerce")
        return dates.where(dates.dt.isocalendar().week.eq(parts["week"]).fillna(False))
    if "dayofyear" in parts:
        text = parts["year"].astype(str) + " " + parts["dayofyear"].astype(str)
        dates = pd.to_datetime(text, format="%Y %j", errors="coerce")
        return dates.where(dates.dt.year == parts["year"])
    month = parts["quarter"] * 3 - 2 if "quarter" in parts else parts.get("month", 1)
    day = parts.get("day", 1)
    dates = pd.to_datetime(parts[["year"]].assign(month=month, day=day), errors="coerce")
    return dates.where((dates.dt.year == parts["year"]) & (dates.dt.day == day))
