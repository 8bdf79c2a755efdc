"""Makes the window that forecasts each series beyond its last observation.

The last `context` steps of each series are copied into a small table, followed by `horizon` steps
without values. Its offsets keep the steps' numbers, so all else treats these like any windows.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._fitting import warn_of_unfitted
from shmloader.timeseries._index import Index
from shmloader.timeseries._missing import missing_error, value_advice
from shmloader.timeseries._part import Part
from shmloader.timeseries._series import (
    COVARIATE_ADVICE,
    Clock,
    Ints,
    Runs,
    Series,
    Table,
    is_missing,
)


def latest(part: Part) -> Part:
    if part.is_latest:
        return part
    series, options, horizon = part.series, part.options, part.index.horizon
    channels = slice(None) if part.target is None else part.target.channels
    ends = series.values.observed_until(
        part.index.latest, channels, lambda values: is_missing(values, options.dtype)
    )
    used, start, _ = _last_runs(part, ends)
    end, ahead = ends[used], _known_ahead(series, ends)[used]
    steps = end[:, None] + np.arange(-options.context, horizon)
    # Padding, and steps beyond the known ones, repeat the nearest step that exists.
    known = np.clip(steps, start[:, None], (end + ahead - 1)[:, None])
    offset = np.zeros_like(ends)
    offset[used] = np.arange(len(used)) * steps.shape[1] - steps[:, 0]

    def table(rows: NDArray[Any], step_shape: tuple[int, ...]) -> Table:
        with np.errstate(over="ignore"):  # what overflows counts as missing
            return Table.of(rows.astype(options.dtype).reshape(-1, *step_shape), offset)

    values = np.full((*steps.shape, series.values.channels), np.nan)
    past = np.s_[:, : options.context]
    values[past] = series.values.read(used, known[past])
    _require_complete(part, values[past], used, known, value_advice(options))
    copied = replace(series, values=table(values, series.values.step_shape))
    if series.covariates is not None:
        covariates = series.covariates.read(used, known)
        _require_future(part, covariates, used, known, ahead)
        _require_complete(part, covariates, used, known, COVARIATE_ADVICE)
        copied.covariates = table(covariates, series.covariates.step_shape)
    calendar = None
    if series.clock is not None:
        from shmloader.timeseries._clock import calendar_of  # pandas is optional

        copied.clock = _clock(series.clock, used, known, steps - known, offset)
        if options.calendar:
            calendar = calendar_of(copied.clock, options.calendar, options.dtype)
    index = Index(Runs(used, start, end + horizon), 1, horizon, 1, ends, ends + horizon)
    if part.scaling is not None and part.scaling.fit is not None:
        warn_of_unfitted(part, part.scaling.fit, np.setdiff1d(used, part.index.series))
    target = None if part.target is None else part.target.copied_from(copied.values)
    return Part(options, copied, index, target, calendar, part.scaling, is_latest=True)


def _last_runs(part: Part, ends: Ints) -> Runs:
    """The unbroken stretch before each series' end, for the series in which it is long enough."""
    series, start, stop = part.index.runs
    last = (start < ends[series]) & (ends[series] <= stop)
    steps = np.zeros_like(ends)
    steps[series[last]] = (ends[series] - start)[last]
    lacking = np.flatnonzero(steps < part.index.history)
    if len(lacking) == len(ends) or (len(lacking) and part.options.short != "skip"):
        advice = ' Pass short="skip" to leave them out.' if len(lacking) < len(ends) else ""
        if part.options.missing == "split":
            advice += ' With missing="mask" a missing value is no break.'
        if steps[lacking[0]]:
            advice += " With pad=True a window needs less history."
        raise ValueError(
            f"series {part.series.names[lacking[0]]!r} ends in {steps[lacking[0]]} unbroken steps, "
            f"and latest() needs {part.index.history}; {len(lacking)} of {len(ends)} series are "
            f"too short.{advice}"
        )
    used = np.flatnonzero(steps >= part.index.history)
    return Runs(used, (ends - steps)[used], ends[used])


def _known_ahead(series: Series, ends: Ints) -> Ints:
    """By series, the steps from its end on that have covariates and times, up to any break."""
    until = series.known_lengths.copy()
    later = series.breaks.start >= ends[series.breaks.series]
    np.minimum.at(until, series.breaks.series[later], series.breaks.start[later])
    return until - ends


def _require_future(
    part: Part, covariates: NDArray[Any], used: Ints, steps: Ints, ahead: Ints
) -> None:
    """Each step of the future needs a row of covariates: none can be made up."""
    horizon, clock = part.index.horizon, part.series.clock
    given = np.arange(horizon) < ahead[:, None]
    given &= ~is_missing(covariates[:, -horizon:], part.options.dtype).any(axis=2)
    if clock is not None and clock.is_row is not None:
        given &= clock.is_row.read(used, steps[:, -horizon:])[..., 0] > 0
    for place in np.flatnonzero(~given.all(axis=1))[:1]:
        raise ValueError(
            f"latest() needs the covariates of the {horizon} steps after the last observation, "
            f"and series {part.series.names[used[place]]!r} has them for {given[place].sum()}. "
            "Add a row for each of those steps, with its covariates and with NaN as its target."
        )


def _require_complete(
    part: Part, rows: NDArray[Any], used: Ints, steps: Ints, advice: str | None
) -> None:
    """Memory maps have not been scanned before."""
    if advice is not None:
        for place, step in np.argwhere(is_missing(rows, part.options.dtype).any(axis=2))[:1]:
            raise missing_error(part.series, used[place], f"at step {steps[place, step]}", advice)


def _clock(clock: Clock, used: Ints, known: Ints, beyond: Ints, offset: Ints) -> Clock:
    """The times of the `known` steps, or where `beyond` is positive, of that many steps later."""
    from shmloader.timeseries._clock import times_after

    rows, beyond = (clock.ticks.offset[used, None] + known).ravel(), beyond.ravel()
    ticks = clock.ticks.column()[rows]
    offsets = None if clock.offsets is None else clock.offsets.column()[rows]
    if (later := beyond > 0).any():
        computed, carried = times_after(clock, rows[later], beyond[later])
        ticks = ticks.astype(np.result_type(ticks, computed))
        ticks[later] = computed
        if offsets is not None:
            offsets[later] = carried
    shifts = None if offsets is None else Table.of(offsets, offset)
    return Clock(Table.of(ticks, offset), clock.kind, clock.zone, shifts)
