"""Reads series from tables, wide or long."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like

from shmloader.timeseries._arrays import is_pandas, is_table
from shmloader.timeseries._codes import encode, encode_covariates
from shmloader.timeseries._columns import assign_columns
from shmloader.timeseries._layout import Layout, column_spans, long_series, wide_series
from shmloader.timeseries._numbers import read_numbers
from shmloader.timeseries._rows import Rows, check_steps, identify, put_in_order
from shmloader.timeseries._series import (
    COVARIATE_ADVICE,
    MISSING_ADVICE,
    FrameOptions,
    Series,
    is_missing,
)
from shmloader.timeseries._unused_times import refuse_unused_times

_MEMBER = "series number"


def read_frames(
    names: Sequence[Any],
    members: Sequence[Any],
    options: FrameOptions,
    covariates: Any,
    static: Any,
    target: Any,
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
    options = options._replace(id=_MEMBER) if several else options
    columns = assign_columns(frame, options, covariates, static if in_frame else None)
    unsorted = identify(columns, names, several, options)
    rows = put_in_order(unsorted, columns, options.duplicates)
    values = read_numbers(columns.frame, columns.values, dtype, unsorted.label)[rows.source]
    coded, vocabulary = encode_covariates(columns.frame[list(dict.fromkeys(columns.covariates))])
    known = read_numbers(coded, columns.covariates, dtype, unsorted.label)[rows.source]
    if missing != "split":
        _require_complete(known, columns.covariates, rows, COVARIATE_ADVICE)
    layout = Layout(rows, check_steps(rows, options), options)
    if rows.times is None and options.time is not False:
        refuse_unused_times(columns, rows, values_given=options.values is not None)
    if options.per_column:
        spans = column_spans(values)
        if missing == "error":
            for place, (start, stop) in enumerate(spans):
                part = rows.take(np.arange(start, stop))
                part.names, part.wide = [columns.values[place]], False
                _require_complete(values[start:stop, [place]], part.names, part, MISSING_ADVICE)
        series = wide_series(values, known, spans, columns.values, layout)
    else:
        if missing == "error":
            past: Any = slice(None)
            if columns.covariates:
                past = _up_to_last_target(values, columns.values, target, rows)
            _require_complete(values[past], columns.values, rows.take(past), MISSING_ADVICE)
        if len(columns.values) == 1 and not is_list_like(options.values):
            values = values[:, 0]
        series = long_series(values, known, rows, layout)
        series.columns = columns.values
    if in_frame:
        coded, of_static = encode(columns.frame[list(dict.fromkeys(columns.static))])
        vocabulary |= of_static
        whole = all(coded[name].dtype.kind in "biu" for name in columns.static)
        numbers = read_numbers(coded, columns.static, np.float64, unsorted.label)[rows.source]
        static = _constants(numbers, columns.static, rows, whole)
    series.static, series.vocabulary = static, vocabulary
    series.features = [*columns.covariates, *columns.static]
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


def _up_to_last_target(
    values: NDArray[Any], headings: list[Any], target: Any, rows: Rows
) -> NDArray[np.bool_]:
    """False for the rows that follow their series' last target, and give only covariates."""
    wanted = list(target) if np.ndim(target) else [target]
    places = [place for place, heading in enumerate(headings) if heading in wanted]
    observed = np.flatnonzero(~np.isnan(values[:, places or slice(None)]).all(axis=1))
    last = np.full(len(rows.names), -1)
    np.maximum.at(last, rows.series[observed], observed)
    return np.asarray(np.arange(len(values)) <= last[rows.series])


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
