"""Puts a batch of windows together from its arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.fast_paths import Reason
from shmloader._fetch.readers import Declined
from shmloader._transport.deferred import Deferred
from shmloader.timeseries._fields import Field
from shmloader.timeseries._missing import missing_error, value_advice
from shmloader.timeseries._part import Part
from shmloader.timeseries._series import COVARIATE_ADVICE, Ints, Table

MISSING = Reason("a window holds a missing value")


class Gatherer:
    """Describes each array of a sample once, and gathers them for any windows of one part."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.fields: dict[str, Field] = {}
        by_series = None if part.scaling is None else part.scaling.by_series
        for side, field in self._sides(part.series.values, value_advice(part.options)).items():
            if side == "future":
                field = field._replace(target=part.target)
                if part.is_latest:
                    field = field._replace(complete=False, advice=None)
            scales = None if by_series is None else field.pick(by_series[part.index.series])
            self.fields[side] = field._replace(scales=scales)
            if part.options.pad or part.options.masks_holes:
                self.fields[f"{side}_observed"] = field._replace(dtype=np.dtype(bool))
        for name, table in ("covariates", part.series.covariates), ("calendar", part.calendar):
            if table is not None:
                for side, field in self._sides(table, COVARIATE_ADVICE).items():
                    self.fields[f"{side}_{name}"] = field

    def batch(
        self, windows: Ints, finish: Callable[[Deferred], Any], decline: bool = False
    ) -> tuple[Any, ...]:
        """The batch, with what `finish` makes of each array.

        With `decline`, a missing value makes the loader ask again sample by sample, to name it.
        """
        part, arrays = self.part, {}
        by_window = part.window_scales(windows)
        for name, field in self.fields.items():
            scales = by_window if name in ("past", "future") else None
            fill = partial(self._fill, field, windows, scales, decline)
            leaf = Deferred((len(windows), *field.shape), field.dtype, fill, fill_rows=fill)
            arrays[name] = finish(leaf)
        if part.series.static is not None:
            series = part.index.series[part.index.pieces_of(windows)]
            arrays["static"] = finish(Deferred.of(part.series.static[series]))
        if part.options.gives_index:
            arrays["index"] = finish(Deferred.of(windows))
        past, future = arrays.pop("past"), arrays.pop("future")
        return (past, future, arrays) if arrays else (past, future)

    def _sides(self, table: Table, advice: str | None) -> dict[str, Field]:
        options, index = self.part.options, self.part.index
        scanned = options.missing == "split" or not any(table.blocks.mapped)
        pieces, complete = index.pieces(table), advice is not None and scanned
        spans = {
            "past": (-options.context, options.context),
            "future": (-options.overlap, options.overlap + index.horizon),
        }
        return {
            side: Field(table, pieces, shift, steps, options.dtype, complete, advice)
            for side, (shift, steps) in spans.items()
        }

    def _fill(
        self,
        field: Field,
        windows: Ints,
        scales: NDArray[Any] | None,
        decline: bool,
        out: NDArray[Any],
        rows: Ints | None = None,
    ) -> None:
        index, precision = self.part.index, self.part.options.dtype.itemsize
        position = field.fill(out, rows, windows, index.stride, precision, scales)
        if position < 0 or field.advice is None:
            return
        if decline:
            raise Declined(MISSING)
        pieces = index.pieces_of(windows)
        first = index.origins_of(windows, pieces)[position] + field.shift
        where = f"within steps {max(first, 0)} to {first + field.steps - 1}"
        raise missing_error(self.part.series, index.series[pieces[position]], where, field.advice)
