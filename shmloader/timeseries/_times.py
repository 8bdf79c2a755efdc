"""Reads a pandas column of times, and measures the distance between rows in steps."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format
from pandas.tseries.frequencies import to_offset

from shmloader.timeseries._series import Clock

_DAY = 86_400 * 10**9
_UTC_OFFSET = r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def parse_times(column: Any, series_at: Callable[[int], str]) -> Any:
    """Return an index of datetimes, durations or numbers."""
    times = pd.Index(column)
    if isinstance(times, pd.CategoricalIndex):
        times = pd.Index(np.asarray(times))
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(f"{series_at(row)} has a row without a time")
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex) or is_numeric_dtype(times):
        return times
    if infer_dtype(times) in ("integer", "floating", "mixed-integer-float"):
        return pd.Index(pd.to_numeric(times))
    codes, texts = pd.factorize(times)

    def holder(code: int) -> str:
        return series_at(int(np.argmax(codes == code)))

    return _parse_text(texts.astype(str).str.strip(), holder)[codes]


def date_formats(text: str) -> list[str]:
    """The formats that one date may be written in."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when a guess goes against dayfirst
        guesses = {guess_datetime_format(text.strip(), dayfirst=first) for first in (False, True)}
    # Nobody writes the year, then the day, then the month.
    return sorted(guess for guess in guesses if guess and not re.match("%Y.?%d", guess))


def _parse_text(texts: Any, series_of: Callable[[int], str]) -> Any:
    """Accept a format only if it fits every row, and no other format does."""
    advice = "Convert the column with pandas.to_datetime(column, format=...)."
    zoned = np.asarray(texts.str.contains(_UTC_OFFSET))
    for code in np.flatnonzero(zoned != zoned[0])[:1]:
        raise ValueError(
            f"{series_of(code)} has the time {texts[code]!r} beside {texts[0]!r}, "
            f"and only one of them has a time zone. {advice}"
        )
    readings = [
        pd.to_datetime(texts, format=form, errors="coerce", utc=bool(zoned[0]))
        for form in ["ISO8601", *date_formats(texts[0])]
    ]
    whole = [reading for reading in readings if not reading.hasnans]
    if not whole:
        code = int(np.argmax(min((reading.isna() for reading in readings), key=np.sum)))
        raise ValueError(f"{series_of(code)} has the unreadable time {texts[code]!r}. {advice}")
    for code in np.flatnonzero(whole[0] != whole[-1])[:1]:
        raise ValueError(
            f"{series_of(code)} has the time {texts[code]!r}, "
            f"where either the day or the month may come first. {advice}"
        )
    return whole[0]


def ticks_of(times: Any) -> NDArray[Any]:
    """Numbers that sort and subtract like the times."""
    if is_numeric_dtype(times):
        return np.asarray(times, np.float64 if times.dtype.kind == "f" else np.int64)
    return np.asarray(times.as_unit("ns").asi8)


def kind_of(times: Any) -> str:
    if isinstance(times, pd.DatetimeIndex):
        return "naive" if times.tz is None else "aware"
    return "duration" if isinstance(times, pd.TimedeltaIndex) else "number"


def tick_at(clock: Clock, time: Any) -> Any:
    """The tick of one time. A time without a zone is taken to be in that of the series."""
    if isinstance(time, Real) != (clock.kind == "number"):
        wanted = "numbers" if clock.kind == "number" else "not numbers"
        raise TypeError(f"cannot split at {time!r}: the times of these series are {wanted}")
    if clock.kind == "number":
        return time
    if clock.kind == "duration":
        return pd.Timedelta(time).value
    stamp = parse_times([time], lambda _: "the split")[0]
    if stamp.tz is not None and clock.kind == "naive":
        raise TypeError(f"cannot split at {time!r}: the times of these series have no time zone")
    return (stamp.tz_localize(clock.zone) if stamp.tz is None else stamp).value


def steps_between(times: Any, follows: NDArray[np.bool_], freq: Any) -> NDArray[np.float64]:
    """How many steps each sorted row lies after the one before; 1 where a series begins.

    Without `freq`, a step is the median distance between rows, counted in calendar months or days
    where the times fall on those.
    """
    steps = np.ones(len(times))
    if follows.any():
        ticks, step = (_natural_ticks(times), None) if freq is None else _grid_ticks(times, freq)
        distances = np.diff(ticks, prepend=ticks[0])[follows]
        steps[follows] = distances / (step or np.quantile(distances, 0.5, method="lower"))
    return steps


def _natural_ticks(times: Any) -> NDArray[Any]:
    if not isinstance(times, pd.DatetimeIndex):
        return ticks_of(times)
    # Days differ in length where clocks change, and months always do.
    local = times.tz_localize(None)
    days, time_of_day = np.divmod(ticks_of(local), _DAY)
    if (time_of_day != time_of_day[0]).any():
        return ticks_of(times)
    if (local.day == local.day[0]).all() or local.is_month_end.all():
        return np.asarray(local.year * 12 + local.month, np.int64)
    return np.asarray(days)


def _grid_ticks(times: Any, freq: Any) -> tuple[NDArray[Any], float]:
    if is_numeric_dtype(times):
        if not isinstance(freq, Real) or not float(freq) > 0:
            raise ValueError(f"the times are numbers, so freq must be one above 0, not {freq!r}")
        return ticks_of(times), float(freq)
    offset = to_offset(freq)
    if offset.n <= 0:
        raise ValueError(f"freq must be positive, not {freq!r}")
    dated = isinstance(times, pd.DatetimeIndex)
    local = times.tz_localize(None) if dated else times
    if isinstance(offset, pd.offsets.Day):
        return ticks_of(local), offset.n * _DAY
    if isinstance(offset, pd.offsets.Tick) or not dated:
        return ticks_of(times), offset.nanos
    places = pd.date_range(local.min(), local.max(), freq=offset.base).get_indexer(local)
    return np.where(places < 0, np.nan, places), offset.n
