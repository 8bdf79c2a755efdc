"""Turns a `LoaderState` into the dict that users store, and back. See docs/reference.md.

torch.distributed.checkpoint loads into the keys of a fresh loader's state, and takes dicts and
lists of dicts apart. So every state has the same keys, and what varies is wrapped in tuples.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from shmloader._runtime.state.stored_workers import (
    checked,
    pickled,
    read_rng,
    read_worker,
    unpickled,
    worker_from_version_2,
    write_worker,
)
from shmloader._runtime.state.values import EpochState, LoaderState, PendingTask, SamplerSnapshot

FORMAT = "shmloader"
VERSION = 3
_COUNTS = ("delivered", "base_seed", "checksum", "drawn", "samples", "cursor")
_FLAGS = ("started", "finished", "fresh", "numbers_only", "exhausted", "sampler_state_moves")


def write(state: LoaderState) -> dict[str, Any]:
    epoch = state.epoch
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "setup": dict(state.setup),
        "rank": state.rank,
        "world_size": state.world_size,
        "share": state.share,
        "rng": list(state.rng),
        "held": list(state.held.items()),
        "sampler": unpickled(state.sampler),
        "dataset": unpickled(state.dataset),
        "epoch": {
            **epoch._asdict(),
            "opening_rng": list(epoch.opening_rng),
            "pending": [tuple(task) for task in epoch.pending],
            "pending_count": len(epoch.pending),
            "sampler": epoch.sampler and (*epoch.sampler[:2], unpickled(epoch.sampler.state)),
            "workers": [write_worker(each) for each in epoch.workers],
        },
    }
    if state.world_size > 1:
        # Of a key that several ranks have, torch.distributed.checkpoint keeps one rank's value.
        stored[f"rank {state.rank}"] = (dict(stored),)
    return stored


def joined(states: Sequence[Any]) -> Any:
    """Rank 0's value, in which each loader's state holds those of all ranks."""
    first = states[0]
    if any(type(each) is not type(first) for each in states):
        return first
    if type(first) is list and len(set(map(len, states))) == 1:
        return [joined(items) for items in zip(*states, strict=True)]
    if type(first) is not dict:
        return first
    if first.get("format") == FORMAT:
        return {key: value for state in reversed(states) for key, value in state.items()}
    return {key: joined([each.get(key) for each in states]) for key in first}


def read(stored: object, rank: int) -> LoaderState:
    """Raises ValueError unless `stored` is a whole state, of this version or an earlier one."""
    if not isinstance(stored, Mapping):
        raise TypeError(f"a loader's state is a dict, not {type(stored).__name__}")
    if stored.get("format") != FORMAT:
        torchdatas = "_snapshot" in stored or "_sampler_iter_yielded" in stored
        whose = "torchdata's" if torchdatas else "not shmloader's"
        raise ValueError(
            f"this loader state is {whose} (its keys are {list(stored)!r:.200}). "
            "Load {} instead, to start the epoch afresh."
        )
    if stored.get("version") not in (1, 2, VERSION):
        raise ValueError(
            f"this loader state has version {stored.get('version')!r}, and this shmloader reads "
            f"versions up to {VERSION}: upgrade shmloader"
        )
    try:
        if stored["version"] == 1:
            stored = _from_version_1(stored)
        (own,) = stored.get(f"rank {rank}", (stored,))
        # A rank that the saved job lacked is left with its fresh entry by a partial load.
        own = own if own["world_size"] == stored["world_size"] else stored
        return _read(own if own["version"] == VERSION else _from_version_2(own))
    except KeyError as error:
        raise ValueError(f"this loader state is incomplete: it lacks {error}") from error
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise damaged(str(error)) from error


def damaged(reason: str) -> ValueError:
    return ValueError(
        f"this loader state is damaged: {reason}. Load {{}} instead, to start the epoch afresh."
    )


def _read(stored: Mapping[str, Any]) -> LoaderState:
    return LoaderState(
        dict(stored["setup"]),
        checked(stored["rank"], int, "rank"),
        checked(stored["world_size"], int, "world_size"),
        stored["share"] and (stored["share"][0], stored["share"][1]),
        read_rng(stored["rng"]) or (),
        {path: checked(snapshot, bytes, "a generator") for path, snapshot in stored["held"]},
        pickled(stored["sampler"]),
        pickled(stored["dataset"]),
        _read_epoch(stored["epoch"]),
    )


def _read_epoch(stored: Mapping[str, Any]) -> EpochState:
    sampler = stored["sampler"]
    epoch = EpochState(
        **{name: checked(stored[name], int, name) for name in _COUNTS},
        **{name: checked(stored[name], bool, name) for name in _FLAGS},
        epoch_seed=checked(stored["epoch_seed"], int | None, "epoch_seed"),
        opening_rng=read_rng(stored["opening_rng"]) or (),
        random_draws=tuple((at, read_rng(rng) or ()) for at, rng in stored["random_draws"]),
        pending=tuple(PendingTask(*task) for task in stored["pending"]),
        sampler=sampler and SamplerSnapshot(sampler[0], sampler[1], pickled(sampler[2]) or b""),
        sampler_epochs=tuple(stored["sampler_epochs"]),
        workers=tuple(map(read_worker, stored["workers"])),
    )
    numbers = [task.number for task in epoch.pending]
    if len(numbers) != stored["pending_count"] or numbers != sorted(set(numbers)):
        raise ValueError("its list of the batches in flight is not whole")
    start = epoch.sampler.at if epoch.sampler else 0
    if (
        not 0 <= start <= min(numbers, default=epoch.drawn)
        or max(numbers, default=-1) >= epoch.drawn
    ):
        raise ValueError("its batches in flight are not among those drawn")
    return epoch


def _from_version_2(stored: Mapping[str, Any]) -> dict[str, Any]:
    dataset = None if stored["setup"]["num_workers"] else stored["dataset"]
    workers = [worker_from_version_2(each, dataset) for each in stored["epoch"]["workers"]]
    return {**stored, "epoch": {**stored["epoch"], "workers": workers}}


def _from_version_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    old, epoch = stored["epoch"], {**EpochState()._asdict(), "pending_count": 0}
    if old is not None:
        sampler, pending = old["sampler"], old["pending"]
        # Such a sampler may have counted on to its next epoch by itself.
        ran_out = sampler and old["exhausted"] and not pending
        kept = ("finished", "delivered", "fresh", "base_seed", "opening_rng", "random_draws")
        epoch |= {name: old[name] for name in (*kept, "checksum", "drawn", "exhausted", "cursor")}
        epoch |= {
            "started": True,
            "numbers_only": True,
            "pending": pending,
            "pending_count": len(pending),
            "sampler": sampler and (sampler["at"], 0, (sampler["state"],)),
            "sampler_state_moves": bool(sampler),
            "sampler_epochs": () if ran_out else {old["sampler_epoch"]} - {None},
            "workers": [
                (
                    *(each["rng"], each["start_rng"]),
                    None if each["dataset"] is None else (each["dataset"],),
                    *(each["done"], each["ended"], each["abandoned"], 0, None),
                )
                for each in old["workers"]
            ],
        }
    added: dict[str, Any] = {
        "share": None,
        "held": [],
        "sampler": None,
        "dataset": None,
        "epoch": epoch,
    }
    return {**stored, **added, "setup": {**stored["setup"], "seeding": "worker"}}
