"""An endless order of weighted sources, in which every prefix has each source's share.

The sources are the leaves of a Huffman tree, and each fork deals its places to its children to
within a tolerance. A fork's error reaches a source scaled by the source's part of that child. In a
Huffman tree those parts add up to less than 3.36, the sum of the reciprocal Fibonacci numbers, so
with the least tolerance of a half no source is ever off by 1.7 samples.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shmloader._packing import _native

_WEIGHT_BITS = 56  # products with places must fit 128 bits
_TOLERANCE_UNIT = 1024
_LEAST_TOLERANCE = 513  # just over a half, so that a tie between two places is drawn


class Mixture:
    def __init__(
        self, lengths: Sequence[int], weights: Sequence[float], taken: Sequence[int], key: int
    ) -> None:
        """`taken` is how many samples each source had given before place 0."""
        self._key = key
        self._forks, self._root = _tree(weights)
        firsts = list(itertools.accumulate([0, *lengths[:-1]]))
        self._sources = np.array([firsts, lengths, taken], np.int64).T.copy()

    def indices(self, places: NDArray[np.int64]) -> list[int]:
        """Into the sources' concatenation."""
        indices = places.copy()
        _native.mixed_indices(self._forks, self._root, self._key, self._sources, indices)
        return list(indices.tolist())

    def counts(self, places: int) -> list[int]:
        """What each source has given after so many places, `taken` included."""
        counts = self._sources[:, 2].copy()
        _native.mixed_counts(self._forks, self._root, self._key, places, counts)
        return list(counts.tolist())


def _tree(weights: Sequence[float]) -> tuple[NDArray[np.int64], int]:
    largest = max(weights)
    scale = 2**_WEIGHT_BITS / math.fsum(weight / largest for weight in weights)
    nodes = [
        (max(1, round(weight / largest * scale)), ~number)
        for number, weight in enumerate(weights)
        if weight
    ]
    heapq.heapify(nodes)
    forks: list[list[int]] = []
    while len(nodes) > 1:
        (light_weight, light), (heavy_weight, heavy) = heapq.heappop(nodes), heapq.heappop(nodes)
        heapq.heappush(nodes, (light_weight + heavy_weight, len(forks)))
        forks.append([light_weight, light_weight + heavy_weight, 0, light, heavy])
    table = np.array(forks, np.int64).reshape(-1, 5)
    # Where the tree allows it no source is off by more than 1, so no stretch is by more than 2.
    table[:, 2] = max(_LEAST_TOLERANCE, int(_TOLERANCE_UNIT / _largest_gain(forks)))
    return table, nodes[0][1]


def _largest_gain(forks: list[list[int]]) -> float:
    """By how much a source can be off its share if every fork is off by 1."""
    above = {len(forks) - 1: 0.0}  # for a fork, the sum of 1 / weight from it up to below the root
    largest = 1.0
    for number, (light_weight, weight, _, light, heavy) in reversed(list(enumerate(forks))):
        for child, own in (light, light_weight), (heavy, weight - light_weight):
            if child < 0:
                largest = max(largest, 1 + own * above[number])
            else:
                above[child] = above[number] + 1 / own
    return largest
