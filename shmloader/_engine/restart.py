"""Whether a dead worker can be replaced without changing a batch, and what to give the new one."""

from __future__ import annotations

import dataclasses
import signal
from typing import Any

from .._wire.messages import NO_SAMPLE
from .._worker.dataset_state import keeps_state, traits_of
from .._worker.job import Job
from .lane import Lane

_WRAPPERS_FOLLOWED = 4


class JobAsStarted:
    """Remembers the dataset's attributes, which the trainer may set anew while workers run."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._attributes: list[tuple[Any, dict[str, Any]]] = []
        dataset = job.dataset
        while hasattr(dataset, "__dict__") and len(self._attributes) < _WRAPPERS_FOLLOWED:
            self._attributes.append((dataset, dict(vars(dataset))))
            dataset = vars(dataset).get("dataset")

    def job(self) -> Job:
        changes = []
        for dataset, then in self._attributes:
            now = vars(dataset)
            replaced = {name: old for name, old in then.items() if now.get(name) is not old}
            changes.append((dataset, replaced, list(now.keys() - then.keys())))
        return dataclasses.replace(self._job, changes_to_undo=tuple(changes))


def why_no_restart(lane: Lane, code: int | None, job: Job, done: int, allowed: int) -> str | None:
    """None if the worker can be replaced. Counts the death against the sample that it was on."""
    if not lane.process.greeted and code is not None and code >= 0:
        return (
            "Its own error is printed above. Under spawn and forkserver, a script must keep its "
            'work under `if __name__ == "__main__":`.'
        )
    position = lane.position()
    if position is not None and position != NO_SAMPLE:
        lane.sent[0].crashes += (position,)
        crashes = lane.sent[0].crashes.count(position)
        # SIGKILL mostly comes from outside, and may hit one sample twice by chance.
        if crashes >= (3 if code == -signal.SIGKILL else 2):
            return f"This sample has now killed its worker {crashes} times."
    if done >= allowed:
        return f"It is not restarted: max_restarts={allowed} an epoch."
    reason = _why_position_is_lost(lane, job.dataset) if job.iterable else None
    return reason and f"It is not restarted: {reason}."


def _why_position_is_lost(lane: Lane, dataset: Any) -> str | None:
    under_way = any(begin.done for begin in lane.epochs.values())
    if lane.dataset_state is None and (under_way or lane.mid_pass or not keeps_state(dataset)):
        return "an iterable dataset needs working state_dict() and load_state_dict() for that"
    if len(lane.epochs) > 1:
        return "two iterators share its dataset's state"
    if lane.mid_pass and not under_way and not traits_of(dataset).starts_afresh:
        return "its last epoch was abandoned, and only the dataset knew where the next one starts"
    return None


def describe_exit(code: int | None) -> str:
    if code is None:
        return "has gone"
    if code >= 0:
        return f"ended with exit code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = str(-code)
    hint = " (perhaps for lack of memory)" if code == -signal.SIGKILL else ""
    return f"was killed by signal {name}{hint}"
