"""Opens the epoch that a stored state stopped in, or the one after it."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shmloader._fetch.dataset_state import traits_of
from shmloader._random.rng import Generator, RngState, restore_all, snapshot_all
from shmloader._runtime.epoch.checkpoint import dataset_state, is_cut_differently, is_own
from shmloader._runtime.epoch.cursor import pickled_state
from shmloader._runtime.epoch.fingerprint import same_state
from shmloader._runtime.epoch.opening import Previous, new_epoch
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.replay import load_sampler_state, replay_sampler
from shmloader._runtime.epoch.schedule import Pace
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.state import rewinding
from shmloader._runtime.state.values import EpochState, LoaderState
from shmloader._transport.messages import WorkerState
from shmloader._warnings import warn


def load_sampler(state: LoaderState, settings: Settings) -> None:
    """Done at once and not at `iter()`, so that a later `set_epoch` has the last word."""
    epoch, sampler = state.epoch, settings.sampler
    if stored := state.sampler or (epoch.sampler and epoch.sampler.state):
        load_sampler_state(settings, stored)
    elif epoch.sampler_epochs and sampler.with_epoch is not None:
        sampler.with_epoch.set_epoch(epoch.sampler_epochs[0])


@contextmanager
def undone_on_failure(settings: Settings) -> Iterator[None]:
    """A replay moves the sampler and the generators, and `iter()` may be tried again."""
    rng, state = snapshot_all(settings.generators), pickled_state(settings.sampler.stateful)
    try:
        yield
    except BaseException:
        restore_all(settings.generators, rng)
        if state is not None:
            load_sampler_state(settings, state)
        raise


def resume(
    state: LoaderState, settings: Settings, loaded_at: int, pace: Callable[[], Pace | None]
) -> tuple[Progress, Callable[[], None]]:
    """The epoch to run, and a call that sets the generators once the dataset has been replayed."""
    job = settings.job
    own = is_own(state, settings)
    generators: list[Generator] = []
    rng: RngState = ()
    if own:
        _load_dataset(state, settings)
        held = job.held_generators()
        generators = [*settings.generators, *held]
        stored = _padded(state.rng, len(settings.generators))
        stored += tuple(state.held.get(each.path) for each in held)
        rng = rewinding.claim(state, generators, stored, loaded_at)
    epoch = state.epoch._replace(workers=_workers(state, settings, own=own))
    if _is_under_way(epoch, settings):
        progress = _within_epoch(state._replace(epoch=epoch), settings, pace, own=own)
    else:
        restore_all(generators, rng)
        rng = ()
        progress = new_epoch(settings, _after_epoch(epoch, settings, own=own), pace)
    in_doubt = any(w.abandoned and w.dataset_state and not w.done for w in progress.workers)
    if in_doubt and not traits_of(job.dataset).starts_afresh:
        warn(
            "shmloader takes the dataset up where an earlier epoch was abandoned. If its __iter__ "
            "would have started from the beginning, this epoch lacks the samples before that."
        )
    return progress, lambda: restore_all(generators, rng)


def _load_dataset(state: LoaderState, settings: Settings) -> None:
    """Give the trainer's copy its state, unless a worker's record has a later one for it."""
    job, workers = settings.job, state.epoch.workers
    superseded = not job.num_workers and any(worker.dataset_state for worker in workers)
    if state.dataset and not superseded:
        present = dataset_state(job)
        if present is None or not same_state(present, state.dataset):
            job.dataset.load_state_dict(pickle.loads(state.dataset))


def _workers(state: LoaderState, settings: Settings, *, own: bool) -> tuple[WorkerState, ...]:
    if not own:
        # Another rank's random streams and dataset state are its own; only the counts apply here.
        return tuple(WorkerState(done=worker.done) for worker in state.epoch.workers)
    # torch's generator is among the global ones only where torch had been imported.
    skipped = settings.own_generators if settings.job.num_workers else 0
    stored, present = len(state.rng) - skipped, len(settings.generators) - skipped

    def aligned(rng: RngState | None) -> RngState | None:
        return rng and _padded(rng[:stored], present) + rng[stored:]

    return tuple(
        each._replace(
            rng=aligned(each.rng),
            start_rng=aligned(each.start_rng),
            snapshot_rng=aligned(each.snapshot_rng),
        )
        for each in state.epoch.workers
    )


def _padded(rng: RngState, length: int) -> RngState:
    return rng[:length] + (None,) * (length - len(rng))


def _is_under_way(epoch: EpochState, settings: Settings) -> bool:
    """False if the epoch ended, or if the user has since told the sampler to start another."""
    sampler = settings.sampler
    present = sampler.epoch()
    if not epoch.is_under_way():
        return False
    if present is None or not epoch.sampler_epochs or present in epoch.sampler_epochs:
        return True
    length = sampler.length and sampler.length()
    all_drawn = epoch.exhausted or (length is not None and epoch.drawn >= length)
    if epoch.pending or not all_drawn:
        warn(
            f"shmloader starts epoch {present} from its beginning, as set_epoch() asked, "
            f"though the loaded state stopped within epoch {epoch.sampler_epochs[0]}."
        )
    return False


def _after_epoch(epoch: EpochState, settings: Settings, *, own: bool) -> Previous:
    previous = Previous((), None, next(iter(epoch.sampler_epochs), None), epoch.epoch_seed, True)
    if not (own and epoch.started) or (settings.job.num_workers and not settings.persistent):
        return previous
    workers = [worker.next_epoch() for worker in epoch.workers]
    base_seed = epoch.base_seed if settings.persistent else None
    return previous._replace(workers=workers, base_seed=base_seed)


def _within_epoch(
    state: LoaderState, settings: Settings, pace: Callable[[], Pace | None], *, own: bool
) -> Progress:
    epoch = state.epoch
    previous = Previous(epoch.workers, epoch.base_seed if own and not epoch.fresh else None)

    def open_epoch() -> Progress:
        if own:
            restore_all(settings.generators, epoch.opening_rng)
        progress = new_epoch(settings, previous._replace(after_load=True), pace)
        progress.delivered, progress.cursor.epoch_seed = epoch.delivered, epoch.epoch_seed
        progress.dataset = state.dataset if own else None
        return progress

    if any(each.done and not each.ended and not each.dataset_state for each in epoch.workers):
        why = "has no exact state_dict() of its own" if own else "state is another rank's"
        warn(f"shmloader replays {epoch.delivered} batches to resume: the dataset {why}.")
    if not is_cut_differently(state, settings):
        return replay_sampler(state, settings, open_epoch, own=own)
    point = state.restart_point()
    assert point is not None
    load_sampler_state(settings, point.state)
    progress = open_epoch()
    progress.cursor.start_at(point.at, point.samples)
    progress.cursor.exhausted = epoch.exhausted and not epoch.pending
    return progress
