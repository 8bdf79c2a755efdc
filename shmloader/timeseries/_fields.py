"""The arrays of a sample, and how each is gathered for a batch of windows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._checks import whole_number
from shmloader.timeseries._gather import gather
from shmloader.timeseries._series import LARGEST, Ints, Series, Table

# Shared memory that holds an array this large is no longer in the processor's cache when it is
# reused, so it is written with streaming stores.
_COLD_BYTES = 512 << 10


class Target(NamedTuple):
    """The channels that the future holds."""

    channels: Ints
    step_shape: tuple[int, ...]  # () for one that was not given as a list
    # Those channels alone, so that a future is read without all the others; None if not copied.
    table: Table | None

    @classmethod
    def of(cls, target: Any, series: Series) -> Target:
        """From one heading or channel number, or several."""
        several = np.ndim(target) > 0
        wanted, headings = list(target) if several else [target], series.headings()
        if series.columns is None:
            numbers = [
                whole_number("for arrays, target", one, least=-len(headings)) for one in wanted
            ]
            wanted = [number + len(headings) * (number < 0) for number in numbers]
        for one in wanted:
            if one not in headings:
                advice = "" if series.columns is None else ". Add it to values="
                raise ValueError(f"target {one!r} is not among the channels {headings}{advice}")
        if not wanted:
            raise ValueError("target names no column")
        channels = np.array([headings.index(one) for one in wanted], np.int64)
        return cls(channels, channels.shape if several else (), None)

    def copied_from(self, values: Table) -> Target:
        """With a table of its own, if these channels are few and in memory."""
        if any(values.blocks.mapped) or 2 * len(self.channels) > values.channels:
            return self._replace(table=None)
        rows = values.blocks.arrays[0].take(self.channels, axis=1)
        return self._replace(table=Table.of(rows, values.offset))


class Field(NamedTuple):
    """One array of a sample: `steps` rows of a table, from `shift` rows past the origin."""

    table: Table
    pieces: Ints
    shift: int
    steps: int
    dtype: np.dtype[Any]
    complete: bool  # known to have no missing value
    advice: str | None  # for the error that a missing value is; None where it is masked
    target: Target | None = None
    scales: NDArray[Any] | None = None  # for each piece

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.steps, *(self.target or self.table).step_shape)

    def pick(self, scales: NDArray[Any]) -> NDArray[Any]:
        """This field's share of the scales of all channels."""
        return scales if self.target is None else scales.take(self.target.channels, axis=2)

    def fill(
        self,
        out: NDArray[Any],
        rows: Ints | None,
        windows: Ints,
        stride: int,
        precision: int,
        by_window: NDArray[Any] | None,
    ) -> int:
        """Returns the position of the first window with a missing value, or -1.

        `rows` are the windows' places in `out`, if they are only some of the batch.
        `precision` is the item size of the values, and `by_window` their scales for each window.
        """
        table, channels = self.table, None
        if self.target is not None:
            channels = None if self.target.table else self.target.channels
            table = self.target.table or table
        return gather(
            out.reshape(len(out), self.steps, -1),
            None if rows is None else np.ascontiguousarray(rows, np.int64),
            table.blocks.arrays,
            self.pieces,
            windows,
            stride,
            self.shift,
            channels,
            self.scales if by_window is None else self.pick(by_window),
            by_window is not None,
            LARGEST[precision],
            self.complete,
            not out.flags.owndata and out.nbytes >= _COLD_BYTES,
        )
