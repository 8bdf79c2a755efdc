"""When a loader's fetches run without the ops, because those have saved it no time.

After fetches that saved none, ever more are idle: not even watched for calls to the libraries. So
are most epochs, while no fetch of the loader has saved any.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping

from shmloader._accel import fast_paths

_FRUITFUL, _FRUITLESS = "fetches that saved time", "fetches that saved none"
_MOST_FRUITLESS = 5  # after so many in a row, the stretch of idle fetches is at its longest
_EPOCHS_BETWEEN_TRIES = 8
_IDLE_SECONDS = 10.0


class Idling:
    """`left` is the number of fetches that are now to be idle.

    An idle fetch measures nothing, so it is taken to tally what those that saved nothing did on
    average. With `tallies`, which are those, it begins as if several fetches had saved nothing, and
    stays idle for long enough to pay for a new worker's first use of the ops.
    """

    def __init__(self, tallies: Mapping[str, int] | None) -> None:
        self._average = list((tallies or {}).items())
        self._sums, self._summed = Counter[str](), 0
        self._in_a_row = 0 if tallies is None else _MOST_FRUITLESS - 1
        self._until = 0.0 if tallies is None else time.monotonic() + _IDLE_SECONDS
        self.left = self._stretch()

    def count_idle(self) -> None:
        self.left -= 1
        if not self.left and time.monotonic() < self._until:
            self.left = self._stretch()
        for name, amount in self._average:
            fast_paths.tally(name, amount)

    def count_fruitful(self) -> None:
        self._in_a_row = 0
        fast_paths.tally(_FRUITFUL, 1)

    def count_fruitless(self, before: Mapping[str, int], *, had_ops: bool) -> None:
        """`before` are the thread's tallies as the fetch began."""
        self._in_a_row += 1
        self.left = self._stretch()
        self._sums += Counter(fast_paths.tallies()) - Counter(before)
        self._summed += 1
        self._average = [(name, total // self._summed) for name, total in self._sums.items()]
        if had_ops:
            fast_paths.tally(_FRUITLESS, 1)

    def _stretch(self) -> int:
        return max((1 << 2 * min(self._in_a_row, _MOST_FRUITLESS)) - 4, 0)


def is_in_vain(tallies: Mapping[str, int], epochs: int) -> bool:
    """Whether a loader's next epoch should begin idle, given its tallies over so many epochs."""
    has_failed = tallies.get(_FRUITLESS, 0) > 1 and _FRUITFUL not in tallies
    return has_failed and epochs % _EPOCHS_BETWEEN_TRIES != 0
