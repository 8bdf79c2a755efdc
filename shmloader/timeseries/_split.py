"""Cuts windows in two by time, so that no value from after the cut reaches the first part."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from shmloader.timeseries._checks import whole_number
from shmloader.timeseries._part import Part
from shmloader.timeseries._series import Ints

_FRACTION_ADVICE = "To cut each series by a share of its steps, pass last={:.6g}."


def split(part: Part, at: Any, last: float | None) -> tuple[Part, Part]:
    if part.is_latest:
        raise ValueError("latest() has one window for each series, so there is nothing to split")
    index = part.index
    cut = np.clip(_cut(part, at, last), index.earliest, index.latest)
    fitted_until = None if part.scaling is None else part.scaling.fitted_until
    if fitted_until is not None and (fitted_until > cut).any():
        raise ValueError(
            "these windows are scaled by values from after the cut: split them first, "
            "then scale each part with fit=train"
        )
    before, after = replace(index, latest=cut), replace(index, earliest=cut)
    for side, windows in ("before", before), ("after", after):
        if not len(windows):
            where = f"last={last!r}" if at is None else f"{at!r}"
            advice = f". {_FRACTION_ADVICE.format(1 - at)}" if _is_fraction(at) else ""
            raise ValueError(f"no window fits {side} the split at {where}{advice}")
    return replace(part, index=before), replace(part, index=after)


def _cut(part: Part, at: Any, last: float | None) -> Ints:
    """By series, the first step after the cut."""
    index, clock = part.index, part.series.clock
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
    from shmloader.timeseries._clock import steps_before  # pandas is optional

    return steps_before(clock, part.series.lengths, at)


def _is_fraction(number: Any) -> bool:
    return isinstance(number, Real) and not isinstance(number, Integral) and 0 < float(number) < 1
