"""What is known of one worker's pass over a dataset: enough to get back, and to check."""

from __future__ import annotations

from typing import Any, NamedTuple

from shmloader._random.rng import RngState

# Each entry of `trainer_draws` takes up to 10 KB of a checkpoint.
FIRST_TRAINER_DRAWS = 128
MOST_TRAINER_DRAWS = 1024

Measures = tuple[tuple[str, float], ...]  # by the path of an attribute or a local variable
# What a task adds: whether the pass has ended, the running digest, and seldom some other fields.
Advance = tuple[bool, int, dict[str, Any] | None]


class Snapshot(NamedTuple):
    """The dataset's own state, and all else that held at that moment."""

    at: int  # tasks done
    digest: int
    rng: RngState | None
    state: bytes
    insides: Measures = ()  # of what its iterator held: buffers, counts and generators


class Offset(NamedTuple):
    """A number that a loaded state set, and a counter that went on from it."""

    path: str
    start: float
    counter: str
    least: float  # these two bound the counter after one batch from there
    most: float


class Restored(NamedTuple):
    """How a pass went on from a loaded state. A later pass that begins alike has kept that."""

    at: int
    first_digest: int  # as the running digest of a pass that begins with that batch
    first_state: bytes | None
    offsets: tuple[Offset, ...] = ()


class Witness(NamedTuple):
    """A worker's last batch of a map-style dataset that changes itself as it loads."""

    path: str  # of what changes
    packed: Any  # the indices, as they were sent
    seed: Any
    rng: RngState | None  # before it
    digest: int


class PassRecord(NamedTuple):
    """Immutable. The defaults are those of a first pass that has not begun."""

    done: int = 0  # tasks
    ended: bool = False
    digest: int | None = 0  # of all its batches; None where nothing is known of them
    marks: tuple[int, ...] = ()  # the digest after 1, 2, 4, ... tasks, to end a wrong replay early
    start_rng: RngState | None = None  # for `__iter__` to draw from again
    start_state: bytes | None = None
    # The last two. A recovery loads the older, so that it has enough batches to compare.
    snapshots: tuple[Snapshot, ...] = ()
    end_state: bytes | None = None
    # Without workers: the generators before each task that found them moved by the trainer.
    trainer_draws: tuple[tuple[int, RngState], ...] = ()
    counters: Measures = ()  # the numbers in the dataset that this pass has changed
    passes: int = 0  # that this copy of the dataset has begun before
    restored: Restored | None = None
    previous: PassRecord | None = None  # until the first task is done

    def has_past(self) -> bool:
        """Whether a fresh copy of the dataset has to be brought here."""
        return bool(self.done or self.previous or self.start_state)

    def after_task(self, advance: Advance, rng: RngState | None) -> PassRecord:
        ended, digest, news = advance
        done = self[0] + 1
        record = tuple.__new__(PassRecord, (done, ended, digest, *self[3:]))
        if not done & (done - 1) and len(self.marks) == done.bit_length() - 1:
            record = record._replace(marks=(*self.marks, digest), previous=None)
        if not news:
            return record
        fields = dict(news)
        if taken := fields.pop("snapshot", None):
            fields["snapshots"] = kept = (*self.snapshots[-1:], Snapshot(done, digest, rng, *taken))
            draws = self.trainer_draws
            later = (draw for draw in draws[FIRST_TRAINER_DRAWS:] if draw[0] >= kept[0].at)
            fields["trainer_draws"] = (*draws[:FIRST_TRAINER_DRAWS], *later)
        return record._replace(**fields)

    def with_trainer_draw(self, rng: RngState) -> PassRecord:
        """Note the generators before the next task. Without that, a check of it fails."""
        draws = self.trainer_draws
        if len(draws) >= (MOST_TRAINER_DRAWS if self.snapshots else FIRST_TRAINER_DRAWS):
            return self
        return self._replace(trainer_draws=(*draws, (self.done, rng)))

    def next_pass(self, rng: RngState | None) -> PassRecord:
        if not self.done:
            return self._replace(start_rng=rng, trainer_draws=())
        return PassRecord(start_rng=rng, passes=self.passes + 1, previous=self)
