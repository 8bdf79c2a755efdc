"""Each worker's part of a stored state, as tuples of plain values."""

from __future__ import annotations

import pickle
from typing import Any

from shmloader._random.rng import RngState
from shmloader._transport.messages import WorkerState
from shmloader._transport.pass_record import Measures, PassRecord, Snapshot, Witness


def write_worker(worker: WorkerState) -> tuple[Any, ...]:
    witness = worker.witness
    is_plain = witness and type(witness.packed) is not tuple
    return worker.rng, _write_record(worker.record), tuple(witness or ()) if is_plain else None


def read_worker(stored: Any) -> WorkerState:
    rng, record, witness = stored
    if witness is not None:
        witness = Witness._make(witness)
        witness = witness._replace(rng=read_rng(witness.rng))
    return WorkerState(read_rng(rng), _read_record(record), witness)


def worker_from_version_2(stored: Any, trainers_dataset: Any) -> tuple[Any, ...]:
    """It has no digests. `trainers_dataset` is where a pass without workers began."""
    rng, start_rng, state, done, ended, _, since_snapshot, snapshot_rng = stored
    record = PassRecord(done, ended, None if done else 0, start_rng=start_rng)
    if state is None:
        start = trainers_dataset and pickled(([trainers_dataset[0], None],))
        record = record._replace(start_state=start)
    elif ended:
        record = record._replace(end_state=pickled(state))
    elif done:
        then = snapshot_rng if since_snapshot else rng
        snapshot = Snapshot(done - since_snapshot, 0, then, pickled(state) or b"")
        record = record._replace(snapshots=(snapshot,))
    else:
        record = record._replace(start_state=pickled(state))
    return rng, _write_record(record), None


def _write_record(record: PassRecord) -> tuple[Any, ...]:
    return (
        record.done,
        record.ended,
        record.digest,
        record.marks,
        record.start_rng,
        unpickled(record.start_state),
        tuple((*each[:3], unpickled(each.state), each.insides) for each in record.snapshots),
        unpickled(record.end_state),
        record.trainer_draws,
        record.counters,
        record.passes,
        record.previous and _write_record(record.previous),
    )


def _read_record(stored: Any) -> PassRecord:
    done, ended, digest, marks, rng, start, snapshots, end, draws, counters, passes, previous = (
        stored
    )
    record = PassRecord(
        checked(done, int, "done"),
        checked(ended, bool, "ended"),
        checked(digest, int | None, "a digest"),
        tuple(checked(mark, int, "a digest") for mark in marks),
        read_rng(rng),
        pickled(start),
        tuple(_read_snapshot(*each) for each in snapshots),
        pickled(end),
        tuple((checked(at, int, "a task"), read_rng(each) or ()) for at, each in draws),
        _read_measures(counters),
        checked(passes, int, "passes"),
        previous=previous and _read_record(previous),
    )
    if not all(0 <= each.at <= done for each in record.snapshots):
        raise ValueError("a dataset's state is from a batch that was not loaded")
    return record


def _read_snapshot(at: Any, digest: Any, rng: Any, state: Any, insides: Any) -> Snapshot:
    numbers = checked(at, int, "a task"), checked(digest, int, "a digest")
    own = checked(pickled(state), bytes, "a dataset's state")
    return Snapshot(*numbers, read_rng(rng), own, _read_measures(insides))


def _read_measures(stored: Any) -> Measures:
    return tuple((path, checked(value, int | float, path)) for path, value in stored)


def checked(value: Any, kind: Any, name: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{name} is {value!r:.50}")
    return value


def read_rng(stored: Any) -> RngState | None:
    if stored is None:
        return None
    return tuple(checked(snapshot, bytes | None, "a generator") for snapshot in stored)


def unpickled(state: bytes | None) -> Any:
    """Stored as objects, so that `torch.load(weights_only=True)` sees what it is asked to make."""
    return None if state is None else (pickle.loads(state),)


def pickled(wrapped: Any) -> bytes | None:
    if wrapped is None:
        return None
    (state,) = wrapped
    return pickle.dumps(state, pickle.HIGHEST_PROTOCOL)
