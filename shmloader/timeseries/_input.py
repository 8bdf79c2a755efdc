"""Checks the arguments of `Windows`, has the series read, and numbers their windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmloader.timeseries._arrays import is_table, named, read_arrays, read_static
from shmloader.timeseries._checks import one_of
from shmloader.timeseries._fields import Target
from shmloader.timeseries._index import Index
from shmloader.timeseries._missing import unbroken_runs
from shmloader.timeseries._part import Options, Part
from shmloader.timeseries._series import FrameOptions, Series


def check_choices(options: Options, table: FrameOptions, target: Any, transform: Any) -> None:
    one_of("dtype", options.dtype, "float32", "float64")
    one_of("missing", options.missing, "error", "mask", "split")
    one_of("short", options.short, "error", "skip", "latest")
    one_of("gaps", table.gaps, "error", "mask", "split", "ignore")
    one_of("duplicates", table.duplicates, "error", "first", "last")
    if options.overlap > options.context:
        raise ValueError(
            f"overlap must be at most the context of {options.context}, not {options.overlap}"
        )
    if (options.missing, table.gaps) == ("split", "mask"):
        raise ValueError('missing="split" would split at masked gaps too: pass gaps="split"')
    if table.per_column and target is not None:
        raise ValueError("with per_column=True each column is a series and its own target")
    if not isinstance(table.time_format, str | None):
        raise TypeError(f'time_format must be text such as "%d.%m.%y", not {table.time_format!r}')
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of a batch, not {transform!r:.80}")
    if not isinstance(options.gives_index, bool):
        raise TypeError(f"index must be True or False, not {options.gives_index!r:.80}")


def read_series(
    series: Any,
    options: FrameOptions,
    covariates: Any,
    static: Any,
    target: Any,
    missing: str,
    dtype: np.dtype[Any],
) -> Series:
    names, members = named(series)
    if not len(members):
        raise ValueError("there are no series")
    if any(map(is_table, members)):
        from shmloader.timeseries._frames import read_frames  # pandas is optional

        found = read_frames(names, members, options, covariates, static, target, missing, dtype)
    else:
        for name, default in FrameOptions._field_defaults.items():
            given = getattr(options, name)
            if given is not False and given != default:
                raise TypeError(
                    f"{name}= is for pandas frames and other tables, and these series are arrays"
                )
        found = read_arrays(names, members, covariates, dtype)
        found.static = static
    if is_table(found.static):
        from shmloader.timeseries._frames import read_static_table

        found.static, vocabulary = read_static_table(found.static, options.id)
        for heading in vocabulary.keys() & found.vocabulary.keys():
            raise ValueError(f"static and covariates both have a column {heading!r}: rename one")
        found.vocabulary |= vocabulary
        found.features += list(getattr(found.static, "columns", ()))
    if found.static is not None:
        found.static = read_static(found.static, found.names, dtype)
    return found


def make_part(series: Series, options: Options, wanted: Any, horizon: int, stride: int) -> Part:
    """All the windows of the series. `wanted` is the user's `target`."""
    target = None if wanted is None else Target.of(wanted, series).copied_from(series.values)
    if series.covariates is not None and options.missing != "mask":
        # The steps after a series' last target only give the covariates of its future.
        channels = slice(None) if target is None else target.channels
        series.lengths = series.values.observed_until(series.lengths, channels, np.isnan)
    calendar = None
    if options.calendar:
        from shmloader.timeseries._clock import calendar_of  # pandas is optional

        calendar = calendar_of(series.clock, options.calendar, options.dtype)
    runs, history = unbroken_runs(series, options), 1 if options.pad else options.context
    index = Index(runs, history, horizon, stride, np.zeros_like(series.lengths), series.lengths)
    _require_windows(series, index, options.short)
    return Part(options, series, index, target, calendar)


def _require_windows(series: Series, index: Index, short: str) -> None:
    needed = index.history + (0 if short == "latest" else index.horizon)
    longest = np.zeros_like(series.lengths)
    np.maximum.at(longest, index.runs.series, index.runs.stop - index.runs.start)
    lacking = np.flatnonzero(longest < needed)
    if len(lacking) == len(longest) or (len(lacking) and short != "skip"):
        first = lacking[0]
        unbroken = " unbroken" if longest[first] < series.lengths[first] else ""
        message = (
            f"series {series.names[first]!r} has {longest[first]}{unbroken} steps, and a window "
            f"needs {needed}; {len(lacking)} of {len(longest)} series are too short."
        )
        if len(lacking) < len(longest):
            message += ' Pass short="skip" to leave them out.'
        if short != "latest" and longest.min() >= index.history:
            message += ' To forecast from them with latest(), pass short="latest".'
        if index.history > 1 and longest[first] > needed - index.history:
            message += " With pad=True a window needs less history."
        if series.values.channels >= needed:
            message += " Time is the first axis: is the array transposed?"
        raise ValueError(message)
