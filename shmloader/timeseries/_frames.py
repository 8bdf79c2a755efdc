"""Reads series from pandas frames, wide or long: sorts the rows and deals with their flaws."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like

from shmloader.timeseries._columns import Columns, assign_columns, read_numbers
from shmloader.timeseries._series import (
    COVARIATE_ADVICE,
    MISSING_ADVICE,
    Clock,
    FrameOptions,
    Ints,
    Runs,
    Series,
    Table,
    is_missing,
)
from shmloader.timeseries._times import kind_of, parse_times, steps_between, ticks_of

# Times that are fractions, such as 0.1 s, are on the grid only to within their rounding.
_FLOAT_TOLERANCE = 1e-3
# Masked gaps take memory. Beyond both bounds, a wrong date is likelier than a sparse series.
_MAX_FILL_FACTOR, _MAX_FILL_STEPS = 100, 10**6
_MEMBER = "series number"


@dataclass
class _Rows:
    """The rows of a frame in the order of series and time."""

    names: Sequence[Any]
    source: Ints  # the row of the frame
    series: Ints
    times: Any

    def take(self, keep: NDArray[Any]) -> _Rows:
        times = None if self.times is None else self.times[keep]
        return _Rows(self.names, self.source[keep], self.series[keep], times)

    def follows(self) -> NDArray[np.bool_]:
        """Whether each row is of the same series as the row before."""
        return np.asarray(np.diff(self.series, prepend=-1) == 0)

    def label(self, row: int) -> str:
        return f"series {self.names[self.series[row]]!r}"

    def when(self, row: int) -> str:
        return f"row {self.source[row]}" if self.times is None else str(self.times[row])


def read_frames(
    names: Sequence[Any],
    members: Sequence[Any],
    options: FrameOptions,
    covariates: Any,
    static: Any,
    missing: str,
    dtype: np.dtype[Any],
) -> Series:
    several = len(members) > 1
    if options.per_column and (several or options.id is not None):
        raise ValueError("per_column=True is for one wide frame, without id=")
    if several and options.id is not None:
        raise ValueError("id= is for one long frame: join the frames with pandas.concat")
    frame = _stack(names, members) if several else _as_frame(members[0])
    in_frame = isinstance(static, str) or (
        isinstance(static, list | tuple) and all(isinstance(name, str) for name in static)
    )
    if options.per_column and in_frame:
        raise ValueError("with per_column=True, give static as a mapping or a frame by column")
    ids = _MEMBER if several else options.id
    columns = assign_columns(
        frame, options.time, ids, options.values, covariates, static if in_frame else None
    )
    unsorted = _identify(columns, names, numbered=several)
    rows = _resolve_duplicates(_sort(unsorted), options.duplicates)

    def read(headings: list[Any], dtype: Any = dtype) -> NDArray[Any]:
        return read_numbers(columns.frame, headings, dtype, unsorted.label)[rows.source]

    values, known = read(columns.values), read(columns.covariates)
    if missing != "split":
        _require_complete(known, columns.covariates, rows, COVARIATE_ADVICE)
    steps = _steps(rows, options)
    if options.per_column:
        spans = _column_spans(values)
        if missing == "error":
            for place, (start, stop) in enumerate(spans):
                part = rows.take(np.arange(start, stop))
                part.names = [columns.values[place]]
                _require_complete(values[start:stop, [place]], part.names, part, MISSING_ADVICE)
        series = _wide(values, known, spans, columns.values, _Layout(rows, steps, options.gaps))
    else:
        if missing == "error":
            _require_complete(values, columns.values, rows, MISSING_ADVICE)
        if len(columns.values) == 1 and not is_list_like(options.values):
            values = values[:, 0]
        series = _long(values, known, rows, _Layout(rows, steps, options.gaps))
    if in_frame:
        whole = all(columns.frame[name].dtype.kind in "biu" for name in columns.static)
        static = _constants(read(columns.static, np.float64), columns.static, rows, whole)
    series.static = static
    return series


def _as_frame(member: Any) -> Any:
    return member.to_frame("value") if isinstance(member, pd.Series) else member


def _stack(names: Sequence[Any], members: Sequence[Any]) -> Any:
    frames = [_as_frame(member) for member in members]
    for name, frame in zip(names, frames, strict=True):
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"series {name!r} is not a pandas object, but others are")
        if set(frame.columns) != set(frames[0].columns):
            raise ValueError(
                f"series {name!r} has the columns {list(frame.columns)}, "
                f"but series {names[0]!r} has {list(frames[0].columns)}"
            )
    numbers = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    return pd.concat(frames).assign(**{_MEMBER: numbers})


def _identify(columns: Columns, names: Sequence[Any], numbered: bool) -> _Rows:
    """Find each row's series and time. Series are numbered in the order of their ids."""
    frame = columns.frame
    series = np.zeros(len(frame), np.int64)
    if numbered:
        series = frame[_MEMBER].to_numpy(np.int64)
    elif columns.ids:
        for row in np.flatnonzero(frame[columns.ids].isna().any(axis=1))[:1]:
            raise ValueError(f"row {frame.index[row]} has no id in {columns.ids}")
        groups = frame.groupby(columns.ids, observed=True)
        series, names = groups.ngroup().to_numpy(np.int64), groups.size().index.tolist()
        _require_distinct(names)
    rows = _Rows(names, np.arange(len(frame), dtype=np.int64), series, None)
    if columns.time is not None:
        rows.times = parse_times(frame[columns.time], rows.label)
    return rows


