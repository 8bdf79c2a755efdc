"""Brings a sampler to where a stored epoch had drawn, without loading any sample."""

from __future__ import annotations

import pickle
from collections.abc import Callable

from shmloader._fetch.dataset_state import pickled_state, same_state
from shmloader._fetch.recovery.inexact import refuse
from shmloader._random.rng import restore_all, snapshot_all
from shmloader._runtime.epoch.cursor import MAX_RANDOM_DRAWS
from shmloader._runtime.epoch.fingerprint import fingerprint
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.task import Draw, Task
from shmloader._runtime.state.values import EpochState, LoaderState


def load_sampler_state(settings: Settings, state: bytes) -> None:
    settings.sampler.stateful.load_state_dict(pickle.loads(state))


def replay_sampler(
    state: LoaderState,
    settings: Settings,
    open_epoch: Callable[[], Progress],
    *,
    own: bool,
    strict: bool,
) -> Progress:
    """The epoch from `open_epoch`, with the tasks that were drawn and not delivered.

    `own` is false for another rank's state, whose indices and generators do not apply here.
    """
    epoch, stateful = state.epoch, settings.sampler.stateful
    # The loaded state, with whatever the user has done to the sampler since.
    latest = pickled_state(stateful) if state.sampler else None
    theirs = None if own else _order_with_their_generators(epoch, settings, open_epoch)
    progress, draws = _replay(epoch, settings, open_epoch, own=own)
    if theirs and theirs != _order(progress, draws):
        refuse(
            f"the state is rank {state.rank}'s, and the order of rank {settings.job.rank} came "
            "from random generators that it does not hold. To make it exact, save and load each "
            "rank's own state_dict(), or shuffle with ShardedSampler or DistributedSampler.",
            strict=strict,
        )
    stored = {task.number: task.indices for task in epoch.pending if own}
    strayed = [draw.number for draw in draws if _differs(draw, stored.get(draw.number))]
    start = epoch.sampler.at if epoch.sampler else 0
    other_order = own and not start and progress.cursor.checksum != epoch.checksum

    reached = pickled_state(stateful) if latest else None
    # The training loop has changed the sampler between its draws, as it does with priorities.
    changed = bool(latest and reached and not same_state(latest, reached))
    # That explains no difference in the draw right after the snapshot.
    if changed and epoch.sampler_state_moves and (strayed or other_order) and start not in strayed:
        first_try = _order(progress, draws)
        progress, draws = _replay(epoch, settings, open_epoch, own=own)
        if first_try == _order(progress, draws):
            strayed, other_order = [], False
    if other_order:
        _report_other_order(gave_up=len(epoch.random_draws) >= MAX_RANDOM_DRAWS, strict=strict)
    elif strayed and epoch.sampler:
        refuse(
            "the sampler goes on in another order than before. Its state_dict() must hold any "
            "generator of its own, and it must count an index before it yields it.",
            strict=strict,
        )
    if latest and changed:
        load_sampler_state(settings, latest)
        if progress.cursor.state_moves and not epoch.exhausted:
            progress.cursor.reopen()

    # The stored indices are right even where the order could not be replayed, unless the sampler
    # goes on from the replay, and so counts the replayed ones as drawn.
    prefers_stored = changed or not epoch.sampler
    for task, draw in zip(epoch.pending, draws, strict=True):
        if prefers_stored and _differs(draw, stored.get(draw.number)):
            draw = draw._replace(indices=task.indices)
        progress.schedule.pending.append(Task(-1, -1, task.worker, draw, None))
    progress.schedule.cursor = epoch.cursor
    return progress


def _order(progress: Progress, draws: list[Draw]) -> tuple[int, int]:
    return fingerprint([draw.indices for draw in draws]), progress.cursor.checksum


def _order_with_their_generators(
    epoch: EpochState, settings: Settings, open_epoch: Callable[[], Progress]
) -> tuple[int, int] | None:
    """This rank's order is certain only if it is the same with the other rank's generators."""
    sampler = settings.sampler
    # A state that moves as the sampler draws says itself which samples are left.
    if not epoch.delivered or sampler.shared_order or epoch.sampler_state_moves:
        return None
    ours = snapshot_all(settings.generators)
    restore_all(settings.generators, epoch.opening_rng)
    try:
        return _order(*_replay(epoch, settings, open_epoch, own=True))
    finally:
        restore_all(settings.generators, ours)


def _replay(
    epoch: EpochState, settings: Settings, open_epoch: Callable[[], Progress], *, own: bool
) -> tuple[Progress, list[Draw]]:
    if epoch.sampler:
        load_sampler_state(settings, epoch.sampler.state)
    progress = open_epoch()
    cursor, start = progress.cursor, epoch.sampler.at if epoch.sampler else 0
    cursor.numbers_only = epoch.numbers_only
    cursor.start_at(start, epoch.sampler.samples if epoch.sampler else 0)
    random_draws = dict(epoch.random_draws) if own else {}
    pending, draws = {task.number for task in epoch.pending}, []
    while cursor.count < epoch.drawn:
        restore_all(settings.generators, random_draws.get(cursor.count))
        draw = cursor.next()
        if draw is None:
            raise ValueError(
                f"this state does not fit the loader: its sampler had yielded {epoch.drawn} "
                f"batches, and now ends after {cursor.count}"
            )
        if draw.number in pending:
            draws.append(draw)
    if epoch.exhausted and not cursor.exhausted:
        if start < epoch.drawn or not epoch.sampler:
            cursor.next()  # a sampler may do something as it ends
        cursor.exhausted = True
    return progress, draws


def _differs(draw: Draw, stored: object) -> bool:
    return stored is not None and fingerprint(draw.indices) != fingerprint(stored)


def _report_other_order(*, gave_up: bool, strict: bool) -> None:
    advice = "needs state_dict() and load_state_dict() that determine its order."
    if gave_up:
        kind = f"A sampler that uses global generators in over {MAX_RANDOM_DRAWS} draws"
    else:
        kind = "Check `shuffle` and the sampler's seed. A sampler with randomness of its own"
    refuse(f"the sampler now gives another order. {kind} {advice}", strict=strict)
