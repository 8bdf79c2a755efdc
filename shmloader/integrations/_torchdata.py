"""Lets a checkpoint of Accelerate's be resumed with shmloader or without, whichever wrote it."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

from shmloader._runtime.state.values import LoaderState

_SHARED = {"_sampler_iter_state": None, "_IterableDataset_len_called": None, "_shared_seed": None}


def is_torchdatas(state: Mapping[str, Any]) -> bool:
    return "format" not in state and ("_snapshot" in state or "_sampler_iter_yielded" in state)


def position_for_torchdata(
    state: LoaderState,
    workers: int,
    dataset: bytes | None,
    *,
    sampler_has_state: bool,
    is_iterator: bool,
) -> dict[str, Any]:
    """The keys from which `StatefulDataLoader` finds the same place.

    `workers` is the script's own number, and `dataset` the present state of the trainer's copy.
    """
    epoch, iterable = state.epoch, state.setup["iterable"]
    records = [worker.record for worker in epoch.workers]
    step, sampler = epoch.delivered, state.sampler if sampler_has_state else None
    if not workers:
        snapshots = (each for record in records for each in record.snapshots)
        if any(pickle.loads(each.state)[1] is not None for each in snapshots):
            return {}  # its iterator's present state is not at hand, and torchdata would start over
        before, after = (None, _loaded(dataset)) if is_iterator else (_loaded(dataset), None)
        fetcher = {"dataset_iter_state": after, "fetcher_ended": False} if iterable else None
        own = {"_num_yielded": step, "fetcher_state": fetcher, "dataset_state": before}
        return {**_sampler_keys(step, sampler), **own}
    # It loads the batches after `step` again, and drops them.
    if iterable:
        step = 0
    elif sampler_has_state and epoch.sampler:
        step, sampler = epoch.sampler.at, epoch.sampler.state
    starts = [record.start_state and pickle.loads(record.start_state)[0] for record in records]
    snapshot = {
        "_snapshot_step": step,
        "_last_yielded_worker_id": (step - 1) % workers,
        "_main_snapshot": {
            **_sampler_keys(step, sampler),
            "_num_workers": workers,
            "_base_seed": epoch.base_seed,
        },
        "_worker_snapshots": {
            f"worker_{id}": {"worker_id": id, "dataset_state": start, "fetcher_state": None}
            for id, start in enumerate(starts if None not in starts else ())
        },
    }
    return {"_snapshot": snapshot, "_steps_since_snapshot": epoch.delivered - step}


def _sampler_keys(step: int, state: bytes | None) -> dict[str, Any]:
    return {**_SHARED, "_sampler_iter_yielded": step, "_index_sampler_state": _loaded(state)}


def _loaded(state: bytes | None) -> Any:
    return state and pickle.loads(state)