def _require_distinct(names: Sequence[Any]) -> None:
    """Two spellings that look the same would cut one series in two."""
    spelled: dict[str, str] = {}
    for name in names:
        if isinstance(name, str):
            twin = spelled.setdefault(unicodedata.normalize("NFC", name.strip()), name)
            if twin != name:
                raise ValueError(
                    f"the ids {twin!a} and {name!a} differ only in spaces or in how an accent "
                    "is encoded: give them one spelling, or clearly different ones"
                )


def _sort(rows: _Rows) -> _Rows:
    keys = [rows.series] if rows.times is None else [ticks_of(rows.times), rows.series]
    return rows.take(np.lexsort(keys))


def _resolve_duplicates(rows: _Rows, policy: str) -> _Rows:
    if rows.times is None:
        return rows
    repeats = rows.follows() & (np.diff(ticks_of(rows.times), prepend=0) == 0)
    if not repeats.any():
        return rows
    if policy == "error":
        row = int(np.argmax(repeats))
        raise ValueError(
            f"{rows.label(row)} has more than one row at {rows.when(row)}. If the rows are of "
            'different series, pass id=; to keep one, pass duplicates="first" or "last".'
        )
    return rows.take(~(repeats if policy == "first" else np.roll(repeats, -1)))


def _steps(rows: _Rows, options: FrameOptions) -> Ints:
    """The whole number of steps from the row before to each row."""
    if rows.times is None and (options.freq is not None or options.gaps in ("mask", "split")):
        raise ValueError("freq= and gaps= need the times: name their column with time=")
    if rows.times is None or options.gaps == "ignore":
        return np.ones(len(rows.source), np.int64)

    def stretch(row: int) -> str:
        return f"{rows.label(row)} goes from {rows.when(row - 1)} to {rows.when(row)}"

    exact = steps_between(rows.times, rows.follows(), options.freq)
    steps = np.rint(exact)
    tolerance = _FLOAT_TOLERANCE if rows.times.dtype.kind == "f" else 0
    for row in np.flatnonzero(~(np.abs(exact - steps) <= tolerance) | (steps < 1))[:1]:
        raise ValueError(
            f"{stretch(row)}, which is not a whole number of steps. Resample it, give the step "
            'as freq=, or pass gaps="ignore" to take each row as one step.'
        )
    if options.gaps == "error":
        for row in np.flatnonzero(steps > 1)[:1]:
            raise ValueError(
                f'{stretch(row)}, a gap of {steps[row] - 1:.0f} steps. Pass gaps="mask", '
                '"split" or "ignore", or give the step as freq= ("B" for business days).'
            )
    if options.gaps == "mask" and steps.sum() > max(_MAX_FILL_STEPS, _MAX_FILL_FACTOR * len(steps)):
        raise ValueError(
            f"{stretch(int(np.argmax(steps)))}; masking the gaps would turn {len(steps)} rows "
            f'into {steps.sum():.0f} steps. Check the times, or pass gaps="split".'
        )
    return steps.astype(np.int64)


