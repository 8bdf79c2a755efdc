"""Reads a pandas column of times, keeping both the instant and the local clock."""

from __future__ import annotations

import datetime
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format

from shmloader.timeseries._series import Ints

_UTC_OFFSET = r"\d:\d\d.*(Z|UTC|[+-]\d\d(?::?\d\d)?)$"


@dataclass
class Times:
    """A time for each row, none of them missing."""

    index: Any  # a pandas index of datetimes, durations or numbers
    # Nanoseconds ahead of UTC, for text with several offsets, which name no time zone.
    # `index` is then in UTC.
    offsets: Ints | None = None

    def __getitem__(self, rows: NDArray[Any]) -> Times:
        return Times(self.index[rows], None if self.offsets is None else self.offsets[rows])

    @property
    def kind(self) -> str:
        if isinstance(self.index, pd.DatetimeIndex):
            return "naive" if self.index.tz is None else "aware"
        return "duration" if isinstance(self.index, pd.TimedeltaIndex) else "number"

    @property
    def dated(self) -> bool:
        return isinstance(self.index, pd.DatetimeIndex)

    def ticks(self) -> NDArray[Any]:
        """Numbers that sort and subtract like the times."""
        if self.kind == "number":
            return np.asarray(self.index, np.float64 if self.index.dtype.kind == "f" else np.int64)
        return np.asarray(self.index.as_unit("ns").asi8)

    def local(self) -> Any:
        """What the local clock showed, as datetimes without a zone."""
        clock = self.index.tz_localize(None).as_unit("ns")
        return clock if self.offsets is None else clock + self.offsets.view("m8[ns]")

    def show(self, row: int) -> str:
        time = self.index[row]
        return str(time if self.offsets is None else time.tz_convert(_zone(self.offsets[row])))


def parse_times(column: Any, heading: Any, series_at: Callable[[int], str]) -> Times:
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        column = column.array.__arrow_array__().to_pandas(date_as_object=False)
    times = pd.Index(column)
    if isinstance(times, pd.CategoricalIndex):
        times = pd.Index(np.asarray(times))
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(f"{series_at(row)} has a row without a time in column {heading!r}")
    if isinstance(times, pd.PeriodIndex):
        return Times(times.to_timestamp())
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex) or is_numeric_dtype(times):
        return Times(times)
    if infer_dtype(times) in ("integer", "floating", "mixed-integer-float"):
        return Times(pd.Index(pd.to_numeric(times)))
    codes, texts = pd.factorize(times)

    def refuse(code: int, flaw: str) -> ValueError:
        return ValueError(
            f"{series_at(int(np.argmax(codes == code)))} has the {flaw}. Correct column "
            f"{heading!r}, or convert it with pandas.to_datetime(column, format=...)."
        )

    return _parse_text(texts.astype(str).str.strip(), refuse)[codes]


def date_formats(text: str) -> list[str]:
    """The formats that one date may be written in."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when a guess goes against dayfirst
        guesses = {guess_datetime_format(text.strip(), dayfirst=first) for first in (False, True)}
    # Nobody writes the year, then the day, then the month.
    return sorted(guess for guess in guesses if guess and not re.match("%Y.?%d", guess))


def _parse_text(texts: Any, refuse: Callable[[int, str], ValueError]) -> Times:
    """Accept a format only if it fits every row, and no other format does."""
    suffixes = texts.str.extract(_UTC_OFFSET, expand=False)
    zoned = np.asarray(suffixes.notna())
    for code in np.flatnonzero(zoned != zoned[0])[:1]:
        pair = f"{texts[code]!r} beside {texts[0]!r}"
        raise refuse(code, f"time {pair}, and only one of them has a time zone")
    readings = [
        pd.to_datetime(texts, format=form, errors="coerce", utc=bool(zoned[0]))
        for form in ["ISO8601", *date_formats(texts[0])]
    ]
    whole = [reading for reading in readings if not reading.hasnans]
    if not whole:
        code = int(np.argmax(min((reading.isna() for reading in readings), key=np.sum)))
        raise refuse(code, f"unreadable time {texts[code]!r}")
    for code in np.flatnonzero(whole[0] != whole[-1])[:1]:
        raise refuse(
            code, f"time {texts[code]!r}, where either the day or the month may come first"
        )
    if not zoned[0]:
        return Times(whole[0])
    codes, distinct = pd.factorize(suffixes)
    offsets = np.array([-pd.Timestamp(f"1970-01-01 00:00 {suffix}").value for suffix in distinct])
    if (offsets == offsets[0]).all():
        return Times(whole[0].tz_convert(_zone(offsets[0])))
    return Times(whole[0], offsets[codes])


def _zone(offset: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(seconds=int(offset) // 10**9))
