"""Hands what the user gave to the reader of arrays or of tables, and checks that it is enough."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmloader.timeseries._arrays import is_table, named, read_arrays, read_static
from shmloader.timeseries._index import Index
from shmloader.timeseries._series import FrameOptions, Series


def read_series(
    series: Any,
    options: FrameOptions,
    covariates: Any,
    static: Any,
    missing: str,
    dtype: np.dtype[Any],
) -> Series:
    names, members = named(series)
    if not len(members):
        raise ValueError("there are no series")
    if any(map(is_table, members)):
        from shmloader.timeseries._frames import read_frames  # pandas is optional

        found = read_frames(names, members, options, covariates, static, missing, dtype)
    else:
        for name, default in FrameOptions._field_defaults.items():
            if getattr(options, name) != default:
                raise TypeError(
                    f"{name}= is for pandas frames and other tables, and these series are arrays"
                )
        found = read_arrays(names, members, covariates, dtype)
        found.static = static
    if is_table(found.static):
        from shmloader.timeseries._frames import read_static_table

        found.static, found.vocabulary = read_static_table(found.static, options.id)
    if found.static is not None:
        found.static = read_static(found.static, found.names, dtype)
    return found


def require_windows(series: Series, index: Index, short: str) -> None:
    needed = index.history + index.horizon
    longest = np.zeros_like(series.lengths)
    np.maximum.at(longest, index.runs.series, index.runs.stop - index.runs.start)
    lacking = np.flatnonzero(longest < needed)
    if len(lacking) == len(longest) or (len(lacking) and short == "error"):
        first = lacking[0]
        unbroken = " unbroken" if longest[first] < series.lengths[first] else ""
        message = (
            f"series {series.names[first]!r} has {longest[first]}{unbroken} steps, and a window "
            f"needs {needed}; {len(lacking)} of {len(longest)} series are too short."
        )
        if len(lacking) < len(longest):
            message += ' Pass short="skip" to leave them out.'
        if index.history > 1:
            message += " With pad=True a window needs less history."
        if series.values.channels >= needed:
            message += " Time is the first axis: is the array transposed?"
        raise ValueError(message)
