"""A map-style dataset is redone by index, which is wrong if its samples depend on earlier calls.

So a worker whose dataset counts, iterates or makes a generator as it loads reports each batch's
digest, and the worker that takes its place loads the last of those batches again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from shmloader._fetch.fetch import Fetcher
from shmloader._fetch.job import Job
from shmloader._fetch.produce import Producer
from shmloader._fetch.recovery.contents import outline
from shmloader._fetch.recovery.recorder import Digests
from shmloader._introspect.members import class_member
from shmloader._random.rng import Generator
from shmloader._transport.pass_record import Advance, Witness

_LOOK_AGAIN_AFTER = 8  # times as many batches


class SelfChanges(Digests):
    """The recorder of a worker's map-style dataset. Until that changes, it only counts."""

    def __init__(self, job: Job, restored: Sequence[Generator]) -> None:
        """`restored` are the generators that a new worker gets the states of."""
        super().__init__()
        self._job, self._restored = job, {id(each.source) for each in restored}
        self._at_start = outline(job.roots()).numbers
        self._batches, self._next_look = 0, 1
        self._found: dict[str, Any] | None = None

    def inspect(self, batch: Any, *where: Any) -> None:
        self._batches += 1
        if self._batches == self._next_look and not self._found:
            self._next_look *= _LOOK_AGAIN_AFTER
            self._found = next(({"path": path} for path in self._changing()), None)
        if self._found:
            super().inspect(batch, *where)

    def advance(self, ended: bool) -> Advance | None:
        return (False, digest, self._found) if self._found and (digest := self.take()) else None

    def _changing(self) -> Iterator[str]:
        """The paths of iterators, of generators made since the start, and of moved numbers."""
        now = outline(self._job.roots())
        for node in now.nodes:
            kind, parent = type(node.value), node.parent
            if class_member(kind, "__next__") and not class_member(kind, "fileno"):
                yield node.path
            elif parent is None or not self._as_generator(parent.value):
                generator = self._as_generator(node.value)
                if generator and id(generator.source) not in self._restored:
                    yield node.path
        yield from (
            path for path, old in self._at_start.items() if now.numbers.get(path, old) != old
        )

    def _as_generator(self, value: Any) -> Generator | None:
        return self._job.framework.as_generator(value, "")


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
