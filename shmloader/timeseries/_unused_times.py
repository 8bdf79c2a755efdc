"""Refuses a frame without a known time column, if one of its columns could be the time."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmloader.timeseries._columns import Columns
from shmloader.timeseries._numbers import holds_numbers
from shmloader.timeseries._rows import Rows
from shmloader.timeseries._time_parts import unit_of
from shmloader.timeseries._times import unsortable_format

_TIME_WORDS = re.compile(
    r"(?<![a-z])(t|date|time|timestamp|period|step|year|quarter|month|week|day|hour)(?![a-z])"
)
# A column is taken for a counter if this share of its sorted values are equally far apart.
_EVEN_SHARE, _MIN_ROWS = 0.75, 5
_MIN_FALLS = 10  # so many in a row are no chance, however uneven
# Dates written as numbers, such as 20200131 or seconds since 1970, are at least this large.
_LEAST_TIMESTAMP = 1.8e7


def refuse_unused_times(columns: Columns, rows: Rows, values_given: bool) -> None:
    """`rows` are grouped by series, and otherwise in the order given, which is how they count."""
    follows = rows.follows()

    def could_be_time(heading: Any) -> bool:
        if heading in columns.ids or heading in columns.static:
            return False
        if heading in columns.values and not values_given and unit_of(heading):
            return True
        column = columns.frame[heading].iloc[rows.source]
        if heading not in columns.values and heading not in columns.covariates:
            return _orders_otherwise(column, rows, follows)
        if columns.values == [heading] or not holds_numbers(column):
            return False
        chosen = values_given or heading in columns.covariates
        return _is_unsorted_time(column, rows, follows, chosen)

    if found := [heading for heading in columns.frame if could_be_time(heading)]:
        parts = len(found) > 1 and all(map(unit_of, found))
        raise ValueError(
            f"no column is known to be the time, but {' and '.join(map(repr, found))} could be it. "
            f"If so, pass time={found if parts else found[0]!r}; "
            "to take the rows in the order given, pass time=False."
        )


def _orders_otherwise(column: Any, rows: Rows, follows: NDArray[np.bool_]) -> bool:
    """Whether an unused column looks like a time, and does more than count the rows."""
    if not holds_numbers(column):
        codes = pd.factorize(column)[0]
        if _is_named_like_time(column):
            return bool(np.diff(codes, prepend=0)[follows].any())
        # Not all, since a cell may be damaged or a row repeated.
        distinct = np.count_nonzero(_sorted_distances(codes, rows, follows))
        return bool(
            distinct >= _EVEN_SHARE * follows.sum()
            and column.dropna().astype(str).str.contains(r"\d").mean() >= _EVEN_SHARE
        )
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    given = np.diff(numbers, prepend=0)[follows]
    if not len(given) or (given[0] >= 0 and np.allclose(given, given[0], atol=0)):
        return False
    return (
        _is_named_like_time(column)
        or _is_counter(numbers, rows, follows)
        or _is_unsorted_time(column, rows, follows, chosen=False)
    )


def _is_unsorted_time(column: Any, rows: Rows, follows: NDArray[np.bool_], chosen: bool) -> bool:
    """Whether a column of numbers looks like a time that the rows are not sorted by.

    One that the user has `chosen` as a value or covariate may count down, as a remaining life does.
    """
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    given = np.diff(numbers, prepend=0)[follows]
    if len(numbers) < _MIN_ROWS or not (given < 0).any():
        return False
    if not chosen and unsortable_format(numbers, rows.series):
        return True
    least, most = np.nanmin(numbers), np.nanmax(numbers)
    if _is_named_like_time(column) or (least >= _LEAST_TIMESTAMP and most < 2 * least):
        return not (given > 0).any() or _is_counter(numbers, rows, follows)
    if chosen:
        return False
    always_falls = len(given) >= _MIN_FALLS and (given < 0).all()
    # As 31012020 does, which no sorting of the numbers would put in order.
    ends_in_year = least > 1e6 and np.isin(numbers % 10_000, range(1900, 2100)).all()
    return bool(always_falls or ends_in_year or _is_counter(numbers, rows, follows))


def _is_named_like_time(column: Any) -> bool:
    return bool(unit_of(column.name) or _TIME_WORDS.search(str(column.name).lower()))


def _is_counter(numbers: NDArray[Any], rows: Rows, follows: NDArray[np.bool_]) -> bool:
    distances = _sorted_distances(numbers, rows, follows)
    if len(numbers) < _MIN_ROWS or not (distances > 0).all():
        return False
    return bool(np.isclose(distances, np.median(distances), atol=0).mean() >= _EVEN_SHARE)


def _sorted_distances(
    numbers: NDArray[Any], rows: Rows, follows: NDArray[np.bool_]
) -> NDArray[Any]:
    return np.diff(numbers[np.lexsort([numbers, rows.series])], prepend=0)[follows]
