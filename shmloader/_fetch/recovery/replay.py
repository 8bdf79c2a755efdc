"""Loads a pass's batches again, and compares them with what its record says was delivered."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shmloader._fetch.dataset_state import same_state
from shmloader._fetch.fetch import Exhausted
from shmloader._fetch.iterable import IterableFetcher
from shmloader._fetch.job import Job
from shmloader._fetch.produce import Producer
from shmloader._fetch.recovery.contents import outline
from shmloader._fetch.recovery.dataset_pass import DatasetPass
from shmloader._fetch.recovery.digest import chain
from shmloader._fetch.recovery.insides import first_loss, insides, local_lists
from shmloader._fetch.recovery.kept_offsets import offsets
from shmloader._fetch.recovery.recorder import Digests
from shmloader._random.rng import Generator, RngState, restore_all
from shmloader._transport.pass_record import Measures, PassRecord, Restored, Snapshot

Opened = tuple[IterableFetcher, PassRecord]


class Differs(Exception):
    """Its text says how what was loaded again differs from the record."""


class Replayer:
    """Each way returns a pass that stands where the record does, and the record to go on with.

    Where the record has no digest, nothing is compared, and it gets that of the replay.
    """

    def __init__(
        self,
        job: Job,
        marker: memoryview,
        generators: Sequence[Generator],
        set_generators: Callable[[RngState | None], None],
    ) -> None:
        self._job, self._marker, self._generators = job, marker, generators
        self.set_generators = set_generators
        self._producer, self._digests = Producer(job, marker, None), Digests()
        self._error = ""  # of the last task, if it failed

    def from_start(self, record: PassRecord) -> Opened:
        fetcher, digest, marks = self.open(record), 0, []
        known, draws = _known_digests(record), dict(record.trainer_draws)
        for done in range(1, record.done + 1):
            digest = chain(digest, self.reload(fetcher, draws.get(done - 1)))
            self._compare(known, done, digest)
            marks += [] if done & (done - 1) else [digest]
        if record.digest is None:
            record = record._replace(digest=digest, marks=tuple(marks), snapshots=())
        return fetcher, record._replace(restored=None)

    def from_snapshot(self, record: PassRecord, snapshot: Snapshot, *, load_first: bool) -> Opened:
        self.set_generators(record.start_rng)
        fresh = self._numbers()
        source = DatasetPass(self._job.dataset, snapshot.state, load_first=load_first)
        after_load = self._numbers()
        fetcher = IterableFetcher(self._job, self._marker, source)
        self.set_generators(snapshot.rng)
        known, draws = _known_digests(record), dict(record.trainer_draws)
        digest, restored = snapshot.digest, Restored(snapshot.at, -1, None)
        for done in range(snapshot.at + 1, record.done + 1):
            loaded = self.reload(fetcher, draws.get(done - 1))
            digest = chain(digest, loaded)
            self._compare(known, done, digest)
            if done == snapshot.at + 1:
                state = source.state(of_iterator=False)
                has_moved = state and not same_state(state, snapshot.state)
                found = tuple(offsets(fresh, after_load, self._numbers()))
                state = state if has_moved else None
                restored = Restored(snapshot.at, chain(0, loaded), state, found)
                if known and len(record.snapshots) == 1:
                    # No later snapshot is there to compare with, but what is held back only grows.
                    self._compare_insides(source, snapshot, record, local_lists(snapshot.insides))
            if known and done == record.snapshots[-1].at:
                self._compare_insides(source, snapshot, record, record.snapshots[-1].insides)
        if record.digest is None:
            record = record._replace(digest=digest, marks=(), snapshots=(snapshot,))
        return fetcher, record._replace(restored=restored if source.has_loaded_dataset else None)

    def open(self, record: PassRecord) -> IterableFetcher:
        self.set_generators(record.start_rng)
        source = DatasetPass(self._job.dataset)
        if source.has_state:
            source.watch_inner_streams()
        return IterableFetcher(self._job, self._marker, source)

    def reload(self, fetcher: IterableFetcher, rng: RngState | None = None) -> int:
        """The digest of the next task."""
        restore_all(self._generators, rng)
        self._error = ""
        try:
            self._digests.inspect(self._producer.produce(fetcher, None))
        except Exhausted:
            self._error = " (the dataset had ended)"
        except Exception as error:  # if it failed the first time too, that was reported then
            self._error = f" (it raised {error!r:.200})"
        return self._digests.take()

    def _numbers(self) -> dict[str, float]:
        return outline(self._job.roots()).numbers

    def _compare(self, known: dict[int, int], done: int, digest: int) -> None:
        if known.get(done, digest) != digest:
            raise Differs(f"it gave other samples by its batch {done}{self._error}")

    def _compare_insides(
        self, source: DatasetPass, loaded: Snapshot, record: PassRecord, before: Measures
    ) -> None:
        now = insides(self._job, source.iterator, dict(record.counters))
        samples = loaded.at * (self._job.batch_size or 1)
        if loss := first_loss(before, now, samples, record.passes):
            raise Differs(loss)


def _known_digests(record: PassRecord) -> dict[int, int]:
    if record.digest is None:
        return {}
    known = {1 << power: digest for power, digest in enumerate(record.marks)}
    return (
        known | {each.at: each.digest for each in record.snapshots} | {record.done: record.digest}
    )
