"""Replaces the text and categories of static features and covariates with codes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from shmloader.timeseries._checks import warn_about_data
from shmloader.timeseries._numbers import holds_numbers, is_mostly_numbers, unreadable_row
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
            _warn_of_numbers(column.cat.categories.to_series(), heading)
        vocabulary[heading] = column.cat.categories.tolist()
        require_distinct(vocabulary[heading], f"column {heading!r}")
        codes = column.cat.codes.to_numpy(np.int64)
        coded[heading] = np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes
    return coded, vocabulary


def encode_covariates(frame: Any) -> tuple[Any, dict[Any, list[Any]]]:
    """The same, but dates and text that is mostly numbers are left for an error to name."""
    words = [
        heading
        for heading, column in frame.items()
        if isinstance(column.dtype, pd.CategoricalDtype)
        or (infer_dtype(column) == "string" and not is_mostly_numbers(column))
    ]
    coded, vocabulary = encode(frame[words])
    return pd.concat([frame.drop(columns=words), coded], axis=1), vocabulary


def _warn_of_numbers(texts: Any, heading: Any) -> None:
    """One mistyped entry makes read_csv keep a whole column of numbers as text."""
    if is_mostly_numbers(texts) and (row := unreadable_row(texts)) is not None:
        warn_about_data(
            f"static column {heading!r} holds numbers, but also {texts.iloc[row]!r}, so all of "
            'it becomes codes. Correct that entry, or confirm with column.astype("category").'
        )
