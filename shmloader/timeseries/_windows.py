"""A dataset of sliding windows over many series."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shmloader._accel.fast_paths import Reason
from shmloader._fetch.readers import Declined, Rows, in_range, register
from shmloader._transport.deferred import Deferred
from shmloader._tree import map_leaves
from shmloader.timeseries import _scaling
from shmloader.timeseries._checks import one_of, warn_about_data, whole_number
from shmloader.timeseries._fields import Field, Target
from shmloader.timeseries._index import Index
from shmloader.timeseries._input import read_series, require_windows
from shmloader.timeseries._scaling import Scaling
from shmloader.timeseries._series import (
    COVARIATE_ADVICE,
    MISSING_ADVICE,
    FrameOptions,
    Ints,
    Runs,
    Table,
)
from shmloader.timeseries._transform import sample_of, transformed

_FRACTION_ADVICE = "To cut each series by a share of its steps, pass last={:.6g}."
_Field = Field  # the name under which pickles of version 0.1 look for it


MISSING = Reason("a window holds a missing value")


class Windows:
    """`(past, future)` windows of `context` and `horizon` steps, one every `stride` steps.

    `series` is an array of shape (time,), (time, channels) or (series, time, channels); a list or
    a dict of series of any lengths; or a pandas, polars or Arrow table, wide or long. Memory maps
    are read in place.

    With `covariates`, `static`, `calendar`, `index`, `pad` or a mask, a sample is
    `(past, future, extras)`, and the dict `extras` holds those of `past_observed`,
    `future_observed`, `past_covariates`, `future_covariates`, `past_calendar`, `future_calendar`,
    `static` and `index` that apply.

    Attributes:
        columns: The heading of each channel of the past, or its number.
        vocabulary: For each static column of text or categories, what its codes stand for.

    Args:
        target: The columns or channel numbers that the future holds; by default all.
        calendar: Parts of the local time to give for each step, such as "hour" and "weekday".
        index: Put each window's index in the extras, for `locate` and `unscale`.
        transform: A function from a whole batch of numpy arrays to the batch that is wanted.
        covariates: Values known in advance, shaped like `series`, or headings of a frame.
        static: One row of features for each series, or headings of a frame.
        pad: Also make the windows whose past begins before the series does.
        missing: NaN and infinity are an error, are masked, or split the series.
        short: A series without a window is an error, or is skipped.
        dtype: float32 or float64.
        time, id, values: The columns of a frame that hold times, series names and values.
            A list as `time` names the parts of the time.
        per_column: Each column of a wide frame is a series, and not a channel.
        freq: The length of a step; by default the median distance between rows.
        gaps: Absent rows are an error, are masked, split the series, or are ignored.
        duplicates: Rows with the same time are an error, or the first or last counts.
    """

    # Defaults on the class, because pickles of version 0.1 lack these.
    _target: Target | None = None
    _calendar: Table | None = None
    _scaling: Scaling | None = None
    _batch_transform: Callable[[Any], Any] | None = None
    _gives_index = False

    def __init__(
        self,
        series: Any,
        context: int,
        horizon: int,
        stride: int = 1,
        *,
        target: Any = None,
        calendar: str | Sequence[str] | None = None,
        index: bool = False,
        transform: Callable[[Any], Any] | None = None,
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
        if per_column and target is not None:
            raise ValueError("with per_column=True each column is a series and its own target")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, not {transform!r:.80}")
        if not isinstance(index, bool):
            raise TypeError(f"index must be True or False, not {index!r:.80}")
        self._missing, self._gives_index, self._batch_transform = missing, index, transform
        self._masks_holes = "mask" in (missing, gaps)
        self._has_masks = pad or self._masks_holes

        options = FrameOptions(time, id, values, per_column, freq, gaps, duplicates)
        found = read_series(series, options, covariates, static, missing, self._dtype)
        self._series, self.columns, self.vocabulary = found, found.headings(), found.vocabulary
        if target is not None:
            self._target = Target.of(target, found)
        if names := [calendar] if isinstance(calendar, str) else list(calendar or ()):
            if found.clock is None or found.clock.kind not in ("naive", "aware"):
                raise ValueError(
                    "calendar= needs a table with dates: name their column with time=, "
                    "and convert it with pandas.to_datetime if it holds numbers"
                )
            from shmloader.timeseries._clock import calendar_of

            self._calendar = calendar_of(found.clock, names, self._dtype)
        runs = found.unbroken(self._find_holes())
        history = 1 if pad else self._context
        numbered = Index(
            runs, history, horizon, stride, np.zeros_like(found.lengths), found.lengths
        )
        require_windows(found, numbered, short)
        self._use(numbered)

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> Any:
        window, total = operator.index(index), len(self._index)
        if not -total <= window < total:
            raise self._index.out_of_range(window)
        windows = np.array([window % total], np.int64)
        if self._batch_transform is None:
            return self._assemble(windows, lambda leaf: leaf.array()[0])
        return sample_of(self._transformed(windows), 0)

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Any]]:
        """How torch's loader hands `transform` a whole batch.

        It exists only where it is needed, since torch would call it in place of the `__getitem__`
        of a subclass, or of a wrapper that forwards attributes.
        """
        if self._batch_transform is None or type(self).__getitem__ is not Windows.__getitem__:
            raise AttributeError("__getitems__")
        return self._samples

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
        fitted_until = None if self._scaling is None else self._scaling.fitted_until
        if fitted_until is not None and (fitted_until > cut).any():
            raise ValueError(
                "these windows are scaled by values from after the cut: split them first, "
                "then scale each part with fit=train"
            )
        before, after = copy.copy(self), copy.copy(self)
        before._use(dataclasses.replace(index, latest=cut))
        after._use(dataclasses.replace(index, earliest=cut))
        for side, part in ("before", before), ("after", after):
            if not len(part):
                where = f"last={last!r}" if at is None else f"{at!r}"
                advice = f". {_FRACTION_ADVICE.format(1 - at)}" if _is_fraction(at) else ""
                raise ValueError(f"no window fits {side} the split at {where}{advice}")
        return before, after

    def scaled(
        self,
        method: Literal["standard", "minmax", "robust"] = "standard",
        *,
        fit: Windows | Literal["window"] | None = None,
    ) -> Self:
        """Return the same windows with past and future scaled, in place of any earlier scaling.

        `method` centres and divides by the mean and standard deviation, the minimum and range, or
        the median and interquartile range. They are those of each series and channel over the
        observed steps of the part `fit`, by default this one; with `fit="window"`, over each
        window's own past.
        """
        one_of("method", method, *_scaling.METHODS)
        if fit is None and self._index.earliest.any():
            raise TypeError(
                "this part lies after a split: pass fit=train, or it is scaled by itself"
            )
        part = copy.copy(self)
        if isinstance(fit, str) and fit == "window":
            part._scaling = Scaling(method)
        elif fit is None or isinstance(fit, Windows):
            part._scaling = self._fit(method, self if fit is None else fit)
        else:
            raise TypeError(f'fit must be a part of the windows or "window", not {fit!r:.80}')
        part._use(self._index)
        return part

    def unscale(self, values: Any, indices: Any) -> Any:
        """Return an array or tensor in the original units. `values[k]` is of window `indices[k]`.

        Values are taken for the target's, unless their last axis has a place for each channel of
        the past. Axes between the first and the channels, such as steps or quantiles, are free.
        """
        windows, batched = self._index.checked(indices), np.ndim(indices) > 0
        values = values if hasattr(values, "ndim") else np.asarray(values)
        shape = tuple(values.shape)
        if batched and shape[:1] != windows.shape:
            raise ValueError(
                f"values of shape {shape} need one index for each row, not {len(windows)}"
            )
        if self._scaling is None:
            return values
        field = self._field_shaped(shape[batched:])
        if self._scaling.by_series is None:
            scales = self._window_scales(windows, self._scaling)
        else:
            scales = self._scaling.by_series[self._index.series[self._index.pieces_of(windows)]]
        scales = field.pick(scales).reshape(len(windows), 2, *field.shape[1:])
        return _scaling.invert(values, scales, batched)

    def locate(self, indices: Any) -> Any:
        """Return a pandas frame of each window's `series` and the `time` its future begins.

        Where there are no times, `time` is the number of the step.
        """
        import pandas as pd

        from shmloader.timeseries._clock import times_at

        index, clock = self._index, self._series.clock
        windows = index.checked(indices)
        pieces = index.pieces_of(windows)
        series, time = index.series[pieces], index.origins_of(windows, pieces)
        if clock is not None:
            time = times_at(clock, clock.ticks.offset[series] + time).index
        names = [self._series.names[number] for number in series.tolist()]
        return pd.DataFrame({"series": names, "time": time})

    def _cut(self, at: Any, last: float | None) -> Ints:
        index, clock = self._index, self._series.clock
        if (at is None) == (last is None):
            raise TypeError("split() takes either a time or last=")
        if last is not None:
            if _is_fraction(last):
                share = np.rint((index.latest - index.earliest) * last)
                return index.latest - share.astype(np.int64)
            return index.latest - whole_number("last, unless a fraction below 1,", last, least=1)
        if _is_fraction(at) and (clock is None or clock.kind != "number"):
            raise TypeError(
                f"cannot split at {at!r}, which is no time. {_FRACTION_ADVICE.format(1 - at)}"
            )
        if clock is None:
            return np.full_like(index.latest, whole_number("without times, the split", at, least=0))
        from shmloader.timeseries._clock import steps_before

        return steps_before(clock, self._series.lengths, at)

    def _fit(self, method: str, fit: Windows) -> Scaling:
        series, fitted, span = self._series, fit._series, fit._index
        if fitted.headings() != series.headings():
            raise ValueError(f"fit has the channels {fitted.headings()}, not {series.headings()}")
        everyone = np.arange(len(fitted.lengths))
        statistics = _scaling.statistics_of(
            fitted.values, everyone, span.earliest, span.latest, method, fit._dtype
        )
        if fitted is not series:
            statistics = _scaling.match_by_name(statistics, fitted, series)
        elif (span.latest > self._index.latest).any():
            warn_about_data("fit= holds values from after these windows, which leak into them")
        _scaling.warn_of_unfitted(statistics, series, self._index.series)
        scales = _scaling.scales_of(statistics, self._dtype)
        return Scaling(method, scales, span.latest if fitted is series else None)

    def _window_scales(self, windows: Ints, scaling: Scaling) -> NDArray[Any]:
        table = self._series.values
        return _scaling.window_scales(
            table, self._index, windows, self._context, scaling.method, self._dtype
        )

    def _field_shaped(self, shape: tuple[int, ...]) -> Field:
        """The future or the past, whichever has the channels of one window's values."""
        future, past = self._fields["future"], self._fields["past"]
        for field in future, past:
            if shape == field.shape:
                return field
        if len(future.shape) == 2 and shape[-1:] == future.shape[1:]:
            return future
        if len(shape) >= 2 and shape[-1:] == past.shape[1:]:
            return past
        if len(future.shape) == 1:
            return future
        raise ValueError(
            f"the values of a window have shape {shape}, whose last axis is not the channels "
            f"of its future {future.shape} or of its past {past.shape}"
        )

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
        """Describe the arrays of a sample, for the windows that `index` numbers."""
        self._index = index
        self._fields: dict[str, Field] = {}
        by_series = None if self._scaling is None else self._scaling.by_series
        tables = dict(zip(("", "_covariates"), self._tables(), strict=False))
        if self._calendar is not None:
            tables["_calendar"] = self._calendar, COVARIATE_ADVICE
        sides = ("past", -self._context, self._context), ("future", 0, index.horizon)
        for suffix, (table, advice) in tables.items():
            pieces = index.pieces(table)
            scanned = self._missing == "split" or not any(table.blocks.mapped)
            complete = advice is not None and scanned
            for side, shift, steps in sides:
                target = self._target if side + suffix == "future" else None
                field = Field(table, pieces, shift, steps, self._dtype, complete, advice, target)
                self._fields[side + suffix] = field
                if by_series is not None and not suffix:
                    self._fields[side] = field._replace(scales=field.pick(by_series[index.series]))
                if self._has_masks and not suffix:
                    self._fields[f"{side}_observed"] = field._replace(dtype=np.dtype(bool))

    def _read_batch(self, indices: Ints) -> Rows:
        windows = in_range(indices, len(self._index))
        if self._batch_transform is None:
            return Rows(self._assemble(windows, lambda leaf: leaf, decline=True))
        return Rows(map_leaves(Deferred.of, self._transformed(windows, decline=True)))

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        windows = self._index.checked(indices)
        batch = self._transformed(windows) if len(windows) else ()
        return [sample_of(batch, position) for position in range(len(windows))]

    def _transformed(self, windows: Ints, decline: bool = False) -> Any:
        assert self._batch_transform is not None
        batch = self._assemble(windows, Deferred.array, decline)
        return transformed(self._batch_transform, batch, len(windows))

    def _assemble(
        self, windows: Ints, finish: Callable[[Deferred], Any], decline: bool = False
    ) -> tuple[Any, ...]:
        """The batch, with what `finish` makes of each array.

        With `decline`, a missing value makes the loader ask again sample by sample, to name it.
        """
        by_window = None
        if self._scaling is not None and self._scaling.by_series is None:
            by_window = self._window_scales(windows, self._scaling)
        parts = {}
        for name, field in self._fields.items():
            scales = by_window if name in ("past", "future") else None
            fill = partial(self._fill, field, windows, scales, decline)
            leaf = Deferred((len(windows), *field.shape), field.dtype, fill, fill_rows=fill)
            parts[name] = finish(leaf)
        if self._series.static is not None:
            series = self._index.series[self._index.pieces_of(windows)]
            parts["static"] = finish(Deferred.of(self._series.static[series]))
        if self._gives_index:
            parts["index"] = finish(Deferred.of(windows))
        past, future = parts.pop("past"), parts.pop("future")
        return (past, future, parts) if parts else (past, future)

    def _fill(
        self,
        field: Field,
        windows: Ints,
        scales: NDArray[Any] | None,
        decline: bool,
        out: NDArray[Any],
        rows: Ints | None = None,
    ) -> None:
        position = field.fill(out, rows, windows, self._index.stride, self._dtype.itemsize, scales)
        if position < 0 or field.advice is None:
            return
        if decline:
            raise Declined(MISSING)
        pieces = self._index.pieces_of(windows)
        first = self._index.origins_of(windows, pieces)[position] + field.shift
        where = f"within steps {max(first, 0)} to {first + field.steps - 1}"
        raise self._hole_error(self._index.series[pieces[position]], where, field.advice)


register(Windows, Windows._read_batch)


def _is_fraction(number: Any) -> bool:
    return isinstance(number, Real) and not isinstance(number, Integral) and 0 < float(number) < 1
