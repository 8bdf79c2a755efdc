"""A map-style dataset is redone by index, which is wrong if its samples depend on earlier calls.

So a worker whose dataset counts or iterates as it loads reports each batch's digest, and the
worker that takes its place loads the last of those batches again.
"""

from __future__ import annotations

from typing import Any

from shmloader._fetch.fetch import Fetcher
from shmloader._fetch.job import Job
from shmloader._fetch.produce import Producer
from shmloader._fetch.recovery.contents import iterators_in, numbers_in
from shmloader._fetch.recovery.recorder import Digests
from shmloader._transport.pass_record import Advance, Witness

_LOOK_AGAIN_AFTER = 8  # times as many batches


class SelfChanges(Digests):
    """The recorder of a worker's map-style dataset. Until that changes, it only counts."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._roots = job.roots()
        self._at_start = numbers_in(self._roots)
        self._batches, self._next_look = 0, 1
        self._found: dict[str, Any] | None = None

    def inspect(self, batch: Any, *where: Any) -> None:
        self._batches += 1
        if self._batches == self._next_look and not self._found:
            self._next_look *= _LOOK_AGAIN_AFTER
            now = numbers_in(self._roots)
            moved = [path for path, value in self._at_start.items() if now.get(path) != value]
            if paths := iterators_in(self._roots) + moved:
                self._found = {"path": paths[0]}
        if self._found:
            super().inspect(batch, *where)

    def advance(self, ended: bool) -> Advance | None:
        return (False, digest, self._found) if self._found and (digest := self.take()) else None


def why_not_redone(job: Job, fetcher: Fetcher, witness: Witness, indices: Any) -> str | None:
    """None if this copy of the dataset gives that batch too. The generators must be as then."""
    digests = Digests()
    if witness.seed:
        fetcher.seed(witness.seed)
    try:
        digests.inspect(Producer(job, fetcher.marker, None).produce(fetcher, indices))
        outcome = "gave another batch"
    except Exception as error:
        outcome = f"raised {error!r:.200}"
    if digests.take() == witness.digest:
        return None
    return (
        f"{witness.path} changes as samples are loaded, and for the same indices a new worker "
        f"{outcome}. To make it exact, let __getitem__ depend only on its index and on seeded "
        "generators, or use an iterable dataset."
    )
