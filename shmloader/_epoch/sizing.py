"""How many workers `num_workers="auto"` runs. No I/O."""

from __future__ import annotations

import math
from typing import NamedTuple

_DECISION_SECONDS = 0.2
_TRAINER_SECONDS_PER_BATCH = 5e-5  # what receiving a batch costs
_HEADROOM = 1.6  # spare workers let loading get ahead, at an epoch's start and after a slow sample
_MAX_GROWTH = 4
_WAITING = 0.02  # the share of the time from which the trainer counts as waiting
_RETRY_SECONDS = 30  # after which a size that did not help may be tried again
_CHEAP_BATCH_SECONDS = 0.002  # only such batches are ever made in the trainer


class Totals(NamedTuple):
    """A loader's running totals. Times are in seconds."""

    elapsed: float
    waited: float
    delivered: int
    loaded: int
    busy: float
    cpu: float
    waiting_for_cpu: float


class WorkerCount:
    """Predicts the right size from what a batch costs, and takes back a step that did not help.

    The time that a batch takes is known after a few of them, long before a rate would be.
    """

    def __init__(self, cores: float, most: int, *, may_be_zero: bool) -> None:
        self.size = max(1, min(most, math.ceil(cores), 4))
        self.most = most
        self._cores, self._may_be_zero = cores, may_be_zero
        self._since: Totals | None = None
        self._unsettled = 0  # batches still to come that were begun at the earlier size
        self._before = (0, 0.0, 0.0)  # the size before a step, a batch's time, and the wait for one
        self._ceiling, self._ceiling_until, self._zero_from = most, 0.0, 0.0

    def update(self, now: Totals) -> int:
        """The size to run at from now on."""
        if self._since is None:
            self._since, self._unsettled = now, self.size  # a worker's first batch is slow
        span = Totals._make(new - old for new, old in zip(now, self._since, strict=True))
        if self._unsettled:
            if span.loaded >= self._unsettled:
                self._since, self._unsettled = now, 0
        elif span.elapsed >= _DECISION_SECONDS and span.delivered and span.loaded > self.size:
            self._since = now
            self._decide(span, now.elapsed)
        return self.size

    def _decide(self, span: Totals, clock: float) -> None:
        size, (earlier_size, earlier_busy, earlier_wait) = self.size, self._before
        busy, interval = span.busy / span.loaded, span.elapsed / span.delivered
        step = (span.elapsed - span.waited) / span.delivered
        if clock >= self._ceiling_until:
            self._ceiling = self.most
        if size == 0:
            if step + busy > 1.1 * (step + earlier_wait):
                self._zero_from = clock + _RETRY_SECONDS
                self._change(earlier_size, busy, 0.0)
            return
        if 0 < earlier_size < size:
            # As many workers as this would do the same, if each were as fast as before.
            effective = size * earlier_busy / busy
            if effective < 0.7 * size:
                self._ceiling = max(earlier_size, math.ceil(1.1 * effective))
                self._ceiling_until = clock + _RETRY_SECONDS
        self._before = 0, 0.0, 0.0
        wait = interval - step
        alone = max(span.cpu, span.busy - span.waiting_for_cpu) / span.loaded
        cheap = self._may_be_zero and alone < _CHEAP_BATCH_SECONDS and clock >= self._zero_from
        if cheap and alone < 1.3 * wait:
            self._change(0, busy, wait)
            return
        needed = math.ceil(_HEADROOM * busy / (step + _TRAINER_SECONDS_PER_BATCH))
        # Beyond the cores, workers help only for the time that they are blocked.
        useful = math.ceil(self._cores * alone / max(span.cpu / span.loaded, 1e-6) - 0.5)
        most = max(1, min(useful, self._ceiling, self.most))
        if size > most and (size > self._ceiling or most < 0.8 * size):
            self._change(most, busy, wait)
        elif wait > _WAITING * interval and min(needed, most) > size:
            self._change(min(needed, most, _MAX_GROWTH * size), busy, wait)
        elif needed < 0.85 * size:
            self._change(max(needed, size // _MAX_GROWTH, 1), busy, wait)

    def _change(self, size: int, busy: float, wait: float) -> None:
        self._before = self.size, busy, wait
        self._unsettled, self.size = max(self.size, size), size
