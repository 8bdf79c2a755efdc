"""How many workers `num_workers="auto"` runs. No I/O."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

_DECISION_SECONDS = 0.2
_LEAST_RECEIVING_SECONDS = 5e-5  # what a batch costs the trainer, besides its own step
_WAITING = 0.02  # the share of the time from which the trainer counts as waiting
# Multiples of the workers that would just keep up. The spare ones let loading get ahead, at an
# epoch's start and after a slow sample. Between the outer two, the size is left alone.
_TOO_FEW, _HEADROOM, _TOO_MANY = 1.25, 1.6, 1.95
_MAX_GROWTH = 4
_IDLE_SECONDS = 1.0  # for which workers must be unneeded before they are retired
_RETRY_SECONDS = 30  # after which a size that did not help may be tried again
_CHEAP_BATCH_SECONDS = 0.002  # only such batches are ever made in the trainer


class Totals(NamedTuple):
    """A loader's running totals. Times are in seconds."""

    elapsed: float
    waited: float  # by the trainer, for batches
    trainer_cpu: float
    delivered: int
    loaded: int
    busy: float  # loading, summed over the workers, as are the next two
    cpu: float
    waiting_for_cpu: float


class _Costs(NamedTuple):
    """The seconds that one batch took, on average, since the last decision."""

    step: float  # the trainer's own work
    wait: float
    trainer: float  # the least time between two batches that the trainer could manage
    busy: float  # in a worker
    alone: float  # the same, if it had a core to itself
    cpu: float

    @classmethod
    def of(cls, span: Totals) -> _Costs:
        interval, wait = span.elapsed / span.delivered, span.waited / span.delivered
        step, cpu = interval - wait, max(span.cpu / span.loaded, 1e-6)
        receiving = min(span.trainer_cpu / span.delivered, interval)
        trainer = max(step + _LEAST_RECEIVING_SECONDS, receiving)
        alone = max(cpu, (span.busy - span.waiting_for_cpu) / span.loaded)
        return cls(step, wait, trainer, max(span.busy / span.loaded, 1e-6), alone, cpu)


class WorkerCount:
    """Predicts the right size from what a batch costs, and takes back a step that did not help.

    The time that a batch takes is known after a few of them, long before a rate would be.
    """

    def __init__(self, cores: float, most: int) -> None:
        self.size = max(1, min(most, math.ceil(cores), 4))
        self.most = most
        self._cores = cores
        self._may_be_zero: Callable[[], bool] = bool
        self._since: Totals | None = None
        self._clock = self._changed_at = 0.0
        self._unsettled = self.size  # batches that do not count: a worker's first is slow
        self._before: tuple[int, _Costs] | None = None  # a step that has yet to be judged
        self._ceiling, self._ceiling_until, self._zero_from = most, 0.0, 0.0
        self._idle: tuple[float, int] | None = None  # since when, and the most needed since
        self._zero_has_lost = False  # the last time that it was judged

    def for_epoch(self, may_be_zero: Callable[[], bool]) -> WorkerCount:
        """A copy that goes on from here, so that no iterator changes another's size.

        `may_be_zero` is asked only when loading in the trainer would pay.
        """
        count = copy.copy(self)
        count._may_be_zero = may_be_zero
        if not count.size and not may_be_zero():
            assert count._before is not None
            count.size, count._before = count._before[0], None
        return count

    def update(self, now: Totals) -> int:
        """The size to run at from now on."""
        self._since, self._clock = self._since or now, now.elapsed
        span = Totals._make(new - old for new, old in zip(now, self._since, strict=True))
        if self._unsettled:
            if span.loaded >= self._unsettled:
                self._since, self._unsettled = now, 0
        elif span.elapsed >= _DECISION_SECONDS and span.delivered and span.loaded > self.size:
            self._since, costs = now, _Costs.of(span)
            size = self._size_with_workers(costs) if self.size else self._size_without(costs)
            if size != self.size:
                self._before, self._idle = (self.size, costs), None
                self._changed_at, self._zero_has_lost = self._clock, True
                self._unsettled, self.size = max(self.size, size), size
        return self.size

    def hold_at(self, size: int) -> None:
        """From the next decision on, run at most so many for a while."""
        self._ceiling, self._ceiling_until = size, self._clock + _RETRY_SECONDS

    def _size_without(self, costs: _Costs) -> int:
        """Workers come back if loading here loses at once or twice in a row, or to be compared."""
        assert self._before is not None
        workers, with_workers = self._before
        lost = costs.step + costs.wait > 1.1 * (costs.step + with_workers.wait)
        had_lost, self._zero_has_lost = self._zero_has_lost, lost
        if lost and had_lost:
            self._zero_from = self._clock + _RETRY_SECONDS
            return workers
        is_stale = self._clock > self._changed_at + 2 * _RETRY_SECONDS
        return workers if is_stale and _is_waiting(costs) else 0

    def _size_with_workers(self, costs: _Costs) -> int:
        size = self.size
        self._judge_growth(costs)
        cheap = costs.alone < min(_CHEAP_BATCH_SECONDS, 1.3 * costs.wait)
        if cheap and self._clock >= self._zero_from and self._may_be_zero():
            return 0
        ceiling = self._ceiling if self._clock < self._ceiling_until else self.most
        if size > ceiling:
            return ceiling
        # Beyond the cores, workers help only for the time that they are blocked.
        useful = max(1, math.ceil(self._cores * costs.alone / costs.cpu - 0.5))
        keeping_up = costs.busy / costs.trainer
        wanted = max(1, min(math.ceil(_HEADROOM * keeping_up), useful, ceiling))
        # Workers that only just keep up make the trainer wait at the next epoch's start.
        if wanted > size and size < _TOO_FEW * keeping_up:
            return min(wanted, _MAX_GROWTH * size)
        if wanted >= size or (size <= _TOO_MANY * keeping_up and useful >= 0.8 * size):
            self._idle = None
            return size
        since, needed = self._idle or (self._clock, wanted)
        self._idle = since, max(needed, wanted)
        return self._idle[1] if self._clock - since >= _IDLE_SECONDS else size

    def _judge_growth(self, costs: _Costs) -> None:
        """Batches that got slower as workers were added share something, such as one disk."""
        before, self._before = self._before, None
        if before and 0 < before[0] < self.size:
            # As many workers as this would do the same, if each were as fast as before.
            effective = self.size * before[1].busy / costs.busy
            if effective < 0.7 * self.size:
                self.hold_at(max(before[0], math.ceil(1.1 * effective)))


def _is_waiting(costs: _Costs) -> bool:
    return costs.wait > _WAITING * (costs.step + costs.wait)
