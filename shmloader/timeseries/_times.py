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

# The end of 18:00 31-01-2024 is no offset, and the year may follow one, as in 18:00 +0100 2024.
_UTC_OFFSET = r"(?:\d:\d\d|T\d{4})(?:[^-]*|.* )(Z|UTC|[+-]\d\d(?::?\d\d)?)(?: \d{4})?$"
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_DAY_AND_MONTH = r"(?<![\d:./-])(\d\d?)(?:[-/.] ?| (?=\d\d? \d{4}))(\d\d?)[-/. ] ?\d\d"
_ISO_8601 = r"\d{4}[-/]\d\d[-/]\d\d([ T][\d:.]+ ?(Z|[+-][\d:]+)?)?"
# pandas would put a bare 18:00 on today's date, and guess row by row what 201501 means.
_NO_DATE = r"(?i)\d\d?:[\d:.]+ *([AP]M)?|\d{5,7}"
_RESPELLINGS = (
    # pandas does not read the clock time 18.15.00, and takes the end of 18-15 for an offset.
    (r"^(\d+[-/.]\d+[-/.]\d+)[-_](?=\d\d?[.-]\d\d)", r"\1 "),
    (r"^(?!.*:)(.*[-/. ]\w+[-/., ]+\d+[ T]\d\d?)[.-](\d\d)(?= ?[APap][Mm]$|$)", r"\1:\2"),
    (r"(?<=\d[ T])(?<!:\d\d )(\d\d?)([.-])(\d\d)\2(\d\d)\b", r"\1:\3:\4"),
    (r"(UTC|GMT)(?=[+-]\d)", ""),  # it takes UTC+1 for UTC-1
    (r"(?<=\d) ?([ap])m\b", lambda found: f" {found[1].upper()}M"),  # it infers no format from am
    (r"^(?:Q(\d)[ /-]?(\d{4})|(\d{4}) Q(\d))$", r"\2\3Q\1\4"),  # no format has a quarter
)
_FORMAT_ADVICE = (
    'pass its format, such as time_format="%d/%m/%Y %H:%M". If none fits, convert it to datetimes'
)

# What read_csv makes of 01.2024, and with thousands="." of 31.01.2024. They sort by day or month.
_UNSORTABLE_FORMATS = ("%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%m%Y", "%m.%Y")
_MIN_DATES = 10  # so many in order are no chance

_Refuse = Callable[[int, str], ValueError]  # makes the error for a flaw in one text or row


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
    series: Ints | None = None,
) -> Times:
    """`series` numbers each row's series if there are several, and `series_at` names it in an
    error. `advice` says how to state the format.
    """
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
        if form := unsortable_format(times.to_numpy(np.float64), series):
            raise ValueError(
                f"column {heading!r} holds dates that would be sorted as numbers, such as "
                f'{times[0]}. Pass time_format="{form}", or another that fits.'
            )
        return Times(times)
    codes, distinct = pd.factorize(times)

    def refuse_row(row: int, flaw: str) -> ValueError:
        return ValueError(
            f"{series_at(row)} has the {flaw}. Correct column {heading!r}, or {advice}."
        )

    def refuse(code: int, flaw: str) -> ValueError:
        return refuse_row(int(np.argmax(codes == code)), flaw)

    if time_format in _EPOCH_UNITS:
        counts = pd.to_numeric(distinct, errors="coerce")
        dates = pd.to_datetime(counts, unit=time_format, errors="coerce", utc=True)
        for code in np.flatnonzero(dates.isna())[:1]:
            raise refuse(code, f"time {distinct[code]}, which is no count of {time_format!r}")
        return Times(dates[codes])
    texts = distinct.astype(str).str.strip()
    if time_format is not None and is_numeric_dtype(times):
        texts = _as_written(distinct, time_format)
        advice = f"pass dtype={{{heading!r}: str}} to read_csv if it has dropped dots or zeros"
    parsed = _parse_text(texts, time_format, refuse)[codes]
    if time_format is None and _has_short_year(texts[0], None):
        rows = pd.DataFrame({"series": 0 if series is None else series, "code": codes})
        _require_order(rows, texts, parsed.index, refuse_row)
    return parsed


def are_dates(cells: Any, time_format: str | None = None) -> bool:
    """Whether all these cells read as dates. A number such as "2024" does not count."""
    texts = pd.Index(cells, dtype=object).astype(str).str.strip()
    if time_format is None:
        if texts.str.fullmatch(r"[-+]?([\d,]*\.?|[\d.]*,)\d*").any():
            return False
        texts = _respelled(texts)
    return time_format not in _EPOCH_UNITS and not _to_datetime(texts, time_format, True).hasnans


