"""Puts the rows of a frame in the order of series and time, and names the flaws of that order."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._checks import warn_about_data
from shmloader.timeseries._columns import Columns
from shmloader.timeseries._grid import DAY, Grid, business_days, find_grid, refuse_packed_dates
from shmloader.timeseries._series import FrameOptions, Ints
from shmloader.timeseries._time_parts import join_times, unit_of
from shmloader.timeseries._times import Times, parse_times

# Masked gaps take memory. Beyond both bounds, a wrong date is likelier than a sparse series.
_MAX_FILL_FACTOR, _MAX_FILL_STEPS = 100, 10**6
_HOUR = DAY // 24
_LOCALIZE = (
    " If the clocks changed then, give each series its time zone, with its oldest row first: "
    'pandas.to_datetime(column).dt.tz_localize(zone, ambiguous="infer").'
)


@dataclass
class Rows:
    """Some rows of a frame, each with its series and its time."""

    names: Sequence[Any]
    source: Ints  # the row of the frame
    series: Ints
    times: Times | None = None
    heading: Any = None  # of the times
    wide: bool = False  # each row belongs to all the series

    def take(self, keep: NDArray[Any]) -> Rows:
        times = None if self.times is None else self.times[keep]
        return replace(self, source=self.source[keep], series=self.series[keep], times=times)

    def follows(self) -> NDArray[np.bool_]:
        """Whether each row is of the same series as the row before."""
        return np.asarray(np.diff(self.series, prepend=-1) == 0)

    def label(self, row: int) -> str:
        return "the table" if self.wide else f"series {self.names[self.series[row]]!r}"

    def when(self, row: int) -> str:
        return f"row {self.source[row]}" if self.times is None else self.times.show(row)

    def stretch(self, row: int) -> str:
        return (
            f"{self.label(row)} goes from {self.when(row - 1)} to {self.when(row)} "
            f"in column {self.heading!r}"
        )


def identify(columns: Columns, names: Sequence[Any], numbered: bool, options: FrameOptions) -> Rows:
    """Find each row's series and time. Series are numbered in the order of their ids."""
    frame, time_format = columns.frame, options.time_format
    series = np.zeros(len(frame), np.int64)
    if numbered:
        series = frame[columns.ids[0]].to_numpy(np.int64)
    elif columns.ids:
        for row in np.flatnonzero(frame[columns.ids].isna().any(axis=1))[:1]:
            raise ValueError(f"row {frame.index[row]} has no id in {columns.ids}")
        groups = frame.groupby(columns.ids, observed=True)
        series, names = groups.ngroup().to_numpy(np.int64), groups.size().index.tolist()
        require_distinct(names, f"column {columns.ids[0]!r}")
    rows = Rows(names, np.arange(len(frame), dtype=np.int64), series, wide=options.per_column)
    if len(columns.time) == 1:
        rows.heading = columns.time[0]
        rows.times = parse_times(
            frame[rows.heading], rows.heading, rows.label, time_format, series=series
        )
    elif columns.time:
        rows.heading = columns.time
        rows.times = join_times(frame, columns.time, rows.label, time_format, series)
    return rows


def require_distinct(names: Iterable[Any], where: str) -> None:
    """Two spellings that look the same would cut one series, or one category, in two."""
    spelled: dict[str, str] = {}
    simplified: dict[str, str] = {}
    alike = []
    for name in names:
        if isinstance(name, str):
            twin = spelled.setdefault(unicodedata.normalize("NFC", name.strip()), name)
            if twin != name:
                raise ValueError(
                    f"{twin!a} and {name!a} in {where} differ only in spaces or in how an accent "
                    "is encoded: give them one spelling, or clearly different ones"
                )
            simple = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
            if (twin := simplified.setdefault(simple, name)) != name:
                alike.append((twin, name))
    for twin, name in alike[:1]:
        warn_about_data(
            f"{twin!a} and {name!a} in {where} differ only in the spaces inside them, the case or "
            "width of letters, or a full stop, and count as two: give them one spelling if they "
            "are one"
        )


def put_in_order(rows: Rows, columns: Columns, duplicates: str) -> Rows:
    if rows.times is None:
        return rows.take(np.argsort(rows.series, kind="stable"))
    ticks = rows.times.ticks()
    order = np.lexsort([ticks, rows.series])
    rows = rows.take(order)
    repeats = rows.follows() & (np.diff(ticks[order], prepend=0) == 0)
    if not repeats.any():
        return rows
    if duplicates != "error":
        return rows.take(~(repeats if duplicates == "first" else np.roll(repeats, -1)))
    row = int(np.argmax(repeats))
    message = (
        f"{rows.label(row)} has more than one row at {rows.when(row)} in column {rows.heading!r}. "
        'If the rows are of different series, pass id=; to keep one, pass duplicates="first" or '
        '"last".'
    )
    if parts := [name for name in columns.frame if unit_of(name) and name not in columns.time]:
        message += f" If the time has several parts, pass time={[*columns.time, *parts]}."
    raise ValueError(message + (_LOCALIZE if _clocks_may_change(rows.times, row) else ""))


def _clocks_may_change(times: Times | None, row: int) -> bool:
    """Whether the hour that ends at this row is one that summer time may repeat or skip."""
    if times is None or times.kind != "naive":
        return False
    ticks = times.ticks()
    at_night = (ticks[row] + _HOUR) % DAY < 6 * _HOUR
    return bool(at_night and (ticks % DAY).any())


def check_steps(rows: Rows, options: FrameOptions) -> Grid | None:
    """The grid of the sorted rows, or None if each row is to count as one step."""
    if rows.times is None and (options.freq is not None or options.gaps in ("mask", "split")):
        raise ValueError("freq= and gaps= need the times: name their column with time=")
    if rows.times is None or options.gaps == "ignore":
        return None
    grid = find_grid(rows.times, rows.follows(), options.freq)
    steps = grid.steps
    refuse_packed_dates(grid, rows.stretch)
    for row in np.flatnonzero(grid.off_grid)[:1]:
        raise ValueError(
            f"{rows.stretch(row)}, which is not a whole number of steps. Resample it, give "
            f"{'the' if options.freq is None else 'another'} step as freq=, "
            'or pass gaps="ignore" to take each row as one step.'
        )
    if options.gaps == "error":
        for row in np.flatnonzero(steps > 1)[:1]:
            raise ValueError(
                f"{rows.stretch(row)}, a gap of {steps[row] - 1:.0f} steps. "
                f'Pass gaps="mask", "split" or "ignore".{_gap_advice(grid, row)}'
            )
    if options.gaps == "mask" and steps.sum() > max(_MAX_FILL_STEPS, _MAX_FILL_FACTOR * len(steps)):
        raise ValueError(
            f"{rows.stretch(int(np.argmax(steps)))}; masking the gaps would turn {len(steps)} rows "
            f'into {steps.sum():.0f} steps. Check the times, or pass gaps="split".'
        )
    return grid


def _gap_advice(grid: Grid, row: int) -> str:
    ticks = grid.times.ticks()
    absent = (ticks[row] - ticks[row - 1]) * (1 - 1 / grid.steps[row])
    if np.isclose(absent, _HOUR) and _clocks_may_change(grid.times, row):
        return _LOCALIZE
    if (business := business_days(grid.times, grid.follows)) is None:
        return ""
    if (business.steps == 1).all():
        return ' The rows are business days: freq="B" reads them without a gap.'
    return (
        ' If the absent days are holidays, pass gaps="ignore", or '
        "freq=pandas.offsets.CustomBusinessDay(holidays=[...])."
    )