def _require_complete(numbers: NDArray[Any], headings: Any, rows: _Rows, advice: str) -> None:
    missing = is_missing(numbers, numbers.dtype)
    if missing.any():
        row, place = np.unravel_index(np.argmax(missing), missing.shape)
        raise ValueError(
            f"{rows.label(int(row))} has a missing or infinite value in column "
            f"{headings[place]!r} at {rows.when(int(row))}. {advice}"
        )


def _constants(numbers: NDArray[Any], headings: list[Any], rows: _Rows, whole: bool) -> Any:
    _require_complete(numbers, headings, rows, "A static feature is needed on every row.")
    follows = rows.follows()
    for row, place in np.argwhere((numbers != np.roll(numbers, 1, axis=0)) & follows[:, None])[:1]:
        raise ValueError(
            f"static column {headings[place]!r} changes within {rows.label(row)}, "
            f"at {rows.when(row)}"
        )
    firsts = numbers[~follows].astype(np.int64 if whole else np.float64)
    return dict(zip((rows.names[number] for number in rows.series[~follows]), firsts, strict=True))


class _Layout:
    """Where the rows go once masked gaps are given room."""

    def __init__(self, rows: _Rows, steps: Ints, gaps: str) -> None:
        self.times = rows.times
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
        if self.times is not None:
            # A masked step counts as the row before it: a split then moves no value across.
            ticks = np.repeat(ticks_of(self.times), np.roll(self.room, -1))
            zone = getattr(self.times, "tz", None)
            series.clock = Clock(Table.of(ticks, offset), kind_of(self.times), zone)
        return series


def _long(values: NDArray[Any], known: NDArray[Any], rows: _Rows, layout: _Layout) -> Series:
    first_rows = np.searchsorted(rows.series, np.arange(len(rows.names) + 1))
    bounds = np.append(layout.places, layout.size)[first_rows]
    offset = bounds[:-1]
    series = Series(rows.names, np.diff(bounds), Table.of(layout.spread(values, np.nan), offset))
    broken = rows.series[layout.breaks]
    series.breaks = Runs(broken, layout.breaks - offset[broken], layout.breaks - offset[broken])
    return layout.attach(series, known, offset)


def _column_spans(values: NDArray[Any]) -> Ints:
    """From each column's first value to its last: in a wide frame, blanks fill out short series."""
    present = ~np.isnan(values)
    stop = np.where(present.any(axis=0), len(values) - present[::-1].argmax(axis=0), 0)
    return np.stack([present.argmax(axis=0), stop], axis=1)


def _wide(
    values: NDArray[Any], known: NDArray[Any], spans: Ints, names: list[Any], layout: _Layout
) -> Series:
    start = layout.places[spans[:, 0]]
    stop = np.where(spans[:, 1] > 0, layout.places[spans[:, 1] - 1] + 1, start)
    end_to_end = layout.spread(values, np.nan).T.ravel()
    offset = np.arange(len(names)) * layout.size + start
    series = Series(names, stop - start, Table.of(end_to_end, offset))
    broken, gap = np.nonzero((start[:, None] < layout.breaks) & (layout.breaks < stop[:, None]))
    step = layout.breaks[gap] - start[broken]
    series.breaks = Runs(broken, step, step)
    return layout.attach(series, known, start)
