"""Reads static features from the columns of a frame, with codes in place of text."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from shmloader.timeseries._checks import warn_about_data
from shmloader.timeseries._columns import holds_numbers
from shmloader.timeseries._rows import require_distinct


def encode(frame: Any) -> tuple[Any, dict[Any, list[Any]]]:
    """The frame as numbers, and for each column that was not, what its codes stand for.

    Categories keep their order, and text is sorted. A missing entry becomes NaN.
    """
    coded, vocabulary = frame.copy(deep=False), {}
    for heading, column in frame.items():
        if holds_numbers(column):
            continue
        if not isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object).astype("category")
            _warn_of_numbers(column.cat.categories, heading)
        vocabulary[heading] = column.cat.categories.tolist()
        require_distinct(vocabulary[heading], f"column {heading!r}")
        codes = column.cat.codes.to_numpy(np.int64)
        coded[heading] = np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes
    return coded, vocabulary


def _warn_of_numbers(texts: Any, heading: Any) -> None:
    """One mistyped entry makes read_csv keep a whole column of numbers as text."""
    numeric = pd.to_numeric(texts.astype(str), errors="coerce").notna()
    if 0.5 <= numeric.mean() < 1:
        warn_about_data(
            f"static column {heading!r} holds numbers, but also {texts[~numeric][0]!r}, so all of "
            'it becomes codes. Correct that entry, or confirm with column.astype("category").'
        )
