"""A dataset of sliding windows over many series."""

from __future__ import annotations

import copy
import dataclasses
import math
import sys
from array import array
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmloader._wire.deferred import Deferred
from shmloader._worker.readers import Declined, Indices, Rows, in_range, register
from shmloader.timeseries._arrays import named, read_arrays, read_static
from shmloader.timeseries._checks import one_of, whole_number
from shmloader.timeseries._gather import gather
from shmloader.timeseries._index import Index, steps_before
from shmloader.timeseries._series import (
    COVARIATE_ADVICE,
    MISSING_ADVICE,
    FrameOptions,
    Ints,
    Runs,
    Series,
    Table,
)

# By item size: a value beyond this does not fit the dtype, and counts as missing.
_LARGEST = {4: float(np.finfo(np.float32).max), 8: sys.float_info.max}
# A slot with an array this large has left the cache by the time that its turn comes again.
_COLD_BYTES = 512 << 10


class _Field(NamedTuple):
    """One array of a sample: `steps` rows of a table, from `shift` rows past the origin."""

    table: Table
    pieces: Ints
    shift: int
    steps: int
    dtype: np.dtype[Any]
    complete: bool  # known to have no missing value
    advice: str | None  # for the error that a missing value is; None where it is masked


class Windows:
    """`(past, future)` windows of `context` and `horizon` steps, one every `stride` steps.

    `series` is an array of shape (time,), (time, channels) or (series, time, channels); a list or
    a dict of series of any lengths; or a pandas frame, wide or long. Memory maps are read in place.

    With `covariates`, `static`, `pad` or a mask, a sample is `(past, future, extras)`, and the dict
    `extras` holds those of `past_observed`, `future_observed`, `past_covariates`,
    `future_covariates` and `static` that apply.

    Args:
        covariates: Values known in advance, shaped like `series`, or headings of a frame.
        static: One row of features for each series, or headings of a frame.
        pad: Also make the windows whose past begins before the series does.
        missing: NaN and infinity are an error, are masked, or split the series.
        short: A series without a window is an error, or is skipped.
        dtype: float32 or float64.
        time, id, values: The columns of a frame that hold times, series names and values.
        per_column: Each column of a wide frame is a series, and not a channel.
        freq: The length of a step; by default the median distance between rows.
        gaps: Absent rows are an error, are masked, split the series, or are ignored.
        duplicates: Rows with the same time are an error, or the first or last counts.
    """

    def __init__(
        self,
        series: Any,
        context: int,
        horizon: int,
        stride: int = 1,
        *,
        covariates: Any = None,
        static: Any = None,
        pad: bool = False,
        missing: Literal["error", "mask", "split"] = "error",
        short: Literal["error", "skip"] = "error",
        dtype: DTypeLike = np.float32,
        time: Any = None,
        id: Any = None,
        values: Any = None,
        per_column: bool = False,
        freq: Any = None,
        gaps: Literal["error", "mask", "split", "ignore"] = "error",
        duplicates: Literal["error", "first", "last"] = "error",
    ) -> None:
        self._context = whole_number("context", context, least=1)
        horizon = whole_number("horizon", horizon, least=1)
        stride = whole_number("stride", stride, least=1)
        self._dtype = np.dtype(dtype)
        one_of("dtype", self._dtype, "float32", "float64")
        one_of("missing", missing, "error", "mask", "split")
        one_of("short", short, "error", "skip")
        one_of("gaps", gaps, "error", "mask", "split", "ignore")
        one_of("duplicates", duplicates, "error", "first", "last")
        if (missing, gaps) == ("split", "mask"):
            raise ValueError('missing="split" would split at masked gaps too: pass gaps="split"')
        self._missing = missing
        self._masks_holes = "mask" in (missing, gaps)
        self._has_masks = pad or self._masks_holes

        options = FrameOptions(time, id, values, per_column, freq, gaps, duplicates)
        self._series = found = _read(series, options, covariates, static, missing, self._dtype)
        if found.static is not None:
            found.static = read_static(found.static, found.names, self._dtype)
        runs = found.unbroken(self._find_holes())
        history = 1 if pad else self._context
        index = Index(runs, history, horizon, stride, np.zeros_like(found.lengths), found.lengths)
        _require_windows(found, index, short)
        self._use(index)

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self._assemble(array("q", [index]), _first_row)

    def __repr__(self) -> str:
        return (
            f"<Windows: {len(self):,} of {self._context} + {self._index.horizon} steps, "
            f"from {len(np.unique(self._index.series)):,} series>"
        )

    def split(self, at: Any = None, *, last: float | None = None) -> tuple[Self, Self]:
        """Return the windows that end before a cut, and those whose future lies wholly after it.

        The cut is `at` a time (a step number, for arrays), or before the `last` steps of each
        series (a count, or a fraction). No window of the first part holds a value from the cut on.
        """
        index = self._index
        cut = np.clip(self._cut(at, last), index.earliest, index.latest)
        before, after = copy.copy(self), copy.copy(self)
        before._use(dataclasses.replace(index, latest=cut))
        after._use(dataclasses.replace(index, earliest=cut))
        for side, part in ("before", before), ("after", after):
            if not len(part):
                where = f"last={last!r}" if at is None else f"{at!r}"
                raise ValueError(f"no window fits {side} the split at {where}")
        return before, after

    def _cut(self, at: Any, last: float | None) -> Ints:
        index, clock = self._index, self._series.clock
        if (at is None) == (last is None):
            raise TypeError("split() takes either a time or last=")
        if last is not None:
            if not isinstance(last, Integral) and isinstance(last, Real) and 0 < last < 1:
                share = np.rint((index.latest - index.earliest) * last)
                return index.latest - share.astype(np.int64)
            return index.latest - whole_number("last, unless a fraction below 1,", last, least=1)
        if clock is None:
            return np.full_like(index.latest, whole_number("without times, the split", at, least=0))
        from shmloader.timeseries._times import tick_at

        return steps_before(clock.ticks, self._series.lengths, tick_at(clock, at))

    def _find_holes(self) -> list[Runs]:
        """The missing values to split at. Files are checked as they are read, and not here."""
        series, split = self._series, self._missing == "split"
        holes = []
        for table, advice in self._tables():
            if advice is not None:
                for runs in table.holes(series.lengths, self._dtype, read_files=split):
                    if len(runs.series) and not split:
                        raise self._hole_error(runs.series[0], f"at step {runs.start[0]}", advice)
                    holes.append(runs)
        return holes

    def _hole_error(self, series: int, where: str, advice: str) -> ValueError:
        what = "covariate" if advice == COVARIATE_ADVICE else "value"
        name = self._series.names[series]
        return ValueError(f"series {name!r} has a missing or infinite {what} {where}. {advice}")

    def _tables(self) -> list[tuple[Table, str | None]]:
        series = self._series
        tables = [(series.values, None if self._masks_holes else MISSING_ADVICE)]
        if series.covariates is not None:
            tables.append((series.covariates, COVARIATE_ADVICE))
        return tables

    def _use(self, index: Index) -> None:
        self._index = index
        self._fields: dict[str, _Field] = {}
        sides = ("past", -self._context, self._context), ("future", 0, index.horizon)
        for (table, advice), suffix in zip(self._tables(), ("", "_covariates"), strict=False):
            pieces = index.pieces(table)
            scanned = self._missing == "split" or not any(table.blocks.mapped)
            complete = advice is not None and scanned
            for side, shift, steps in sides:
                field = _Field(table, pieces, shift, steps, self._dtype, complete, advice)
                self._fields[side + suffix] = field
                if self._has_masks and not suffix:
                    self._fields[f"{side}_observed"] = field._replace(dtype=np.dtype(bool))

    def _assemble(self, indices: array[int], finish: Callable[[Deferred], Any]) -> tuple[Any, ...]:
        parts = {}
        for name, field in self._fields.items():
            shape = (len(indices), field.steps, *field.table.step_shape)
            parts[name] = finish(Deferred(shape, field.dtype, partial(self._fill, field, indices)))
        if self._series.static is not None:
            windows = np.asarray(indices) % len(self)
            pieces = np.searchsorted(self._index.first_window, windows, side="right") - 1
            parts["static"] = finish(Deferred.of(self._series.static[self._index.series[pieces]]))
        past, future = parts.pop("past"), parts.pop("future")
        return (past, future, parts) if parts else (past, future)

    def _fill(self, field: _Field, indices: array[int], out: NDArray[Any]) -> None:
        table = field.table
        position = gather(
            out.reshape(len(indices), field.steps, math.prod(table.step_shape)),
            table.blocks.arrays,
            field.pieces,
            indices,
            self._index.stride,
            field.shift,
            _LARGEST[self._dtype.itemsize],
            field.complete,
            not out.flags.owndata and out.nbytes >= _COLD_BYTES,
        )
        if position >= 0 and field.advice is not None:
            series, origin = self._index.locate(indices[position])
            first = origin + field.shift
            where = f"within steps {max(first, 0)} to {first + field.steps - 1}"
            raise self._hole_error(series, where, field.advice)


