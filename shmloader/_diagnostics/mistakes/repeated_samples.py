"""Each worker yields the whole of an iterable dataset, in the same order or in one of its own."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from shmloader._diagnostics.mistakes.allowance import Allowance
from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch.hook import Hook
from shmloader._fetch.job import Job
from shmloader._transport.codec import Codec

_FIRST_SAMPLES, _FIRST_SECONDS = 16, 0.2
_MOST_SAMPLES = 100_000
# Fewer different samples could match by chance. Dummy data, which is all alike, is no mistake.
_FEWEST_IN_ORDER, _FEWEST_IN_ANY_ORDER = 3, 8


class Samples(NamedTuple):
    """Equal in two workers only if they yield the same samples."""

    how: str  # "first", "all in order" or "all in any order"
    digest: bytes


class SampleJudge:
    """In the trainer."""

    def __init__(self) -> None:
        self._first_with: dict[tuple[int, Samples], int] = {}  # a worker's id

    def check(self, launch: int, worker: int, samples: Samples) -> Verdict | None:
        twin = self._first_with.setdefault((launch, samples), worker)
        if twin == worker:
            return None
        text = (
            f"Workers {min(twin, worker)} and {max(twin, worker)} yield the same samples of the "
            "iterable dataset, so its data is duplicated. Each worker runs all of __iter__: pass "
            "the items through shmloader.shard(items) there, before any shuffling. If a generator "
            "of your own makes them, seed it with shmloader.worker_info().seed."
        )
        return Verdict("repeated samples", text, Severity.WRONG)


class SampleCheck(Hook):
    """In a worker, for one pass. It goes beyond the first samples while that costs little."""

    _codec: Codec

    def __init__(self, job: Job) -> None:
        self.watches_tasks = True
        self._framework = job.framework
        self._allowance = Allowance()
        self._digests: list[bytes] = []
        self._found: list[Samples] = []

    def on_begin(self) -> None:
        """An earlier epoch may have been only a look at the first batch."""
        self._codec, self._digests = self._framework.codec(by_value=True), []

    def after_task(self, indices: Any) -> list[Samples]:
        found, self._found = self._found, []
        return found

    def on_samples(self, samples: list[Any], ended: bool) -> None:
        digests, found = self._digests, self._found
        with self._allowance.spending():
            for sample in samples:
                count = len(digests)
                is_affordable = self._allowance.remains(_FIRST_SECONDS * (count < _FIRST_SAMPLES))
                digest = self._digest(sample) if is_affordable and count < _MOST_SAMPLES else None
                if digest is None:
                    self.watches_tasks = False
                    return
                digests.append(digest)
                if len(digests) == _FIRST_SAMPLES:
                    found += _evidence("first", digests, _FEWEST_IN_ORDER)
        if ended:
            found += _evidence("all in order", digests, _FEWEST_IN_ORDER)
            found += _evidence("all in any order", sorted(digests), _FEWEST_IN_ANY_ORDER)
        self.watches_tasks = not ended

    def _digest(self, sample: Any) -> bytes | None:
        if type(sample) is int or type(sample) is str:  # these take a tenth of the codec's time
            return hashlib.sha256(repr(sample).encode()).digest()[:12]
        try:
            layout, buffer = self._codec.dumps(sample, "sample")
        except Exception:  # samples need not be picklable, since only batches travel
            return None
        digest = hashlib.sha256(buffer)
        digest.update(repr(layout).encode())
        return digest.digest()[:12]


def _evidence(how: str, digests: list[bytes], fewest: int) -> list[Samples]:
    """Nothing if the samples repeat among themselves, as then correct shares can be equal too."""
    distinct = len(set(digests))
    if distinct < fewest or 2 * distinct <= len(digests):
        return []
    return [Samples(how, hashlib.sha256(b"".join(digests)).digest())]
