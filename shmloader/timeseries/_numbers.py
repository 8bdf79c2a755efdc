"""Reads the columns of a frame as numbers, and finds the cell that keeps one from being read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from shmloader.timeseries import _headings

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
# One damaged cell makes read_csv leave its whole column as text, in spite of thousands= and
# decimal=. So the sound cells may be written in either of these ways.
_GROUPING = "' \xa0\u202f"
_WITH_SEPARATORS = (
    rf"[-+]?(\d{{1,3}}([,{_GROUPING}]\d{{3}})+|\d+)(\.\d+)?",
    rf"[-+]?(\d{{1,3}}([.{_GROUPING}]\d{{3}})+|\d+)(,\d+)?([eE][-+]?\d+)?",
)


def holds_numbers(column: Any) -> bool:
    return column.dtype.kind in "biuf" or infer_dtype(column) in _NUMBERS


def is_mostly_numbers(column: Any) -> bool:
    return bool(2 * _damaged(column).sum() <= column.count())


def unreadable_row(column: Any) -> int | None:
    """The first cell that is no number at all, or else the first that has separators."""
    for flawed in _damaged(column), _unreadable(column):
        if flawed.any():
            return int(np.argmax(flawed))
    return None


def _unreadable(column: Any) -> NDArray[np.bool_]:
    return np.asarray(pd.to_numeric(column.astype(str), errors="coerce").isna() & column.notna())


def _damaged(column: Any) -> NDArray[np.bool_]:
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct).astype(str).str.strip()
    unreadable = _unreadable(texts)
    damaged = (unreadable & ~texts.str.fullmatch(form).to_numpy(bool) for form in _WITH_SEPARATORS)
    by_row = (np.append(flags, False)[codes] for flags in damaged)  # a blank's code is -1
    return np.asarray(min(by_row, key=np.count_nonzero))


def read_numbers(
    frame: Any, headings: list[Any], dtype: Any, series_at: Callable[[int], str]
) -> NDArray[Any]:
    """The columns as one (rows, columns) array, with NaN where a value is missing."""
    numbers = np.empty((len(frame), len(headings)), dtype)
    for place, heading in enumerate(headings):
        if not holds_numbers(frame[heading]):
            raise TypeError(_not_numeric(frame, heading, series_at) + _headings.advice(frame))
        with np.errstate(over="ignore"):  # what overflows is reported as missing
            numbers[:, place] = frame[heading].to_numpy(np.float64, na_value=np.nan)
    return numbers


def _not_numeric(frame: Any, heading: Any, series_at: Callable[[int], str]) -> str:
    column = frame[heading]
    if (row := unreadable_row(column)) is None:
        return f"column {heading!r} holds numbers as text: convert it with pandas.to_numeric."
    cell = column.iloc[row]
    found = f"{series_at(row)} has {cell!r} in row {frame.index[row]}"
    flaw = f"column {heading!r} is not numeric: {found}."
    if not _damaged(column).any():
        return f"{flaw} Tell read_csv how its numbers are written, with thousands= and decimal=."
    if is_mostly_numbers(column):
        return (
            f"{flaw} Correct that cell, or pass na_values=[{cell!r}] to read_csv. If the column "
            'is a covariate of categories, say so with column.astype("category").'
        )
    flaw += (
        " Convert it; pass it as time=, id=, static= or covariates=; or leave it out of values=."
    )
    if heading == frame.columns[0] and column.is_unique and len(frame.columns) > 2:
        flaw += _headings.by_row_advice(frame, heading)
    return flaw
