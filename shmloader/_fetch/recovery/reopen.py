"""Chooses how a fresh copy of an iterable dataset gets to where a record says, for a restart and a
resume alike: the cheapest way first, and the next one if its check fails."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from functools import partial

from shmloader._accel import fast_paths
from shmloader._fetch.dataset_state import same_state, traits_of
from shmloader._fetch.iterable import begin_pass
from shmloader._fetch.job import Job
from shmloader._fetch.recovery.dataset_pass import load_between_passes
from shmloader._fetch.recovery.inexact import STREAM_ADVICE, Inexact, accepted
from shmloader._fetch.recovery.recorder import Recorder, checked_tasks, measures, outlives_pass
from shmloader._fetch.recovery.replay import Differs, Opened, Replayer
from shmloader._fetch.recovery.undo import Undo
from shmloader._random.rng import Generator, RngState
from shmloader._transport.pass_record import FIRST_TRAINER_DRAWS, PassRecord

Way = tuple[str, Callable[[], Opened]]  # how messages speak of it, and the attempt

_BY_STATE, _BY_REPLAY = "From its own state", "From the epoch's start"
_END = object()


class Reopening:
    """For one call of `run`. That raises Inexact, and leaves the dataset as it was, if it fails."""

    def __init__(
        self,
        job: Job,
        marker: memoryview,
        generators: list[Generator],
        set_generators: Callable[[RngState | None], None],
        *,
        persistent: bool,
    ) -> None:
        """`persistent` says that this copy of the dataset serves several passes."""
        self.warning: str | None = None
        self._job, self._marker, self._persistent = job, marker, persistent
        self._replayer = Replayer(job, marker, generators, set_generators)
        self._traits = traits_of(job.dataset)
        self._undo = Undo(job.roots(), generators)
        self._failures: dict[str, str] = {}
        self._last_way = ""

    def run(self, record: PassRecord, *, strict: bool, restarted: bool = False) -> Opened:
        """The caller sets the generators afterwards, unless the pass has only begun."""
        job, outlives = self._job, outlives_pass(self._job, persistent=self._persistent)
        before = measures(job) if record.done and outlives else None
        ways = self._within_pass(record) if record.done else self._before_pass(record, restarted)
        opened = self._first_of(ways)
        if opened is None:
            reason = self._reason(record.previous or record)
            opened = None if strict else self._first_of(self._unchecked(record))
            if opened is None:
                raise Inexact(reason)
            self.warning = accepted(reason)
        elif _BY_STATE in self._failures and record.done and self._last_way == _BY_REPLAY:
            self.warning = (
                f"shmloader replayed {record.done} batches, and they are those that were "
                f"delivered. The dataset's state_dict() is incomplete. {self._failure(_BY_STATE)}"
            )
        fetcher, record = opened
        if record.done:
            fetcher.recorder = Recorder(job, fetcher.source, record, before)
        fast_paths.take()
        return opened

    def _first_of(self, ways: list[Way]) -> Opened | None:
        for name, attempt in ways:
            self._last_way = name
            try:
                return attempt()
            except Differs as error:
                failure = str(error)
            except Exception as error:
                failure = f"it raised {error!r:.300}"
                logging.getLogger("shmloader").info("%s, %s", name, failure, exc_info=True)
            except BaseException:
                self._undo()
                raise
            self._failures.setdefault(name, failure)
            self._undo()
        return None

    def _within_pass(self, record: PassRecord) -> list[Way]:
        by_state, by_replay = self._by_state(record), self._by_replay(record)
        if record.digest is None:
            return by_state or by_replay
        # So near the start a replay costs as little, and it checks everything.
        is_early = record.snapshots and record.snapshots[0].at <= checked_tasks(self._job)
        return by_replay + by_state if is_early else by_state + by_replay

    def _by_state(self, record: PassRecord) -> list[Way]:
        if not record.snapshots:
            return []
        snapshot = record.snapshots[-1 if record.digest is None else 0]
        if snapshot.at == record.done and record.digest is not None:
            return []  # there is no batch to check it by
        orders = (True, False) if isinstance(self._job.dataset, Iterator) else (True,)
        load = partial(self._replayer.from_snapshot, record, snapshot)
        return [(_BY_STATE, partial(load, load_first=first)) for first in orders]

    def _by_replay(self, record: PassRecord) -> list[Way]:
        def replay(start: bytes | None, earlier_passes: int) -> Opened:
            self._bring_to_start(start, earlier_passes)
            return self._replayer.from_start(record)

        starts = [(record.start_state, 0), (None, 0), (None, record.passes * bool(record.counters))]
        return [(_BY_REPLAY, partial(replay, *each)) for each in dict.fromkeys(starts)]

    def _before_pass(self, record: PassRecord, restarted: bool) -> list[Way]:
        """A pass without a batch has no digest, so the one before it is checked instead."""
        previous, has_state = record.previous, self._traits.has_state
        start = self._start_state(record)
        load = partial(self._after_load, record, start, repeatable=restarted)
        if previous is None or self._traits.starts_afresh:
            return [(_BY_STATE if start else _BY_REPLAY, load)]
        if not previous.ended:
            may_go_on = has_state or previous.counters
            ways = self._within_pass(previous) if may_go_on else []
            return self._through(record, ways) or [(_BY_REPLAY, load)]
        was_moved = start and previous.end_state and not same_state(start, previous.end_state)
        if was_moved or previous.digest is None or hasattr(self._job.dataset, "set_epoch"):
            return [(_BY_STATE, load)]  # the user has said where this pass begins
        counted = partial(load, counters=dict(previous.counters))
        return [
            *self._through(record, self._by_state(previous) if has_state else []),
            ("Without its earlier epochs", counted),
            ("After a start of each earlier epoch", partial(counted, earlier_passes=record.passes)),
            *self._through(record, self._by_replay(previous)),
        ]

    def _through(self, record: PassRecord, ways_to_previous: list[Way]) -> list[Way]:
        def then_begin(attempt: Callable[[], Opened]) -> Opened:
            previous = attempt()[1]
            return self._begin(record._replace(previous=previous))

        return [(name, partial(then_begin, attempt)) for name, attempt in ways_to_previous]

    def _after_load(
        self,
        record: PassRecord,
        start: bytes | None,
        *,
        repeatable: bool = False,
        counters: dict[str, float] | None = None,
        earlier_passes: int = 0,
    ) -> Opened:
        if repeatable and not start:
            self._check_repeatable(record)
        previous, before = record.previous, measures(self._job) if earlier_passes else {}
        if not self._bring_to_start(start, earlier_passes) and previous and previous.done > 1:
            raise Differs("it yields nothing after the state of a finished epoch")
        now = measures(self._job) if counters or earlier_passes else {}
        # What the first samples of other passes have left in a buffer does not belong there.
        lengths = {path: value for path, value in before.items() if path.startswith("len(")}
        for path, value in (*(counters or {}).items(), *lengths.items()):
            if now.get(path, value) != value:
                raise Differs(f"{path} was {now[path]} in place of {value}")
        return self._begin(record._replace(previous=previous and previous._replace(restored=None)))

    def _check_repeatable(self, record: PassRecord) -> None:
        """The dead worker may have taken samples that no one can take again, as from a server."""
        digests = set()
        for _ in range(2):
            fetcher = self._replayer.open(record)
            digests.add(None if fetcher.source.has_state else self._replayer.reload(fetcher))
            del fetcher
            self._undo()
        if len(digests) > 1:
            raise Differs("it gave another first batch each time")

    def _begin(self, record: PassRecord) -> Opened:
        self._replayer.set_generators(record.start_rng)
        return begin_pass(self._job, self._marker, record, persistent=self._persistent)

    def _bring_to_start(self, start: bytes | None, earlier_passes: int) -> bool:
        """False if the dataset yields nothing any more.

        Many datasets count their epochs in `__iter__`, so `earlier_passes` are begun and left.
        After the state of a finished pass, some first yield its empty rest.
        """
        dataset, empty = self._job.dataset, 0

        def is_empty() -> bool:
            return next(iter(dataset), _END) is _END

        if not earlier_passes and load_between_passes(dataset, start):
            empty = 0 if not is_empty() else 1 + is_empty()
            self._undo()
            load_between_passes(dataset, start)
        for _ in range(earlier_passes + min(empty, 1)):
            is_empty()
        return empty < 2

    def _start_state(self, record: PassRecord) -> bytes | None:
        if self._traits.starts_afresh:
            return None
        return record.start_state or (record.previous and record.previous.end_state)

    def _unchecked(self, record: PassRecord) -> list[Way]:
        if record.done:
            record = record._replace(digest=None)
            return self._by_state(record) + self._by_replay(record)
        states = dict.fromkeys([self._start_state(record), None])
        return [(_BY_STATE, partial(self._after_load, record, state)) for state in states]

    def _failure(self, name: str) -> str:
        return f"{name}, {self._failures[name]}."

    def _reason(self, record: PassRecord) -> str:
        advice = STREAM_ADVICE
        if len(record.trainer_draws) >= FIRST_TRAINER_DRAWS:
            advice = (
                "It shares a global generator with the training loop. To make it exact, load in "
                "workers, or give the dataset a generator of its own."
            )
        found = " ".join(map(self._failure, self._failures))
        return f"the dataset does not give again what it gave before. {found} {advice}"