class _Reason(StrEnum):
    HOLE = "a window has a missing value"


def _read_windows(windows: Windows, indices: Indices) -> Rows:
    def declining(deferred: Deferred) -> Deferred:
        def fill(out: NDArray[Any]) -> None:
            try:
                deferred.fill(out)
            except ValueError:
                raise Declined(_Reason.HOLE) from None

        return deferred._replace(fill=fill)

    return Rows(windows._assemble(array("q", in_range(indices, len(windows)).tobytes()), declining))


register(Windows, _read_windows)


def _first_row(deferred: Deferred) -> Any:
    out = np.empty(deferred.shape, deferred.dtype)
    deferred.fill(out)
    return out[0]


def _read(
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
    if any(hasattr(member, "iloc") for member in members):
        from shmloader.timeseries._frames import read_frames  # pandas is optional

        return read_frames(names, members, options, covariates, static, missing, dtype)
    for name, default in FrameOptions._field_defaults.items():
        if getattr(options, name) != default:
            raise TypeError(f"{name}= is for pandas frames, and these series are arrays")
    found = read_arrays(names, members, covariates, dtype)
    found.static = static
    return found


def _require_windows(series: Series, index: Index, short: str) -> None:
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
        if math.prod(series.values.step_shape) >= needed:
            message += " Time is the first axis: is the array transposed?"
        raise ValueError(message)
