"""Decides what each column of a pandas frame is used for."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from shmloader.timeseries import _headings
from shmloader.timeseries._series import FrameOptions
from shmloader.timeseries._times import are_dates

# Numbers under these headings are seldom meant to be forecast, so the caller has to say.
_TIME_HEADINGS = {"time", "timestamp", "date", "datetime", "ds", "time_idx"}


@dataclass
class Columns:
    """The headings of a frame, by their use."""

    frame: Any  # with its index turned into columns, and without blank rows
    time: list[Any]  # one heading, several that are parts of the time, or none
    ids: list[Any]
    values: list[Any]
    covariates: list[Any]
    static: list[Any]


def assign_columns(frame: Any, options: FrameOptions, covariates: Any, static: Any) -> Columns:
    values, undated = options.values, options.time is False
    time = [] if undated else _listed(options.time)
    ids, covariates, static = map(_listed, (options.id, covariates, static))
    _headings.require_one_level(frame)
    for heading in frame.columns[frame.columns.duplicated()][:1]:
        raise ValueError(f"the frame has more than one column {heading!r}")
    if not len(frame):
        raise ValueError("the frame has no rows")
    # What read_csv makes of a separator at the end of each line.
    unnamed = [name for name in frame.columns if str(name).startswith("Unnamed: ")]
    empty = [name for name in unnamed if frame[name].isna().all()]
    frame, levels = _index_as_columns(frame.drop(columns=empty) if empty else frame)
    _headings.require_all_read(frame)
    for heading in [*time, *ids, *_listed(values), *covariates, *static]:
        if not pd.api.types.is_hashable(heading):
            raise TypeError("with a frame, covariates and values are given by their headings")
        if heading not in frame.columns:
            raise ValueError(
                f"the frame has no column {heading!r}, only {list(frame.columns)}."
                f"{_headings.advice(frame) or _headings.similar(frame, heading)}"
            )

    free = [name for name in frame.columns if name not in {*time, *ids, *covariates, *static}]
    if not time and not undated:
        unused = [name for name in free if name not in _listed(values)]
        time = _find_time(frame, unused, levels, options)
        if time and time == levels and options.time_format is None:
            _headings.require_times_in(frame, time[0])
    if not time and options.time_format is not None:
        raise ValueError(
            f"no column is found with time_format={options.time_format!r}: name it with time="
        )
    if values is None:
        _headings.require_not_data(frame)
        values = [name for name in free if name not in time and name not in levels]
        for heading in values:
            if (_is_time_heading(heading) and not undated) or heading == "Unnamed: 0":
                raise ValueError(
                    f"column {heading!r} looks like a time or a row number: pass time={heading!r} "
                    "if it is the time, or name the columns to forecast in values="
                )
    values = _listed(values)
    if not values:
        raise ValueError(f"none of the columns {list(frame.columns)} is left to forecast")
    for heading in set(values) & set(covariates):
        raise ValueError(f"column {heading!r} is in values, so as a covariate it leaks the future")
    if len(ids) == 1 and not time and len(values) > 1 and frame[ids[0]].is_unique:
        raise ValueError(f"each series has only one row.{_headings.by_row_advice(frame, ids[0])}")
    if time:  # without times, a blank row is a step whose values are missing
        blank = frame[[*time, *values]].isna().all(axis=1)
        if blank.all():
            raise ValueError("the frame has no rows but blank ones")
        frame = frame[~blank] if blank.any() else frame
    return Columns(frame, time, ids, values, covariates, static)


def _listed(headings: Any) -> list[Any]:
    if headings is None:
        return []
    return list(headings) if is_list_like(headings) else [headings]


def _index_as_columns(frame: Any) -> tuple[Any, list[Any]]:
    """Any level of the index is data, unless it only counts rows."""
    levels = {}
    for number, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number)
        if name not in frame.columns and (name is not None or not _counts_rows(level)):
            levels[f"index level {number}" if name is None else name] = level
    frame = frame.copy(deep=False)
    frame.index = pd.RangeIndex(len(frame))
    for name, level in levels.items():
        frame[name] = level
    return frame, list(levels)


def _counts_rows(level: Any) -> bool:
    """Unnamed whole numbers do, unless they are unsorted and as large as seconds since 1970."""
    return level.dtype.kind in "iu" and (level.is_monotonic_increasing or level.min() < 10**9)


def _find_time(frame: Any, free: list[Any], levels: list[Any], options: FrameOptions) -> list[Any]:
    dated = [
        name
        for name in free
        if frame[name].dtype.kind == "M" or isinstance(frame[name].dtype, pd.PeriodDtype)
    ]
    candidates = dated or [name for name in free if name in levels]
    if not candidates:
        # Rows must be sorted by what is plainly the time, also when values= leaves it out.
        candidates = [name for name in free if _holds_date_text(frame[name], options.time_format)]
        candidates = [name for name in candidates if not _labels_another(frame, name, candidates)]
    if not candidates and (options.values is not None or options.time_format is not None):
        candidates = [name for name in free if _is_time_heading(name)]
    if len(candidates) > 1:
        raise ValueError(
            f"any of {candidates} could be the time: say which with time=, "
            "or pass a list if they are its parts"
        )
    return candidates


def _labels_another(frame: Any, heading: Any, candidates: list[Any]) -> bool:
    """Whether a column only groups the dates of another, as 2020Q1 does, or never changes."""
    if _is_time_heading(heading):
        return False
    labels = frame[heading].nunique()
    return labels == 1 or any(
        2 * labels <= frame[other].nunique() == len(frame[[other, heading]].drop_duplicates())
        for other in candidates
    )


def _is_time_heading(heading: Any) -> bool:
    return str(heading).strip().lower() in _TIME_HEADINGS


def _holds_date_text(column: Any, time_format: str | None) -> bool:
    if column.dtype.kind not in "OU" or (row := column.first_valid_index()) is None:
        return False
    first = column[row]
    if not isinstance(first, str | datetime.date):
        return False
    return _is_time_heading(column.name) or are_dates([first], time_format)
