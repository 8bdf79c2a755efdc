"""Recognises a table whose headings were read wrongly, and names the call that reads them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from shmloader.timeseries._times import are_dates

_MAX_HEADING_ROWS = 10
_MAX_COUNTS = 3  # a longer row 0, 1, 2, 3 is no chance
_SEPARATORS = ";\t|"
_DUPLICATE_SUFFIX = re.compile(r"(?<=\d)(\.\d+)\.\d+$")  # read_csv renames a second 0.5 to 0.5.1


def advice(frame: Any) -> str:
    """For the end of a message, if the headings show that the file was read wrongly."""
    for separator in _SEPARATORS:
        if any(separator in str(heading) for heading in frame.columns):
            return f" The headings hold {separator!r}: pass sep={separator!r} to read_csv."
    if _has_title(frame):
        return " If the file has lines above its headings, pass skiprows= to read_csv."
    if _are_data(frame):
        return " If the file has no headings, pass header=None and names=[...] to read_csv."
    return ""


def similar(frame: Any, wanted: Any) -> str:
    """For the end of a message about an absent heading, if one differs only in case or spaces."""
    for heading in frame.columns:
        if str(heading).strip().casefold() == str(wanted).strip().casefold():
            spaced = str(heading) != str(heading).strip()
            cure = ", or remove the spaces with frame.rename(columns=str.strip)" if spaced else ""
            return f" Write it as {heading!r}{cure}."
    return ""


def by_row_advice(frame: Any, ids: Any) -> str:
    """For a table with a row for each series and a column for each step. `ids` is the column that
    names the series, or None for the index."""
    steps = frame.select_dtypes("number").columns.drop([ids], errors="ignore")
    indexed = "frame" if ids is None else f"frame.set_index({ids!r})"
    time = "" if len(steps) and are_dates(steps) else ", time=False"
    return (
        f' If each row is a series, pass {indexed}.select_dtypes("number").T '
        f"with per_column=True{time}."
    )


def require_times_in(frame: Any, level: Any) -> None:
    """Refuse an index that is about to be taken for the time, but shows a misread file."""
    labels = frame[level]
    ends = [labels.iloc[0], labels.iloc[-1]]
    # Decimal commas cut each line in more cells than there are headings; the first is the index.
    if any(mark in str(ends[0]) and mark in str(frame.columns[0]) for mark in _SEPARATORS):
        raise ValueError(f"the index has the unreadable time {ends[0]!r}.{advice(frame)}")
    words = all(
        isinstance(end, str) and _number(end) is None and not are_dates([end]) for end in ends
    )
    if words and len(frame.columns) > 2 and labels.is_unique:
        raise ValueError(
            f"the index {level!r} has the unreadable time {ends[0]!r}: pass time_format=, or "
            f"time=False.{by_row_advice(frame, None)}"
        )


def require_one_level(frame: Any) -> None:
    if isinstance(frame.columns, pd.MultiIndex):
        last = frame.columns.nlevels - 1
        if frame.columns.droplevel(last).is_unique:
            cure = f"frame.droplevel({last}, axis=1)"
        else:
            name = frame.columns.names[last] or f"index level {frame.index.nlevels}"
            cure = f"frame.stack({last}, future_stack=True) with id={name!r}"
        if isinstance(frame.index, pd.RangeIndex):
            cure = f"index_col=0 to read_csv if the first column holds the times, or else {cure}"
        raise ValueError(f"the frame has several levels of headings: pass {cure}")


def require_all_read(frame: Any) -> None:
    """Refuse a frame whose first rows are more headings: only text, above numbers."""
    top = frame.head(_MAX_HEADING_ROWS + 1)
    if top.iloc[:1].select_dtypes(["number", "bool", "datetime", "datetimetz"]).count().any():
        return
    cells = top.to_numpy(object)
    filled = pd.notna(cells)
    numeric = np.array([[_number(cell) is not None for cell in row] for row in cells], bool)
    count = int(np.argmax(numeric.any(axis=1)))
    if not (filled[:count] & numeric[count]).any():
        return
    above = cells[:count][filled[:count]]
    if _has_title(frame):
        line = int(np.argmax(filled[:count].sum(axis=1))) + 1
        cure = f"If the file has lines above its headings, pass header={line}"
    elif any(are_dates([cell]) for cell in above):
        return  # a row of data with a damaged cell
    else:
        cure = f"If they are more rows of headings, pass skiprows={list(range(1, count + 1))}"
    raise ValueError(
        f"the frame begins with {above.tolist()!r:.80}, where numbers follow. {cure} to read_csv."
    )


def require_not_data(frame: Any) -> None:
    """Refuse a frame whose headings are its first row of data."""
    if _are_data(frame):
        raise ValueError(
            f"the headings {list(frame.columns)!r:.80} look like a row of data.{advice(frame)} "
            "If they are headings, name the columns to forecast in values=."
        )


def _has_title(frame: Any) -> bool:
    """read_csv takes a title for the headings, and then lacks a name for most columns."""
    return any(str(name).startswith(("Unnamed: ", "index level ")) for name in frame.columns[1:])


def _are_data(frame: Any) -> bool:
    headings = list(frame.columns)
    if not all(isinstance(heading, str) for heading in headings):
        return False
    numbers = [number for number in map(_number, headings) if number is not None]
    count = len(numbers)
    if not count:
        return False
    if headings == ["0"] or (count > 1 and numbers in ([*range(count)], [*range(1, count + 1)])):
        # to_csv numbers columns that have no name, but a few counts can begin that way too.
        floats = frame.select_dtypes("floating")
        if count > _MAX_COUNTS or not floats.empty:
            return False
    return all(_fits(heading, column) for heading, column in frame.items())


def _fits(heading: str, column: Any) -> bool:
    """Whether the heading could be one more cell of its column."""
    cells, number = column.dropna(), _number(_DUPLICATE_SUFFIX.sub(r"\1", heading))
    if not len(cells):
        return heading.startswith("Unnamed: ")
    if column.dtype.kind not in "iuf":
        return bool((cells.astype(str) == heading).any()) or are_dates([heading])
    if number is None:
        return False
    low, high = float(cells.min()), float(cells.max())
    return low - (high - low) <= number <= high + (high - low)


def _number(cell: Any) -> float | None:
    number = pd.to_numeric(str(cell), errors="coerce")
    return None if pd.isna(number) else float(number)
