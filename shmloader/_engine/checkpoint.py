"""The stored form of a loader's state, and the checks that one fits. See docs/resume.md."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sized
from typing import Any

from .._random.rng import snapshot_all
from .draws import stateful_sampler
from .progress import Progress, WorkerRecord
from .recipe import Recipe

FORMAT = "shmloader"
VERSION = 1
_KEYS = ("setup", "rank", "world_size", "rng", "epoch")
_PLAIN = {int, str}


def capture(recipe: Recipe, progress: Progress | None) -> dict[str, Any]:
    rng = progress.rng_before_step if progress and progress.before_step else None
    return {
        "format": FORMAT,
        "version": VERSION,
        "setup": _setup(recipe),
        "rank": recipe.job.rank,
        "world_size": recipe.job.world_size,
        "rng": list(rng or snapshot_all(recipe.generators)),
        "epoch": _capture_epoch(progress) if progress else None,
    }


def check(state: object, recipe: Recipe) -> None:
    """Raise unless this loader can go on from `state`."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a loader's state is a dict, not {type(state).__name__}")
    if state.get("format") != FORMAT:
        theirs = "torchdata's" if _is_torchdatas(state) else "not shmloader's"
        raise ValueError(
            f"this loader state is {theirs} (its keys are {list(state)!r:.200}). "
            "Load {} instead, to start the epoch afresh."
        )
    if state.get("version") != VERSION:
        raise ValueError(
            f"this loader state has version {state.get('version')!r}, and this shmloader reads "
            f"version {VERSION}: upgrade shmloader"
        )
    if missing := [key for key in _KEYS if key not in state]:
        raise ValueError(f"this loader state is incomplete: it lacks {', '.join(missing)}")
    differences = [
        f"{name} was {state['setup'].get(name)!r} and is now {value!r}"
        for name, value in _setup(recipe).items()
        if state["setup"].get(name) != value
    ]
    if state["world_size"] != recipe.job.world_size and not _fits_any_world(state["epoch"]):
        differences.append(
            f"the world size was {state['world_size']} and is now {recipe.job.world_size} "
            "(within an epoch, that needs in_order=True and a sampler such as ShardedSampler)"
        )
    if differences:
        raise ValueError(f"this state does not fit the loader: {'; '.join(differences)}")


def worker_record(stored: Mapping[str, Any]) -> WorkerRecord:
    state = stored["dataset"]
    return WorkerRecord(
        rng=stored["rng"] and tuple(stored["rng"]),
        start_rng=stored["start_rng"] and tuple(stored["start_rng"]),
        dataset_state=None if state is None else pickle.dumps(state),
        done=stored["done"],
        ended=stored["ended"],
        abandoned=stored["abandoned"],
    )


def epoch_sampler(index_sampler: Any) -> Any:
    """The sampler with a `set_epoch` and an `epoch`, like torch's DistributedSampler, or None."""
    for sampler in (index_sampler, getattr(index_sampler, "sampler", None)):
        if hasattr(sampler, "set_epoch") and type(getattr(sampler, "epoch", None)) is int:
            return sampler
    return None


def _setup(recipe: Recipe) -> dict[str, Any]:
    job = recipe.job
    sized = not job.iterable and isinstance(job.dataset, Sized)
    return {
        "iterable": job.iterable,
        "dataset length": len(job.dataset) if sized else None,
        "batch_size": job.batch_size,
        "drop_last": bool(job.drop_last),
        "num_workers": int(job.num_workers),
        "persistent_workers": bool(recipe.persistent),
        "stateful sampler": stateful_sampler(recipe.index_sampler) is not None,
        "number of own generators or seeds": recipe.own_generators,
    }


def _capture_epoch(progress: Progress) -> dict[str, Any]:
    draws, position = progress.draws, progress.position()
    pending = position.pending
    sampler = pending[0].sampler_state if pending else position.sampler_state
    replayed = range(sampler[0] if sampler else 0, position.drawn)
    return {
        "finished": progress.finished and not progress.before_step,
        "delivered": position.delivered,
        "fresh": progress.fresh,
        "base_seed": progress.base_seed,
        "opening_rng": list(draws.opening_rng),
        "random_draws": [[at, list(rng)] for at, rng in draws.random_draws if at in replayed],
        "checksum": position.checksum,
        "drawn": position.drawn,
        "exhausted": position.exhausted,
        "cursor": position.cursor,
        "pending": [[ticket.position, ticket.worker, _plain(ticket.indices)] for ticket in pending],
        "sampler": sampler and {"at": sampler[0], "state": pickle.loads(sampler[1])},
        "sampler_epoch": progress.sampler_epoch,
        "workers": [
            {
                "rng": record.rng and list(record.rng),
                "start_rng": record.start_rng and list(record.start_rng),
                "dataset": record.dataset_state and pickle.loads(record.dataset_state),
                "done": record.done,
                "ended": record.ended,
                "abandoned": record.abandoned,
            }
            for record in position.workers
        ],
    }


def _plain(indices: Any) -> Any:
    """The indices if `torch.load(weights_only=True)` takes them; replay recovers others."""
    if type(indices) is list and set(map(type, indices)) <= _PLAIN:
        return indices.copy()
    return indices if type(indices) in _PLAIN else None


def _fits_any_world(epoch: Mapping[str, Any] | None) -> bool:
    if epoch is None or epoch["finished"]:
        return True
    first = epoch["drawn"] - len(epoch["pending"])
    unbroken = not epoch["pending"] or epoch["pending"][0][0] == first
    return bool(unbroken and epoch["sampler"] and epoch["sampler"]["at"] == first)


def _is_torchdatas(state: Mapping[str, Any]) -> bool:
    return "_snapshot" in state or "_sampler_iter_yielded" in state
