"""Puts one batch together from the readers of the datasets that hold its rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._fetch.readers import (
    NOT_INTEGERS,
    OVERRIDDEN,
    UNLIKE_MEMBERS,
    Declined,
    Handler,
    Part,
    Planner,
    Rows,
    Wrapper,
    handler_of,
    integers,
)
from shmloader._transport.deferred import Deferred


def locate(dataset: Any, indices: Any) -> list[tuple[Handler | None, Part]]:
    """The datasets inside all wrappers that hold the batch's rows, each with its handler."""
    return locate_part(Part(dataset, integers(indices, NOT_INTEGERS)))


def locate_part(part: Part) -> list[tuple[Handler | None, Part]]:
    handler = handler_of(part.dataset)
    if not isinstance(handler, Wrapper):
        if handler and not part.asked_for_batches and getattr(part.dataset, "__getitems__", None):
            raise Declined(OVERRIDDEN)  # its reader stands for a method that is not called
        return [(handler, part)]
    found = []
    for inner in handler.route(part):
        if part.positions is not None:
            at = part.positions if inner.positions is None else part.positions[inner.positions]
            inner = inner._replace(positions=at)
        found += locate_part(inner)
    return found


class WholeBatch:
    """The rows of one batch. Call `columns` or `samples`, once.

    Making it and calling either may raise `Declined`, and so may filling the columns. No random
    number has been drawn by then.
    """

    def __init__(
        self,
        located: Sequence[tuple[Handler | None, Part]],
        read_other: Callable[[Part], Rows],
        before_sample: Callable[[int], object] | None,
    ) -> None:
        """`read_other` is for datasets that have no reader."""
        self._size, self._before_sample = 0, before_sample
        self._rows: list[Rows] = []
        self._positions: list[Any] = []
        for reader, part in located:
            if isinstance(reader, (Wrapper, Planner)):
                raise Declined(UNLIKE_MEMBERS)
            self._rows.append(reader(part.dataset, part.indices) if reader else read_other(part))
            self._positions.append(part.positions)
            self._size += len(part.indices)

    def has_columns(self) -> bool:
        return all(rows.columns is not None for rows in self._rows)

    def columns(self) -> Any:
        """One sample's structure, with a batch-sized `Deferred` for each leaf."""
        if len(self._rows) == 1:
            columns = self._rows[0].columns
        else:
            columns = map_leaves(self._interleave, *self._ready_columns())
        self._draw()
        return columns

    def samples(self) -> list[Any]:
        for rows in self._rows:
            if rows.no_samples:
                raise Declined(rows.no_samples)
        columns = self._ready_columns()
        self._draw()
        parts = [
            rows.samples() if rows.samples else _split(own)
            for rows, own in zip(self._rows, columns, strict=True)
        ]
        if len(parts) == 1:
            return parts[0]
        joined = list(itertools.chain.from_iterable(parts))
        return [joined[row] for row in np.concatenate(self._positions).argsort().tolist()]

    def _ready_columns(self) -> list[Any]:
        """Each part's columns. Where some parts draw, the rest get their chance to decline now."""
        if not any(rows.draw for rows in self._rows):
            return [rows.columns for rows in self._rows]
        return [
            rows.columns if rows.draw or rows.samples else map_leaves(_filled, rows.columns)
            for rows in self._rows
        ]

    def _interleave(self, *leaves: Deferred) -> Deferred:
        if len({(leaf.shape[1:], leaf.dtype, leaf.split) for leaf in leaves}) > 1:
            raise Declined(UNLIKE_MEMBERS)
        fill = partial(_scatter, leaves, self._positions)
        return Deferred((self._size, *leaves[0].shape[1:]), leaves[0].dtype, fill, leaves[0].split)

    def _draw(self) -> None:
        """Make every row's random draws, in the order of the batch."""
        draws = [rows.draw for rows in self._rows]
        if not any(draws):
            return
        if len(draws) == 1 and draws[0] and not self._before_sample:
            draws[0](self._size)
            return
        owners = np.zeros(self._size, np.intp)
        for owner, positions in enumerate(self._positions[1:], 1):
            owners[positions] = owner
        for position, owner in enumerate(owners.tolist()):
            if draw := draws[owner]:
                if self._before_sample:
                    self._before_sample(position)
                draw(1)


def _filled(leaf: Deferred) -> Deferred:
    return Deferred.of(leaf.array(), leaf.split)


def _scatter(leaves: Sequence[Deferred], places: list[Any], out: NDArray[Any]) -> None:
    for leaf, positions in zip(leaves, places, strict=True):
        start, stop = positions[0], positions[-1] + 1
        if stop - start == len(positions):
            leaf.fill(out[start:stop])
        elif leaf.fill_rows:
            leaf.fill_rows(out, positions)
        else:
            out[positions] = leaf.array()


def map_leaves(function: Callable[..., Any], *columns: Any) -> Any:
    """`function` of the corresponding leaves of structures that must be alike."""
    first = columns[0]
    kind = type(first)
    if any(type(other) is not kind for other in columns):
        raise Declined(UNLIKE_MEMBERS)
    if kind is Deferred:
        return function(*columns)
    keys = [list(other) if kind is dict else list(range(len(other))) for other in columns]
    if any(own != keys[0] for own in keys):
        raise Declined(UNLIKE_MEMBERS)
    fields = [map_leaves(function, *[other[key] for other in columns]) for key in keys[0]]
    return _rebuild(first, fields)


def _split(columns: Any) -> list[Any]:
    """The samples that some columns stand for."""
    if type(columns) is Deferred:
        return list(columns.split(columns.array()))
    fields = map(_split, columns.values() if type(columns) is dict else columns)
    samples = list(zip(*fields, strict=True))
    return samples if type(columns) is tuple else [_rebuild(columns, each) for each in samples]


def _rebuild(like: Any, fields: Sequence[Any]) -> Any:
    kind = type(like)
    if kind is dict:
        return dict(zip(like, fields, strict=True))
    return kind(fields) if kind is tuple or kind is list else kind(*fields)
