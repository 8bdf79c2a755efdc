"""A dataset of sliding windows over many series."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from shmloader._fetch.readers import Rows, in_range, register
from shmloader._transport.deferred import Deferred
from shmloader._tree import map_leaves
from shmloader.mixed_sampler import MixedSampler
from shmloader.timeseries import _fitting, _latest, _saved_scaling, _split, _unscale
from shmloader.timeseries._checks import one_of, whole_number
from shmloader.timeseries._gatherer import Gatherer
from shmloader.timeseries._input import check_choices, make_part, read_series
from shmloader.timeseries._part import Options, Part, Scaling
from shmloader.timeseries._scaling import METHODS
from shmloader.timeseries._series import FrameOptions, Ints
from shmloader.timeseries._transform import sample_of, transformed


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
        vocabulary: For each covariate or static column of text or categories, what its codes mean.

    Args:
        target: The columns or channel numbers that the future holds; by default all.
        overlap: The future begins this many steps inside the past, and is that much longer.
        calendar: Parts of the local time to give for each step, such as "hour" and "weekday".
        index: Put each window's index in the extras, for `locate` and `unscale`.
        transform: A function from a whole batch of numpy arrays to the batch that is wanted.
        covariates: Values known in advance, shaped like `series`, or headings of a frame.
        static: One row of features for each series, or headings of a frame.
        pad: Also make the windows whose past begins before the series does.
        missing: NaN and infinity are an error, are masked, or split the series.
        short: A series without a window is an error, is skipped, or is kept for "latest".
        dtype: float32 or float64.
        time, id, values: The columns of a frame that hold times, series names and values.
            A list as `time` names the parts of the time, and False says that there is none.
        time_format: How times are written: a format such as "%d.%m.%y", or "s", "ms", "us" or "ns"
            for a count since 1970. By default pandas infers it.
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
        target: Any = None,
        overlap: int = 0,
        calendar: str | Sequence[str] | None = None,
        index: bool = False,
        transform: Callable[[Any], Any] | None = None,
        covariates: Any = None,
        static: Any = None,
        pad: bool = False,
        missing: Literal["error", "mask", "split"] = "error",
        short: Literal["error", "skip", "latest"] = "error",
        dtype: DTypeLike = np.float32,
        time: Any = None,
        time_format: str | None = None,
        id: Any = None,
        values: Any = None,
        per_column: bool = False,
        freq: Any = None,
        gaps: Literal["error", "mask", "split", "ignore"] = "error",
        duplicates: Literal["error", "first", "last"] = "error",
    ) -> None:
        table = FrameOptions(time, time_format, id, values, per_column, freq, gaps, duplicates)
        options = Options(
            context=whole_number("context", context, least=1),
            overlap=whole_number("overlap", overlap, least=0),
            dtype=np.dtype(dtype),
            calendar=(calendar,) if isinstance(calendar, str) else tuple(calendar or ()),
            missing=missing,
            short=short,
            pad=pad,
            masks_holes="mask" in (missing, gaps),
            gives_index=index,
        )
        horizon = whole_number("horizon", horizon, least=1)
        stride = whole_number("stride", stride, least=1)
        check_choices(options, table, target, transform)
        found = read_series(series, table, covariates, static, target, missing, options.dtype)
        self.columns, self.vocabulary = found.headings(), found.vocabulary
        self._batch_transform = transform
        self._use(make_part(found, options, target, horizon, stride))

    def __len__(self) -> int:
        return len(self._part.index)

    def __getitem__(self, index: int) -> Any:
        window, total = operator.index(index), len(self._part.index)
        if not -total <= window < total:
            raise self._part.index.out_of_range(window)
        windows = np.array([window % total], np.int64)
        if self._batch_transform is None:
            return self._gatherer.batch(windows, lambda leaf: leaf.array()[0])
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
        index = self._part.index
        return (
            f"<Windows: {len(self):,} of {self._part.options.context} + {index.horizon} steps, "
            f"from {len(np.unique(index.series)):,} series>"
        )

    def split(self, at: Any = None, *, last: float | None = None) -> tuple[Self, Self]:
        """Return the windows that end before a cut, and those whose future lies wholly after it.

        The cut is `at` a time (a step number, for arrays), or before the `last` steps of each
        series (a count, or a fraction). No window of the first part holds a value from the cut on.
        """
        before, after = _split.split(self._part, at, last)
        return self._with(before), self._with(after)

    def latest(self) -> Self:
        """Return one window for each series, whose past ends at its last observed target.

        The future is unknown, so it holds zeros after any overlap. Its covariates come from the
        rows that follow, which have no target. Samples have the same form and scaling as here.
        """
        return self._with(_latest.latest(self._part))

    def scaled(
        self,
        method: Literal["standard", "minmax", "robust", "mean"] | None = None,
        *,
        fit: Windows | Literal["window"] | Mapping[str, Any] | None = None,
    ) -> Self:
        """Return the same windows with past and future scaled, in place of any earlier scaling.

        `method` centres and divides by the mean and standard deviation (the default), the minimum
        and range, or the median and interquartile range; "mean" only divides, by the mean absolute
        value. They are those of each series and channel over the observed steps of the part `fit`,
        by default this one; with `fit="window"`, over each window's own past. `fit` may also be
        the result of `saved_scaling()`, which brings its method.
        """
        part, chosen = self._part, "standard" if method is None else method
        one_of("method", chosen, *METHODS)
        if fit is None and part.index.earliest.any() and not part.is_latest:
            raise TypeError(
                "this part lies after a split: pass fit=train, or it is scaled by itself"
            )
        if isinstance(fit, str) and fit == "window":
            scaling = Scaling(chosen)
        elif isinstance(fit, Mapping):
            scaling = _fitting.restored(fit, part, method)
        elif fit is None or isinstance(fit, Windows):
            scaling = _fitting.fitted_on(part if fit is None else fit._part, part, chosen)
        else:
            raise TypeError(
                f'fit must be a part of the windows, "window" or a saved scaling, not {fit!r:.80}'
            )
        return self._with(replace(part, scaling=scaling))

    def saved_scaling(self) -> dict[str, Any]:
        """Return the scaling as plain, versioned values, for `scaled(fit=...)` in any process."""
        if self._part.scaling is None:
            raise ValueError("these windows are not scaled: call this on the result of scaled()")
        return _saved_scaling.save(self._part.scaling, self.vocabulary)

    def unscale(
        self, values: Any, indices: Any, *, of: Literal["target", "past"] | None = None
    ) -> Any:
        """Return an array or tensor in the original units. `values[k]` is of window `indices[k]`.

        Values are the target's, or with `of="past"` the past's. Axes between the first and the
        channels, such as steps or quantiles, are free. A shape that fits both needs `of`.
        """
        return _unscale.unscale(self._gatherer, values, indices, of)

    def locate(self, indices: Any, *, every_step: bool = False) -> Any:
        """Return a pandas frame of each window's `series` and the `time` its forecast begins.

        With `every_step`, each window has a row for each of the `horizon` steps. Where there are no
        times, `time` is the number of the step.
        """
        from shmloader.timeseries._clock import locate  # pandas is optional

        index = self._part.index
        windows, steps = index.checked(indices), np.arange(index.horizon if every_step else 1)
        pieces = index.pieces_of(windows)
        wanted = index.origins_of(windows, pieces)[:, None] + steps
        return locate(self._part.series, index.series[pieces].repeat(len(steps)), wanted.ravel())

    def balanced_sampler(self, **options: Any) -> MixedSampler:
        """Return a sampler that draws each series equally often, however many windows it has.

        It holds a length and a weight for each series. `options` are those of `MixedSampler`.
        """
        counts = self._part.index.counts()
        return MixedSampler(counts.tolist(), (counts > 0).astype(int).tolist(), **options)

    def _use(self, part: Part) -> None:
        self._part, self._gatherer = part, Gatherer(part)

    def _with(self, part: Part) -> Self:
        windows = copy.copy(self)
        windows._use(part)
        return windows

    def _read_batch(self, indices: Ints) -> Rows:
        windows = in_range(indices, len(self._part.index))
        if self._batch_transform is None:
            return Rows(self._gatherer.batch(windows, lambda leaf: leaf, decline=True))
        return Rows(map_leaves(Deferred.of, self._transformed(windows, decline=True)))

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        windows = self._part.index.checked(indices)
        batch = self._transformed(windows) if len(windows) else ()
        return [sample_of(batch, position) for position in range(len(windows))]

    def _transformed(self, windows: Ints, decline: bool = False) -> Any:
        assert self._batch_transform is not None
        batch = self._gatherer.batch(windows, Deferred.array, decline)
        return transformed(self._batch_transform, batch, len(windows))


register(Windows, Windows._read_batch)
