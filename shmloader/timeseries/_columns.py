"""Decides what each column of a pandas frame is, and reads columns as numbers."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_list_like

from shmloader.timeseries._times import date_formats

# Numbers under these headings are seldom meant to be forecast, so the caller has to say.
_TIME_HEADINGS = {"time", "timestamp", "date", "datetime", "ds", "time_idx"}
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass
class Columns:
    """The headings of a frame, by their use."""

    frame: Any  # with its index turned into columns, and without blank rows
    time: list[Any]  # one heading, several that are parts of the time, or none
    ids: list[Any]
    values: list[Any]
    covariates: list[Any]
    static: list[Any]


def assign_columns(
    frame: Any, time: Any, ids: Any, values: Any, covariates: Any, static: Any
) -> Columns:
    time, ids, covariates, static = map(_listed, (time, ids, covariates, static))
    if isinstance(frame.columns, pd.MultiIndex):
        raise ValueError("the frame has several levels of headings: stack or flatten them")
    for heading in frame.columns[frame.columns.duplicated()][:1]:
        raise ValueError(f"the frame has more than one column {heading!r}")
    if not len(frame):
        raise ValueError("the frame has no rows")
    # What read_csv makes of a separator at the end of each line.
    unnamed = [name for name in frame.columns if str(name).startswith("Unnamed: ")]
    empty = [name for name in unnamed if frame[name].isna().all()]
    frame, levels = _index_as_columns(frame.drop(columns=empty) if empty else frame)
    for heading in [*time, *ids, *_listed(values), *covariates, *static]:
        if not pd.api.types.is_hashable(heading):
            raise TypeError("with a frame, covariates and values are given by their headings")
        if heading not in frame.columns:
            raise ValueError(
                f"the frame has no column {heading!r}, only {list(frame.columns)}.{_misread(frame)}"
            )

    free = [name for name in frame.columns if name not in {*time, *ids, *covariates, *static}]
    if not time:
        unused = [name for name in free if name not in _listed(values)]
        time = _find_time(frame, unused, levels, values_given=values is not None)
    if values is None:
        values = [name for name in free if name not in time and name not in levels]
        for heading in values:
            if _is_time_heading(heading) or heading == "Unnamed: 0":
                raise ValueError(
                    f"column {heading!r} looks like a time or a row number: pass time={heading!r} "
                    "if it is the time, or name the columns to forecast in values="
                )
    values = _listed(values)
    if not values:
        raise ValueError(f"none of the columns {list(frame.columns)} is left to forecast")
    for heading in set(values) & set(covariates):
        raise ValueError(f"column {heading!r} is in values, so as a covariate it leaks the future")
    if time:  # without times, a blank row is a step whose values are missing
        blank = frame[[*time, *values]].isna().all(axis=1)
        if blank.all():
            raise ValueError("the frame has no rows but blank ones")
        frame = frame[~blank] if blank.any() else frame
    return Columns(frame, time, ids, values, covariates, static)


def _misread(frame: Any) -> str:
    """Advice for headings that show a file read with the wrong separator or from the wrong line."""
    headings = [str(name) for name in frame.columns]
    for separator in ";\t|":
        if separator in headings[0]:
            return f" The headings hold {separator!r}: pass sep={separator!r} to read_csv."
    if any(name.startswith(("Unnamed: ", "index level ")) for name in headings[1:]):
        return " If the file has lines above its headings, pass skiprows= to read_csv."
    return ""


def _listed(headings: Any) -> list[Any]:
    if headings is None:
        return []
    return list(headings) if is_list_like(headings) else [headings]


def _index_as_columns(frame: Any) -> tuple[Any, list[Any]]:
    """Unnamed whole numbers only count rows; any other level of the index is data."""
    levels = {}
    for number, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number)
        if name not in frame.columns and (name is not None or level.dtype.kind not in "iu"):
            levels[f"index level {number}" if name is None else name] = level
    frame = frame.copy(deep=False)
    frame.index = pd.RangeIndex(len(frame))
    for name, level in levels.items():
        frame[name] = level
    return frame, list(levels)


def _find_time(frame: Any, free: list[Any], levels: list[Any], values_given: bool) -> list[Any]:
    dated = [
        name
        for name in free
        if frame[name].dtype.kind == "M" or isinstance(frame[name].dtype, pd.PeriodDtype)
    ]
    candidates = dated or [name for name in free if name in levels]
    if not candidates:
        # Rows must be sorted by what is plainly the time, also when values= leaves it out.
        candidates = [name for name in free if _holds_date_text(frame[name])]
    if not candidates and values_given:
        candidates = [name for name in free if _is_time_heading(name)]
    if len(candidates) > 1:
        raise ValueError(
            f"any of {candidates} could be the time: say which with time=, "
            "or pass a list if they are its parts"
        )
    return candidates


def _is_time_heading(heading: Any) -> bool:
    return str(heading).strip().lower() in _TIME_HEADINGS


def _holds_date_text(column: Any) -> bool:
    if column.dtype.kind not in "OU" or (row := column.first_valid_index()) is None:
        return False
    first = column[row]
    if not isinstance(first, str | datetime.date):
        return False
    # pandas would take a number such as "2024" for a year.
    is_number = str(first).strip().replace(".", "", 1).isdecimal()
    return _is_time_heading(column.name) or (not is_number and bool(date_formats(str(first))))


def holds_numbers(column: Any) -> bool:
    return column.dtype.kind in "biuf" or infer_dtype(column) in _NUMBERS


def read_numbers(
    frame: Any, headings: list[Any], dtype: Any, series_at: Callable[[int], str]
) -> NDArray[Any]:
    """The columns as one (rows, columns) array, with NaN where a value is missing."""
    numbers = np.empty((len(frame), len(headings)), dtype)
    for place, heading in enumerate(headings):
        column = frame[heading]
        if not holds_numbers(column):
            unreadable = pd.to_numeric(column.astype(str), errors="coerce").isna() & column.notna()
            row = int(np.argmax(unreadable if unreadable.any() else column.notna()))
            raise TypeError(
                f"column {heading!r} is not numeric: {series_at(row)} has {column.iloc[row]!r}. "
                "Convert it (read_csv takes thousands=, decimal= and na_values=); pass it as "
                f"time=, id= or static=; or leave it out of values=.{_misread(frame)}"
            )
        with np.errstate(over="ignore"):  # what overflows is reported as missing
            numbers[:, place] = column.to_numpy(np.float64, na_value=np.nan)
    return numbers
