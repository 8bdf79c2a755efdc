"""Warns when a frame has no known time column, but one of its columns could be that."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmloader.timeseries._checks import warn_about_data
from shmloader.timeseries._columns import Columns, holds_numbers
from shmloader.timeseries._rows import Rows
from shmloader.timeseries._time_parts import unit_of

_TIME_WORDS = re.compile(
    r"(?<![a-z])(t|date|time|timestamp|period|step|year|quarter|month|week|day|hour)(?![a-z])"
)
# A column is taken for a counter if this share of its sorted values are equally far apart.
_EVEN_SHARE, _MIN_ROWS = 0.75, 5


def warn_of_unused_times(columns: Columns, rows: Rows, values_given: bool) -> None:
    """`rows` are grouped by series, and otherwise in the order given, which is how they count."""
    used = [*columns.ids, *columns.static, *columns.covariates, *columns.values]
    follows = rows.follows()
    doubtful = [
        heading
        for heading, column in columns.frame.items()
        if (
            _orders_otherwise(column.iloc[rows.source], rows, follows)
            if heading not in used
            else heading in columns.values and not values_given and unit_of(heading)
        )
    ]
    if doubtful:
        several = len(doubtful) > 1
        parts = several and all(map(unit_of, doubtful))
        warn_about_data(
            f"no column is known to be the time, so rows count in the order given, although "
            f"{' and '.join(map(repr, doubtful))} could be it. If so, pass "
            f"time={doubtful if parts else doubtful[0]!r}; if not, pass values= and drop "
            f"{'them' if several else 'it'} from the frame."
        )


def _orders_otherwise(column: Any, rows: Rows, follows: NDArray[np.bool_]) -> bool:
    """Whether the column looks like a time, and does not just count the rows as they stand."""
    named = bool(unit_of(column.name) or _TIME_WORDS.search(str(column.name).lower()))
    if not holds_numbers(column):
        codes = pd.factorize(column)[0]
        if named:
            return bool(np.diff(codes, prepend=0)[follows].any())
        distinct = _sorted_distances(codes, rows, follows).all()
        return bool(distinct and column.astype(str).str.contains(r"\d{4}").all())
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    given = np.diff(numbers, prepend=0)[follows]
    if not len(given) or (given[0] >= 0 and np.allclose(given, given[0], atol=0)):
        return False
    if named:
        return True
    distances = _sorted_distances(numbers, rows, follows)
    even = np.isclose(distances, np.median(distances), atol=0).mean() >= _EVEN_SHARE
    return bool(len(numbers) >= _MIN_ROWS and (distances > 0).all() and even)


def _sorted_distances(
    numbers: NDArray[Any], rows: Rows, follows: NDArray[np.bool_]
) -> NDArray[Any]:
    return np.diff(numbers[np.lexsort([numbers, rows.series])], prepend=0)[follows]
