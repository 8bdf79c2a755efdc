"""Solves packing as a linear program, by Gilmore and Gomory's column generation.

Each length has a price. A row whose documents cost more than one row saves rows, so it replaces
another in the solution, which changes the prices. All ranks must get the same answer on any
processor, so no floats go through numpy's sums or matrix products, whose rounding varies.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from shmloader._packing.greedy import Pattern, best_fit

_ROW_PRICE = 1 << 30
_LEAST_GAIN = _ROW_PRICE >> 10
_LEAST_PIVOT = 1e-7
_MOST_ROUNDS = 16
_MOST_PIVOTS = 1000  # in a round
_SMOOTHING = 0.3
_HARMLESS_PADDING = 0.002
_MOST_UNITS = 4096  # a longer row is measured in units of several tokens

Ints = NDArray[np.int64]


def fewest_rows(counts: dict[int, int], row_length: int) -> list[Pattern]:
    """Rows are rounded down, so some documents are left over. The caller checks their counts."""
    lengths, unit = list(counts), -(-row_length // _MOST_UNITS)
    room, tokens = row_length // unit, sum(length * count for length, count in counts.items())
    sizes = np.minimum(-(-np.array(lengths, np.int64) // unit), room)
    # To begin with, each length has rows of its own.
    basis = np.diag(room // sizes)
    prices = 1 / basis.diagonal()
    inverse, rows = np.diag(prices), prices * list(counts.values())
    greedy = [
        [copies.get(each, 0) for each in lengths] for _, copies in best_fit(counts, row_length)
    ]
    offered, steady = np.concatenate([basis, greedy]), sizes / room
    for _ in range(_MOST_ROUNDS):
        # Prices swing widely, so rows are sought at their running mean, and stay on offer.
        steady += (np.clip(prices, 0, 1) - steady) * _SMOOTHING
        offered = np.concatenate([offered, _dearest_rows(sizes, _whole(steady), room)])
        numbers, places = np.nonzero(offered)
        copies, firsts = offered[numbers, places], np.flatnonzero(np.diff(numbers, prepend=-1))
        for _ in range(_MOST_PIVOTS):
            costs = np.add.reduceat(_whole(prices)[places] * copies, firsts)
            entering, gain = offered[costs.argmax()], int(costs.max()) - _ROW_PRICE
            if gain < _LEAST_GAIN:
                break
            direction = np.zeros(len(lengths))
            for at in np.flatnonzero(entering):
                direction += inverse[:, at] * entering[at]
            limiting = np.flatnonzero(direction > _LEAST_PIVOT)
            leaving = limiting[(rows[limiting] / direction[limiting]).argmin()]
            step, scaled = rows[leaving] / direction[leaving], inverse[leaving] / direction[leaving]
            rows = np.maximum(rows - step * direction, 0)
            inverse -= np.multiply.outer(direction, scaled)
            prices -= scaled * (gain / _ROW_PRICE)
            basis[leaving], inverse[leaving], rows[leaving] = entering, scaled, step
        if math.fsum(rows) * row_length * (1 - _HARMLESS_PADDING) <= tokens:
            break
    return [
        Pattern(int(count), {lengths[at]: int(copies[at]) for at in np.flatnonzero(copies)})
        for count, copies in zip(rows, basis, strict=True)
    ]


def _whole(prices: NDArray[np.float64]) -> Ints:
    return (prices * _ROW_PRICE).astype(np.int64)


def _dearest_rows(sizes: Ints, prices: Ints, room: int) -> Ints:
    """For each size, the copies of every size in the dearest row that holds it: a knapsack."""
    dearest = np.zeros(room + 1, np.int64)  # by room
    last = np.full(room + 1, -1)  # by room, the number of a size in that dearest filling
    for number, (size, price) in enumerate(zip(sizes.tolist(), prices.tolist(), strict=True)):
        while price > 0 and size <= room:
            with_it = dearest[:-size] + price
            last[size:][with_it > dearest[size:]] = number
            np.maximum(dearest[size:], with_it, out=dearest[size:])
            size, price = 2 * size, 2 * price
    copies, left = np.eye(len(sizes), dtype=np.int64), room - sizes
    while len(unfilled := np.flatnonzero(last[left] >= 0)):
        added = last[left[unfilled]]
        copies[unfilled, added] += 1
        left[unfilled] -= sizes[added]
    return copies
