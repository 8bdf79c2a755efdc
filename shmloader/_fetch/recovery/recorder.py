"""Notes, task by task, what a recovery of a pass will need."""

from __future__ import annotations

import logging
import math
import os
from time import perf_counter
from typing import Any

from shmloader._fetch.dataset_state import same_state, traits_of
from shmloader._fetch.job import Job
from shmloader._fetch.recovery.contents import Buffers, outline
from shmloader._fetch.recovery.dataset_pass import DatasetPass
from shmloader._fetch.recovery.digest import NO_BATCH, Digester, chain
from shmloader._fetch.recovery.insides import insides
from shmloader._fetch.recovery.kept_offsets import is_kept
from shmloader._transport.pass_record import Advance, PassRecord

# A recovery compares at least this much. Less could match by chance, as a mixer's choices may.
_LEAST_SAMPLES, _LEAST_TASKS = 32, 4
_SHARE_OF_TIME = 0.02  # that states may take; sending one to the trainer is reckoned by its size
_SECONDS_PER_BYTE = 3e-9
# A state as cheap as this is also taken whenever the pass has grown by an eighth.
_CHEAP_SECONDS, _CHEAP_BYTES = 0.001, 4096
_TELLING_BATCH = 4  # samples; a smaller batch may come first in another order by chance


def checked_tasks(job: Job) -> int:
    """The fewest tasks between two snapshots."""
    return max(_LEAST_TASKS, math.ceil(_LEAST_SAMPLES / (job.batch_size or 1)))


def measures(job: Job) -> dict[str, float]:
    """What one pass may leave to the next without any state saying so."""
    roots = job.roots()
    lengths = {f"len({path})": length for path, length in Buffers(roots).lengths().items()}
    return outline(roots).numbers | lengths


def outlives_pass(job: Job, *, persistent: bool) -> bool:
    """Whether the next pass may depend on what this one does to the dataset."""
    return persistent and not traits_of(job.dataset).starts_afresh


class Digests:
    """Of one task's batch at a time."""

    def __init__(self) -> None:
        self._digester, self._last, self._has_failed = Digester(), NO_BATCH, False

    def inspect(self, batch: Any, *where: Any) -> None:
        """`where` are the writes and the slot of a batch that has been sent."""
        try:
            self._last = self._digester(batch, *where)
        except Exception:  # the batch itself is good
            self._last = int.from_bytes(os.urandom(7))  # so that no check passes
            if not self._has_failed:
                self._has_failed = True
                logging.getLogger("shmloader").exception(
                    "shmloader cannot read a batch, so a resume or a restart will be an error."
                )

    def take(self) -> int:
        last, self._last = self._last, NO_BATCH
        return last


class Recorder(Digests):
    """Call `inspect` with each batch, and `advance` after each task."""

    def __init__(
        self, job: Job, source: DatasetPass, record: PassRecord, before: dict[str, float] | None
    ) -> None:
        """`before` are the dataset's measures before this pass, if a later one may follow."""
        super().__init__()
        self.failure: str | None = None  # why the pass must not go on
        self._job, self._source, self._before = job, source, before
        self._done, self._digest = record.done, record.digest or 0
        self._has_ended = record.ended
        known = (record.previous or record).counters
        self._counted = {path for path, _ in known}
        if before is not None and record.done:
            # What the recovery has changed may stay so until the pass ends, and counts too.
            self._counters(before)
            self._before = measures(job)
        previous = record.previous
        self._after_load = previous if previous and previous.restored and previous.ended else None

        self._spacing = max(checked_tasks(job), job.options.snapshot_every or 0)
        last = record.snapshots[-1] if record.snapshots else None
        self._last_state = last and last.state
        self._earliest: float = last.at + self._spacing if last else 0
        self._latest: float = math.inf
        self._due_at = 0.0
        if source.has_state:
            source.watch_inner_streams()
        else:
            self._earliest = math.inf

    def inspect(self, batch: Any, *where: Any) -> None:
        super().inspect(batch, *where)
        if not self._done and self._after_load:
            self._check_start(self._after_load)

    def check_length(self) -> None:
        """Call as the dataset is found used up."""
        previous = self._after_load
        skipped = previous.restored.at if previous and previous.restored else 0
        # Epochs of packed samples differ by a few batches anyway.
        if previous and skipped >= 2 * _LEAST_TASKS and self._done + 1 == previous.done - skipped:
            self._fail()

    def hurry(self) -> None:
        """Take the next state soon, whatever it costs."""
        self._due_at = 0.0

    def advance(self, ended: bool) -> Advance | None:
        digest = self.take()
        if self._has_ended or self.failure:
            return None
        self._done = done = self._done + 1
        self._digest = chain(self._digest, digest)
        news: dict[str, Any] | None = None
        if ended:
            self._has_ended, news = True, {"end_state": self._source.state(of_iterator=False)}
        elif done >= self._earliest and (done >= self._latest or perf_counter() >= self._due_at):
            news = {"snapshot": self._snapshot()}
        if (ended or done == 1) and self._before is not None:
            news = {**(news or {}), "counters": self._counters(self._before)}
        return ended, self._digest, news

    def _snapshot(self) -> tuple[Any, ...] | None:
        started, done = perf_counter(), self._done
        state = self._source.state()
        is_cheap = perf_counter() - started < _CHEAP_SECONDS and len(state or b"") < _CHEAP_BYTES
        taken = None
        if state and state != self._last_state:  # one that stands still is no position
            self._last_state = state
            held = insides(self._job, self._source.iterator, self._counted)
            taken = state, tuple(each for each in held.items() if each[1])
        now = perf_counter()
        self._earliest = done + self._spacing
        if not self._job.options.snapshot_every:
            cost = now - started + _SECONDS_PER_BYTE * len(state or b"")
            self._due_at = now + cost / _SHARE_OF_TIME
            self._latest = done + done // 8 if is_cheap else math.inf
        return taken

    def _counters(self, before: dict[str, float]) -> tuple[tuple[str, float], ...]:
        now = measures(self._job)
        self._counted |= {path for path, value in now.items() if before.get(path, value) != value}
        return tuple(each for each in now.items() if each[0] in self._counted)

    def _check_start(self, previous: PassRecord) -> None:
        assert previous.restored is not None
        _, digest, state, offsets = previous.restored
        numbers = outline(self._job.roots()).numbers if offsets else {}
        if any(is_kept(offset, previous.counters, numbers) for offset in offsets):
            self._fail()
        now = state and self._source.state(of_iterator=False)
        is_telling = (self._job.batch_size or 1) >= _TELLING_BATCH and digest not in previous.marks
        if (is_telling and chain(0, self._last) == digest) or (
            state and now and same_state(state, now)
        ):
            self._fail()

    def _fail(self) -> None:
        self.failure = (
            f"This epoch of {type(self._job.dataset).__qualname__} began where an earlier one was "
            "resumed or restarted, so it lacks the samples before that. What its load_state_dict() "
            "sets must apply to the next __iter__ alone: reset it there, or as the pass ends."
        )
        raise RuntimeError(self.failure)
