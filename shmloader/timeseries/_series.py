"""The one form that arrays, memory maps and frames are all read into."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._blocks import Blocks

Ints = NDArray[np.int64]

MISSING_ADVICE = 'Fill it in, or pass missing="mask" or missing="split".'
COVARIATE_ADVICE = 'Fill it in, or pass missing="split".'

# By item size: a value beyond this does not fit the dtype, and counts as missing.
LARGEST = {4: float(np.finfo(np.float32).max), 8: sys.float_info.max}
# Values tested at once in a search for missing ones, so that a huge file needs little memory.
_SCAN_VALUES = 1 << 22


class FrameOptions(NamedTuple):
    """The arguments of `Windows` that only a table can use."""

    time: Any = None
    time_format: str | None = None
    id: Any = None
    values: Any = None
    per_column: bool = False
    freq: Any = None
    gaps: str = "error"
    duplicates: str = "error"


class Runs(NamedTuple):
    """Stretches of steps: `start <= step < stop` of series number `series`."""

    series: Ints
    start: Ints
    stop: Ints


NO_RUNS = Runs(*np.empty((3, 0), np.int64))


def is_missing(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.bool_]:
    """NaN, infinite, or too large for `dtype`."""
    return np.asarray(~(np.abs(values) <= np.finfo(dtype).max))


@dataclass
class Table:
    """One quantity for every series: step t of series s is row `offset[s] + t` of `block[s]`."""

    blocks: Blocks
    block: Ints
    offset: Ints
    step_shape: tuple[int, ...]  # () for a univariate series

    @classmethod
    def of(cls, rows: NDArray[Any], offset: Ints) -> Table:
        """Hold series that lie in one array."""
        blocks = Blocks([rows.reshape(len(rows), math.prod(rows.shape[1:]))])
        return cls(blocks, np.zeros_like(offset), offset, rows.shape[1:])

    @property
    def channels(self) -> int:
        return math.prod(self.step_shape)

    def column(self) -> NDArray[Any]:
        """All the rows of a table that has one block and one channel."""
        return self.blocks.arrays[0][:, 0]

    def read(self, series: Ints, steps: Ints) -> NDArray[np.float64]:
        """The array (series, steps, channels), for a row of `steps` for each of `series`."""
        found = np.empty((*steps.shape, self.channels))
        rows, blocks = self.offset[series, None] + steps, self.block[series]
        by_block = np.argsort(blocks, kind="stable")
        for places in np.split(by_block, np.flatnonzero(np.diff(blocks[by_block])) + 1):
            if len(places):
                found[places] = self.blocks.arrays[blocks[places[0]]][rows[places]]
        return found

    def observed_until(
        self, stop: Ints, channels: Ints | slice, absent: Callable[[Any], NDArray[np.bool_]]
    ) -> Ints:
        """By series, the step after the last one before `stop` that has any of `channels`."""
        until, width = stop.copy(), 1
        series = np.flatnonzero(until > 0)
        while len(series):
            steps = np.maximum(until[series, None] - 1 - np.arange(width), 0)
            present = np.asarray(~absent(self.read(series, steps)[..., channels]).all(axis=2))
            found = present.any(axis=1)
            until[series] -= np.where(found, present.argmax(axis=1), width)
            series = series[~found & (until[series] > 0)]
            width = max(1, min(2 * width, _SCAN_VALUES // (self.channels * len(series) + 1)))
        return np.maximum(until, 0)

    def holes(self, lengths: Ints, dtype: np.dtype[Any], *, read_files: bool) -> Iterator[Runs]:
        """Find the steps at which any channel is missing."""
        by_block = np.argsort(self.block, kind="stable")
        bounds = np.searchsorted(self.block[by_block], np.arange(len(self.blocks.arrays) + 1))
        for number, rows in enumerate(self.blocks.arrays):
            if self.blocks.mapped[number] and not read_files:
                continue
            starts, stops = _missing_rows(rows, dtype)
            series = by_block[bounds[number] : bounds[number + 1]]
            begin = self.offset[series]
            end = begin + lengths[series]
            # Series may share rows, and a run of missing rows may span several series.
            first = np.searchsorted(stops, begin, side="right")
            count = np.where(end > begin, np.searchsorted(starts, end) - first, 0)
            owner = np.repeat(np.arange(len(series)), count)
            run = np.arange(len(owner)) - (np.cumsum(count) - count - first)[owner]
            yield Runs(
                series[owner],
                np.maximum(starts[run], begin[owner]) - begin[owner],
                np.minimum(stops[run], end[owner]) - begin[owner],
            )


def _missing_rows(rows: NDArray[Any], dtype: np.dtype[Any]) -> tuple[Ints, Ints]:
    """The starts and stops of the runs of rows that lack a value."""
    edges = [np.empty(0, np.int64)]
    if rows.dtype.kind == "f":
        chunk = max(1, _SCAN_VALUES // rows.shape[1])
        for begin in range(0, len(rows), chunk):
            missing = is_missing(rows[begin : begin + chunk], dtype)
            if missing.any():
                changes = np.diff(missing.any(axis=1), prepend=False, append=False)
                edges.append(np.flatnonzero(changes) + begin)
    found = np.concatenate(edges)
    return found[::2], found[1::2]


@dataclass
class Clock:
    """When each step happened, as numbers that sort like the times."""

    ticks: Table
    kind: str  # "number", "duration", "naive" or "aware"
    zone: Any = None
    offsets: Table | None = None  # nanoseconds ahead of UTC, where no zone tells them
    is_row: Table | None = None  # false for the steps of a masked gap, if there are any
    uncertain_gap: str | None = None  # names a masked gap in which `offsets` are only a guess
    firsts: Sequence[int] | Ints = (0,)  # the rows of `ticks` that follow no row of their series
    freq: Any = None  # as the user gave it
    ignores_gaps: bool = False


@dataclass
class Series:
    """A set of series with all that belongs to them."""

    names: Sequence[Any]
    lengths: Ints
    values: Table
    # The steps that have covariates and times, which may go on after the values end.
    known_lengths: Ints
    covariates: Table | None = None
    static: Any = None  # a row of features for each series, as the user gave them
    clock: Clock | None = None
    breaks: Runs = NO_RUNS  # empty runs, at the gaps that no window may span
    columns: list[Any] | None = None  # the heading of each channel, if it has one
    vocabulary: dict[Any, list[Any]] = field(default_factory=dict)  # by coded column
    features: list[Any] = field(default_factory=list)  # the covariate and static columns

    def headings(self) -> list[Any]:
        """A name for each channel: its column, or else its number."""
        return list(self.columns or range(self.values.channels))

    def unbroken(self, holes: Sequence[Runs]) -> Runs:
        """What is left of the series between `holes` and the breaks, in order."""
        everyone = np.arange(len(self.lengths), dtype=np.int64)
        ends = Runs(everyone, self.lengths, self.lengths)
        inside = self.breaks.start < self.lengths[self.breaks.series]
        breaks = Runs(*(column[inside] for column in self.breaks))
        series, start, stop = map(np.concatenate, zip(ends, breaks, *holes, strict=True))
        # Lay the series end to end, so that one running maximum merges overlapping holes.
        base = (np.cumsum(self.lengths) - self.lengths)[series]
        order = np.lexsort((start, series))
        series, start, stop, base = series[order], start[order], stop[order], base[order]
        resume = np.concatenate([[0], np.maximum.accumulate(stop + base)[:-1]]) - base
        keep = resume < start
        return Runs(series[keep], resume[keep], start[keep])
