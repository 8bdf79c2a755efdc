"""Opens the epoch that a stored state stopped in, or the one after it."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shmloader._fetch.dataset_state import pickled_dataset_state, same_state
from shmloader._fetch.recovery.dataset_pass import state_between_passes
from shmloader._fetch.recovery.inexact import refuse
from shmloader._random.rng import Generator, RngState, restore_all
from shmloader._runtime.epoch.checkpoint import BeforeOpening, is_cut_differently, is_own
from shmloader._runtime.epoch.opening import Previous, going_on, new_epoch
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.replay import load_sampler_state, replay_sampler
from shmloader._runtime.epoch.schedule import Pace
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.state import rewinding
from shmloader._runtime.state.values import EpochState, LoaderState
from shmloader._transport.messages import WorkerState
from shmloader._transport.pass_record import PassRecord
from shmloader._warnings import warn

_LOADED = b"loaded"  # in place of a dataset's state that it has been given already
_ANOTHER_RANKS = (
    "the state is rank {}'s, and says nothing of what rank {} had taken from its iterable dataset. "
    "To make it exact, save and load each rank's own state_dict()."
)


class Loaded(NamedTuple):
    """A state that waits for the next `iter()`."""

    state: LoaderState
    at: int  # by the clock of `rewinding`
    strict: bool


def load_sampler(state: LoaderState, settings: Settings) -> None:
    """Done at once and not at `iter()`, so that a later `set_epoch` has the last word."""
    epoch, sampler = state.epoch, settings.sampler
    if stored := state.sampler or (epoch.sampler and epoch.sampler.state):
        load_sampler_state(settings, stored)
    elif epoch.sampler_epochs and sampler.with_epoch is not None:
        sampler.with_epoch.set_epoch(epoch.sampler_epochs[0])


def load_dataset(state: LoaderState, settings: Settings) -> LoaderState:
    """So is this, for a dataset that has a `set_epoch`. Returns what is left to do at `iter()`."""
    dataset = settings.job.dataset
    is_told = hasattr(dataset, "set_epoch") and not isinstance(dataset, Iterator)
    if not (is_told and state.dataset and is_own(state, settings)) or state.epoch.is_under_way():
        return state
    dataset.load_state_dict(pickle.loads(state.dataset))
    return state._replace(dataset=_LOADED)


def undo_opening(before: BeforeOpening, settings: Settings) -> None:
    """`iter()` may be tried again, or a checkpoint taken."""
    restore_all(settings.generators, before.rng)
    if before.sampler is not None:
        load_sampler_state(settings, before.sampler)


def resume(
    loaded: Loaded, settings: Settings, pace: Callable[[], Pace | None]
) -> tuple[Progress, Callable[[], None]]:
    """The epoch to run, and a call that sets the generators once the dataset has been replayed."""
    job, state = settings.job, loaded.state
    own = is_own(state, settings)
    generators: list[Generator] = []
    rng: RngState = ()
    if own:
        state = _with_dataset_loaded(state, settings)
        generators, stored = _stored_generators(state, settings)
        rng = rewinding.claim(generators, stored, loaded.at)
    epoch = state.epoch._replace(workers=_workers(state, settings, own=own))
    if _is_under_way(epoch, settings):
        if not own and any(each.record.marks for each in state.epoch.workers):
            refuse(_ANOTHER_RANKS.format(state.rank, job.rank), strict=loaded.strict)
        state = state._replace(epoch=epoch)
        progress = _within_epoch(state, settings, pace, own=own, strict=loaded.strict)
    else:
        restore_all(generators, rng)
        rng = ()
        progress = new_epoch(settings, _after_epoch(epoch, settings, own=own), pace)
    return progress, lambda: restore_all(generators, rng)


def restore_for_successor(state: LoaderState, settings: Settings) -> None:
    """For a loader that is about to be replaced: restore what the next one may share with it."""
    if is_own(state, settings):
        if not state.epoch.is_under_way():
            load_sampler(state, settings)
            _with_dataset_loaded(state._replace(epoch=EpochState()), settings)
        restore_all(*_stored_generators(state, settings))


def _stored_generators(state: LoaderState, settings: Settings) -> tuple[list[Generator], RngState]:
    held = settings.job.held_generators()
    stored = _padded(state.rng, len(settings.generators))
    return [*settings.generators, *held], stored + tuple(state.held.get(each.path) for each in held)


def _with_dataset_loaded(state: LoaderState, settings: Settings) -> LoaderState:
    """Give the trainer's copy its state, unless the record of its own pass says where it stands."""
    job, workers = settings.job, state.epoch.workers
    has_record = not job.num_workers and workers
    if state.dataset == _LOADED:
        present = pickled_dataset_state(job)
        if has_record:
            record = workers[0].record._replace(start_state=state_between_passes(present))
            workers = (WorkerState(None, record),)
        return state._replace(dataset=present, epoch=state.epoch._replace(workers=workers))
    if state.dataset and not has_record:
        present = pickled_dataset_state(job)
        if present is None or not same_state(present, state.dataset):
            job.dataset.load_state_dict(pickle.loads(state.dataset))
    return state


def _workers(state: LoaderState, settings: Settings, *, own: bool) -> tuple[WorkerState, ...]:
    if not own:
        # Another rank's random streams and dataset state are its own; only the counts apply here.
        counts = (worker.record.done for worker in state.epoch.workers)
        return tuple(WorkerState(None, PassRecord(n, digest=None if n else 0)) for n in counts)
    # torch's generator is among the global ones only where torch had been imported.
    skipped = settings.own_generators if settings.job.num_workers else 0
    stored, present = len(state.rng) - skipped, len(settings.generators) - skipped

    def aligned(rng: RngState | None) -> Any:
        return rng and _padded(rng[:stored], present) + rng[stored:]

    def align(record: PassRecord) -> PassRecord:
        return record._replace(
            start_rng=aligned(record.start_rng),
            snapshots=tuple(each._replace(rng=aligned(each.rng)) for each in record.snapshots),
            trainer_draws=tuple((at, aligned(rng)) for at, rng in record.trainer_draws),
            previous=record.previous and align(record.previous),
        )

    return tuple(
        WorkerState(aligned(rng), align(record), last and last._replace(rng=aligned(last.rng)))
        for rng, record, last in state.epoch.workers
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
    workers = going_on(epoch.workers, settings)
    base_seed = epoch.base_seed if settings.persistent else None
    return previous._replace(workers=workers, base_seed=base_seed)


def _within_epoch(
    state: LoaderState,
    settings: Settings,
    pace: Callable[[], Pace | None],
    *,
    own: bool,
    strict: bool,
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

    records = (each.record for each in epoch.workers)
    if any(each.done and not each.ended and not each.snapshots for each in records):
        why = "dataset has no exact state_dict() of its own" if own else "state is another rank's"
        warn(f"shmloader replays {epoch.delivered} batches to resume: the {why}.")
    if not is_cut_differently(state, settings):
        return replay_sampler(state, settings, open_epoch, own=own, strict=strict)
    point = state.restart_point()
    assert point is not None
    load_sampler_state(settings, point.state)
    progress = open_epoch()
    progress.cursor.start_at(point.at, point.samples)
    progress.cursor.exhausted = epoch.exhausted and not epoch.pending
    return progress
