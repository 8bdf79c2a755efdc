"""Reads series from tables, wide or long, and lays their rows out step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like

from shmloader.timeseries._arrays import is_pandas, is_table
from shmloader.timeseries._columns import assign_columns, read_numbers
from shmloader.timeseries._grid import Grid
from shmloader.timeseries._rows import Rows, check_steps, identify, put_in_order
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
from shmloader.timeseries._static import encode
from shmloader.timeseries._time_warnings import warn_of_unused_times

_MEMBER = "series number"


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
    unsorted = identify(columns, names, numbered=several)
    rows = put_in_order(unsorted, columns, options.duplicates)

    def read(headings: list[Any]) -> NDArray[Any]:
        return read_numbers(columns.frame, headings, dtype, unsorted.label)[rows.source]

    values, known = read(columns.values), read(columns.covariates)
    if missing != "split":
        _require_complete(known, columns.covariates, rows, COVARIATE_ADVICE)
    layout = _Layout(rows, check_steps(rows, options), options.gaps)
    if rows.times is None:
        warn_of_unused_times(columns, rows, values_given=options.values is not None)
    if options.per_column:
        spans = _column_spans(values)
        if missing == "error":
            for place, (start, stop) in enumerate(spans):
                part = rows.take(np.arange(start, stop))
                part.names = [columns.values[place]]
                _require_complete(values[start:stop, [place]], part.names, part, MISSING_ADVICE)
        series = _wide(values, known, spans, columns.values, layout)
    else:
        if missing == "error":
            _require_complete(values, columns.values, rows, MISSING_ADVICE)
        if len(columns.values) == 1 and not is_list_like(options.values):
            values = values[:, 0]
        series = _long(values, known, rows, layout)
        series.columns = columns.values
    if in_frame:
        coded, series.vocabulary = encode(columns.frame[list(dict.fromkeys(columns.static))])
        whole = all(coded[name].dtype.kind in "biu" for name in columns.static)
        numbers = read_numbers(coded, columns.static, np.float64, unsorted.label)[rows.source]
        static = _constants(numbers, columns.static, rows, whole)
    series.static = static
    return series


def read_static_table(table: Any, ids: Any) -> tuple[Any, dict[Any, list[Any]]]:
    """A table with a row for each series, as numbers indexed by id; and its vocabulary."""
    if isinstance(table, pd.Series):
        coded, vocabulary = encode(table.to_frame())
        return coded.iloc[:, 0], vocabulary
    frame, ids = _as_frame(table), list(ids) if is_list_like(ids) else [ids]
    if is_pandas(table):
        return encode(frame)
    # Other libraries' tables have no index. Without the ids, their rows are in the series' order.
    if set(ids) <= set(frame.columns):
        return encode(frame.set_index(ids))
    coded, vocabulary = encode(frame)
    return coded.to_numpy(), vocabulary


def _as_frame(member: Any) -> Any:
    if isinstance(member, pd.Series):
        return member.to_frame("value")
    if is_pandas(member) or not is_table(member):
        return member
    try:
        import narwhals
    except ModuleNotFoundError as error:
        error.add_note("Tables other than pandas' need: pip install 'shmloader[tables]'")
        raise
    # Categories of no declared order would be numbered as they happen to appear.
    unordered = narwhals.selectors.categorical().cast(narwhals.String)
    table = narwhals.from_native(member)
    table = table.collect() if isinstance(table, narwhals.LazyFrame) else table
    return table.with_columns(unordered).to_pandas()


def _stack(names: Sequence[Any], members: Sequence[Any]) -> Any:
    frames = [_as_frame(member) for member in members]
    for name, frame in zip(names, frames, strict=True):
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"series {name!r} is not a table, but others are")
        if set(frame.columns) != set(frames[0].columns):
            raise ValueError(
                f"series {name!r} has the columns {list(frame.columns)}, "
                f"but series {names[0]!r} has {list(frames[0].columns)}"
            )
    numbers = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    return pd.concat(frames).assign(**{_MEMBER: numbers})


def _require_complete(numbers: NDArray[Any], headings: Any, rows: Rows, advice: str) -> None:
    missing = is_missing(numbers, numbers.dtype)
    if missing.any():
        row, place = np.unravel_index(np.argmax(missing), missing.shape)
        raise ValueError(
            f"{rows.label(int(row))} has a missing or infinite value in column "
            f"{headings[place]!r} at {rows.when(int(row))}. {advice}"
        )


def _constants(numbers: NDArray[Any], headings: list[Any], rows: Rows, whole: bool) -> Any:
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

    def __init__(self, rows: Rows, grid: Grid | None, gaps: str) -> None:
        self.rows, self.grid = rows, grid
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
        return Clock(Table.of(ticks, offset), times.kind, zone, shifts, is_row, uncertain)


def _long(values: NDArray[Any], known: NDArray[Any], rows: Rows, layout: _Layout) -> Series:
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
