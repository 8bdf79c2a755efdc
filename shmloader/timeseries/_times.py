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

from shmloader.timeseries._series import Ints

_UTC_OFFSET = r"(?:\d:\d\d|T\d{4}).*(Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_DAY_AND_MONTH = r"(?<![\d:./-])(\d\d?)(?:[-/.] ?| (?=\d\d? \d{4}))(\d\d?)[-/. ] ?\d\d"
_ISO_8601 = r"\d{4}[-/]\d\d[-/]\d\d([ T][\d:.]+ ?(Z|[+-][\d:]+)?)?"
# pandas would put a bare 18:00 on today's date, and guess row by row what 201501 means.
_NO_DATE = r"(?i)\d\d?:[\d:.]+ *([AP]M)?|\d{5,7}"
_FORMAT_ADVICE = 'pass its format, such as time_format="%d/%m/%Y %H:%M"'

_Refuse = Callable[[int, str], ValueError]  # makes the error for a flaw in one of the texts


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


def parse_times(
    column: Any,
    heading: Any,
    series_at: Callable[[int], str],
    time_format: str | None,
    advice: str = _FORMAT_ADVICE,
) -> Times:
    """`series_at` names a row's series in an error, and `advice` says how to state the format."""
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        column = column.array.__arrow_array__().to_pandas(date_as_object=False)
    times = pd.Index(column)
    if isinstance(times, pd.CategoricalIndex):
        times = pd.Index(np.asarray(times))
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(f"{series_at(row)} has a row without a time in column {heading!r}")
    if isinstance(times, pd.PeriodIndex):
        return Times(times.to_timestamp())
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        return Times(times)
    if infer_dtype(times) in ("integer", "floating", "mixed-integer-float"):
        times = pd.Index(pd.to_numeric(times))
    if is_numeric_dtype(times) and time_format is None:
        return Times(times)
    codes, distinct = pd.factorize(times)

    def refuse(code: int, flaw: str) -> ValueError:
        return ValueError(
            f"{series_at(int(np.argmax(codes == code)))} has the {flaw}. "
            f"Correct column {heading!r}, or {advice}."
        )

    if time_format in _EPOCH_UNITS:
        counts = pd.to_numeric(distinct, errors="coerce")
        dates = pd.to_datetime(counts, unit=time_format, errors="coerce", utc=True)
        for code in np.flatnonzero(dates.isna())[:1]:
            raise refuse(code, f"time {distinct[code]}, which is no count of {time_format!r}")
        return Times(dates[codes])
    texts = distinct.astype(str).str.strip()
    if time_format is not None and is_numeric_dtype(times):  # read_csv has dropped leading zeros
        texts = texts.str.removesuffix(".0").str.zfill(len(f"{pd.Timestamp(0):{time_format}}"))
    return _parse_text(texts, time_format, refuse)[codes]


def are_dates(cells: Any, time_format: str | None = None) -> bool:
    """Whether all these cells read as dates. A number such as "2024" does not count."""
    texts = pd.Index(cells, dtype=object).astype(str).str.strip()
    if time_format is None:
        if texts.str.fullmatch(r"[-+]?([\d,]*\.?|[\d.]*,)\d*").any():
            return False
        texts = _respelled(texts)
    return time_format not in _EPOCH_UNITS and not _to_datetime(texts, time_format, True).hasnans


def _respelled(texts: Any) -> Any:
    """pandas does not read the clock time 18.00.00, and takes UTC+1 for UTC-1."""
    texts = texts.str.replace(r"(?<=\d[ T])(\d\d?)\.(\d\d)\.(\d\d)\b", r"\1:\2:\3", regex=True)
    texts = texts.str.replace(r"(UTC|GMT)(?=[+-]\d)", "", regex=True)
    return texts.where(~texts.str.fullmatch(_NO_DATE), "")


def _to_datetime(texts: Any, time_format: str | None, utc: bool, dayfirst: bool = False) -> Any:
    """NaT for what pandas cannot read."""
    if time_format is None and re.fullmatch(_ISO_8601, texts[0]):
        time_format = "ISO8601"  # lets rows differ in precision, as those of isoformat() do
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice on pandas' own arguments
        return pd.to_datetime(
            texts, format=time_format, dayfirst=dayfirst, errors="coerce", utc=utc
        )


def _parse_text(written: Any, time_format: str | None, refuse: _Refuse) -> Times:
    """`written` are distinct texts, in the order of the rows."""
    texts = _respelled(written) if time_format is None else written
    suffixes = texts.str.extract(_UTC_OFFSET, expand=False)
    zoned = np.asarray(suffixes.notna())
    dayfirst = time_format is None and _is_day_first(texts, refuse)
    dates = _to_datetime(texts, time_format, bool(zoned.any()), dayfirst)
    for code in np.flatnonzero(dates.isna() | (zoned != zoned[0]))[:1]:
        if dates.isna()[code]:
            raise refuse(code, f"unreadable time {written[code]!r}")
        pair = f"{written[code]!r} beside {written[0]!r}"
        raise refuse(code, f"time {pair}, and only one of them has a time zone")
    if not isinstance(dates, pd.DatetimeIndex):
        raise refuse(0, f"time {written[0]!r}, whose zone is not that of all rows")
    if time_format is None and not re.search(r"(?<![\d+.])\d{4}|\.\d{4}\b", texts[0]):
        _require_order(written, dates, refuse)
    if not zoned[0]:
        return Times(dates)
    codes, distinct = pd.factorize(suffixes)
    offsets = np.array([-pd.Timestamp(f"1970-01-01 00:00 {suffix}").value for suffix in distinct])
    if (offsets == offsets[0]).all():
        return Times(dates.tz_convert(_zone(offsets[0])))
    return Times(dates, offsets[codes])


def _is_day_first(texts: Any, refuse: _Refuse) -> bool:
    """pandas decides this from one row, and would swap day and month in those that allow it."""
    if texts[0][:4].isdecimal():
        return False
    first, second = texts.str.extract(_DAY_AND_MONTH).to_numpy(np.float64, na_value=np.nan).T
    day_first, month_first = first > 12, second > 12
    if day_first.any() and month_first.any():
        rare, usual = map(np.argmax, sorted([day_first, month_first], key=np.sum))
        pair = f"{texts[rare]!r} beside {texts[usual]!r}"
        raise refuse(int(rare), f"time {pair}, and no order of day and month fits both")
    if not (day_first | month_first).any():
        for code in np.flatnonzero(np.abs(first - second) > 0)[:1]:
            raise refuse(
                code, f"time {texts[code]!r}, where either the day or the month may come first"
            )
    return bool(day_first.any())


def _require_order(texts: Any, dates: Any, refuse: _Refuse) -> None:
    """Two digits do not tell the century, or which number is the year. A wrong guess at either
    takes the rows out of the order in which they were written."""
    directions = np.sign(np.diff(dates.normalize().asi8))
    usual = 1 if directions.sum() >= 0 else -1
    for code in np.flatnonzero(directions == -usual)[:1] + 1:
        raise refuse(
            code,
            f"time {texts[code]!r} after {texts[code - 1]!r}, read as {dates[code]:%Y-%m-%d} "
            f"after {dates[code - 1]:%Y-%m-%d}, so its two-digit year may be misread",
        )


def _zone(offset: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(seconds=int(offset) // 10**9))
