"""Opens a new epoch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shmloader._runtime.epoch.cursor import SamplerCursor
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.schedule import AnyWorker, Pace, RoundRobin, Schedule
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.task import Task
from shmloader._transport.messages import WorkerState


class Previous(NamedTuple):
    """What an epoch takes over from the one before it."""

    workers: Sequence[WorkerState] = ()  # those that go on
    base_seed: int | None = None  # theirs, if they are persistent
    sampler_epoch: int | None = None
    epoch_seed: int | None = None
    after_load: bool = False  # the sampler has the loaded state of a pass that had run out


def new_epoch(settings: Settings, previous: Previous, pace: Callable[[], Pace | None]) -> Progress:
    job, sampler = settings.job, settings.sampler
    fresh = job.seeds_samples or previous.base_seed is None
    cursor = SamplerCursor(settings, fresh=fresh, retry_if_empty=previous.after_load)
    base_seed = cursor.base_seed if fresh else previous.base_seed
    assert base_seed is not None
    schedule: Schedule
    if job.seeds_samples:
        cursor.epoch_seed = _epoch_seed(settings, previous, base_seed)
        length = sampler.length() if sampler.length and job.num_workers > 1 else None
        schedule = AnyWorker(
            settings.prefetch, in_order=settings.in_order, length=length, pace=pace
        )
        workers: Sequence[WorkerState] = ()
    else:
        count = max(1, job.num_workers)
        schedule = RoundRobin(count, settings.prefetch, in_order=settings.in_order)
        workers = previous.workers or [WorkerState()] * count
    return Progress(settings, cursor, schedule, tuple(workers), base_seed, sampler.epoch())


def going_on(workers: Sequence[WorkerState], settings: Settings) -> list[WorkerState]:
    """Their states for the next epoch. The trainer's generators go on as they are."""
    in_trainer = not settings.job.num_workers
    return [(each._replace(rng=None) if in_trainer else each).next_epoch() for each in workers]


def draw_first_batch(progress: Progress) -> None:
    """Workers have the order drawn at `iter()`. With sample seeding, so must no workers."""
    if progress.cursor.count == 0 and (draw := progress.cursor.next()):
        progress.schedule.pending.append(Task(-1, -1, None, draw, None))


def _epoch_seed(settings: Settings, previous: Previous, drawn: int) -> int:
    """Ranks that share one order share its seed too, however their own generators are seeded."""
    order, epoch = settings.sampler.shared_order, settings.sampler.epoch()
    if order is None:
        return drawn
    # Without a call to set_epoch(), augmentations must still change from epoch to epoch.
    repeated = previous.epoch_seed if epoch == previous.sampler_epoch else None
    digest = hashlib.blake2b(repr((order.seed, epoch, repeated)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
