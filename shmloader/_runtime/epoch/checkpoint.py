"""Takes a loader's state, and checks that a stored one fits a loader."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Sized
from typing import Any, NamedTuple

from shmloader._fetch.dataset_state import pickled_dataset_state, pickled_state
from shmloader._fetch.recovery.dataset_pass import state_between_passes
from shmloader._random.rng import Generator, RngState, restore_all, snapshot_all
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.state.stored import damaged
from shmloader._runtime.state.values import EpochState, LoaderState
from shmloader._transport.messages import WorkerState

_BATCHING = ("batch_size", "drop_last")
_WORKERS = ("num_workers", "persistent_workers")


class BeforeOpening(NamedTuple):
    """What opening an epoch moves, as it was before."""

    rng: RngState
    sampler: bytes | None

    @classmethod
    def before(cls, settings: Settings) -> BeforeOpening:
        rng = tuple(snapshot_all(settings.generators))
        return cls(rng, pickled_state(settings.sampler.stateful, logging.INFO))


def capture(
    settings: Settings, progress: Progress | None, opening: BeforeOpening | None
) -> LoaderState:
    """The state as of the latest epoch's last delivered batch. It starts and awaits no worker."""
    job = settings.job
    epoch = progress.state() if progress else EpochState()
    if progress and progress.held is None:
        progress.held = job.held_generators()
    held = progress.held or [] if progress else job.held_generators()
    before = opening.rng if opening else progress.rng_before() if progress else ()
    rng = (*before, *snapshot_all([*settings.generators, *held][len(before) :]))
    own = len(rng) - len(held)
    if progress and epoch.is_under_way():
        if job.num_workers and progress.dataset is None:
            progress.dataset = pickled_dataset_state(job)
        sampler, dataset = progress.sampler_state(), progress.dataset
    else:
        sampler, dataset = pickled_state(settings.sampler.stateful), pickled_dataset_state(job)
        if progress and progress.dataset_is_behind:
            dataset = None
        elif dataset and not job.num_workers and epoch.workers:
            # The user may have changed it since its last batch.
            record = epoch.workers[0].record.next_pass(None)
            record = record._replace(start_state=state_between_passes(dataset))
            epoch = epoch._replace(workers=(WorkerState(None, record),))
    sampler = opening.sampler if opening else sampler
    return LoaderState(
        # Persistent workers keep their number whatever is assigned to `num_workers`.
        setup=_setup(settings) | ({"num_workers": _workers(progress.settings)} if progress else {}),
        rank=job.rank,
        world_size=job.world_size,
        share=settings.sampler.share(),
        rng=rng[:own],
        held={each.path: snapshot or b"" for each, snapshot in zip(held, rng[own:], strict=True)},
        sampler=sampler,
        dataset=dataset,
        epoch=epoch,
    )


def is_cut_differently(state: LoaderState, settings: Settings) -> bool:
    """Whether the epoch's order is now divided into other batches or among other ranks."""
    setup = _setup(settings)
    batching = any(state.setup[name] != setup[name] for name in _BATCHING)
    return batching or _other_world(state, settings) is not None or _is_reordered(state, settings)


def _is_reordered(state: LoaderState, settings: Settings) -> bool:
    reorders, snapshot = settings.sampler.reorders, state.epoch.sampler
    stored = state.sampler or (snapshot and snapshot.state)
    return bool(reorders and stored and reorders(pickle.loads(stored)))


def is_own(state: LoaderState, settings: Settings) -> bool:
    """Whether this very rank took the state, so that its indices and random streams apply."""
    job, share = settings.job, settings.sampler.share()
    same_share = not state.share or not share or state.share == share
    return (state.rank, state.world_size) == (job.rank, job.world_size) and same_share


def _other_world(state: LoaderState, settings: Settings) -> tuple[int, int] | None:
    """The earlier and the present world size, the sampler's or else the job's, if they differ."""
    share = settings.sampler.share()
    if state.share and share:
        sizes = state.share[1], share[1]
    else:
        sizes = state.world_size, settings.job.world_size
    return sizes if sizes[0] != sizes[1] else None


def check(state: LoaderState, settings: Settings) -> None:
    """Raise ValueError unless this loader can go on from `state`."""
    job, epoch = settings.job, state.epoch
    can_be_recut = not epoch.is_under_way() or state.restart_point() is not None
    free: tuple[str, ...] = ()
    if job.seeds_samples:
        free = (*_WORKERS, *(_BATCHING if can_be_recut else ()))
    changed = {
        name: f"{name} was {state.setup.get(name)!r} and is now {value!r}"
        for name, value in _setup(settings).items()
        if state.setup.get(name) != value and name not in free
    }
    differences = list(changed.values())
    if (sizes := _other_world(state, settings)) and not can_be_recut:
        differences.append(
            f"the world size was {sizes[0]} and is now {sizes[1]} "
            "(within an epoch, that needs in_order=True and a sampler such as ShardedSampler)"
        )
    if not can_be_recut and not differences and _is_reordered(state, settings):
        differences.append(
            "the sampler's weights have changed (within an epoch, that needs in_order=True)"
        )
    if differences:
        text = f"this state does not fit the loader: {'; '.join(differences)}"
        by_seeding = len(changed.keys() & {*_WORKERS, *_BATCHING}) == len(differences)
        if by_seeding and not job.seeds_samples and not job.iterable:
            text += (
                ". To change that at a resume, the loaders that save and load the state both need "
                'seeding="sample"'
            )
            if changed.keys() & _BATCHING:
                text += ", and within an epoch a sampler such as ShardedSampler"
        raise ValueError(text)
    if epoch.started:
        workers = 0 if job.seeds_samples else max(1, job.num_workers)
        if len(epoch.workers) != workers or not 0 <= epoch.cursor < max(1, workers):
            raise damaged(f"it describes {len(epoch.workers)} workers, and not {workers}")
        if workers and any(task.worker not in range(workers) for task in epoch.pending):
            raise damaged("a batch in flight has no worker")
        if len(epoch.opening_rng) != len(state.rng):
            raise damaged("some of its random generators are missing")
    generators = settings.generators
    _check_snapshots(generators, state.rng, epoch.opening_rng, *dict(epoch.random_draws).values())
    if job.num_workers:
        # A worker's generators are the global ones, and then those that its dataset holds.
        stored = generators[settings.own_generators : len(state.rng)]
        _check_snapshots(stored, *(worker.rng for worker in epoch.workers))


def _check_snapshots(generators: list[Generator], *states: RngState | None) -> None:
    before = snapshot_all(generators)
    try:
        for state in states:
            restore_all(generators, state)
    except Exception as error:
        raise damaged(f"a random generator's state cannot be read ({error})") from error
    finally:
        restore_all(generators, before)


def _workers(settings: Settings) -> int:
    return int(settings.job.num_workers)


def _setup(settings: Settings) -> dict[str, Any]:
    job = settings.job
    sized = not job.iterable and isinstance(job.dataset, Sized)
    return {
        "iterable": job.iterable,
        "dataset length": len(job.dataset) if sized else None,
        "batch_size": job.batch_size,
        "drop_last": bool(job.drop_last),
        "seeding": "sample" if job.seeds_samples else "worker",
        "num_workers": _workers(settings),
        "persistent_workers": bool(settings.persistent),
        "stateful sampler": settings.sampler.stateful is not None,
        "number of own generators or seeds": settings.own_generators,
    }