def unsortable_format(numbers: NDArray[Any], series: Ints | None) -> str | None:
    """A format in which each series' numbers are dates in order, if as numbers they are not."""
    series = np.zeros(len(numbers), np.int64) if series is None else series
    order = np.argsort(series, kind="stable")
    follows = np.diff(series[order]) == 0

    def in_order(values: NDArray[Any]) -> bool:
        distances = np.diff(values[order])[follows]
        return bool((distances >= 0).all() or (distances <= 0).all())

    if in_order(numbers) or not ((numbers >= 1) & (numbers < 10**8)).all():
        return None
    codes, distinct = pd.factorize(numbers)
    for form in _UNSORTABLE_FORMATS if len(distinct) >= _MIN_DATES else ():
        for some in distinct[:_MIN_DATES], distinct:  # the first few rule most columns out
            dates = _to_datetime(_as_written(some, form), form, False)
            if dates.hasnans:
                break
        else:
            dates = _without_century_gap(dates) if "%y" in form else dates
            if in_order(dates.asi8[codes]):
                return form
    return None


def _as_written(numbers: Any, time_format: str) -> Any:
    """With the zeros that read_csv has dropped from either end."""
    sample = f"{pd.Timestamp(0):{time_format}}"
    texts = pd.Index(numbers).astype(str).str.removesuffix(".0")
    if sample.count(".") == 1:
        parts = texts.to_series().str.partition(".")
        texts = pd.Index(parts[0] + "." + parts[2].str.ljust(len(sample.partition(".")[2]), "0"))
    return texts.str.zfill(len(sample))


def _respelled(texts: Any) -> Any:
    for pattern, replacement in _RESPELLINGS:
        texts = texts.str.replace(pattern, replacement, regex=True)
    return texts.where(~texts.str.fullmatch(_NO_DATE), "")


def _to_datetime(texts: Any, time_format: str | None, utc: bool, dayfirst: bool = False) -> Any:
    """NaT for what pandas cannot read."""
    if time_format is None and re.fullmatch(_ISO_8601, texts[0]):
        time_format = "ISO8601"  # lets rows differ in precision, as those of isoformat() do
    # pandas infers the format from the first text, and May does not show whether the names of
    # months are cut short. So it is given another month first.
    lead = texts[:0]
    if "may" in texts[0].lower():
        lead = texts[~texts.str.contains("may", case=False)][:1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice on pandas' own arguments
        dates = pd.to_datetime(
            lead.append(texts), format=time_format, dayfirst=dayfirst, errors="coerce", utc=utc
        )
    return dates[len(lead) :]


def _parse_text(written: Any, time_format: str | None, refuse: _Refuse) -> Times:
    """`written` are distinct texts, in the order of the rows."""
    texts = _respelled(written) if time_format is None else written
    suffixes = texts.str.extract(_UTC_OFFSET, expand=False)
    zoned = np.asarray(suffixes.notna())
    dayfirst = time_format is None and _is_day_first(texts, refuse)
    dates = _to_datetime(texts, time_format, bool(zoned.any()), dayfirst)
    if time_format is None and dates.hasnans:
        damaged = pd.to_numeric(written, errors="coerce").isna()
        if 0 < damaged.sum() < len(written) / 2:  # one such cell turns all the numbers into text
            cell = int(np.argmax(damaged))
            raise refuse(cell, f"unreadable time {written[cell]!r} among numbers")
    for code in np.flatnonzero(dates.isna() | (zoned != zoned[0]))[:1]:
        if dates.isna()[code]:
            raise refuse(code, f"unreadable time {written[code]!r}")
        pair = f"{written[code]!r} beside {written[0]!r}"
        raise refuse(code, f"time {pair}, and only one of them has a time zone")
    if not isinstance(dates, pd.DatetimeIndex):
        raise refuse(0, f"time {written[0]!r}, whose zone is not that of all rows")
    if _has_short_year(texts[0], time_format):
        dates = _without_century_gap(dates)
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


def _has_short_year(text: str, time_format: str | None) -> bool:
    if time_format is not None:
        return "%y" in time_format
    return not re.search(r"(?<![\d+.])\d{4}|\.\d{4}\b", text)


def _without_century_gap(dates: Any) -> Any:
    """pandas changes the century at a fixed year, so it reads 68, 69 as 2068, 1969. Of all the
    places for that change, this takes the one that keeps the dates closest together."""
    years = np.unique(dates.year)
    gaps = np.diff(years, append=years[0] + 100)
    if not 0 < gaps[-1] < gaps.max():
        return dates
    return dates.where(dates.year <= years[gaps.argmax()], dates - pd.DateOffset(years=100))


def _require_order(rows: Any, texts: Any, dates: Any, refuse: _Refuse) -> None:
    """Two digits do not tell which number is the year. A wrong guess takes a series' rows out of
    the order in which they were written. `rows` has each one's series and its code in `texts`."""
    rows = rows.drop_duplicates().sort_values("series", kind="stable")
    dates, texts = dates[rows.index], texts[rows["code"]]
    directions = np.sign(np.diff(dates.normalize().asi8)) * (np.diff(rows["series"]) == 0)
    usual = 1 if directions.sum() >= 0 else -1
    for at in np.flatnonzero(directions == -usual)[:1] + 1:
        raise refuse(
            rows.index[at],
            f"time {texts[at]!r} after {texts[at - 1]!r}, read as {dates[at]:%Y-%m-%d} "
            f"after {dates[at - 1]:%Y-%m-%d}, so its two-digit year may be misread",
        )


def _zone(offset: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(seconds=int(offset) // 10**9))
