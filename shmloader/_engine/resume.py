"""Opens an epoch: a new one, or the one that a stored state stopped in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._worker.rng import restore_all
from .checkpoint import epoch_sampler, worker_record
from .draws import Draws, stateful_sampler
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
    records = records or [WorkerRecord() for _ in range(count)]
    schedule = Schedule(count, recipe.prefetch, in_order=recipe.in_order)
    seed = draws.base_seed if base_seed is None else base_seed
    assert seed is not None
    sampler = epoch_sampler(recipe.index_sampler)
    return Progress(
        recipe, draws, schedule, records, fresh, seed, None if sampler is None else sampler.epoch
    )


def carried_over(record: WorkerRecord) -> WorkerRecord:
    return WorkerRecord(record.rng, record.rng, record.dataset_state)


def resume(state: Mapping[str, Any], recipe: Recipe) -> tuple[Progress, list[Ticket]]:
    """The epoch to run, and the tasks that were drawn for it but not delivered.

    The caller restores `state["rng"]` afterwards if `is_own` and the epoch is `resumed`.
    """
    epoch, own = state["epoch"], is_own(state, recipe)
    if epoch is None or not _is_under_way(state, recipe):
        return _after_finished(state, recipe), []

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
    if own:
        progress.schedule.active = list(epoch["active"])
        restore_all(recipe.generators, epoch["first_draw_rng"])
    return progress, _replay_sampler(epoch, progress.draws, own=own)


def is_own(state: Mapping[str, Any], recipe: Recipe) -> bool:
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


def _after_finished(state: Mapping[str, Any], recipe: Recipe) -> Progress:
    epoch = state["epoch"]
    if not is_own(state, recipe):
        return new_epoch(recipe, after_load=True)
    restore_all(recipe.generators, state["rng"])
    if epoch is None or (recipe.job.num_workers and not recipe.persistent):
        return new_epoch(recipe, after_load=True)
    records = [carried_over(worker_record(stored)) for stored in epoch["workers"]]
    base_seed = epoch["base_seed"] if recipe.persistent else None
    return new_epoch(recipe, records, base_seed, after_load=True)


def _replay_sampler(epoch: Mapping[str, Any], draws: Draws, *, own: bool) -> list[Ticket]:
    """Draw indices, without loading them, up to where the stored run had drawn."""
    if epoch["sampler"]:
        draws.start_at(epoch["sampler"]["at"])
    pending = {position: (worker, indices) for position, worker, indices in epoch["pending"]}
    tickets = []
    while draws.count < epoch["drawn"]:
        ticket = draws.next()
        if ticket is None:
            raise ValueError(
                f"this state does not fit the loader: its sampler had yielded {epoch['drawn']} "
                f"batches, and now ends after {draws.count}"
            )
        if own and ticket.position == 0 and draws.first != epoch["first"]:
            raise ValueError(
                "this state does not fit the loader: the sampler now gives another order. Check "
                "`shuffle` and the sampler's seed. A sampler with randomness of its own needs "
                "state_dict() and load_state_dict() to be resumed."
            )
        if ticket.position in pending:
            ticket.worker, indices = pending[ticket.position]
            if own and indices is not None:
                # They differ if the sampler draws from a generator that the trainer uses too.
                ticket.indices = indices
            tickets.append(ticket)
    if epoch["exhausted"] and not draws.exhausted:
        if not epoch["sampler"] or epoch["sampler"]["at"] < epoch["drawn"]:
            draws.next()  # a sampler may do something as it ends
        draws.exhausted = True
    if draws.first is None and own:
        draws.first, draws.first_draw_rng = epoch["first"], epoch["first_draw_rng"]
    return tickets
