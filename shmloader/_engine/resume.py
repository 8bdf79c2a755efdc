"""Opens an epoch: a new one, or the one that a stored state stopped in."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from .._random.rng import restore_all, snapshot_all
from .._worker.dataset_state import traits_of
from . import rewinding
from .checkpoint import epoch_sampler, worker_record
from .draws import MAX_RANDOM_DRAWS, Draws, fingerprint, stateful_sampler
from .progress import Progress, WorkerRecord
from .recipe import Recipe
from .schedule import Schedule, Ticket
from .stats import warn


def load_sampler(state: Mapping[str, Any], recipe: Recipe) -> None:
    """Done at once and not at `iter()`, so that a later `set_epoch` has the last word."""
    epoch = state["epoch"]
    if epoch is None:
        return
    if epoch["sampler"]:
        stateful_sampler(recipe.index_sampler).load_state_dict(epoch["sampler"]["state"])
    elif epoch["sampler_epoch"] is not None and (sampler := epoch_sampler(recipe.index_sampler)):
        sampler.set_epoch(epoch["sampler_epoch"])


@contextmanager
def undone_on_failure(recipe: Recipe) -> Iterator[None]:
    """A replay moves the sampler and the generators, and `iter()` may be tried again."""
    sampler, rng = stateful_sampler(recipe.index_sampler), snapshot_all(recipe.generators)
    state = None
    if sampler is not None:
        with suppress(Exception):  # then it is replayed from its start anyway
            state = copy.deepcopy(sampler.state_dict())
    try:
        yield
    except BaseException:
        restore_all(recipe.generators, rng)
        if state is not None:
            sampler.load_state_dict(state)
        raise


def new_epoch(
    recipe: Recipe,
    records: list[WorkerRecord] | None = None,
    base_seed: int | None = None,
    *,
    after_load: bool = False,
) -> Progress:
    """Persistent workers go on with their `records` and `base_seed`."""
    fresh = base_seed is None
    draws = Draws(recipe, fresh=fresh, retry_if_empty=after_load)
    count = max(1, recipe.job.num_workers)
    workers = tuple(records or [WorkerRecord()] * count)
    schedule = Schedule(count, recipe.prefetch, in_order=recipe.in_order)
    seed = draws.base_seed if base_seed is None else base_seed
    assert seed is not None
    sampler = epoch_sampler(recipe.index_sampler)
    return Progress(
        recipe, draws, schedule, workers, fresh, seed, None if sampler is None else sampler.epoch
    )


def resume(
    state: Mapping[str, Any], recipe: Recipe, loaded_at: int
) -> tuple[Progress, list[Ticket], list[bytes] | None]:
    """The epoch to run, its tasks that were drawn but not delivered, and the state to give the
    generators once everything has been replayed."""
    under_way, own = _is_under_way(state, recipe), _is_own(state, recipe)
    rng = rewinding.claim(state, recipe.generators, loaded_at) if own else None
    if under_way:
        progress, tickets = _within_epoch(state, recipe, own=own)
    else:
        restore_all(recipe.generators, rng)
        progress, tickets, rng = _after_epoch(state["epoch"] if own else None, recipe), [], None
    in_doubt = any(r.abandoned and r.dataset_state and not r.done for r in progress.workers)
    if in_doubt and not traits_of(recipe.job.dataset).starts_afresh:
        warn(
            "shmloader takes the dataset up where an earlier epoch was abandoned. If its __iter__ "
            "would have started from the beginning, this epoch lacks the samples before that."
        )
    return progress, tickets, rng


def _within_epoch(
    state: Mapping[str, Any], recipe: Recipe, *, own: bool
) -> tuple[Progress, list[Ticket]]:
    epoch = state["epoch"]
    records = [worker_record(stored) for stored in epoch["workers"]]
    if own:
        restore_all(recipe.generators, epoch["opening_rng"])
    else:
        # Another rank's random streams and dataset state are its own; only the counts apply here.
        records = [WorkerRecord(done=record.done) for record in records]
    base_seed = epoch["base_seed"] if own and not epoch["fresh"] else None
    progress = new_epoch(recipe, records, base_seed, after_load=True)
    progress.delivered, progress.resumed = epoch["delivered"], True
    if recipe.job.iterable and any(r.done and not r.ended and not r.dataset_state for r in records):
        why = "has no exact state_dict() of its own" if own else "state is another rank's"
        warn(f"shmloader replays {epoch['delivered']} batches to resume: the dataset {why}.")
    if state["world_size"] != recipe.job.world_size:
        progress.draws.start_at(epoch["sampler"]["at"])
        progress.draws.exhausted = epoch["exhausted"] and not epoch["pending"]
        return progress, []
    progress.schedule.cursor = epoch["cursor"]
    return progress, _replay_sampler(epoch, progress, own=own)


def _is_own(state: Mapping[str, Any], recipe: Recipe) -> bool:
    return (state["rank"], state["world_size"]) == (recipe.job.rank, recipe.job.world_size)


def _is_under_way(state: Mapping[str, Any], recipe: Recipe) -> bool:
    """False if the epoch ended, or if the user has since told the sampler to start another."""
    epoch = state["epoch"]
    if epoch is None or epoch["finished"]:
        return False
    sampler = epoch_sampler(recipe.index_sampler)
    if sampler is None or epoch["sampler_epoch"] in (None, sampler.epoch):
        return True
    if epoch["sampler"] and epoch["exhausted"] and not epoch["pending"]:
        return True  # it may have counted on by itself
    if epoch["pending"] or epoch["drawn"] < len(recipe.index_sampler):
        warn(
            f"shmloader starts epoch {sampler.epoch} from its beginning, as set_epoch() asked, "
            f"though the loaded state stopped within epoch {epoch['sampler_epoch']}."
        )
    return False


def _after_epoch(epoch: Mapping[str, Any] | None, recipe: Recipe) -> Progress:
    if epoch is None or (recipe.job.num_workers and not recipe.persistent):
        return new_epoch(recipe, after_load=True)
    records = [worker_record(stored).next_epoch() for stored in epoch["workers"]]
    base_seed = epoch["base_seed"] if recipe.persistent else None
    return new_epoch(recipe, records, base_seed, after_load=True)


def _replay_sampler(epoch: Mapping[str, Any], progress: Progress, *, own: bool) -> list[Ticket]:
    """Draw indices, without loading them, up to where the stored run had drawn."""
    draws, start = progress.draws, epoch["sampler"]["at"] if epoch["sampler"] else 0
    draws.start_at(start)
    random_draws = dict(epoch["random_draws"]) if own else {}
    pending = {position: (worker, indices) for position, worker, indices in epoch["pending"]}
    tickets, strayed = [], False
    while draws.count < epoch["drawn"]:
        restore_all(progress.recipe.generators, random_draws.get(draws.count))
        ticket = draws.next()
        if ticket is None:
            raise ValueError(
                f"this state does not fit the loader: its sampler had yielded {epoch['drawn']} "
                f"batches, and now ends after {draws.count}"
            )
        if ticket.position in pending:
            ticket.worker, indices = pending[ticket.position]
            if own and indices is not None:
                if epoch["sampler"]:
                    # Its own state now counts these as drawn, so they are the ones to load.
                    strayed |= fingerprint(ticket.indices) != fingerprint(indices)
                else:
                    ticket.indices = indices  # right even if its order could not be replayed
            tickets.append(ticket)
    if epoch["exhausted"] and not draws.exhausted:
        if start < epoch["drawn"] or not epoch["sampler"]:
            draws.next()  # a sampler may do something as it ends
        draws.exhausted = True
    if own and not start and draws.checksum != epoch["checksum"]:
        _report_other_order(gave_up=len(random_draws) >= MAX_RANDOM_DRAWS)
    elif strayed:
        warn(
            "shmloader's sampler goes on in another order than before, so this epoch may repeat "
            "and miss samples. Its state_dict() must hold any generator of its own."
        )
    return tickets


def _report_other_order(*, gave_up: bool) -> None:
    advice = "needs state_dict() and load_state_dict() that determine its order"
    if not gave_up:
        raise ValueError(
            "this state does not fit the loader: the sampler now gives another order. Check "
            f"`shuffle` and the sampler's seed. A sampler with randomness of its own {advice}."
        )
    warn(
        "shmloader could not replay the sampler's order, so this epoch may repeat and miss samples."
        f" A sampler that uses global generators in over {MAX_RANDOM_DRAWS} draws {advice}."
    )
