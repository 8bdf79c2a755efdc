"""A seeded permutation of `range(length)` that can be read anywhere, in constant memory.

Stored sampler states depend on these exact orders, so they must never change.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# A Feistel network mixes halves of a few bits poorly, so short ranges are shuffled outright.
_TABLE_UP_TO = 1 << 16
_ROUNDS = 8
_U = np.uint64


class Permutation:
    def __init__(self, length: int, seed: int, epoch: int) -> None:
        self._length = length
        words = [part for n in (seed, epoch) for part in (n & 0xFFFFFFFF, (n >> 32) & 0xFFFFFFFF)]
        entropy = np.random.SeedSequence(words)
        self._keys = entropy.generate_state(_ROUNDS, _U)
        self._half_bits = ((length - 1).bit_length() + 1) // 2
        self._table = None
        if length <= _TABLE_UP_TO:
            self._table = np.random.RandomState(np.random.MT19937(entropy)).permutation(length)

    def at(self, positions: NDArray[np.uint64]) -> list[int]:
        if self._table is not None:
            return list(self._table[positions.astype(np.intp)].tolist())
        values = self._encrypt(positions)
        # The network permutes a range up to four times as long: go on until back inside ours.
        outside = np.flatnonzero(values >= _U(self._length))
        while outside.size:
            values[outside] = self._encrypt(values[outside])
            outside = outside[values[outside] >= _U(self._length)]
        return list(values.tolist())

    def _encrypt(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        bits = _U(self._half_bits)
        left, right = values >> bits, values & _U((1 << self._half_bits) - 1)
        for key in self._keys:
            left, right = right, left ^ (_mix(right + key) >> (_U(64) - bits))
        return np.asarray((left << bits) | right, _U)


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The multiply and shift steps of SplitMix64, whose high bits depend on every input bit."""
    values = (values ^ (values >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    return (values ^ (values >> _U(27))) * _U(0x94D049BB133111EB)
