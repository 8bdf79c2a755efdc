"""A shuffling distributed sampler repeats its order, because nobody calls its `set_epoch`."""

from __future__ import annotations

from shmloader._diagnostics.mistakes.verdict import Verdict
from shmloader._runtime.epoch.sampler import SamplerAdapter

# A pass that is left after fewer batches is a look at the data, which the next pass may repeat.
_BATCHES_OF_A_REAL_PASS = 16


class OrderJudge:
    """In the trainer. It compares each pass's order with that of the last real pass."""

    def __init__(self) -> None:
        self._present: tuple[int, int | None] | None = None
        self._used: tuple[int, int | None] | None = None

    def on_epoch(self, sampler: SamplerAdapter, *, resumed: bool) -> Verdict | None:
        self._present = None
        if not sampler.needs_set_epoch:
            return None
        self._present = sampler.with_epoch.seed, sampler.epoch()
        if resumed or self._present != self._used:
            return None
        return Verdict(
            "order",
            f"The {type(sampler.with_epoch).__name__} repeats the order of the last epoch, and "
            "gives this rank the same samples again. Call sampler.set_epoch(epoch) before each "
            "epoch, or pass shuffle=False to the sampler if the order does not matter.",
        )

    def on_epoch_end(self, delivered: int, finished: bool) -> None:
        if finished or delivered >= _BATCHES_OF_A_REAL_PASS:
            self._used = self._present
